//! One run of a job, and how it ended.

use super::{
    Allocation, AttemptId, JobState, Memory, Millis, Name, Rank, Satisfaction, Time, WorkRate,
};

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

impl ExitStatus {
    pub fn code(&self) -> Option<i32> {
        if let Self::Code(code) = *self { Some(code) } else { None }
    }

    pub fn signal(&self) -> Option<i32> {
        if let Self::Signal(number) = *self { Some(number) } else { None }
    }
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
    /// By the node's clock, which may be wrong.
    pub at: Time,
    /// How long it took, by a clock that nobody sets. Absent if nobody saw it end.
    pub ran: Option<Millis>,
    pub usage: Option<ResourceUsage>,
    /// Why the node should take no more work, as when a hook has failed.
    pub fault: Option<String>,
}

impl Exit {
    pub const fn new(status: ExitStatus, interruption: Option<Interruption>, at: Time) -> Self {
        Self { status, interruption, at, ran: None, usage: None, fault: None }
    }

    /// Whether the job's program ran, and failed without having been told to stop.
    pub fn is_failure_of_program(&self) -> bool {
        let has_failed = matches!(self.status, ExitStatus::Code(1..) | ExitStatus::Signal(_));
        has_failed && self.interruption.is_none()
    }
}

/// What a job's processes really took. Times are summed over its nodes, and a peak is that of any one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResourceUsage {
    pub cpu: Millis,
    /// The part of `cpu` that was spent in the kernel.
    pub system_cpu: Millis,
    pub peak_memory: Memory,
    /// How long its cards were busy, in all. Absent if they were never sampled.
    pub gpu: Option<Millis>,
    /// How long its cards were sampled, in all.
    pub gpu_sampled: Option<Millis>,
    pub peak_gpu_memory: Option<Memory>,
    /// The most that it held on one side, local or pooled, beyond that part of its lease.
    pub overshoot: Option<Memory>,
}

impl ResourceUsage {
    /// Together with what was used at another time, or on another node.
    pub fn and(self, other: Self) -> Self {
        let sum = |a: Option<Millis>, b| a.into_iter().chain(b).reduce(|a, b| a + b);
        Self {
            cpu: self.cpu + other.cpu,
            system_cpu: self.system_cpu + other.system_cpu,
            peak_memory: self.peak_memory.max(other.peak_memory),
            gpu: sum(self.gpu, other.gpu),
            gpu_sampled: sum(self.gpu_sampled, other.gpu_sampled),
            peak_gpu_memory: self.peak_gpu_memory.max(other.peak_gpu_memory),
            overshoot: self.overshoot.max(other.overshoot),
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
    /// All its GPUs have done nothing for this long.
    IdleGpus(Millis),
}

impl StopCause {
    /// Whether the policy wants the job's leases, and the job is to run again after a checkpoint.
    pub fn is_by_scheduler(&self) -> bool {
        matches!(self, Self::Move | Self::Preempt)
    }
}

/// One run of a job, on one set of leases.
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
    pub suspension: Suspension,
}

/// The time for which an administrator has had an attempt's processes stopped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Suspension {
    /// Present while they are.
    pub since: Option<Time>,
    /// The length of the suspensions that are over.
    pub past: Millis,
}

impl Suspension {
    pub fn total(self, now: Time) -> Millis {
        self.past + self.since.map_or(Millis::ZERO, |since| now - since)
    }
}

/// An attempt after which its job went back to the queue. The job's own record keeps only its last.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PastAttempt {
    pub id: AttemptId,
    /// Absent if it was stopped in order to be requeued or moved.
    pub state: Option<JobState>,
    pub eligible: Option<Time>,
    pub started: Time,
    pub ended: Time,
    pub status: ExitStatus,
    pub allocation: Allocation,
    /// By this attempt and all before it.
    pub used_so_far: Option<ResourceUsage>,
}
