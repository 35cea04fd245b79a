//! Slurm's commands, as front ends to the client that `ttctl` uses. `docs/slurm.md` says what is
//! supported, and where they differ.

mod allocation;
mod export;
mod filter;
mod format;
mod getopt;
mod guard;
mod ids;
mod job_options;
mod job_row;
mod listing;
mod nodes;
mod request;
mod rows;
mod sacct;
mod sacctmgr;
mod sbatch;
mod scancel;
mod scontrol;
mod seff;
mod sinfo;
mod sprio;
mod squeue;
mod sreport;
mod srun;
mod sshare;
mod sstat;
mod steps;
mod time;
mod tres;
mod tunnel;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::cli::Failure;
use crate::model::Invalid;
use crate::report::{Sorter, remark, write_out};
use crate::rpc::{Client, ClientError, MAX_TEXT_BYTES};

/// The release whose behaviour is followed. Some clients read its number.
const VERSION: &str = "22.05.8";
const CLUSTER: &str = "ttcc";
/// How long a command in a job waits for a controller that is being restarted.
const PATIENCE: Duration = Duration::from_secs(300);

static COMMAND: OnceLock<String> = OnceLock::new();

fn command() -> &'static str {
    COMMAND.get().map_or("sbatch", String::as_str)
}

/// Ends a command early, with this exit status. The message is printed as it is, so it must already
/// start with the command's name.
#[derive(Debug)]
struct Quit {
    status: u8,
    message: Option<String>,
}

/// The result of any part of a command, where an error ends the command.
type Outcome<T = ()> = Result<T, Quit>;

impl Quit {
    fn with(status: u8, why: impl Display) -> Self {
        Self { status, message: Some(format!("{}: error: {why}", command())) }
    }

    fn error(why: impl Display) -> Self {
        Self::with(1, why)
    }

    /// Prints the message, if there is one, and returns the exit status.
    fn report(self) -> u8 {
        if let Some(message) = self.message {
            remark(message);
        }
        self.status
    }

    /// Succeeds if `status` is zero, and otherwise exits with it and no message.
    fn status(status: i32) -> Outcome {
        if status == 0 { Ok(()) } else { Err(Self { status: status as u8, message: None }) }
    }
}

impl From<Invalid> for Quit {
    fn from(why: Invalid) -> Self {
        Self::error(why)
    }
}

impl From<ClientError> for Quit {
    fn from(why: ClientError) -> Self {
        Self::error(why)
    }
}

impl From<Failure> for Quit {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Status(status) => Self { status, message: None },
            other => Self::error(other),
        }
    }
}

fn warn(what: impl Display) {
    remark(format_args!("{}: warning: {what}", command()));
}

fn say(lines: impl IntoIterator<Item = String>) -> Outcome {
    Ok(write_out(|out| lines.into_iter().try_for_each(|line| writeln!(out, "{line}")))?)
}

/// Prints the lines that come before, and then the sorted ones.
fn say_sorted(heading: impl IntoIterator<Item = String>, lines: Sorter<String>) -> Outcome {
    let mut lines = heading.into_iter().map(Ok).chain(lines.sorted());
    Ok(write_out(|out| lines.try_for_each(|line| writeln!(out, "{}", line?)))?)
}

/// Prints a list as Slurm's `--json` does, under `key`. `api` is the name of the plug-in whose shape it has.
fn say_json(api: &str, key: &str, items: impl Serialize) -> Outcome {
    #[derive(Serialize)]
    struct Document<'a, Items> {
        meta: serde_json::Value,
        errors: [(); 0],
        #[serde(flatten)]
        items: BTreeMap<&'a str, Items>,
    }

    let name =
        if api.starts_with("db") { "Slurm OpenAPI DB v0.0.38" } else { "Slurm OpenAPI v0.0.38" };
    let meta = serde_json::json!({
        "plugin": { "type": format!("openapi/{api}"), "name": name },
        "Slurm": { "version": { "major": 22, "micro": 8, "minor": 5 }, "release": VERSION },
    });
    Ok(crate::report::print_json(&Document { meta, errors: [], items: [(key, items)].into() })?)
}

/// How this command was called, cut to the length that the controller keeps.
fn submit_line() -> String {
    let words = std::env::args_os().skip(1);
    let mut line =
        words.fold(command().to_owned(), |line, word| line + " " + &word.to_string_lossy());
    line.truncate(line.floor_char_boundary(MAX_TEXT_BYTES));
    line
}

/// Reads an environment variable, and treats an empty one as not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

async fn connect() -> Result<Client, ClientError> {
    Client::connect(variable("TTCC_SERVER").map(PathBuf::from).as_deref()).await
}

/// In a job, and for a guard, it is better to wait for a controller than to fail.
async fn connect_patiently() -> Result<Client, ClientError> {
    let began = Instant::now();
    let may_wait = variable("TTCC_JOB_ID").is_some() || command() == guard::NAME;
    loop {
        match connect().await {
            Err(ClientError::NoController(_)) if may_wait && began.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            other => return other,
        }
    }
}

/// Runs the Slurm command that this process is named as. Returns `None` if it has any other name.
pub fn run_by_name() -> Option<ExitCode> {
    let mut words = std::env::args_os();
    let name = Path::new(&words.next()?).file_name()?.to_str()?.to_owned();
    if !crate::cli::SLURM_COMMANDS.contains(&&*name) && name != guard::NAME {
        return None;
    }
    COMMAND.get_or_init(|| name);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Quit::error).and_then(|runtime| {
        let outcome = tokio::task::LocalSet::new().block_on(&runtime, run(words.collect()));
        runtime.shutdown_background();
        outcome
    });
    Some(match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(quit) => quit.report().into(),
    })
}

async fn run(words: Vec<OsString>) -> Outcome {
    match command() {
        "sbatch" => sbatch::run(words).await,
        "srun" => srun::run(words).await,
        "salloc" => allocation::salloc(words).await,
        "squeue" => squeue::run(words).await,
        "sacct" => sacct::run(words).await,
        "sinfo" => sinfo::run(words).await,
        "scancel" => scancel::run(words).await,
        "scontrol" => scontrol::run(words).await,
        "sacctmgr" => sacctmgr::run(words).await,
        "sshare" => sshare::run(words).await,
        "sprio" => sprio::run(words).await,
        "sstat" => sstat::run(words).await,
        "seff" => seff::run(words).await,
        "sreport" => sreport::run(words).await,
        _ => guard::run(words).await,
    }
}

#[cfg(test)]
pub use squeue::accepts as squeue_accepts;

/// Whether `words` are options that `sbatch` accepts.
#[cfg(test)]
pub fn accepts(words: Vec<OsString>) -> bool {
    let read = getopt::parse(words, job_options::SBATCH, true);
    read.and_then(|(args, _)| request::SlurmRequest::read(&args, Default::default())).is_ok()
}
