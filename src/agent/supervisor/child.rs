//! The job's main process: becoming its user, opening its files as that user, and running it.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Pid, Uid, User};
use tempfile::TempDir;

use super::fork::fork;
use crate::agent::spool::AttemptDir;
use crate::config::shown;
use crate::model::{printable, quoted};
use crate::rpc::{proto::Launch, user_name};

const SCRIPT: &str = "script";
/// The group of a user who has only a number.
const NO_GROUP: Gid = Gid::from_raw(65_534);
/// Less than a pipe holds, so that a child's report never blocks.
const MAX_FAILURE_BYTES: usize = 4000;

pub struct Child {
    pub pid: Pid,
    /// Closes empty when the job's program is executed.
    failure: PipeReader,
    _scratch: Option<TempDir>,
}

/// Whom to become.
struct Identity {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

fn failed(what: impl std::fmt::Display, why: impl std::fmt::Display, remedy: &str) -> io::Error {
    io::Error::other(format!("cannot {what}: {why}; {remedy}"))
}

impl Child {
    pub fn spawn(dir: &AttemptDir, launch: &Launch) -> io::Result<Self> {
        let identity = Identity::of(&launch.user)?;
        let scratch = launch.script.as_ref().map(|script| write_script(script, identity.as_ref()));
        let scratch = scratch
            .transpose()
            .map_err(|why| failed("save its script", why, "check the node's /tmp"))?;
        let path = scratch.as_ref().map(TempDir::path);
        dir.mark_started(path)
            .map_err(|why| failed("record its start", why, "check the node's disk"))?;
        let (failure, mut report) = io::pipe()?;
        let pid = fork(|| {
            let Err(why) = become_job(launch, identity, path);
            let why = why.to_string();
            _ = report.write_all(&why.as_bytes()[..why.len().min(MAX_FAILURE_BYTES)]);
            127
        })?;
        Ok(Self { pid, failure, _scratch: scratch })
    }

    /// Why the job's program never ran. Ask once the process has gone.
    pub fn failure(&mut self) -> Option<String> {
        let mut why = Vec::new();
        self.failure.read_to_end(&mut why).ok().filter(|&count| count > 0)?;
        Some(String::from_utf8_lossy(&why).into())
    }
}

impl Identity {
    /// Absent if we are that user already.
    fn of(name: &str) -> io::Result<Option<Self>> {
        let (own, action) = (user_name(Uid::effective()), format!("run as {}", printable(name)));
        if name == own.as_str() {
            return Ok(None);
        } else if !Uid::effective().is_root() {
            let why = format!("the node's agent runs as {own}");
            return Err(failed(action, why, "run it as root to serve other users"));
        }
        Ok(Some(match (User::from_name(name)?, name.parse()) {
            (Some(user), _) => {
                let groups = unistd::getgrouplist(&CString::new(name)?, user.gid)?;
                Self { uid: user.uid, gid: user.gid, groups }
            }
            (None, Ok(uid)) => Self { uid: Uid::from_raw(uid), gid: NO_GROUP, groups: Vec::new() },
            (None, Err(_)) => return Err(failed(action, "the node has no such user", "add them")),
        }))
    }

    fn assume(&self) -> nix::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setgid(self.gid)?;
        unistd::setuid(self.uid)
    }
}

/// The script gets a directory that nobody else can write to, because interpreters look for
/// modules beside it.
fn write_script(script: &[u8], owner: Option<&Identity>) -> io::Result<TempDir> {
    // Our own TMPDIR may be closed to another user.
    let base = if owner.is_some() { "/tmp".into() } else { std::env::temp_dir() };
    let scratch = tempfile::Builder::new().prefix("ttcc-job-").tempdir_in(base)?;
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o500)
        .open(scratch.path().join(SCRIPT))?;
    file.write_all(script)?;
    std::os::unix::fs::fchown(&file, owner.map(|owner| owner.uid.as_raw()), None)?;
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o711))?;
    Ok(scratch)
}

/// Deletes the script of a supervisor that died. After a reboot the name may be someone else's.
pub fn remove_scratch(scratch: &Path) {
    if fs::symlink_metadata(scratch).is_ok_and(|found| found.uid() == Uid::effective().as_raw()) {
        _ = fs::remove_dir_all(scratch);
    }
}

fn become_job(
    launch: &Launch,
    identity: Option<Identity>,
    scratch: Option<&Path>,
) -> io::Result<Infallible> {
    // In a session of its own, a job's `kill 0` does not reach its supervisor.
    unistd::setsid()?;
    if let Some(identity) = identity {
        identity
            .assume()
            .map_err(|why| failed("become its user", why, "check the agent's privileges"))?;
    }
    umask(Mode::from_bits_truncate(launch.umask));
    std::env::set_current_dir(&launch.directory).map_err(|why| {
        failed(
            format!("enter {}", printable(&launch.directory)),
            why,
            "choose another directory with --chdir",
        )
    })?;
    let restarted = launch.attempt.is_some_and(|attempt| attempt.number > 1);
    let output = open_output(&launch.output, restarted, "--output")?;
    let mut error = match launch.error == launch.output {
        true => output.try_clone()?,
        false => open_output(&launch.error, restarted, "--error")?,
    };

    let script = scratch.map(|scratch| scratch.join(SCRIPT));
    let mut words = launch.script.as_deref().map(interpreter).unwrap_or_default();
    words.extend(script.iter().map(|path| path.as_os_str().as_bytes()));
    words.extend(launch.arguments.iter().map(Vec::as_slice));
    let mut words = words.into_iter().map(OsStr::from_bytes);
    let program = words.next().unwrap_or_default();
    let variables = launch.environment.iter().filter_map(|variable| {
        let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let mut command = Command::new(program);
    command.args(words).env_clear().envs(variables);
    command.stdin(Stdio::null()).stdout(output).stderr(error.try_clone()?);
    SigSet::empty().thread_set_mask()?;
    let why = command.exec();
    let action = format!("run {}", quoted(&program.to_string_lossy()));
    let why = failed(action, why, "check its path and that it is executable on the node");
    _ = writeln!(error, "ttcc: {why}");
    Err(why)
}

fn open_output(path: &str, keep: bool, option: &str) -> io::Result<File> {
    let flags = if keep { 0 } else { nix::libc::O_TRUNC };
    File::options().create(true).append(true).custom_flags(flags).open(path).map_err(|why| {
        failed(
            format!("write to {}", shown(Path::new(path))),
            why,
            &format!("choose another file with {option}"),
        )
    })
}

/// Reads `#!` as the kernel does. Doing it here lets scripts run from a `noexec` file system.
fn interpreter(script: &[u8]) -> Vec<&[u8]> {
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match first_line.strip_prefix(b"#!").map(<[u8]>::trim_ascii) {
        None | Some([]) => vec![b"/bin/sh"],
        Some(line) => line.splitn(2, u8::is_ascii_whitespace).map(<[u8]>::trim_ascii).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreter_takes_the_rest_of_its_line_as_one_argument() {
        let words: [&[u8]; 2] = [b"/usr/bin/env", b"-S python3 -u"];
        assert_eq!(interpreter(b"#! /usr/bin/env  -S python3 -u\r\nprint()"), words);
        assert_eq!(interpreter(b"echo no first line"), [b"/bin/sh"]);
    }
}
