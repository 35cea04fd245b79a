//! The life cycle of jobs, as a state machine that does no I/O and reads no clock. It looks up jobs
//! that have ended through an [`Archive`], which its driver passes in.
//!
//! [`Engine::apply`] is the only way to change it: a [`Command`] goes in and an [`Output`] comes out.
//! A driver works in batches. It applies a command for each thing that has happened, and then
//! [`Command::Schedule`]. It stores the changes in that last output and, only after that, carries out
//! its effects. It comes back by the output's `next_wake`.
//!
//! - `state` has the types that own the engine's state, each with its own index to keep right.
//! - `lifecycle` has the steps in a job's life, which keep those types in step with each other.
//! - `handlers` has what each command checks, and which steps it takes.
//! - [`query`] has the answers that change nothing. Reasons are data, and `explain` words them.

mod admission;
mod archive;
mod command;
mod handlers;
mod lifecycle;
mod output;
pub mod query;
mod refusal;
mod restore;
mod state;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::model::{AdvanceReservation, Job, JobId, Name, NodeId, Settings, Time};
use crate::sched::{
    Cluster, FreeResources, HoldOut, JobInfo, PolicyKind, ReservedStart, SchedState, Scheduler,
};
pub use archive::{Archive, NoArchive};
pub use command::{Action, ClockStep, Command, Observation, Submission, Update, WaitingUpdate};
use output::{BatchOutput, Outbox};
pub use output::{Change, Effect, Output};
pub use refusal::{BadRequest, Conflict, Denial, MaxTimeOf, NeverFits, Refusal};
pub use restore::{Outline, RestoreError, Snapshot};
use state::{ActiveLeases, ArrayIndex, DependencyIndex, JobTable, Namesakes, Timers};
pub use state::{Counters, NodeTable};

#[derive(Clone)]
pub struct Engine {
    settings: Arc<Settings>,
    policy: PolicyKind,
    now: Time,
    counters: Counters,

    jobs: JobTable,
    arrays: ArrayIndex,
    dependencies: DependencyIndex,
    namesakes: Namesakes,
    timers: Timers,
    nodes: NodeTable,
    leases: ActiveLeases,

    /// The cluster as it is planned, each tenant's usage, and the policy.
    sched: Scheduler,
    /// The backfill reservations that the last pass made.
    reserved_starts: Vec<ReservedStart>,
    /// The jobs that turned down free GPUs in the last pass.
    hold_outs: Vec<HoldOut>,

    outbox: Outbox,
    /// What the latest output shows.
    batch: BatchOutput,
}

impl Engine {
    pub fn new(settings: Arc<Settings>, policy: PolicyKind, now: Time) -> Self {
        Self {
            sched: Scheduler::new(settings.clone(), policy),
            settings,
            policy,
            now,
            counters: Counters::default(),
            jobs: JobTable::default(),
            arrays: ArrayIndex::default(),
            dependencies: DependencyIndex::default(),
            namesakes: Namesakes::default(),
            timers: Timers::default(),
            nodes: NodeTable::default(),
            leases: ActiveLeases::default(),
            reserved_starts: Vec::new(),
            hold_outs: Vec::new(),
            outbox: Outbox::default(),
            batch: BatchOutput::default(),
        }
    }

    /// Moves the clock forward to `now`, never back, and then carries out the command.
    pub fn apply(&mut self, now: Time, command: Command, archive: &dyn Archive) -> Output<'_> {
        self.batch.clear();
        if now > self.now {
            handlers::advance_clock(self, now);
        }
        let result = handlers::handle(self, command, archive);
        Output::new(result, self)
    }

    /// Short for applying [`Command::Observe`] at the engine's own time, which is never refused.
    pub fn observe(&mut self, observation: Observation) {
        self.apply(self.now, Command::Observe(observation), &NoArchive);
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// When the engine next has something to do without being told anything.
    pub fn next_wake(&self) -> Option<Time> {
        self.timers.next_wake()
    }

    pub fn policy(&self) -> PolicyKind {
        self.policy
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// The id that the next submission gets, if it is accepted.
    pub fn next_job_id(&self) -> JobId {
        self.counters.next_job_id()
    }

    /// A job, array or task that has a record in memory. [`query::find`] finds the others too.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(id)
    }

    /// The same job, as the scheduler sees it.
    pub fn job_info(&self, id: JobId) -> Option<&JobInfo> {
        self.jobs.record(id).map(|record| &record.info)
    }

    /// The jobs in memory from `first` on, by id.
    pub fn jobs_from(&self, first: JobId) -> impl Iterator<Item = &Job> {
        self.jobs.records_from(first).map(|record| &record.job)
    }

    /// One user's jobs in memory from `first` on, by id.
    pub fn jobs_of_user(&self, user: &Name, first: JobId) -> impl Iterator<Item = &Job> + use<'_> {
        self.jobs.of_user(user, first)
    }

    /// An array's tasks that have records in memory, from `first` on, by id.
    pub fn tasks_of(&self, array: JobId, first: JobId) -> impl Iterator<Item = &Job> {
        self.arrays.tasks_from(array, first).filter_map(|id| self.jobs.get(id))
    }

    /// The jobs that hold a lease on the node, by id.
    pub fn jobs_on(&self, node: NodeId) -> impl Iterator<Item = &Job> {
        self.leases.holders_on(node).iter().filter_map(|&job| self.jobs.get(job))
    }

    /// How many jobs, arrays and tasks have a record in memory.
    pub fn record_count(&self) -> usize {
        self.jobs.len()
    }

    pub fn cluster(&self) -> &Cluster {
        self.sched.state().cluster()
    }

    pub fn nodes(&self) -> &NodeTable {
        &self.nodes
    }

    /// What running attempts leave free at this moment.
    pub fn free_resources(&self) -> &FreeResources {
        self.leases.free()
    }

    /// The cluster as it will be once every nominated job has been launched.
    pub fn planned(&self) -> &SchedState {
        self.sched.state()
    }

    pub fn reserved_starts(&self) -> &[ReservedStart] {
        &self.reserved_starts
    }

    pub fn advance_reservations(&self) -> &[AdvanceReservation] {
        self.sched.state().advance_reservations()
    }

    /// What the policy tunes by feedback, if anything.
    pub fn policy_weight(&self) -> Option<f64> {
        self.sched.policy_weight()
    }
}
