//! A supervisor's event loop for one attempt. It waits for the job's processes, the agent's messages
//! and its own timers.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid};

use super::child::JobSpawner;
use super::escalation::{SignalEscalation, Stage};
use super::memory_split::MemorySplit;
use super::meter::UsageMeter;
use super::{ControlMessage, unkillable_timeout};
use crate::agent::isolation::cgroup::Cgroup;
use crate::agent::record::AttemptRecord;
use crate::agent::spool::SupervisorDir;
use crate::agent::sys::{Process, Reaped};
use crate::agent::{exec_socket, now, processes, sys};
use crate::model::{Exit, ExitStatus, Interruption, Millis, ResourceUsage};
use crate::rpc::{SignalScope, StopMode};

/// How long an interactive job holds its lease for a client that may have gone.
const ATTACH_TIME: Millis = Millis::secs(30);
const MAX_ATTACHED: usize = 1024;

pub struct Monitor<'a> {
    job: JobSpawner<'a>,
    main: Option<Process>,
    attached: Vec<AttachedProcess>,
    began: Instant,
    escalation: SignalEscalation,
    meter: UsageMeter<'a>,
    split: MemorySplit<'a>,
    signals: SignalFd,
    orders: &'a File,
    exec_socket: &'a UnixListener,
    /// How the main process ended, once it has.
    status: Option<ExitStatus>,
    /// Whether this process was told to terminate while the job ran.
    shutting_down: bool,
}

/// What has become of a job's processes.
pub enum Outcome {
    Gone(Exit),
    /// Some are still there, long after KILL.
    Unkillable(Exit),
}

/// A process that a client is attached to.
struct AttachedProcess {
    pid: Pid,
    /// The exec socket connection on which the agent asked for the process.
    agent: UnixStream,
    outlives_connection: bool,
}

impl AttachedProcess {
    /// Reads a signal's number from the agent, and sends that signal to the process's group. An error
    /// means that the agent has closed the connection.
    fn forward_signal(&mut self) -> io::Result<()> {
        let mut number = [0];
        self.agent.read_exact(&mut number)?;
        _ = killpg(self.pid, Signal::try_from(i32::from(number[0])).ok());
        Ok(())
    }
}

/// Which of the supervisor's inputs can be read.
struct Ready {
    orders: bool,
    exec_socket: bool,
    /// One flag for each attached process, in the same order.
    attached: Vec<bool>,
}

/// Stops adopting orphans and unblocks signals. Otherwise a process that a hook leaves running would be
/// adopted, and then taken for part of the next job.
fn stop_monitoring() -> nix::Result<()> {
    prctl::set_child_subreaper(false)?;
    SigSet::empty().thread_set_mask()
}

impl<'a> Monitor<'a> {
    pub fn begin(
        job: JobSpawner<'a>,
        dir: &'a SupervisorDir,
        record: &'a AttemptRecord,
        orders: &'a File,
        exec_socket: &'a UnixListener,
    ) -> io::Result<Self> {
        let watched =
            SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        watched.thread_block()?;
        // Orphans come to us and not to init, so no descendant can slip away.
        prctl::set_child_subreaper(true)?;
        let launch = job.launch;
        let lead = launch.warning_signal.map(|_| Millis(launch.warning_lead_ms));
        Ok(Self {
            signals: SignalFd::with_flags(
                &watched,
                SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
            )?,
            orders,
            escalation: SignalEscalation::new(
                launch.time_limit_ms.map(Millis),
                lead,
                Millis(launch.kill_wait_ms),
            ),
            meter: UsageMeter::new(launch, dir),
            split: MemorySplit::new(launch, record),
            main: None,
            attached: Vec::new(),
            began: Instant::now(),
            status: None,
            shutting_down: false,
            job,
            exec_socket,
        })
    }

    fn elapsed(&self) -> Millis {
        self.began.elapsed().into()
    }

    /// Starts the job, and returns once all its processes are gone or have been given up on.
    pub fn run(mut self) -> io::Result<Outcome> {
        if let Some(status) = self.start()? {
            stop_monitoring()?;
            return Ok(Outcome::Gone(Exit::new(status, self.escalation.interruption(), now())));
        }
        while self.reap() || self.is_standing_by() {
            if self.escalation.since_kill(self.elapsed())
                > Some(unkillable_timeout(self.job.launch))
            {
                let status =
                    self.status.take().unwrap_or(ExitStatus::Signal(Signal::SIGKILL as i32));
                return Ok(Outcome::Unkillable(self.exit(status)));
            }
            if self.meter.is_over(self.elapsed()) {
                self.escalation.run_out_of_memory(self.elapsed());
            }
            while let Some(stage) = self.escalation.take_due(self.elapsed()) {
                self.signal(stage);
            }
            self.split.poll(self.elapsed());
            self.meter.sample(self.elapsed());
            let due =
                [self.escalation.next_due(), Some(self.meter.next_due()), self.split.next_due()];
            self.wait(due.into_iter().flatten().min())?;
        }
        stop_monitoring()?;
        let status = match self.main.as_mut().and_then(Process::failure) {
            Some(why) => ExitStatus::NotStarted(why),
            None if self.shutting_down => {
                ExitStatus::Lost("its supervisor was terminated, as when a node shuts down".into())
            }
            None if self.job.launch.standby => ExitStatus::Code(0),
            None => self
                .status
                .take()
                .unwrap_or_else(|| ExitStatus::Lost("its exit status went missing".into())),
        };
        Ok(Outcome::Gone(self.exit(status)))
    }

    fn exit(self, status: ExitStatus) -> Exit {
        let killed = self.meter.was_killed_for_memory().then_some(Interruption::OutOfMemory);
        Exit {
            usage: Some(ResourceUsage { overshoot: self.split.overshoot, ..self.meter.used() }),
            fault: self.split.fault,
            ..Exit::new(status, self.escalation.interruption().or(killed), now())
        }
    }

    /// Starts the main process, or returns why it never will be.
    fn start(&mut self) -> io::Result<Option<ExitStatus>> {
        let never = |why: &str| Ok(Some(ExitStatus::NotStarted(why.into())));
        let interactive = self.job.launch.interactive;
        while self.main.is_none() && !self.job.launch.standby {
            if interactive {
                // The main process starts when its client attaches.
                self.wait(Some(ATTACH_TIME))?;
            } else {
                // Handle every order that is waiting, since one to stop may have come during the prolog.
                while self.wait(Some(Millis::ZERO))? {}
            }
            if self.main.is_some() {
                break;
            } else if self.escalation.interruption().is_some() {
                return never("it was stopped before it started");
            } else if interactive && self.elapsed() >= ATTACH_TIME {
                return never("nobody attached to it");
            } else if !interactive {
                match self.job.spawn(None) {
                    Ok(main) => self.main = Some(main),
                    Err(why) => {
                        return Ok(Some(ExitStatus::Refused(format!(
                            "cannot start a process: {why}"
                        ))));
                    }
                }
            }
        }
        Ok(None)
    }

    /// On a job's other nodes there is no main process, and the supervisor waits for steps until stopped.
    fn is_standing_by(&self) -> bool {
        self.job.launch.standby && self.escalation.interruption().is_none()
    }

    fn processes_in(&self, scope: SignalScope) -> Vec<Pid> {
        match scope {
            SignalScope::All => processes::descendants(&[getpid()]),
            SignalScope::Script => self.main_pid().into_iter().collect(),
            SignalScope::Steps => processes::of_steps(getpid(), None),
        }
    }

    fn main_pid(&self) -> Option<Pid> {
        self.main.as_ref().filter(|_| self.status.is_none()).map(|main| main.pid)
    }

    /// Collects the processes that have ended. Returns whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            let child = match sys::reap_child(None) {
                Ok(Some(child)) => child,
                Ok(None) | Err(Errno::EINTR) => return true,
                Err(_) => return false,
            };
            self.meter.add_reaped(&child);
            let Reaped { pid, status: ended, .. } = child;
            let signal = ended.signal().unwrap_or(0);
            let code = ended.code().unwrap_or(128 + signal);
            for mut process in self.attached.extract_if(.., |process| process.pid == pid) {
                _ = process.agent.write_all(&code.to_be_bytes());
            }
            if Some(pid) == self.main_pid() {
                self.status =
                    Some(ended.code().map_or(ExitStatus::Signal(signal), ExitStatus::Code));
                self.escalation.main_ended(self.elapsed());
            }
        }
    }

    fn signal(&self, stage: Stage) {
        let launch = self.job.launch;
        let warning = launch.warning_signal.and_then(|number| Signal::try_from(number).ok());
        let signals = match stage {
            Stage::Warn => warning.as_slice(),
            // A stopped process acts on TERM only once it runs again.
            Stage::Terminate => &[Signal::SIGTERM, Signal::SIGCONT],
            Stage::Kill => &[Signal::SIGKILL],
        };
        let scope = if stage == Stage::Warn { launch.warning_reach() } else { SignalScope::All };
        let targets = self.processes_in(scope);
        for &signal in signals {
            for &pid in &targets {
                _ = kill(pid, signal);
            }
        }
        // A job may fork faster than its processes can be listed, but it cannot escape a cgroup's kill.
        if stage == Stage::Kill
            && let Some(cgroup) = Cgroup::of(launch)
        {
            cgroup.kill();
        }
    }

    /// Sleeps until something happens or the time is `due`, and handles what happened. Returns whether an
    /// order came.
    fn wait(&mut self, due: Option<Millis>) -> io::Result<bool> {
        let ready = self.poll_inputs(due)?;
        self.handle_attached(&ready.attached);
        if ready.orders {
            self.handle_order()?;
        }
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo == Signal::SIGTERM as u32 {
                self.shutting_down |= self.status.is_none();
                self.escalation.stop(self.elapsed(), StopMode::Terminate);
            }
        }
        let launch = self.job.launch;
        let takes_commands = self.main.is_some() || launch.interactive || launch.standby;
        if ready.exec_socket && takes_commands {
            // On an error the agent sees the connection close, and tells its client.
            _ = self.accept_exec();
        }
        Ok(ready.orders)
    }

    fn poll_inputs(&self, due: Option<Millis>) -> io::Result<Ready> {
        let timeout = due.map_or(PollTimeout::NONE, |due| {
            PollTimeout::try_from(Duration::from(due - self.elapsed())).unwrap_or(PollTimeout::MAX)
        });
        let own = [self.orders.as_fd(), self.signals.as_fd(), self.exec_socket.as_fd()];
        let attached = self.attached.iter().map(|process| process.agent.as_fd());
        let mut sources: Vec<_> =
            own.into_iter().chain(attached).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(why) => return Err(why.into()),
        }
        let is_ready = |source: &PollFd| source.any() == Some(true);
        Ok(Ready {
            orders: is_ready(&sources[0]),
            exec_socket: is_ready(&sources[2]),
            attached: sources[own.len()..].iter().map(is_ready).collect(),
        })
    }

    /// Forwards the clients' signals, and sends SIGHUP to each process whose client has gone.
    fn handle_attached(&mut self, ready: &[bool]) {
        let mut disconnected = Vec::new();
        for (mut process, &is_ready) in std::mem::take(&mut self.attached).into_iter().zip(ready) {
            if is_ready && process.forward_signal().is_err() {
                disconnected.push(process);
            } else {
                self.attached.push(process);
            }
        }
        for process in disconnected.iter().filter(|process| !process.outlives_connection) {
            _ = killpg(process.pid, Signal::SIGHUP);
            if Some(process.pid) == self.main_pid() {
                self.escalation.stop(self.elapsed(), StopMode::Terminate);
            }
        }
    }

    /// Reads one message from the control pipe, and acts on it.
    fn handle_order(&mut self) -> io::Result<()> {
        let mut bytes = [0; ControlMessage::BYTES];
        if self.orders.read(&mut bytes)? != bytes.len() {
            return Ok(());
        }
        match ControlMessage::decode(&bytes, self.job.launch.attempt.into()) {
            Some(ControlMessage::Stop(mode)) => self.escalation.stop(self.elapsed(), mode),
            Some(ControlMessage::SetTimeLimit(limit)) => {
                self.escalation.set_time_limit(self.elapsed(), limit);
            }
            Some(ControlMessage::Pooled(amount)) => self.split.shrink(self.elapsed(), amount),
            Some(ControlMessage::Signal(number, scope)) => {
                processes::signal_all(&self.processes_in(scope), number);
            }
            Some(ControlMessage::StepSignal { step, signal }) => {
                processes::signal_all(&processes::of_steps(getpid(), Some(step)), signal);
            }
            None => {}
        }
        Ok(())
    }

    /// Takes a request from the exec socket, and starts its command if the job can have it now.
    fn accept_exec(&mut self) -> io::Result<()> {
        let (mut agent, what, streams) =
            exec_socket::accept(self.exec_socket, self.job.launch.attempt.into())?;
        let open = self.status.is_none()
            && self.escalation.interruption().is_none()
            && self.attached.len() < MAX_ATTACHED;
        // A request with no command of its own is for the job's main process, which must come first.
        let is_main = what.arguments.is_empty();
        let needs_main = self.main.is_none() && !self.job.launch.standby;
        if open && is_main == needs_main {
            let outlives_connection = what.outlives_connection;
            let child = self.job.spawn(Some((what, streams)))?;
            _ = agent.write_all(&[0]);
            self.attached.push(AttachedProcess { pid: child.pid, agent, outlives_connection });
            if is_main {
                self.main = Some(child);
            }
        }
        Ok(())
    }
}
