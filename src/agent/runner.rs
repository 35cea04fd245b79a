//! Giving attempts to supervisors, passing them orders, and noticing when they have ended.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::crew::{Crew, Supervisor};
use super::fence::cgroup::Cgroup;
use super::gpus::Sample;
use super::record::{Record, Recorded};
use super::spool::{Berth, Spool};
use super::supervisor::{Order, Scratch};
use super::{Host, now, processes, supervisor};
use crate::config::shown;
use crate::model::{AttemptId, Exit, ExitStatus, Invalid, Millis, ResourceUsage, invalid};
use crate::rpc::proto::{Fence, Launch};

/// A variable in each job's environment by which its processes are found if its supervisor dies.
const MARKER: &str = "TTCC_ATTEMPT";

pub struct Runner {
    spool: Spool,
    host: Arc<Host>,
    crew: Crew,
    supervisors: BTreeMap<AttemptId, Arc<Supervisor>>,
    holdings: BTreeMap<AttemptId, Holding>,
    ended: UnboundedSender<(AttemptId, Exit)>,
}

/// What an attempt holds of this machine, and what has been seen of its cards.
struct Holding {
    fence: Fence,
    cards: Vec<String>,
    used: ResourceUsage,
}

impl From<Launch> for Holding {
    fn from(launch: Launch) -> Self {
        Self {
            fence: launch.fence.unwrap_or_default(),
            cards: launch.card_uuids,
            used: ResourceUsage::default(),
        }
    }
}

impl Runner {
    pub fn new(spool: Spool, host: Arc<Host>, ended: UnboundedSender<(AttemptId, Exit)>) -> Self {
        Self {
            spool,
            host,
            crew: Crew::default(),
            supervisors: BTreeMap::new(),
            holdings: BTreeMap::new(),
            ended,
        }
    }

    pub fn berth(&self, attempt: AttemptId) -> Option<Berth> {
        self.supervisors.get(&attempt).map(|supervisor| supervisor.berth.clone())
    }

    pub fn identity(&self) -> &str {
        self.spool.identity()
    }

    /// Watches the attempts on record and returns them.
    pub fn recover(&mut self) -> Result<Vec<AttemptId>, Invalid> {
        for berth in self.spool.berths()? {
            let found = Supervisor::recover(&berth).map_err(|why| {
                invalid!("cannot take up {}: {why}; check its permissions", shown(&berth.0))
            })?;
            found
                .into_iter()
                .for_each(|(supervisor, launch)| self.follow(supervisor.into(), launch));
        }
        Ok(self.supervisors.keys().copied().collect())
    }

    pub fn start(&mut self, attempt: AttemptId, mut launch: Launch) {
        launch.set(MARKER, self.mark(attempt));
        launch.set("TTCC_SERVER", self.host.socket.as_os_str().as_bytes());
        let others: Vec<_> = self.holdings.values().map(|holding| &holding.fence).collect();
        let name = format!("{attempt}-{}", self.identity());
        let planned = self.host.fencing.plan(&mut launch, &name, &self.host.gpus.cards, &others);
        let assign = |()| {
            self.crew
                .assign(&launch, &self.spool)
                .map_err(|why| format!("cannot start a supervisor: {why}"))
        };
        match planned.and_then(assign) {
            Ok(supervisor) => self.follow(supervisor, launch),
            Err(why) => {
                _ = self.ended.send((attempt, Exit::new(ExitStatus::Refused(why), None, now())))
            }
        }
    }

    pub fn tell(&self, attempt: AttemptId, order: Order) {
        self.supervisors
            .get(&attempt)
            .inspect(|supervisor| supervisor.tell(&order.encode(attempt)));
    }

    /// Credits each attempt with what its cards did over the last `period`. Returns the cards that
    /// compute though nobody holds them.
    pub fn account(&mut self, samples: Vec<Sample>, period: Millis) -> Vec<String> {
        for Holding { cards, used, .. } in
            self.holdings.values_mut().filter(|held| !held.cards.is_empty())
        {
            let own = samples.iter().filter(|sample| cards.contains(&sample.uuid));
            let busy = period.scaled(own.clone().map(|sample| sample.load).sum());
            let memory = own.map(|sample| sample.memory).sum();
            *used = used.and(ResourceUsage {
                gpu: Some(busy),
                peak_gpu_memory: Some(memory),
                ..ResourceUsage::default()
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
        Exit { usage: exit.usage.map(|used| used.and(sampled.unwrap_or_default())), ..exit }
    }

    pub fn remove(&mut self, attempt: AttemptId) {
        self.supervisors.remove(&attempt).into_iter().for_each(|its| self.crew.relieve(its));
    }

    pub fn dismiss_idle(&mut self) {
        self.crew.dismiss_idle();
    }

    fn mark(&self, attempt: AttemptId) -> String {
        format!("{attempt}@{}", self.identity())
    }

    fn follow(&mut self, supervisor: Arc<Supervisor>, launch: Launch) {
        let attempt = launch.attempt.into();
        self.holdings.insert(attempt, launch.into());
        self.supervisors.insert(attempt, supervisor.clone());
        let (mark, ended) = (self.mark(attempt), self.ended.clone());
        tokio::spawn(async move {
            supervisor.done().await;
            let exit = match supervisor.record.read().ok().flatten() {
                Some(Recorded { exit: Some(exit), .. }) => Ok(exit),
                Some(Recorded { scratch: None, .. }) => Ok(Exit::new(
                    ExitStatus::Refused("its supervisor died before it began".into()),
                    None,
                    now(),
                )),
                left => {
                    tokio::task::spawn_blocking(move || clear_up(&supervisor.record, left, &mark))
                        .await
                }
            };
            exit.into_iter().for_each(|exit| _ = ended.send((attempt, exit)));
        });
    }
}

/// Ends what a supervisor that died left running, since its leases are about to go to others.
fn clear_up(record: &Record, left: Option<Recorded>, mark: &str) -> Exit {
    let (launch, scratch) =
        left.map(|left| (left.launch().unwrap_or_default(), left.scratch)).unwrap_or_default();
    let (cgroup, marker) = (Cgroup::of(&launch), format!("{MARKER}={mark}"));
    while processes::kill_marked(marker.as_bytes()) | cgroup.as_ref().is_some_and(Cgroup::clear) {
        std::thread::sleep(Duration::from_millis(50));
    }
    drop(scratch.map(Scratch::at));
    let status = ExitStatus::Lost("its supervisor was killed, or its node restarted".into());
    Exit {
        fault: supervisor::hooks::after(&launch, record).err(),
        ..Exit::new(status, None, now())
    }
}
