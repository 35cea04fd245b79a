//! The supervisor: one process for each attempt, which needs neither daemon. It runs the job,
//! keeps its time limit, ends every descendant, and leaves the exit status on disk.

mod child;
mod fork;
mod ladder;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid, setsid};

use super::spool::AttemptDir;
use super::{now, processes};
use crate::model::{Exit, Interruption, Span, Status};
use crate::rpc::proto::{Launch, Manner};
use child::Child;
pub use child::remove_scratch;
use ladder::{Ladder, Rung};

/// A daemon run under this name is a supervisor. `pkill ttccd` does not match it.
pub const NAME: &str = "ttcc-supervisor";

/// Supervises an attempt, if that is what this process was started for. Call it before any thread
/// exists.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let dir = arguments.next().filter(|name| name == NAME).and(arguments.next())?;
    Some(if run(&AttemptDir(PathBuf::from(dir))).is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn run(dir: &AttemptDir) -> io::Result<()> {
    let launch = dir.launch()?;
    let (status, interruption) = match Watch::begin(dir, &launch) {
        Ok(watch) => watch.until_all_are_gone()?,
        Err(why) => (Status::NotStarted(why.to_string()), None),
    };
    let exit = Exit { status, interruption, at: now() };
    // Nobody else knows how the job ended, so wait out a full disk.
    while dir.write_exit(launch.attempt.into(), exit.clone()).is_err() && dir.0.exists() {
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

struct Watch {
    child: Child,
    began: Instant,
    ladder: Ladder,
    signals: SignalFd,
    orders: File,
    warning: Option<Signal>,
    warn_script_only: bool,
    /// How the main process ended, once it has.
    status: Option<Status>,
    /// Whether this process was told to terminate while the job ran.
    shutting_down: bool,
}

impl Watch {
    fn begin(dir: &AttemptDir, launch: &Launch) -> io::Result<Self> {
        let watched =
            SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        watched.thread_block()?;
        fork::disinherit()?;
        setsid()?;
        prctl::set_name(c"ttcc-supervisor")?;
        // Orphans come to us and not to init, so no descendant can slip away.
        prctl::set_child_subreaper(true)?;
        let warning = launch.warning_signal.and_then(|number| Signal::try_from(number).ok());
        Ok(Self {
            signals: SignalFd::with_flags(
                &watched,
                SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
            )?,
            orders: io::stdin().as_fd().try_clone_to_owned()?.into(),
            ladder: Ladder::new(
                launch.time_limit_ms.map(Span),
                warning.map(|_| Span(launch.warning_lead_ms)),
                Span(launch.kill_wait_ms),
            ),
            warning,
            warn_script_only: launch.warn_script_only,
            status: None,
            shutting_down: false,
            child: Child::spawn(dir, launch)?,
            began: Instant::now(),
        })
    }

    fn elapsed(&self) -> Span {
        self.began.elapsed().into()
    }

    fn until_all_are_gone(mut self) -> io::Result<(Status, Option<Interruption>)> {
        while self.reap() {
            while let Some(rung) = self.ladder.take_due(self.elapsed()) {
                self.signal(rung);
            }
            self.wait()?;
        }
        let status = match self.child.failure() {
            Some(why) => Status::NotStarted(why),
            None if self.shutting_down => {
                Status::Lost("its supervisor was terminated, as when a node shuts down".into())
            }
            None => {
                self.status.unwrap_or_else(|| Status::Lost("its exit status went missing".into()))
            }
        };
        Ok((status, self.ladder.interruption()))
    }

    /// Collects the processes that have ended. Returns whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, Status::Code(code)),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, Status::Signal(signal as i32)),
                // nix reaps a process that a real-time signal ended, and then cannot name it.
                Err(Errno::EINVAL) if kill(self.child.pid, None).is_err() => {
                    (self.child.pid, Status::Signal(nix::libc::SIGRTMIN()))
                }
                Err(Errno::EINVAL | Errno::EINTR) => continue,
                Ok(_) => return true,
                Err(_) => return false,
            };
            if pid == self.child.pid && self.status.is_none() {
                self.status = Some(status);
                self.ladder.main_ended(self.elapsed());
            }
        }
    }

    fn signal(&self, rung: Rung) {
        let signals = match rung {
            Rung::Warn => self.warning.as_slice(),
            // A stopped process acts on TERM only once it runs again.
            Rung::Terminate => &[Signal::SIGTERM, Signal::SIGCONT],
            Rung::Kill => &[Signal::SIGKILL],
        };
        let targets: Vec<Pid> = match rung {
            Rung::Warn if self.warn_script_only => {
                self.status.is_none().then_some(self.child.pid).into_iter().collect()
            }
            _ => processes::descendants(&[getpid()]),
        };
        for &signal in signals {
            targets.iter().for_each(|&pid| _ = kill(pid, signal));
        }
    }

    /// Sleeps until a process ends, an order comes, or the next signal is due.
    fn wait(&mut self) -> io::Result<()> {
        let timeout = self.ladder.next_due().map_or(PollTimeout::NONE, |due| {
            PollTimeout::try_from(Duration::from(due - self.elapsed())).unwrap_or(PollTimeout::MAX)
        });
        let mut sources = [self.orders.as_fd(), self.signals.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(why) => return Err(why.into()),
        }
        let mut order = [0];
        if sources[0].any() == Some(true) && self.orders.read(&mut order)? == 1 {
            let manner = Manner::try_from(i32::from(order[0])).unwrap_or(Manner::Terminate);
            self.ladder.stop(self.elapsed(), manner);
        }
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo == Signal::SIGTERM as u32 {
                self.shutting_down |= self.status.is_none();
                self.ladder.stop(self.elapsed(), Manner::Terminate);
            }
        }
        Ok(())
    }
}
