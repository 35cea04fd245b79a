//! Giving attempts to supervisors, passing them orders, and noticing when they have ended.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::gpus::{GpuMeter, Sample, Survey};
use super::isolation::cgroup::Cgroup;
use super::record::{AttemptRecord, RecordedAttempt};
use super::spool::{Spool, SupervisorDir};
use super::supervisor::{ControlMessage, Scratch};
use super::supervisor_pool::{SupervisorHandle, SupervisorPool};
use super::{Host, now, processes, supervisor};
use crate::config::shown;
use crate::model::{AttemptId, Exit, ExitStatus, Invalid, Millis, invalid};
use crate::rpc::proto::{Fence, JobSample, Launch};

/// A variable in each job's environment by which its processes are found if its supervisor dies.
const MARKER: &str = "TTCC_ATTEMPT";
/// The interval between an attempt's samples is a tenth of its age, up to this.
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_secs(15);

pub struct Runner {
    spool: Spool,
    host: Arc<Host>,
    pool: SupervisorPool,
    supervisors: BTreeMap<AttemptId, Arc<SupervisorHandle>>,
    holdings: BTreeMap<AttemptId, LocalHolding>,
    ended: UnboundedSender<(AttemptId, Exit)>,
}

/// What an attempt holds of this machine, and what has been seen of its cards.
struct LocalHolding {
    user: String,
    fence: Fence,
    cards: GpuMeter,
    /// When this agent started it, or took it up.
    since: Instant,
    next_sample: Instant,
}

impl From<Launch> for LocalHolding {
    fn from(launch: Launch) -> Self {
        Self {
            user: launch.user,
            fence: launch.fence.unwrap_or_default(),
            cards: GpuMeter::new(launch.card_uuids),
            since: Instant::now(),
            next_sample: Instant::now(),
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
            holdings: BTreeMap::new(),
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
            if let Some((supervisor, launch)) = found {
                self.track(supervisor.into(), launch);
            }
        }
        Ok(self.supervisors.keys().copied().collect())
    }

    pub fn start(&mut self, attempt: AttemptId, mut launch: Launch, survey: &Survey) {
        launch.set(MARKER, self.mark(attempt));
        launch.set("TTCC_SERVER", self.host.socket.as_os_str().as_bytes());
        let others: Vec<_> = self.holdings.values().map(|allocation| &allocation.fence).collect();
        let name = format!("{attempt}-{}", self.identity());
        let planned = self.host.isolation.plan(&mut launch, &name, survey, &others);
        let assigned = planned.and_then(|()| {
            self.pool
                .assign(&launch, &self.spool)
                .map_err(|why| format!("cannot start a supervisor: {why}"))
        });
        match assigned {
            Ok(supervisor) => self.track(supervisor, launch),
            Err(why) => {
                let exit = Exit::new(ExitStatus::Refused(why), None, now());
                _ = self.ended.send((attempt, exit));
            }
        }
    }

    pub fn tell(&self, attempt: AttemptId, order: ControlMessage) {
        if let Some(supervisor) = self.supervisors.get(&attempt) {
            supervisor.tell(&order.encode(attempt));
        }
    }

    pub fn user_of(&self, attempt: AttemptId) -> Option<&str> {
        self.holdings.get(&attempt).map(|holding| &*holding.user)
    }

    /// The UUIDs of the attempt's cards.
    pub fn cards_of(&self, attempt: AttemptId) -> &[String] {
        self.holdings.get(&attempt).map_or(&[], |holding| holding.cards.uuids())
    }

    /// The UUIDs of every attempt's cards.
    pub fn leased_cards(&self) -> impl Iterator<Item = &String> {
        self.holdings.values().flat_map(|holding| holding.cards.uuids())
    }

    /// Credits each attempt with what its cards did over the last `period`.
    pub fn account(&mut self, samples: &[Sample], period: Millis) {
        for holding in self.holdings.values_mut() {
            holding.cards.add(samples, period.min(holding.since.elapsed().into()));
        }
    }

    /// A sample of each attempt for which one is due.
    pub fn due_samples(&mut self) -> Vec<JobSample> {
        let now = Instant::now();
        let mut samples = Vec::new();
        for (&attempt, holding) in
            self.holdings.iter_mut().filter(|(_, held)| held.next_sample <= now)
        {
            holding.next_sample = now + MAX_SAMPLE_INTERVAL.min(holding.since.elapsed() / 10);
            let written =
                self.supervisors.get(&attempt).and_then(|supervisor| supervisor.dir.read_sample());
            let Some(mut sample) = written.filter(|sample| sample.attempt == Some(attempt.into()))
            else {
                continue;
            };
            sample.used = sample.used.map(|used| holding.cards.used().and(used.into()).into());
            sample.activity.get_or_insert_default().cards = holding.cards.latest().into();
            samples.push(sample);
        }
        samples
    }

    /// Frees what the attempt held, and adds the use of its cards to its exit.
    pub fn release(&mut self, attempt: AttemptId, exit: Exit) -> Exit {
        let sampled = self.holdings.remove(&attempt).map(|holding| holding.cards.used());
        Exit { usage: exit.usage.map(|used| used.and(sampled.unwrap_or_default())), ..exit }
    }

    pub fn remove(&mut self, attempt: AttemptId) {
        if let Some(supervisor) = self.supervisors.remove(&attempt) {
            self.pool.recycle(supervisor);
        }
    }

    pub fn dismiss_idle(&mut self) {
        self.pool.dismiss_idle();
    }

    /// The attempt's value for [`MARKER`], which no attempt of another agent on this machine shares.
    fn mark(&self, attempt: AttemptId) -> String {
        format!("{attempt}@{}", self.identity())
    }

    /// Notes what the attempt holds, and sends its exit to `ended` once its supervisor is done.
    fn track(&mut self, supervisor: Arc<SupervisorHandle>, launch: Launch) {
        let attempt = launch.attempt.into();
        self.holdings.insert(attempt, launch.into());
        self.supervisors.insert(attempt, supervisor.clone());
        let mark = self.mark(attempt);
        let ended = self.ended.clone();
        tokio::spawn(async move {
            supervisor.done().await;
            let exit = match supervisor.record.read().ok().flatten() {
                Some(RecordedAttempt { exit: Some(exit), .. }) => Ok(exit),
                Some(recorded) if !recorded.may_have_run() => Ok(Exit::new(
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
            if let Ok(exit) = exit {
                _ = ended.send((attempt, exit));
            }
        });
    }
}

/// Kills the processes that a dead supervisor left running, since their leases are about to go to
/// other jobs. Then removes the attempt's files and runs its closing hooks.
fn clean_up_lost_attempt(
    record: &AttemptRecord,
    left: Option<RecordedAttempt>,
    mark: &str,
) -> Exit {
    let (launch, scratch) = match left {
        Some(left) => (left.launch().unwrap_or_default(), left.scratch),
        None => (Launch::default(), None),
    };
    let cgroup = Cgroup::of(&launch);
    let marker = format!("{MARKER}={mark}");
    loop {
        let killed_any = processes::kill_marked(marker.as_bytes());
        let cgroup_populated = cgroup.as_ref().is_some_and(Cgroup::clear);
        if !killed_any && !cgroup_populated {
            break;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    if let Some(dir) = scratch {
        // Dropping a `Scratch` removes its directory.
        drop(Scratch::at(dir));
    }
    let status = ExitStatus::Lost("its supervisor was killed, or its node restarted".into());
    Exit {
        fault: supervisor::hooks::after(&launch, record).err(),
        ..Exit::new(status, None, now())
    }
}
