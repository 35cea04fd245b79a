//! What the engine gives back: changes for its driver to store, and effects for it to carry out.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::state::JobRecord;
use super::{Engine, Refusal};
use crate::model::{
    AdvanceReservation, Amendment, AttemptId, Job, JobId, NodeId, NodeSpec, PastAttempt, Time,
    Trade,
};
use crate::sched::{Tenant, Usage};

/// The answer to one command. Only that to `Command::Schedule` has changes and effects.
pub struct Output<'a> {
    /// A command that is refused has changed nothing.
    pub result: Result<(), Refusal>,
    /// Whether the policy was asked for a plan at the end of this batch.
    pub ran_pass: bool,
    pub changes: Changes<'a>,
    /// To be carried out in order, once the changes are stored.
    pub effects: &'a [Effect],
    /// When the engine next has something to do without being told anything.
    pub next_wake: Option<Time>,
    /// The engine after the command, in which to look up the jobs that the effects name.
    pub engine: &'a Engine,
}

/// Something for an executor to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Run the job's program on its leases.
    Launch(AttemptId),
    /// End the attempt, whose script is on `node`. With `warn`, the job will be restarted, and is to
    /// get its own signal first so that it can checkpoint.
    Stop { attempt: AttemptId, node: NodeId, warn: bool },
    /// The attempt's time limit or the local part of its memory has changed, or it is suspended or resumed.
    Amend(AttemptId),
    /// A cycle or a chain took place. Its launches and stops are effects of their own.
    Traded(Arc<Trade>),
}

/// The new value of something that is stored.
#[derive(Debug)]
pub enum Change<'a> {
    /// A job that has ended is reported once, and has then left the engine.
    Job(&'a Job),
    /// A job as it is now, which differs only by these amendments from when it was last reported.
    AmendedJob(&'a Job, &'a [Amendment]),
    Node {
        id: NodeId,
        spec: &'a NodeSpec,
        retired: bool,
    },
    PastAttempt(&'a PastAttempt),
    Usage(&'a Tenant, Usage),
    AdvanceReservations(&'a [AdvanceReservation]),
}

/// The changes of one batch. They are read from the engine on demand, so that none is copied.
#[derive(Clone, Copy)]
pub struct Changes<'a> {
    engine: &'a Engine,
}

/// What has built up for the next batch, beside the changes that the tables themselves note.
#[derive(Clone, Default)]
pub(super) struct Outbox {
    pub effects: Vec<Effect>,
    pub past_attempts: Vec<PastAttempt>,
    pub advance_reservations_changed: bool,
}

/// The batch that the latest command ended. It is empty after any command but `Schedule`.
#[derive(Clone, Default)]
pub(super) struct BatchOutput {
    pub ran_pass: bool,
    pub nodes: BTreeSet<NodeId>,
    pub advance_reservations_changed: bool,
    pub jobs: Vec<ChangedJob>,
    pub past_attempts: Vec<PastAttempt>,
    pub effects: Vec<Effect>,
}

#[derive(Clone)]
pub(super) enum ChangedJob {
    /// It has amendments if nothing else has changed.
    Live { id: JobId, amendments: Option<Vec<Amendment>> },
    /// The job has left the table, so this is its last copy in memory.
    Ended(Box<JobRecord>),
}

impl<'a> Output<'a> {
    pub(super) fn new(result: Result<(), Refusal>, engine: &'a Engine) -> Self {
        Self {
            result,
            ran_pass: engine.batch.ran_pass,
            changes: Changes { engine },
            effects: &engine.batch.effects,
            next_wake: engine.next_wake(),
            engine,
        }
    }
}

impl Effect {
    pub fn attempt(&self) -> Option<AttemptId> {
        match *self {
            Self::Launch(attempt) | Self::Stop { attempt, .. } | Self::Amend(attempt) => {
                Some(attempt)
            }
            Self::Traded(_) => None,
        }
    }
}

impl<'a> Changes<'a> {
    pub fn iter(self) -> impl Iterator<Item = Change<'a>> {
        let engine = self.engine;
        let nodes = engine.batch.nodes.iter().map(|&id| {
            let node = engine.cluster().node(id);
            Change::Node { id, spec: &node.spec, retired: node.retired }
        });
        let reservations = engine
            .batch
            .advance_reservations_changed
            .then(|| Change::AdvanceReservations(engine.advance_reservations()));
        let jobs = engine.batch.jobs.iter().filter_map(|changed| {
            let job = &changed.record(engine)?.job;
            Some(match changed {
                ChangedJob::Live { amendments: Some(amendments), .. } => {
                    Change::AmendedJob(job, amendments)
                }
                _ => Change::Job(job),
            })
        });
        let past_attempts = engine.batch.past_attempts.iter().map(Change::PastAttempt);
        nodes.chain(reservations).chain(jobs).chain(past_attempts).chain(self.usage())
    }

    /// Only the jobs, for a driver that stores nothing.
    pub fn jobs(self) -> impl Iterator<Item = &'a Job> {
        self.records().map(|record| &record.job)
    }

    /// A tenant's usage changes only when an attempt of one of its jobs starts or ends.
    fn usage(self) -> impl Iterator<Item = Change<'a>> {
        let planned = self.engine.planned();
        self.records()
            .filter(|record| record.job.last_attempt.is_some())
            .flat_map(|record| record.info.tenancy.all())
            .map(|tenant| Change::Usage(planned.tenants().get(tenant), planned.usage().of(tenant)))
    }

    fn records(self) -> impl Iterator<Item = &'a JobRecord> {
        self.engine.batch.jobs.iter().filter_map(|changed| changed.record(self.engine))
    }
}

impl ChangedJob {
    fn record<'a>(&'a self, engine: &'a Engine) -> Option<&'a JobRecord> {
        match self {
            Self::Live { id, .. } => engine.jobs.record(*id),
            Self::Ended(record) => Some(record),
        }
    }
}

impl BatchOutput {
    pub fn clear(&mut self) {
        self.ran_pass = false;
        self.nodes.clear();
        self.advance_reservations_changed = false;
        self.jobs.clear();
        self.past_attempts.clear();
        self.effects.clear();
    }
}
