//! The last things that a job's new process does: it enters its directory, and executes its program.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::sys::{Call, Image, SpawnStep};
use crate::config::shown;
use crate::model::{LIMITS_VARIABLE, quoted};

const PID_VARIABLE: &str = "SLURM_TASK_PID";
/// Where programs are looked for if the job has no `PATH`.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

/// Where to look for a program whose name has no slash.
#[derive(PartialEq)]
pub enum Search {
    Path,
    /// As Slurm does for a step's tasks.
    PathThenDirectory,
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn enter(directory: &[u8]) -> io::Result<SpawnStep> {
    Ok(SpawnStep {
        call: Call::ChangeDirectory(CString::new(directory)?),
        what: format!("enter {}", shown(path_of(directory))),
        remedy: "choose another directory with --chdir",
    })
}

/// Of two `variables` with one name, the later wins.
pub fn execute(
    words: &[&[u8]],
    mut variables: Vec<&[u8]>,
    search: Search,
) -> io::Result<SpawnStep> {
    keep_last_of_each(&mut variables);
    if words.iter().chain(&variables).any(|word| word.contains(&0)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let program = words.first().copied().unwrap_or_default();
    let mut directories: Vec<&[u8]> = Vec::new();
    if program.contains(&b'/') || program.is_empty() {
        directories.push(b"");
    } else {
        let path = variables.iter().find_map(|variable| variable.strip_prefix(b"PATH="));
        directories.extend(path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':'));
        if search == Search::PathThenDirectory {
            directories.push(b".");
        }
    }
    let within = |dir| CString::new(path_of(dir).join(path_of(program)).as_os_str().as_bytes());
    let paths = directories.into_iter().map(within).collect::<Result<_, _>>()?;
    Ok(SpawnStep {
        call: Call::Execute(Image::new(paths, words, &variables, PID_VARIABLE)),
        what: format!("run {}", quoted(&String::from_utf8_lossy(program))),
        remedy: "check its path and that it is executable on the node",
    })
}

/// Keeps only the last `NAME=VALUE` of each name. [`PID_VARIABLE`] is dropped, since the child sets it,
/// and so is [`LIMITS_VARIABLE`].
fn keep_last_of_each(variables: &mut Vec<&[u8]>) {
    let mut names = FxHashSet::with_capacity_and_hasher(variables.len() + 2, Default::default());
    names.insert(PID_VARIABLE.as_bytes());
    names.insert(LIMITS_VARIABLE.as_bytes());
    variables.reverse();
    variables.retain(|&variable| {
        let end = variable.iter().position(|&byte| byte == b'=');
        end.is_some_and(|end| names.insert(&variable[..end]))
    });
    variables.reverse();
}
