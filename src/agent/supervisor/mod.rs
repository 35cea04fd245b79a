//! The supervisor: a process that runs one attempt at a time to its end, without needing either daemon.
//! It isolates the job, runs it between its hooks, ends every descendant, and leaves the exit status
//! on disk.
//!
//! Its standard input is its control pipe, its standard output is its link to the agent, and its
//! standard error is its listening exec socket.

mod child;
mod control;
mod escalation;
pub mod hooks;
mod memory_split;
mod meter;
mod monitor;
mod pages;
mod scratch;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::unistd::setsid;

use super::isolation::cgroup::Cgroup;
use super::record::{AttemptRecord, RecordedAttempt};
use super::spool::SupervisorDir;
use super::user::{Identity, IdentityCache, IdentityError};
use super::{now, sys};
use crate::model::{Exit, ExitStatus, Millis, Settings};
use crate::rpc::proto::Launch;
use child::JobSpawner;
pub use control::ControlMessage;
use monitor::{Monitor, Outcome};
pub use scratch::Scratch;

/// A daemon run under this name is a supervisor. `pkill ttccd` does not match it.
pub const NAME: &str = "ttcc-supervisor";

/// In a streak of short jobs, a supervisor puts off syncing an exit for this long, in case the next
/// job comes. That is safe because the next comes only once the controller has committed the exit.
const STREAK_MS: u16 = 20;
const SHORT_JOB: Duration = Duration::from_secs(1);

struct Supervisor {
    dir: SupervisorDir,
    record: AttemptRecord,
    orders: File,
    exec_socket: UnixListener,
    scratch: Option<Scratch>,
}

/// How long after KILL the attempt's processes are given up on.
pub fn unkillable_timeout(launch: &Launch) -> Millis {
    launch.unkillable_timeout_ms.map_or(Settings::UNKILLABLE_TIMEOUT, Millis)
}

/// Why the node is then drained.
pub fn unkillable_fault(launch: &Launch) -> String {
    format!(
        "job {} has processes that KILL did not end in {}: look for state D in `ps`, or restart the node",
        launch.attempt.unwrap_or_default().job,
        unkillable_timeout(launch)
    )
}

/// The supervisor's own `main`. No thread may exist yet.
pub fn run(dir: &SupervisorDir) -> io::Result<()> {
    sys::reset_inherited_state()?;
    setsid()?;
    prctl::set_name(c"ttcc-supervisor")?;
    dir.sync()?;
    let mut link = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut supervisor = Supervisor {
        dir: dir.clone(),
        record: dir.record()?,
        orders: io::stdin().as_fd().try_clone_to_owned()?.into(),
        exec_socket: io::stderr().as_fd().try_clone_to_owned()?.into(),
        scratch: None,
    };
    let mut users = IdentityCache::default();
    let mut last_end: Option<Instant> = None;
    let mut deferred = false;
    loop {
        let mut sources = [link.as_fd(), supervisor.exec_socket.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut sources, deferred.then_some(STREAK_MS))?;
        let [link_ready, exec_waiting] = sources.map(|source| source.any() != Some(false));
        // The link is also ready when the agent has died. The record is read even then: the agent may have
        // written a launch without announcing it, and the next agent will expect that attempt to run.
        let announced = link_ready && link.read_exact(&mut [0]).is_ok();
        if deferred && !announced {
            supervisor.do_deferred_work();
        }
        deferred = false;
        if !link_ready {
            if exec_waiting {
                // The request is for an attempt that has ended. Closing the connection refuses it.
                _ = supervisor.exec_socket.accept();
            }
            continue;
        }
        let Some(recorded @ RecordedAttempt { scratch: None, exit: None, .. }) =
            supervisor.record.read()?
        else {
            return Ok(());
        };
        let launch = recorded.launch()?;
        let in_streak = last_end.is_some_and(|end| end.elapsed().as_millis() < STREAK_MS.into());
        let began = Instant::now();
        let exit = match users.identity(&launch.user) {
            Ok(user) => supervisor.attempt(&launch, user)?,
            Err(IdentityError::DirectoryDown(why)) => {
                Exit::new(ExitStatus::Refused(why.to_string()), None, now())
            }
            Err(IdentityError::Unwelcome(why)) => {
                Exit::new(ExitStatus::UserUnavailable(why), None, now())
            }
        };
        let exit = Exit { ran: Some(began.elapsed().into()), ..exit };
        // Nobody else knows how the job ended, so wait out a full disk.
        while supervisor.record.write_exit(launch.attempt.into(), exit.clone()).is_err()
            && dir.0.exists()
        {
            std::thread::sleep(Duration::from_secs(1));
        }
        // After a fault, this process may still have children that are none of the next job's.
        let leaving =
            !announced || exit.fault.is_some() || matches!(exit.status, ExitStatus::Lost(_));
        deferred = !leaving && in_streak && began.elapsed() < SHORT_JOB;
        if !deferred {
            supervisor.do_deferred_work();
        }
        if leaving || link.write_all(&[0]).is_err() {
            return supervisor.record.sync();
        }
        last_end = Some(Instant::now());
    }
}

impl Supervisor {
    /// Syncs the exit and removes the spare `TMPDIR`. In a streak this is skipped, since starting the
    /// next attempt syncs the record and reuses the directory.
    fn do_deferred_work(&mut self) {
        _ = self.record.sync();
        self.scratch = self.scratch.take().and_then(Scratch::without_spare);
    }

    fn attempt(&mut self, launch: &Launch, user: &Identity) -> io::Result<Exit> {
        let refused = |why: String| Exit::new(ExitStatus::Refused(why), None, now());
        let scratch = Scratch::prepare(self.scratch.take(), launch, user)
            .and_then(|scratch| self.record.mark_started(&scratch.dir).map(|()| scratch));
        let scratch = match scratch {
            Ok(scratch) => scratch,
            Err(why) => {
                return Ok(refused(format!("cannot write to its /tmp or state directory: {why}")));
            }
        };
        if let Err(why) = hooks::before(launch, &self.record) {
            return Ok(Exit { fault: Some(why.clone()), ..refused(why) });
        }
        let (owner, _) = user.ids();
        let cgroup = Cgroup::of(launch);
        let job = JobSpawner { launch, user, scratch: &scratch };
        let outcome = match cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.create(launch)) {
            Ok(()) => {
                Monitor::begin(job, &self.dir, &self.record, &self.orders, &self.exec_socket)?
                    .run()?
            }
            Err(why) => Outcome::Gone(refused(format!("cannot make a cgroup: {why}"))),
        };
        let exit = match outcome {
            Outcome::Gone(exit) if cgroup.is_none_or(|cgroup| remove_cgroup(&cgroup, launch)) => {
                exit
            }
            Outcome::Gone(exit) | Outcome::Unkillable(exit) => {
                // Its files and its pooled memory are still in use, and to touch the files might hang.
                std::mem::forget(scratch);
                return Ok(Exit { fault: Some(unkillable_fault(launch)), ..exit });
            }
        };
        self.scratch = scratch.emptied(launch, owner);
        Ok(Exit { fault: hooks::after(launch, &self.record).err().or(exit.fault), ..exit })
    }
}

/// Returns false if the cgroup has processes that will not die.
fn remove_cgroup(cgroup: &Cgroup, launch: &Launch) -> bool {
    let began = Instant::now();
    while cgroup.clear() {
        if Millis::from(began.elapsed()) > unkillable_timeout(launch) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}
