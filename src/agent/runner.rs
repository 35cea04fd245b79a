//! Giving attempts to supervisors, passing them orders, and noticing when they have ended.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::gpus::Sample;
use super::isolation::cgroup::Cgroup;
use super::record::{AttemptRecord, RecordedAttempt};
use super::spool::{Spool, SupervisorDir};
use super::supervisor::{ControlMessage, Scratch};
use super::supervisor_pool::{SupervisorHandle, SupervisorPool};
use super::{Host, now, processes, supervisor};
use crate::config::shown;
use crate::model::{AttemptId, Exit, ExitStatus, Invalid, Millis, ResourceUsage, invalid};
use crate::rpc::proto::{Fence, Launch};

/// A variable in each job's environment by which its processes are found if its supervisor dies.
const MARKER: &str = "TTCC_ATTEMPT";

pub struct Runner {
    spool: Spool,
    host: Arc<Host>,
    pool: SupervisorPool,
    supervisors: BTreeMap<AttemptId, Arc<SupervisorHandle>>,
    allocations: BTreeMap<AttemptId, Allocation>,
    ended: UnboundedSender<(AttemptId, Exit)>,
}

/// What an attempt holds of this machine, and what has been seen of its cards.
struct Allocation {
    fence: Fence,
    cards: Vec<String>,
    used: ResourceUsage,
}

impl From<Launch> for Allocation {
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
            pool: SupervisorPool::default(),
            supervisors: BTreeMap::new(),
            allocations: BTreeMap::new(),
            ended,
        }
    }

    pub fn supervisor_dir(&self, attempt: AttemptId) -> Option<SupervisorDir> {
        self.supervisors.get(&attempt).map(|supervisor| supervisor.dir.clone())
    }

    pub fn identity(&self) -> &str {
        self.spool.identity()
    }

    /// Watches the attempts on record and returns them.
    pub fn recover(&mut self) -> Result<Vec<AttemptId>, Invalid> {
        for dir in self.spool.supervisor_dirs()? {
            let found = SupervisorHandle::recover(&dir).map_err(|why| {
                invalid!("cannot take up {}: {why}; check its permissions", shown(&dir.0))
            })?;
            found
                .into_iter()
                .for_each(|(supervisor, launch)| self.track(supervisor.into(), launch));
        }
        Ok(self.supervisors.keys().copied().collect())
    }

    pub fn start(&mut self, attempt: AttemptId, mut launch: Launch) {
        launch.set(MARKER, self.mark(attempt));
        launch.set("TTCC_SERVER", self.host.socket.as_os_str().as_bytes());
        let others: Vec<_> =
            self.allocations.values().map(|allocation| &allocation.fence).collect();
        let name = format!("{attempt}-{}", self.identity());
        let planned = self.host.isolation.plan(&mut launch, &name, &self.host.gpus.cards, &others);
        let assign = |()| {
            self.pool
                .assign(&launch, &self.spool)
                .map_err(|why| format!("cannot start a supervisor: {why}"))
        };
        match planned.and_then(assign) {
            Ok(supervisor) => self.track(supervisor, launch),
            Err(why) => {
                _ = self.ended.send((attempt, Exit::new(ExitStatus::Refused(why), None, now())))
            }
        }
    }

    pub fn tell(&self, attempt: AttemptId, order: ControlMessage) {
        self.supervisors
            .get(&attempt)
            .inspect(|supervisor| supervisor.tell(&order.encode(attempt)));
    }

    /// Credits each attempt with what its cards did over the last `period`. Returns the cards that
    /// compute though nobody holds them.
    pub fn account(&mut self, samples: Vec<Sample>, period: Millis) -> Vec<String> {
        for Allocation { cards, used, .. } in
            self.allocations.values_mut().filter(|held| !held.cards.is_empty())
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
        let held = |uuid: &String| {
            self.allocations.values().any(|allocation| allocation.cards.contains(uuid))
        };
        samples
            .into_iter()
            .filter(|sample| sample.computing && !held(&sample.uuid))
            .map(|sample| sample.uuid)
            .collect()
    }

    /// Frees what the attempt held, and adds the use of its cards to its exit.
    pub fn release(&mut self, attempt: AttemptId, exit: Exit) -> Exit {
        let sampled = self.allocations.remove(&attempt).map(|allocation| allocation.used);
        Exit { used: exit.used.map(|used| used.and(sampled.unwrap_or_default())), ..exit }
    }

    pub fn remove(&mut self, attempt: AttemptId) {
        self.supervisors.remove(&attempt).into_iter().for_each(|its| self.pool.recycle(its));
    }

    pub fn dismiss_idle(&mut self) {
        self.pool.dismiss_idle();
    }

    fn mark(&self, attempt: AttemptId) -> String {
        format!("{attempt}@{}", self.identity())
    }

    fn track(&mut self, supervisor: Arc<SupervisorHandle>, launch: Launch) {
        let attempt = launch.attempt.into();
        self.allocations.insert(attempt, launch.into());
        self.supervisors.insert(attempt, supervisor.clone());
        let (mark, ended) = (self.mark(attempt), self.ended.clone());
        tokio::spawn(async move {
            supervisor.done().await;
            let exit = match supervisor.record.read().ok().flatten() {
                Some(RecordedAttempt { exit: Some(exit), .. }) => Ok(exit),
                Some(RecordedAttempt { scratch: None, .. }) => Ok(Exit::new(
                    ExitStatus::Refused("its supervisor died before it began".into()),
                    None,
                    now(),
                )),
                left => {
                    tokio::task::spawn_blocking(move || {
                        clean_up_lost_attempt(&supervisor.record, left, &mark)
                    })
                    .await
                }
            };
            exit.into_iter().for_each(|exit| _ = ended.send((attempt, exit)));
        });
    }
}

/// Ends what a supervisor that died left running, since its leases are about to go to others.
fn clean_up_lost_attempt(
    record: &AttemptRecord,
    left: Option<RecordedAttempt>,
    mark: &str,
) -> Exit {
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
