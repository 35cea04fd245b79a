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

use super::record::{Record, Recorded};
use super::spool::{Berth, Spool};
use super::{entrance, supervisor};
use crate::config::shown;
use crate::rpc::proto::Launch;

/// All but one of the supervisors that have been idle for this long are dismissed.
const IDLE_TIME: Duration = Duration::from_secs(10);

/// The agent's hold on one supervisor.
pub struct Supervisor {
    pub berth: Berth,
    pub record: Record,
    /// Absent if it was gone before this agent came.
    control: Option<pipe::Sender>,
    /// A byte from us is a new attempt, and one from it is that attempt's end. Absent for an earlier
    /// agent's supervisor, which exits with its attempt.
    link: Option<UnixStream>,
}

#[derive(Default)]
pub struct Crew {
    /// With since when, the longest idle first.
    idle: VecDeque<(Arc<Supervisor>, Instant)>,
}

impl Supervisor {
    fn start(berth: &Berth) -> io::Result<Self> {
        let (record, orders) = berth.create()?;
        let control = berth.control()?.map(pipe::Sender::from_file).transpose()?;
        let (link, theirs) = std::os::unix::net::UnixStream::pair()?;
        link.set_nonblocking(true)?;
        let link = Some(UnixStream::from_std(link)?);
        // This path names our own code even after an upgrade has replaced the file.
        let mut child = Command::new("/proc/self/exe")
            .arg0(supervisor::NAME)
            .arg(&berth.0)
            .current_dir("/")
            .stdin(orders)
            .stdout(OwnedFd::from(theirs))
            .stderr(OwnedFd::from(entrance::open(berth)?))
            .spawn()?;
        tokio::spawn(async move { child.wait().await });
        Ok(Self { berth: berth.clone(), record, control, link })
    }

    /// Takes up what an earlier agent left. A berth whose attempt can never start is removed, and the
    /// controller sends that again.
    pub fn recover(berth: &Berth) -> io::Result<Option<(Self, Launch)>> {
        let control = berth.control()?.map(pipe::Sender::from_file).transpose()?;
        let record = match berth.record() {
            Err(why) if why.kind() == io::ErrorKind::NotFound => {
                return berth.remove().map(|()| None);
            }
            opened => opened?,
        };
        let may_run =
            |found: &Recorded| control.is_some() || found.scratch.is_some() || found.exit.is_some();
        let Some(found) = record.read()?.filter(may_run) else {
            return berth.remove().map(|()| None);
        };
        Ok(Some((Self { berth: berth.clone(), record, control, link: None }, found.launch()?)))
    }

    /// An error means that the job has not run.
    fn hand(&self, launch: &Launch) -> io::Result<()> {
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
        if let Err(why) = self.berth.remove() {
            tracing::warn!("cannot delete {}: {why}", shown(&self.berth.0));
        }
    }
}

impl Crew {
    /// An error means that the job has not run.
    pub fn assign(&mut self, launch: &Launch, spool: &Spool) -> io::Result<Arc<Supervisor>> {
        while let Some((idle, _)) = self.idle.pop_back() {
            match idle.hand(launch) {
                Ok(()) => return Ok(idle),
                Err(_) => idle.dismiss(),
            }
        }
        let berth = spool.new_berth();
        let started =
            Supervisor::start(&berth).and_then(|new| new.hand(launch).map(|()| new.into()));
        started.inspect_err(|_| _ = berth.remove())
    }

    /// Its attempt is forgotten.
    pub fn relieve(&mut self, supervisor: Arc<Supervisor>) {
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
