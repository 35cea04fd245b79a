//! Running Slurm's own commands.

use std::io::{Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use itertools::Itertools;
use tokio::process::Command;
use uuid::Uuid;

use crate::model::{Invalid, invalid, printable};

/// No command may take longer.
const PATIENCE: Duration = Duration::from_secs(120);
/// Variables that start so would filter or reshape what a command prints.
const OPTION_VARIABLES: [&str; 5] = ["SQUEUE_", "SINFO_", "SPRIO_", "SACCT_", "SCONTROL_"];

pub async fn run(program: &str, arguments: &[&str]) -> Result<String, Invalid> {
    run_with_input(program, arguments, Stdio::null()).await
}

/// Gives one `scontrol` all the lines, which is five times as fast as one each. It goes on after a bad one.
pub async fn scontrol(lines: &[String]) -> Result<(), Invalid> {
    let write = || {
        let mut file = tempfile::tempfile()?;
        file.write_all((lines.join("\n") + "\n").as_bytes())?;
        file.rewind().map(|()| file)
    };
    let file =
        write().map_err(|why| invalid!("cannot write a temporary file: {why}; set TMPDIR"))?;
    run_with_input("scontrol", &[], file.into()).await.map(drop)
}

async fn run_with_input(
    program: &str,
    arguments: &[&str],
    input: Stdio,
) -> Result<String, Invalid> {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if OPTION_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command.args(arguments).env("SLURM_TIME_FORMAT", "%s").stdin(input).kill_on_drop(true);
    // A Ctrl-C is for us, and must not cut short a command that we are waiting for.
    command.process_group(0);
    let output = tokio::time::timeout(PATIENCE, command.output())
        .await
        .map_err(|_| invalid!("{program} does not end: check that slurmctld is up"))?
        .map_err(|why| invalid!("cannot run {program}: {why}; put Slurm's commands on the PATH"))?;
    if !output.status.success() {
        let words = String::from_utf8_lossy(&output.stderr).lines().take(3).join("; ");
        return Err(invalid!("{program} failed: {}", printable(&words)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// One row of what `squeue` or `sinfo` prints.
pub struct Row<'a> {
    fields: &'a [&'a str],
    cells: &'a [&'a str],
}

impl<'a> Row<'a> {
    #[cfg(test)]
    pub fn new(fields: &'a [&'a str], cells: &'a [&'a str]) -> Self {
        Self { fields, cells }
    }

    /// Empty where Slurm has no value.
    pub fn get(&self, field: &str) -> &'a str {
        let found = self.fields.iter().zip(self.cells).find(|&(&name, _)| name == field);
        found
            .map(|(_, cell)| cell.trim())
            .filter(|cell| !["(null)", "N/A"].contains(cell))
            .unwrap_or("")
    }
}

/// Users' text may hold any character, so each cell is ended by a mark that nobody could have known.
pub async fn table<T>(
    program: &str,
    options: &[&str],
    fields: &[&str],
    read: impl Fn(Row) -> Option<T>,
) -> Result<Vec<T>, Invalid> {
    let mark = format!("@{}@", &Uuid::new_v4().simple().to_string()[..12]);
    let format = fields.iter().map(|field| format!("{field}:{mark}")).join(",");
    let output =
        run(program, &[options, &["--all", "--noheader", "--Format", &format]].concat()).await?;
    let mut cells: Vec<_> = output.split(&mark).collect();
    cells.pop();
    let read_row =
        |cells: &[&str]| (cells.len() == fields.len()).then(|| read(Row { fields, cells }))?;
    cells.chunks(fields.len()).map(read_row).collect::<Option<_>>().ok_or_else(|| {
        invalid!("cannot read what {program} prints: this needs Slurm 22.05 or later")
    })
}
