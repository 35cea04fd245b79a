//! Ending an attempt whose supervisor has died, or has hung.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::isolation::cgroup::Cgroup;
use super::record::{AttemptRecord, RecordedAttempt};
use super::supervisor::{self, Scratch};
use super::{now, processes};
use crate::model::{Exit, ExitStatus, Interruption};
use crate::rpc::proto::Launch;

/// Kills the processes that a dead supervisor left running, since their leases are about to go to
/// other jobs. Then removes the attempt's files and runs its closing hooks.
pub fn of_dead_supervisor(
    record: &AttemptRecord,
    left: Option<RecordedAttempt>,
    marker: &str,
) -> Exit {
    let (launch, scratch) = match left {
        Some(left) => (left.launch().unwrap_or_default(), left.scratch),
        None => (Launch::default(), None),
    };
    let status = ExitStatus::Lost("its supervisor was killed, or its node restarted".into());
    let fault = if kill_all(&launch, marker) {
        // Dropping a `Scratch` removes its directory.
        drop(scratch.map(Scratch::at));
        supervisor::hooks::after(&launch, record).err()
    } else {
        Some(supervisor::unkillable_fault(&launch))
    };
    Exit { fault, ..Exit::new(status, None, now()) }
}

/// Kills what it can. The attempt's files are left alone, since they may be what the supervisor hung on.
pub fn of_hung_supervisor(launch: &Launch, marker: &str, interruption: Interruption) -> Exit {
    kill_all(launch, marker);
    let job = launch.attempt.unwrap_or_default().job;
    Exit {
        fault: Some(format!(
            "the supervisor of job {job} hung, and was killed: look for a file system that does not answer"
        )),
        ..Exit::new(ExitStatus::Signal(Signal::SIGKILL as i32), Some(interruption), now())
    }
}

/// Returns whether the attempt's processes have all gone. `marker` is a variable that they were given.
fn kill_all(launch: &Launch, marker: &str) -> bool {
    let cgroup = Cgroup::of(launch);
    let deadline = Instant::now() + Duration::from(supervisor::unkillable_timeout(launch));
    while Instant::now() < deadline {
        let killed_any = processes::kill_marked(marker.as_bytes());
        let is_populated = cgroup.as_ref().is_some_and(Cgroup::clear);
        if !killed_any && !is_populated {
            return true;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    false
}
