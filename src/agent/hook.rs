//! Running one of the administrator's programs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::model::Millis;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How much of the end of a hook's output is searched for a last line.
const TAIL_BYTES: u64 = 400;

/// Runs a hook until it ends, or kills it after `timeout`. The hook sees only `variables` and a plain
/// `PATH`, since it may run as root. The error for a failure includes the last line that it printed.
pub fn run(
    kind: &str,
    path: &str,
    variables: Vec<(&str, String)>,
    timeout: Millis,
) -> Result<(), String> {
    let failure = match execute(path, variables, timeout) {
        Ok(None) => return Ok(()),
        Ok(Some(failure)) => failure,
        Err(why) => format!("cannot be run: {why}"),
    };
    Err(format!("the {kind} hook {path} {failure}"))
}

/// Returns how the hook failed, or `None` if it succeeded.
fn execute(
    path: &str,
    variables: Vec<(&str, String)>,
    timeout: Millis,
) -> io::Result<Option<String>> {
    let output = File::from(memfd_create("hook", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new(path);
    command.env_clear().env("PATH", PATH).envs(variables).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    super::sys::unblock_signals(&mut command);
    let mut child = command.spawn()?;
    let Some(failure) = wait(&mut child, timeout)? else { return Ok(None) };
    Ok(Some(match last_line(output)? {
        Some(line) => format!("{failure}: {line}"),
        None => failure,
    }))
}

/// Returns how the child failed, or `None` if it succeeded.
fn wait(child: &mut Child, timeout: Millis) -> io::Result<Option<String>> {
    let began = Instant::now();
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(None),
            Some(status) => return Ok(Some(format!("failed ({status})"))),
            None if Millis::from(began.elapsed()) > timeout => {
                _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
                child.wait()?;
                return Ok(Some(format!("took over {timeout}")));
            }
            None => {
                // The pause grows, so that a quick hook delays its job little and a slow one costs little.
                let pause = began.elapsed() / 8;
                std::thread::sleep(
                    pause.clamp(Duration::from_millis(1), Duration::from_millis(100)),
                );
            }
        }
    }
}

fn last_line(mut output: File) -> io::Result<Option<String>> {
    let length = output.metadata()?.len();
    output.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
    let mut tail = Vec::new();
    output.take(TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).trim().lines().next_back().map(String::from))
}
