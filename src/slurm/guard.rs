//! A process that cancels a step or an allocation if the command that it belongs to is killed. No daemon can
//! do that, since a connection that breaks may only mean that another daemon has restarted.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::libc::SIGKILL;

use super::ids::{StepName, Target};
use super::{Outcome, Quit, connect_patiently};
use crate::rpc::proto::Action;

/// `ttctl` is a guard when it is run under this name.
pub const NAME: &str = "ttcc-guard";

/// Unless it is dismissed, it cancels its target as soon as it is dropped or this process dies.
pub struct Guard(Child);

impl Guard {
    pub fn over(target: Target) -> Outcome<Self> {
        let mut guard = Command::new("/proc/self/exe");
        guard.arg0(NAME).arg(target.to_string()).process_group(0);
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        guard.spawn().map(Self).map_err(|why| Quit::error(format!("cannot start a process: {why}")))
    }

    pub fn dismiss(mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The guard's own `main`.
pub async fn run(words: Vec<OsString>) -> Outcome {
    let target: Target =
        words.first().map(|word| word.to_string_lossy()).unwrap_or_default().parse()?;
    // Nothing is ever written to this pipe, so the read returns when its other end is closed.
    _ = std::io::stdin().read(&mut [0]);
    let mut client = connect_patiently().await?;
    // This call waits for a controller that is restarting, as the next would not.
    client.job(target.job).await?;
    match target.step {
        Some(StepName::Number(number)) => {
            Ok(client.signal_step(target.job, number, SIGKILL).await?)
        }
        _ => Ok(client.control(target.job, Action::Cancel).await?),
    }
}
