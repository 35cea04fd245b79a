//! Giving attempts to supervisors, passing them orders, and noticing when they have ended.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::gpus::{GpuMeter, Sample, Survey};
use super::record::RecordedAttempt;
use super::spool::{Spool, SupervisorDir};
use super::supervisor::ControlMessage;
use super::supervisor_pool::{SupervisorHandle, SupervisorPool};
use super::watchdog::Watchdog;
use super::{Host, aftermath, now};
use crate::config::shown;
use crate::model::{AttemptId, Exit, ExitStatus, Interruption, Invalid, Millis, invalid};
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
    watchdog: Watchdog,
    /// Tells the task that waits for its supervisor to wait no longer.
    give_up: Option<oneshot::Sender<Interruption>>,
}

impl LocalHolding {
    fn new(launch: Launch, give_up: oneshot::Sender<Interruption>) -> Self {
        Self {
            watchdog: Watchdog::new(&launch),
            give_up: Some(give_up),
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

    pub fn spool(&self) -> &Spool {
        &self.spool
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
        let name = format!("{attempt}-{}", self.spool.identity());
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

    pub fn tell(&mut self, attempt: AttemptId, order: ControlMessage) {
        if let Some(supervisor) = self.supervisors.get(&attempt) {
            supervisor.tell(&order.encode(attempt));
        }
        if let Some(holding) = self.holdings.get_mut(&attempt) {
            holding.watchdog.note(order);
        }
    }

    /// Wakes any supervisor that has been stopped, and gives up on those that should have finished.
    pub fn check_supervisors(&mut self) {
        for (attempt, holding) in &mut self.holdings {
            if let Some(supervisor) = self.supervisors.get(attempt) {
                supervisor.signal(Signal::SIGCONT);
            }
            if let Some(interruption) = holding.watchdog.overdue()
                && let Some(give_up) = holding.give_up.take()
            {
                _ = give_up.send(interruption);
            }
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
        format!("{attempt}@{}", self.spool.identity())
    }

    /// Notes what the attempt holds, and sends its exit to `ended` once its supervisor is done.
    fn track(&mut self, supervisor: Arc<SupervisorHandle>, launch: Launch) {
        let attempt = launch.attempt.into();
        self.supervisors.insert(attempt, supervisor.clone());
        let marker = format!("{MARKER}={}", self.mark(attempt));
        let ended = self.ended.clone();
        let (give_up, given_up) = oneshot::channel();
        self.holdings.insert(attempt, LocalHolding::new(launch, give_up));
        tokio::spawn(async move {
            let overdue = tokio::select! {
                () = supervisor.done() => None,
                Ok(interruption) = given_up => Some(interruption),
            };
            let exit = match (supervisor.record.read().ok().flatten(), overdue) {
                (Some(RecordedAttempt { exit: Some(exit), .. }), None) => Ok(exit),
                (Some(recorded), None) if !recorded.may_have_run() => {
                    let status = ExitStatus::Refused("its supervisor died before it began".into());
                    Ok(Exit::new(status, None, now()))
                }
                (left, None) => {
                    spawn_blocking(move || {
                        aftermath::of_dead_supervisor(&supervisor.record, left, &marker)
                    })
                    .await
                }
                (left, Some(interruption)) => {
                    supervisor.signal(Signal::SIGKILL);
                    let launch = left.and_then(|left| left.launch().ok()).unwrap_or_default();
                    spawn_blocking(move || {
                        aftermath::of_hung_supervisor(&launch, &marker, interruption)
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
