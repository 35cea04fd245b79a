//! An agent's supervisors. Starting one costs more than a short job does, so a supervisor is used
//! again once the controller has acknowledged the end of its attempt.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::net::SendFlags;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::isolation::subtree;
use super::record::{AttemptRecord, RecordedAttempt};
use super::spool::{Spool, SupervisorDir};
use super::{exec_socket, supervisor};
use crate::config::shown;
use crate::rpc::proto::Launch;

/// All but one of the supervisors that have been idle for this long are dismissed.
const IDLE_TIME: Duration = Duration::from_secs(10);

/// The agent's means of talking to one supervisor process.
pub struct SupervisorHandle {
    pub dir: SupervisorDir,
    pub record: AttemptRecord,
    /// The control pipe. It is `None` if the supervisor had exited before this agent started.
    control: Option<pipe::Sender>,
    /// The agent writes a byte to announce a new attempt, and the supervisor writes one when that has
    /// ended. It is `None` for a supervisor that an earlier agent started, which exits with its attempt.
    link: Option<UnixStream>,
    /// One that has been killed may linger in the kernel, and still seem to take a launch.
    was_killed: AtomicBool,
}

#[derive(Default)]
pub struct SupervisorPool {
    /// The supervisor that has been idle longest is first.
    idle: VecDeque<Idle>,
}

struct Idle {
    supervisor: Arc<SupervisorHandle>,
    since: Instant,
}

impl SupervisorHandle {
    fn start(dir: &SupervisorDir) -> io::Result<Self> {
        let (record, orders) = dir.create()?;
        let control = dir.control()?.map(pipe::Sender::from_file).transpose()?;
        let (link, theirs) = std::os::unix::net::UnixStream::pair()?;
        link.set_nonblocking(true)?;
        let link = Some(UnixStream::from_std(link)?);
        // This path names our own code even after an upgrade has replaced the file.
        let mut child = Command::new("/proc/self/exe")
            .arg0(supervisor::NAME)
            .arg(&dir.0)
            .current_dir("/")
            .stdin(orders)
            .stdout(OwnedFd::from(theirs))
            .stderr(OwnedFd::from(exec_socket::open(dir)?))
            .spawn()?;
        let pid = Pid::from_raw(child.id().ok_or(io::ErrorKind::NotFound)? as i32);
        tokio::spawn(async move { child.wait().await });
        dir.write_pid(pid)?;
        subtree::move_to_jobs_unit(pid)?;
        Ok(Self { dir: dir.clone(), record, control, link, was_killed: false.into() })
    }

    /// Reconnects to a supervisor that an earlier agent left. If its attempt can never start, its
    /// directory is removed, and the controller will send the launch again.
    pub fn recover(dir: &SupervisorDir) -> io::Result<Option<(Self, Launch)>> {
        let control = dir.control()?.map(pipe::Sender::from_file).transpose()?;
        let record = match dir.record() {
            Err(why) if why.kind() == io::ErrorKind::NotFound => {
                return dir.remove().map(|()| None);
            }
            opened => opened?,
        };
        let may_run = |found: &RecordedAttempt| {
            control.is_some() || found.scratch.is_some() || found.exit.is_some()
        };
        let Some(found) = record.read()?.filter(may_run) else {
            return dir.remove().map(|()| None);
        };
        Ok(Some((
            Self { dir: dir.clone(), record, control, link: None, was_killed: false.into() },
            found.launch()?,
        )))
    }

    /// Gives the supervisor an attempt. An error means that the job has not run.
    fn send_launch(&self, launch: &Launch) -> io::Result<()> {
        let link = self.link.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        self.record.begin(launch)?;
        rustix::net::send(link, &[0], SendFlags::NOSIGNAL)?;
        Ok(())
    }

    pub fn tell(&self, order: &[u8]) {
        if let Some(control) = &self.control {
            // The write fails only if the supervisor has gone, which `done` reports.
            _ = nix::unistd::write(control, order);
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.was_killed.fetch_or(signal == Signal::SIGKILL, Ordering::Relaxed);
        if let Some(pid) = self.dir.pid() {
            _ = kill(pid, signal);
        }
    }

    /// Returns once the supervisor has recorded its attempt's end, or has gone.
    pub async fn done(&self) {
        if let Some(link) = &self.link {
            _ = link.async_io(Interest::READABLE, || Ok(rustix::io::read(link, &mut [0])?)).await;
        } else if let Some(control) = &self.control {
            // A pipe's writer sees an error once its last reader has gone.
            _ = control.ready(Interest::ERROR).await;
        }
    }

    /// Removes the supervisor's directory. The process exits by itself once its link is dropped.
    fn dismiss(&self) {
        if let Err(why) = self.dir.remove() {
            tracing::warn!("cannot delete {}: {why}", shown(&self.dir.0));
        }
    }
}

impl SupervisorPool {
    /// Gives the attempt to an idle supervisor, or to a new one. An error means that the job has not run.
    pub fn assign(&mut self, launch: &Launch, spool: &Spool) -> io::Result<Arc<SupervisorHandle>> {
        while let Some(Idle { supervisor, .. }) = self.idle.pop_back() {
            match supervisor.send_launch(launch) {
                Ok(()) => return Ok(supervisor),
                Err(_) => supervisor.dismiss(),
            }
        }
        let dir = spool.new_supervisor_dir();
        let started = SupervisorHandle::start(&dir).and_then(|supervisor| {
            supervisor.send_launch(launch)?;
            Ok(Arc::new(supervisor))
        });
        if started.is_err() {
            _ = dir.remove();
        }
        started
    }

    /// Takes back a supervisor whose attempt the controller has told the agent to forget.
    pub fn recycle(&mut self, supervisor: Arc<SupervisorHandle>) {
        let is_usable = supervisor.link.is_some() && !supervisor.was_killed.load(Ordering::Relaxed);
        if is_usable && supervisor.record.clear().is_ok() {
            self.idle.push_back(Idle { supervisor, since: Instant::now() });
        } else {
            supervisor.dismiss();
        }
    }

    pub fn dismiss_idle(&mut self) {
        while self.idle.len() > 1
            && let Some(idle) = self.idle.pop_front_if(|idle| idle.since.elapsed() > IDLE_TIME)
        {
            idle.supervisor.dismiss();
        }
    }
}
