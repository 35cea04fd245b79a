//! A job's record.

use std::fmt;
use std::sync::Arc;

use super::{
    Allocation, Array, AttemptId, Dependency, JobId, JobRef, Label, Memory, Millis, Name, NodeId,
    Program, Rank, Request, Satisfaction, SlowdownCurve, Time, WorkRate,
};

/// What was submitted. The tasks of an array share one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobSpec {
    pub name: Name,
    pub user: Name,
    pub account: Option<Name>,
    /// Absent for the default class.
    pub qos: Option<Label>,
    pub request: Arc<Request>,
    pub limit: Option<Millis>,
    /// What the scheduler plans with in place of the limit. Only a replay knows it.
    pub estimate: Option<Millis>,
    pub deadline: Option<Time>,
    pub not_before: Option<Time>,
    /// It checkpoints on its signal, so it may be moved to hardware that it prefers.
    pub movable: bool,
    /// Run it again if its node fails.
    pub requeue: bool,
    /// What pooled memory does to it, before the cluster's scale factor. Absent if nobody knows.
    pub slowdown: Option<Box<SlowdownCurve>>,
    /// Absent in a replay.
    pub program: Option<Arc<Program>>,
    /// Its program's arguments, each ending in a NUL, if they are short. Jobs that differ only in
    /// these share one program.
    pub arguments: Box<[u8]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    NodeFail,
    OutOfMemory,
}

/// How an attempt's main process ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
    /// It never ran, for this reason.
    NotStarted(String),
    /// Nobody saw it end, for this reason.
    Lost(String),
    /// It never ran, through a fault of the node. It is tried again, and that does not count.
    Refused(String),
    /// It never ran, since the node cannot run its user's jobs. It is tried on another.
    UserUnavailable(String),
}

/// Why the supervisor signalled an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interruption {
    TimeLimit,
    /// The controller asked.
    Stop,
    OutOfMemory,
}

/// A node's report that an attempt and all its descendants are gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exit {
    pub status: ExitStatus,
    pub interruption: Option<Interruption>,
    pub at: Time,
    pub usage: Option<ResourceUsage>,
    /// Why the node should take no more work, as when a hook has failed.
    pub fault: Option<String>,
}

impl Exit {
    pub const fn new(status: ExitStatus, interruption: Option<Interruption>, at: Time) -> Self {
        Self { status, interruption, at, usage: None, fault: None }
    }
}

/// What a job's processes really took, on its first node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResourceUsage {
    pub cpu: Millis,
    pub peak_memory: Memory,
    /// How long its cards were busy, in all. Absent if they were never sampled.
    pub gpu: Option<Millis>,
    pub peak_gpu_memory: Option<Memory>,
    /// The most that it held on one side, local or pooled, beyond that part of its lease.
    pub overshoot: Option<Memory>,
}

impl ResourceUsage {
    /// Over this attempt and a `later` one.
    pub fn and(self, later: Self) -> Self {
        Self {
            cpu: self.cpu + later.cpu,
            peak_memory: self.peak_memory.max(later.peak_memory),
            gpu: self.gpu.into_iter().chain(later.gpu).reduce(|a, b| a + b),
            peak_gpu_memory: self.peak_gpu_memory.max(later.peak_gpu_memory),
            overshoot: self.overshoot.max(later.overshoot),
        }
    }
}

/// Why the controller asked an attempt to stop, which decides what becomes of the job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopCause {
    Cancel {
        by: Name,
    },
    Requeue,
    Preempt,
    Move,
    /// Another of its nodes has failed, for this reason.
    NodeFail(String),
}

/// An attempt: the current one, or the last.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub allocation: Allocation,
    pub started: Time,
    /// The worst rank among its units.
    pub rank: Rank,
    pub satisfaction: Satisfaction,
    pub rate: WorkRate,
    pub stop: Option<StopCause>,
    /// The scheduler has already given its leases to whoever comes next.
    pub leases_reassigned: bool,
    /// The job's leases are held until this is set.
    pub ended: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Termination {
    pub state: JobState,
    pub at: Time,
    pub status: Option<ExitStatus>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaskOf {
    pub array: JobId,
    pub index: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TradeKind {
    /// Jobs exchanged what they held or had first claim on.
    Cycle,
    /// A free resource set off a line of handovers.
    Chain,
}

/// One job's part in a trade.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TradeStep {
    pub job: JobRef,
    /// What it gave up, if anything.
    pub from: Option<String>,
    pub to: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trade {
    pub number: u64,
    pub kind: TradeKind,
    pub steps: Vec<TradeStep>,
}

/// A job, an array, or a task that has left its array.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub submitted: Time,
    pub task: Option<TaskOf>,
    pub array: Option<Box<Array>>,
    pub dependency: Option<Box<Dependency>>,
    pub held: bool,
    /// Its owner may not release it.
    pub held_by_admin: bool,
    /// Since when nothing but the scheduler has kept it waiting.
    pub eligible: Option<Time>,
    /// Leases that are its own as soon as their last holders have gone.
    pub nominated: Option<Box<Allocation>>,
    pub last_attempt: Option<Box<Attempt>>,
    pub attempts: u32,
    pub first_start: Option<Time>,
    /// Time run in attempts that have ended.
    pub elapsed: Millis,
    /// How much of its limit earlier attempts used, less the cost of its moves.
    pub limit_used: Millis,
    /// What is added to the limit of its attempt, for pages that were still on their way to local memory.
    pub limit_extension: Millis,
    pub moves: u32,
    /// Attempts that a node refused, and that therefore never ran.
    pub refusals: u32,
    /// Times that it has been run again after a node's failure.
    pub retries: u32,
    pub usage: Option<Box<ResourceUsage>>,
    /// The last trade that it took part in.
    pub trade: Option<Arc<Trade>>,
    pub termination: Option<Box<Termination>>,
}

impl Job {
    pub fn new(id: JobId, spec: Arc<JobSpec>, submitted: Time) -> Self {
        Self {
            id,
            spec,
            submitted,
            task: None,
            array: None,
            dependency: None,
            held: false,
            held_by_admin: false,
            eligible: None,
            nominated: None,
            last_attempt: None,
            attempts: 0,
            first_start: None,
            elapsed: Millis::ZERO,
            limit_used: Millis::ZERO,
            limit_extension: Millis::ZERO,
            moves: 0,
            refusals: 0,
            retries: 0,
            usage: None,
            trade: None,
            termination: None,
        }
    }

    /// How users name it.
    pub fn reference(&self) -> JobRef {
        self.task.map_or(self.id.into(), |task| JobRef { id: task.array, task: Some(task.index) })
    }

    /// The attempt that holds leases now.
    pub fn running(&self) -> Option<&Attempt> {
        self.last_attempt.as_deref().filter(|attempt| attempt.ended.is_none())
    }

    /// The latest attempt.
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.attempts }
    }

    /// It has a client attached, so it cannot be run again.
    pub fn is_interactive(&self) -> bool {
        self.spec.program.as_ref().is_some_and(|program| program.interactive)
    }

    /// How many times it has been run before its latest attempt.
    pub fn restarts(&self) -> u32 {
        self.attempts.saturating_sub(self.refusals).saturating_sub(1)
    }

    /// Where its script is running.
    pub fn head_node(&self) -> Option<NodeId> {
        Some(self.running()?.allocation.first()?.node)
    }

    /// The limit of the running attempt, stretched by its slowdown.
    pub fn attempt_limit(&self) -> Option<Millis> {
        Some(self.running()?.rate.time_for(self.remaining_of(self.spec.limit?)))
    }

    /// How long the scheduler expects the current or next attempt to take at full speed, at most.
    pub fn estimate_left(&self) -> Option<Millis> {
        let whole = match (self.spec.estimate, self.spec.limit) {
            (Some(estimate), Some(limit)) => Some(estimate.min(limit)),
            (estimate, limit) => estimate.or(limit),
        };
        whole.map(|whole| self.remaining_of(whole))
    }

    fn remaining_of(&self, whole: Millis) -> Millis {
        (whole + self.limit_extension - self.limit_used).max(Millis::ZERO)
    }

    pub fn state(&self) -> JobState {
        match (&self.termination, &self.array) {
            (Some(termination), _) => termination.state,
            (None, Some(array)) if !array.started.is_empty() => JobState::Running,
            _ if self.running().is_some() => JobState::Running,
            _ => JobState::Pending,
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "PENDING",
            Self::Running => "RUNNING",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
            Self::Cancelled => "CANCELLED",
            Self::Timeout => "TIMEOUT",
            Self::NodeFail => "NODE_FAIL",
            Self::OutOfMemory => "OUT_OF_MEMORY",
        })
    }
}

impl fmt::Display for Trade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            TradeKind::Cycle => "cycle",
            TradeKind::Chain => "chain",
        };
        write!(f, "{kind} {}", self.number)?;
        for (at, TradeStep { job, from, to }) in self.steps.iter().enumerate() {
            write!(f, "{} job {job} ", if at == 0 { ':' } else { ';' })?;
            match from {
                Some(from) => write!(f, "gave up {from} for {to}")?,
                None => write!(f, "got {to}")?,
            }
        }
        Ok(())
    }
}
