//! An agent's supervisors. To start one costs more than a short job does, so one whose attempt has
//! been forgotten takes the next.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::SendFlags;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::record::{AttemptRecord, RecordedAttempt};
use super::spool::{Spool, SupervisorDir};
use super::{exec_socket, supervisor};
use crate::config::shown;
use crate::rpc::proto::Launch;

/// All but one of the supervisors that have been idle for this long are dismissed.
const IDLE_TIME: Duration = Duration::from_secs(10);

/// The agent's hold on one supervisor.
pub struct SupervisorHandle {
    pub dir: SupervisorDir,
    pub record: AttemptRecord,
    /// Absent if it was gone before this agent came.
    control: Option<pipe::Sender>,
    /// A byte from us is a new attempt, and one from it is that attempt's end. Absent for an earlier
    /// agent's supervisor, which exits with its attempt.
    link: Option<UnixStream>,
}

#[derive(Default)]
pub struct SupervisorPool {
    /// With since when, the longest idle first.
    idle: VecDeque<(Arc<SupervisorHandle>, Instant)>,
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
        tokio::spawn(async move { child.wait().await });
        Ok(Self { dir: dir.clone(), record, control, link })
    }

    /// Takes up what an earlier agent left. A berth whose attempt can never start is removed, and the
    /// controller sends that again.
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
        Ok(Some((Self { dir: dir.clone(), record, control, link: None }, found.launch()?)))
    }

    /// An error means that the job has not run.
    fn send_launch(&self, launch: &Launch) -> io::Result<()> {
        let link = self.link.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        self.record.begin(launch)?;
        Ok(rustix::net::send(link, &[0], SendFlags::NOSIGNAL).map(drop)?)
    }

    pub fn tell(&self, order: &[u8]) {
        // The write fails only if the supervisor has gone, which `done` reports.
        self.control.iter().for_each(|control| _ = nix::unistd::write(control, order));
    }

    /// Returns once it has recorded its attempt's end, or has gone.
    pub async fn done(&self) {
        if let Some(link) = &self.link {
            _ = link.async_io(Interest::READABLE, || Ok(rustix::io::read(link, &mut [0])?)).await;
        } else if let Some(control) = &self.control {
            // A pipe's writer sees an error once its last reader has gone.
            _ = control.ready(Interest::ERROR).await;
        }
    }

    /// It exits once its link is dropped.
    fn dismiss(&self) {
        if let Err(why) = self.dir.remove() {
            tracing::warn!("cannot delete {}: {why}", shown(&self.dir.0));
        }
    }
}

impl SupervisorPool {
    /// An error means that the job has not run.
    pub fn assign(&mut self, launch: &Launch, spool: &Spool) -> io::Result<Arc<SupervisorHandle>> {
        while let Some((idle, _)) = self.idle.pop_back() {
            match idle.send_launch(launch) {
                Ok(()) => return Ok(idle),
                Err(_) => idle.dismiss(),
            }
        }
        let dir = spool.new_supervisor_dir();
        let started = SupervisorHandle::start(&dir)
            .and_then(|new| new.send_launch(launch).map(|()| new.into()));
        started.inspect_err(|_| _ = dir.remove())
    }

    /// Its attempt is forgotten.
    pub fn recycle(&mut self, supervisor: Arc<SupervisorHandle>) {
        match supervisor.link.is_some() && supervisor.record.clear().is_ok() {
            true => self.idle.push_back((supervisor, Instant::now())),
            false => supervisor.dismiss(),
        }
    }

    pub fn dismiss_idle(&mut self) {
        while self.idle.len() > 1
            && let Some((idle, _)) =
                self.idle.pop_front_if(|(_, since)| since.elapsed() > IDLE_TIME)
        {
            idle.dismiss();
        }
    }
}
