//! What a pass decided.

use smallvec::SmallVec;

use crate::model::{Allocation, JobId, Label, Millis, Time, TradeKind};

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub decisions: SmallVec<[Decision; 4]>,
    pub trades: Vec<PlannedTrade>,
    pub reserved: SmallVec<[ReservedStart; 2]>,
    pub hold_outs: Vec<HoldOut>,
    /// When the policy wants a pass even if nothing else happens.
    pub wake: Option<Time>,
}

/// A job that holds a backfill reservation, for users to see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReservedStart {
    pub job: JobId,
    /// Absent if the job waits for one that has no time limit.
    pub start: Option<Time>,
}

/// A job that waits for a faster type of GPU, though a slower one is free. The times are predictions.
#[derive(Debug, Clone, PartialEq)]
pub struct HoldOut {
    pub job: JobId,
    pub wanted: Label,
    pub wait: Millis,
    pub run: Millis,
    pub refused: Label,
    pub run_on_refused: Millis,
}

/// What is to happen to one job. The leases that go with it are those of the job's assignment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// `job` differs from `queued` when it is the next task of that array.
    Start { queued: JobId, job: JobId },
    /// A running job restarts on other leases.
    Move(JobId),
    /// A running job goes back to the queue.
    Evict(JobId),
    /// A running job gets local memory in place of pooled, with no restart.
    LocalizeMemory(JobId),
}

/// A cycle or a chain, for the record that users see. Its starts and moves are decisions of their own.
#[derive(Debug, Clone, PartialEq)]
pub struct PlannedTrade {
    pub kind: TradeKind,
    /// The job that outbid the others, if this is a trade for speed, in which they may lose.
    pub bidder: Option<JobId>,
    /// Each job, with the leases that it gave up or gave way on.
    pub parties: Vec<(JobId, Option<Allocation>)>,
}
