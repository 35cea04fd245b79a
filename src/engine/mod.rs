//! The life cycle of jobs, as a state machine that does no I/O and reads no clock.
//!
//! A driver works in batches. It sets the time with [`Engine::advance`], reports what has
//! happened, and calls [`Engine::schedule`] once. It then stores [`Engine::take_changes`] and, only
//! after that, carries out [`Engine::take_effects`]. It comes back by [`Engine::next_wake`].

mod admission;
mod advance_reservations;
mod apply_plan;
mod arrays;
mod attempts;
mod control;
mod dependencies;
mod forecast;
#[cfg(test)]
mod invariants;
mod nodes;
mod readiness;
mod reasons;
mod restore;
#[cfg(test)]
mod tests;
mod update;
mod what_if;
mod why;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::model::{
    AdvanceReservation, ArraySpec, AttemptId, Dependency, Job, JobId, JobMap, JobRef, JobSpec,
    Millis, Name, NodeId, NodeSpec, Settings, Slowdown, Time, Trade,
};
use crate::sched::{
    Amounts, Cluster, FreeResources, JobInfo, PolicyKind, Scheduler, Tenant, Usage,
};
pub use control::Action;
pub use forecast::{Forecast, Start};
pub use reasons::WaitReason;
pub use restore::Snapshot;
pub use update::Update;
pub use what_if::Remedy;

/// A request for a job or an array.
#[derive(Debug, Clone, Default)]
pub struct Submission {
    pub spec: JobSpec,
    pub hold: bool,
    pub array: Option<ArraySpec>,
    pub dependency: Option<Dependency>,
    /// For a spec that has no curve of its own.
    pub slowdown: Option<Slowdown>,
}

/// Why a request changed nothing. Each message gives the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no job {0}: `ttctl queue --all` lists the jobs that exist")]
    UnknownJob(JobRef),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Invalid(String),
    #[error("this job could never run: {0}")]
    NeverFits(String),
    #[error("{0}")]
    WrongState(String),
}

/// Something for the driver to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Run the job's program on its leases.
    Launch(AttemptId),
    /// End the attempt. With `warn`, it will be restarted and should get its own signal first.
    Stop {
        attempt: AttemptId,
        node: NodeId,
        warn: bool,
    },
    /// The attempt's time limit, or the local part of its memory, has changed.
    Amend(AttemptId),
    Traded(Arc<Trade>),
}

/// Something for the driver to store.
#[derive(Debug)]
pub enum Change<'a> {
    /// A job that has ended is reported once, and then leaves the engine.
    Job(&'a Job),
    Node(NodeId, &'a NodeSpec, bool),
    Usage(&'a Tenant, Usage),
    AdvanceReservations(&'a [AdvanceReservation]),
}

/// Where the engine finds jobs that have left it.
pub trait Archive {
    fn job(&self, id: JobId) -> Option<Job>;
    /// The id of a task that has a record of its own.
    fn task(&self, array: JobId, index: u32) -> Option<JobId>;
}

/// For a driver that keeps no history.
pub struct NoArchive;

impl Archive for NoArchive {
    fn job(&self, _: JobId) -> Option<Job> {
        None
    }

    fn task(&self, _: JobId, _: u32) -> Option<JobId> {
        None
    }
}

/// Totals since the cluster began. They are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    /// The highest id given out.
    pub jobs: u64,
    pub cycles: u64,
    pub chains: u64,
    pub moves: u64,
    pub preemptions: u64,
    pub promotions: u64,
}

/// A job in the engine, with what is derived from it.
#[derive(Clone)]
struct Record {
    job: Job,
    info: JobInfo,
    /// When a timer will look at it again.
    timer: Option<Time>,
    changed: bool,
}

#[derive(Clone)]
pub struct Engine {
    settings: Arc<Settings>,
    now: Time,
    counters: Counters,
    jobs: JobMap<Box<Record>>,

    sched: Scheduler,
    /// What attempts hold at this moment. A launch must fit here as well as on the board.
    actual_free: FreeResources,
    /// Jobs with a promise, in the order made.
    promised: Vec<JobId>,
    reserved: Vec<(JobId, Option<Time>)>,
    pass_due: Option<Time>,
    /// When a booking next opens or closes.
    bookings_due: Option<Time>,
    bookings_changed: bool,

    nodes: nodes::Nodes,
    arrays: BTreeMap<JobId, arrays::Tasks>,
    /// Pairs of a job and one that depends on it.
    dependents: BTreeSet<(JobId, JobId)>,
    /// The unfinished jobs of each user and name that some singleton has asked about.
    singleton_index: BTreeMap<(Name, Name), BTreeSet<JobId>>,
    timers: BTreeSet<(Time, JobId)>,
    /// Jobs to look at again. A list, since a failure may cascade down a long line of dependents.
    dirty: VecDeque<JobId>,

    changed_jobs: Vec<JobId>,
    effects: Vec<Effect>,
}

impl Engine {
    pub fn new(settings: Arc<Settings>, policy: PolicyKind, now: Time) -> Self {
        Self {
            sched: Scheduler::new(settings.clone(), policy),
            settings,
            now,
            counters: Counters::default(),
            jobs: JobMap::default(),
            actual_free: FreeResources::default(),
            promised: Vec::new(),
            reserved: Vec::new(),
            pass_due: None,
            bookings_due: None,
            bookings_changed: false,
            nodes: nodes::Nodes::default(),
            arrays: BTreeMap::new(),
            dependents: BTreeSet::new(),
            singleton_index: BTreeMap::new(),
            timers: BTreeSet::new(),
            dirty: VecDeque::new(),
            changed_jobs: Vec::new(),
            effects: Vec::new(),
        }
    }

    /// Moves the clock forward, never back.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        if self.bookings_due.is_some_and(|due| due <= self.now) {
            self.set_advance_reservations(self.advance_reservations().to_vec());
        }
        while let Some(&(due, job)) = self.timers.first()
            && due <= self.now
        {
            self.timers.pop_first();
            self.dirty.push_back(job);
        }
        self.process_dirty();
    }

    /// Runs a pass if one is due, and launches every job whose leases are free. Returns whether one was.
    pub fn schedule(&mut self) -> bool {
        let due = self.pass_due.is_some_and(|due| due <= self.now);
        if due {
            self.pass();
        }
        self.launch_nominated();
        due
    }

    /// When the engine next has something to do without being told anything.
    pub fn next_wake(&self) -> Option<Time> {
        self.timers
            .first()
            .map(|&(due, _)| due)
            .into_iter()
            .chain(self.pass_due)
            .chain(self.bookings_due)
            .min()
    }

    pub fn take_effects(&mut self) -> std::vec::Drain<'_, Effect> {
        self.effects.drain(..)
    }

    /// Reports what has changed since the last call.
    pub fn take_changes(&mut self, mut store: impl FnMut(Change)) {
        for node in self.nodes.take_changed() {
            let node_now = self.sched.state().cluster().node(node);
            store(Change::Node(node, &node_now.spec, node_now.retired));
        }
        if std::mem::take(&mut self.bookings_changed) {
            store(Change::AdvanceReservations(self.advance_reservations()));
        }
        let mut changed = std::mem::take(&mut self.changed_jobs);
        for id in changed.drain(..) {
            let Some(record) = self.jobs.get_mut(id) else { continue };
            record.changed = false;
            record.job.array.iter_mut().for_each(|array| array.compact());
            store(Change::Job(&record.job));
            if record.job.last_attempt.is_some() {
                record
                    .info
                    .tenants()
                    .map(|id| {
                        (self.sched.state().tenants().get(id), self.sched.state().usage().of(id))
                    })
                    .for_each(|(who, usage)| store(Change::Usage(who, usage)));
            }
            if record.job.termination.is_some() {
                self.evict_record(id);
            }
        }
        self.changed_jobs = changed;
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// What the policy tunes by feedback, if anything.
    pub fn policy_weight(&self) -> Option<f64> {
        self.sched.policy_weight()
    }

    pub fn cluster(&self) -> &Cluster {
        self.sched.state().cluster()
    }

    /// What running attempts leave free.
    pub fn free_resources(&self) -> &FreeResources {
        &self.actual_free
    }

    /// What the cluster has, and what jobs hold of it.
    pub fn size_and_use(&self) -> (Amounts, Amounts) {
        (self.cluster().size(), self.sched.state().tenants().held_by_all())
    }

    /// How many jobs, arrays and tasks have a record.
    pub fn records(&self) -> usize {
        self.jobs.len()
    }

    /// How many jobs run, and how many wait. Each task of an array counts.
    pub fn running_and_waiting(&self) -> (u64, u64) {
        let arrays = self.arrays.keys().filter_map(|&id| self.job(id)?.array.as_ref());
        let (arrays, tasks) =
            arrays.fold((0, 0), |(arrays, tasks), array| (arrays + 1, tasks + array.pending.len()));
        let running = self.sched.state().assignments().len();
        (running as u64, self.jobs.len().saturating_sub(arrays + running) as u64 + tasks)
    }

    /// The jobs that the last pass gave a reservation.
    pub fn reserved(&self) -> impl Iterator<Item = JobId> {
        self.reserved.iter().map(|held| held.0)
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(id).map(|record| &record.job)
    }

    /// The jobs in memory from `first` on, by id.
    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = &Job> {
        self.jobs.from(first).map(|record| &record.job)
    }

    /// The job's record, marked as changed.
    fn edit(&mut self, id: JobId) -> Option<&mut Record> {
        let record = self.jobs.get_mut(id)?;
        if !std::mem::replace(&mut record.changed, true) {
            self.changed_jobs.push(id);
        }
        Some(record)
    }

    fn new_id(&mut self) -> JobId {
        self.counters.jobs += 1;
        JobId(self.counters.jobs)
    }

    fn request_pass(&mut self, after: Millis) {
        let due = self.now + after;
        self.pass_due = Some(self.pass_due.map_or(due, |earlier| earlier.min(due)));
    }

    /// Takes a job in and indexes it. It waits in no queue until it is next looked at.
    fn adopt(&mut self, job: Job, info: JobInfo) {
        let id = job.id;
        self.index_task(&job);
        self.index_dependencies(&job);
        self.jobs.insert(id, Box::new(Record { job, info, timer: None, changed: false }));
        self.dirty.push_back(id);
    }

    fn evict_record(&mut self, id: JobId) {
        if let Some(record) = self.jobs.remove(id) {
            self.unindex_task(&record.job);
            self.sched.unregister(&record.info);
        }
    }
}
