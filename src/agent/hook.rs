//! Running one of the administrator's programs.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::model::Millis;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How much of the end of its output is searched for a last line.
const TAIL_BYTES: u64 = 400;

/// Blocks until it ends, or kills it after `timeout`. It sees only `variables` and a plain `PATH`,
/// since it may run as root. A failure is described with the last line that it printed.
pub fn run(
    kind: &str,
    path: &str,
    variables: Vec<(&str, String)>,
    timeout: Millis,
) -> Result<(), String> {
    let attempt = || -> io::Result<Option<String>> {
        let mut output =
            std::fs::File::from(rustix::fs::memfd_create("hook", rustix::fs::MemfdFlags::CLOEXEC)?);
        let mut command = Command::new(path);
        command.env_clear().env("PATH", PATH).envs(variables).current_dir("/").process_group(0);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        super::sys::unblock_signals(&mut command);
        let (mut child, began) = (command.spawn()?, Instant::now());
        let verdict = loop {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(None),
                Some(status) => break format!("failed ({status})"),
                None if Millis::from(began.elapsed()) > timeout => {
                    _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
                    child.wait()?;
                    break format!("took over {timeout}");
                }
                None => std::thread::sleep(
                    (began.elapsed() / 8)
                        .clamp(Duration::from_millis(1), Duration::from_millis(100)),
                ),
            }
        };
        let (mut tail, length) = (Vec::new(), output.metadata()?.len());
        output.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
        output.take(TAIL_BYTES).read_to_end(&mut tail)?;
        let tail = String::from_utf8_lossy(&tail);
        Ok(Some(
            tail.trim()
                .lines()
                .next_back()
                .map_or(verdict.clone(), |line| format!("{verdict}: {line}")),
        ))
    };
    let failure = attempt().unwrap_or_else(|why| Some(format!("cannot be run: {why}")));
    failure.map_or(Ok(()), |failure| Err(format!("the {kind} hook {path} {failure}")))
}
