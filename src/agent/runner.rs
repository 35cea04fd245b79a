//! Starting supervisors, passing them orders, and noticing when they have gone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::mpsc::UnboundedSender;

use super::fence::cgroup::Cgroup;
use super::gpus::Sample;
use super::spool::{AttemptDir, Spool};
use super::supervisor::{Order, Scratch};
use super::{Host, now, processes, supervisor};
use crate::config::shown;
use crate::model::{AttemptId, Exit, Invalid, Span, Status, Used, invalid};
use crate::rpc::proto::{Fence, Launch};

/// A variable in each job's environment by which its processes are found if its supervisor dies.
const MARKER: &str = "TTCC_ATTEMPT";

pub struct Runner {
    spool: Spool,
    host: Arc<Host>,
    controls: BTreeMap<AttemptId, Arc<pipe::Sender>>,
    holdings: BTreeMap<AttemptId, Holding>,
    ended: UnboundedSender<(AttemptId, Exit)>,
}

/// What an attempt holds of this machine, and what has been seen of its cards.
struct Holding {
    fence: Fence,
    cards: Vec<String>,
    used: Used,
}

impl From<Launch> for Holding {
    fn from(launch: Launch) -> Self {
        Self {
            fence: launch.fence.unwrap_or_default(),
            cards: launch.card_uuids,
            used: Used::default(),
        }
    }
}

impl Runner {
    pub fn new(spool: Spool, host: Arc<Host>, ended: UnboundedSender<(AttemptId, Exit)>) -> Self {
        Self { spool, host, controls: BTreeMap::new(), holdings: BTreeMap::new(), ended }
    }

    pub fn dir(&self, attempt: AttemptId) -> AttemptDir {
        self.spool.dir(attempt)
    }

    pub fn identity(&self) -> &str {
        self.spool.identity()
    }

    /// Watches the attempts on record and returns them. One that never started is dropped, and
    /// the controller sends it again.
    pub fn recover(&mut self) -> Result<Vec<AttemptId>, Invalid> {
        let mut recovered = Vec::new();
        for attempt in self.spool.attempts()? {
            let dir = self.spool.dir(attempt);
            let outcome = dir.control().and_then(|control| {
                if control.is_none() && !dir.has_started() && dir.exit().is_none() {
                    return dir.remove();
                }
                recovered.push(attempt);
                self.holdings.extend(dir.launch().ok().map(|launch| (attempt, launch.into())));
                self.watch(attempt, control)
            });
            outcome.map_err(|why| {
                invalid!("cannot take up {}: {why}; check its permissions", shown(&dir.0))
            })?;
        }
        Ok(recovered)
    }

    pub fn start(&mut self, attempt: AttemptId, mut launch: Launch) {
        launch.environment.push(self.marker(attempt));
        launch
            .environment
            .push([b"TTCC_SERVER=", self.host.socket.as_os_str().as_bytes()].concat());
        let others: Vec<_> = self.holdings.values().map(|holding| &holding.fence).collect();
        let name = format!("{attempt}-{}", self.identity());
        let planned = self.host.fencing.plan(&mut launch, &name, &self.host.gpus.cards, &others);
        let spawn = |()| {
            self.spawn(attempt, &launch).map_err(|why| format!("cannot start a supervisor: {why}"))
        };
        match planned.and_then(spawn) {
            Ok(()) => drop(self.holdings.insert(attempt, launch.into())),
            Err(why) => {
                self.controls.remove(&attempt);
                _ = self.ended.send((attempt, Exit::new(Status::Refused(why), None, now())));
            }
        }
    }

    pub fn tell(&self, attempt: AttemptId, order: Order) {
        // The write fails only if the supervisor has gone, which `watch` reports.
        if let Some(control) = self.controls.get(&attempt) {
            _ = nix::unistd::write(control, &order.encode());
        }
    }

    /// Credits each attempt with what its cards did over the last `period`. Returns the cards that
    /// compute though nobody holds them.
    pub fn account(&mut self, samples: Vec<Sample>, period: Span) -> Vec<String> {
        for Holding { cards, used, .. } in
            self.holdings.values_mut().filter(|held| !held.cards.is_empty())
        {
            let own = samples.iter().filter(|sample| cards.contains(&sample.uuid));
            let busy = period.scaled(own.clone().map(|sample| sample.load).sum());
            let memory = own.map(|sample| sample.memory).sum();
            *used = used.and(Used {
                gpu: Some(busy),
                peak_gpu_memory: Some(memory),
                ..Used::default()
            });
        }
        let held =
            |uuid: &String| self.holdings.values().any(|holding| holding.cards.contains(uuid));
        samples
            .into_iter()
            .filter(|sample| sample.computing && !held(&sample.uuid))
            .map(|sample| sample.uuid)
            .collect()
    }

    /// Frees what the attempt held, and adds the use of its cards to its exit.
    pub fn release(&mut self, attempt: AttemptId, exit: Exit) -> Exit {
        let sampled = self.holdings.remove(&attempt).map(|holding| holding.used);
        Exit { used: exit.used.map(|used| used.and(sampled.unwrap_or_default())), ..exit }
    }

    pub fn remove(&mut self, attempt: AttemptId) {
        self.controls.remove(&attempt);
        let dir = self.spool.dir(attempt);
        if let Err(why) = dir.remove() {
            tracing::warn!("cannot delete {}: {why}", shown(&dir.0));
        }
    }

    fn marker(&self, attempt: AttemptId) -> Vec<u8> {
        format!("{MARKER}={attempt}@{}", self.identity()).into()
    }

    /// Nothing can fail once the supervisor runs, so an error means that the job has not.
    fn spawn(&mut self, attempt: AttemptId, launch: &Launch) -> io::Result<()> {
        let dir = self.spool.dir(attempt);
        let orders = dir.create(launch)?;
        let control = dir.control()?.map(watchable).transpose()?;
        // This path names our own code even after an upgrade has replaced the file.
        let mut child = Command::new("/proc/self/exe")
            .arg0(supervisor::NAME)
            .arg(&dir.0)
            .current_dir("/")
            .stdin(orders)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        tokio::spawn(async move { child.wait().await });
        self.follow(attempt, control);
        Ok(())
    }

    fn watch(&mut self, attempt: AttemptId, control: Option<File>) -> io::Result<()> {
        self.follow(attempt, control.map(watchable).transpose()?);
        Ok(())
    }

    fn follow(&mut self, attempt: AttemptId, control: Option<Arc<pipe::Sender>>) {
        self.controls.extend(control.clone().map(|control| (attempt, control)));
        let (dir, marker, ended) =
            (self.spool.dir(attempt), self.marker(attempt), self.ended.clone());
        tokio::spawn(async move {
            if let Some(control) = control {
                // A pipe's writer sees an error once its last reader has gone.
                _ = control.ready(Interest::ERROR).await;
            }
            let exit = match dir.exit() {
                Some(exit) => exit,
                None => match tokio::task::spawn_blocking(move || clear_up(&dir, &marker)).await {
                    Ok(exit) => exit,
                    Err(_) => return,
                },
            };
            _ = ended.send((attempt, exit));
        });
    }
}

fn watchable(control: File) -> io::Result<Arc<pipe::Sender>> {
    pipe::Sender::from_file(control).map(Arc::new)
}

/// Ends what a supervisor that died left running, since its leases are about to go to others.
fn clear_up(dir: &AttemptDir, marker: &[u8]) -> Exit {
    let launch = dir.launch().unwrap_or_default();
    let cgroup = Cgroup::of(&launch);
    while processes::kill_marked(marker) | cgroup.as_ref().is_some_and(Cgroup::clear) {
        std::thread::sleep(Duration::from_millis(50));
    }
    drop(dir.scratch().map(Scratch));
    let status = Status::Lost("its supervisor was killed, or its node restarted".into());
    let fault = dir.has_started().then(|| supervisor::hooks::after(&launch, dir).err()).flatten();
    Exit { fault, ..Exit::new(status, None, now()) }
}
