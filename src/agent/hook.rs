//! Running one of the administrator's programs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::model::Millis;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How much of the end of a hook's output is searched for a last line.
const TAIL_BYTES: u64 = 400;
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// Runs a hook until it ends, or kills it after `timeout`. The hook sees only `variables` and a plain
/// `PATH`, since it may run as root. The error for a failure includes the last line that it printed.
pub fn run(
    kind: &str,
    path: &str,
    variables: Vec<(&str, String)>,
    timeout: Millis,
) -> Result<(), String> {
    let mut command = Command::new(path);
    command.env_clear().env("PATH", PATH).envs(variables);
    run_command(command, &[], timeout)
        .map_err(|failure| format!("the {kind} hook {path} {failure}"))
}

/// Runs any program in the same way, with `input` to read. The error follows the program's name.
pub fn run_command(command: Command, input: &[u8], timeout: Millis) -> Result<(), String> {
    match execute(command, input, timeout) {
        Ok(None) => Ok(()),
        Ok(Some(failure)) => Err(failure),
        Err(why) => Err(format!("cannot be run: {why}")),
    }
}

/// Returns how the program failed, or `None` if it succeeded.
fn execute(mut command: Command, input: &[u8], timeout: Millis) -> io::Result<Option<String>> {
    // Files in memory stand in for pipes, which a program could leave full or hold open.
    let input_file = File::from(memfd_create("hook input", MemfdFlags::CLOEXEC)?);
    input_file.write_all_at(input, 0)?;
    let output = File::from(memfd_create("hook", MemfdFlags::CLOEXEC)?);
    command.current_dir("/").process_group(0);
    command.stdin(input_file).stdout(output.try_clone()?).stderr(output.try_clone()?);
    super::sys::unblock_signals(&mut command);
    let Some(failure) = wait(command.spawn()?, timeout)? else { return Ok(None) };
    Ok(Some(match last_line(output)? {
        Some(line) => format!("{failure}: {line}"),
        None => failure,
    }))
}

/// Returns how the child failed, or `None` if it succeeded.
fn wait(mut child: Child, timeout: Millis) -> io::Result<Option<String>> {
    let began = Instant::now();
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(None),
            Some(status) => return Ok(Some(format!("failed ({status})"))),
            None if Millis::from(began.elapsed()) > timeout => {
                _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
                // One that is stuck in the kernel may never die, and is then left behind.
                let killed = Instant::now();
                while child.try_wait()?.is_none() && killed.elapsed() < TIME_TO_DIE {
                    std::thread::sleep(Duration::from_millis(10));
                }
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
