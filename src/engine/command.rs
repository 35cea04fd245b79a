//! Everything that the engine can be told.

use std::sync::Arc;

use crate::model::{
    AdvanceReservation, Allocation, ArraySpec, AttemptId, Caller, Dependency, Exit, JobId, JobRef,
    JobSpec, Label, Millis, Name, NodeId, NodeSpec, Request, Settings, Slowdown, Time,
};
use crate::sched::PolicyKind;

#[derive(Debug, Clone)]
pub enum Command {
    /// Nothing has happened but the passing of time.
    Tick,
    /// Ends a batch: runs a pass if one is due, launches every job whose leases are free, and returns
    /// the changes and effects of all the commands since the last batch.
    Schedule,
    /// The job runs as the caller, whatever user its spec names.
    Submit {
        caller: Caller,
        submission: Box<Submission>,
    },
    /// An array's id stands for those of its tasks to which the action applies.
    Control {
        caller: Caller,
        target: JobRef,
        action: Action,
    },
    /// An array's id stands for its tasks that have not ended.
    Update {
        caller: Caller,
        target: JobRef,
        update: Box<Update>,
    },
    /// With `force`, the jobs that are in the way go on running into the reservation.
    Reserve {
        caller: Caller,
        reservation: Box<AdvanceReservation>,
        force: bool,
    },
    CancelReservation {
        caller: Caller,
        name: String,
    },
    /// Goes on under other settings, as after a restart that no node noticed.
    Reconfigure {
        settings: Arc<Settings>,
        policy: PolicyKind,
    },
    /// The date has been set. This is the only way in which the engine's time goes back.
    StepClock(ClockStep),
    /// Something other than this engine has started a waiting job, as Slurm or another of
    /// Kubernetes' schedulers may. The attempt is recorded, and no launch is ordered.
    AttemptStarted {
        job: JobId,
        allocation: Allocation,
    },
    Observe(Observation),
}

#[derive(Debug, Clone, Copy)]
pub struct ClockStep {
    pub by: Millis,
    /// Times up to this one were stamped while the clock was right.
    pub stamps_after: Time,
}

impl ClockStep {
    pub fn moved(self, stamp: Time) -> Time {
        if stamp > self.stamps_after { stamp + self.by } else { stamp }
    }
}

/// A fact about the nodes or the attempts on them, which the engine takes as it is.
#[derive(Debug, Clone)]
pub enum Observation {
    /// A new node is down until it is reported up. A known one that is busy takes no more work, and
    /// changes once it is idle.
    NodeDeclared(Box<NodeSpec>),
    /// The node leaves the cluster once it is idle.
    NodeRetired(NodeId),
    NodeUp(NodeId),
    /// The node keeps its running jobs, and gets no new ones.
    NodeDown(NodeId),
    /// With a reason, the node takes no new work. With none, it does again.
    NodeDrained {
        node: NodeId,
        reason: Option<String>,
    },
    /// These cards, and no others of the node, are not to be leased.
    CardsWithheld {
        node: NodeId,
        cards: Vec<u16>,
    },
    /// The node may now know users whom it has turned away, so their jobs may try it again.
    UsersChanged(NodeId),
    /// The attempt and all its processes are gone, whether or not it was told to stop. A repeated or
    /// stale report changes nothing.
    AttemptEnded {
        attempt: AttemptId,
        exit: Exit,
    },
    /// One of the job's nodes other than the first has failed, so the rest of it is to be stopped.
    AttemptLostNode {
        job: JobId,
        why: String,
    },
    /// All the job's cards have done nothing for the longest `time` that is allowed, so it is to be ended.
    GpusIdle {
        job: JobId,
        time: Millis,
    },
}

/// A request for a job or an array.
#[derive(Debug, Clone, Default)]
pub struct Submission {
    pub spec: JobSpec,
    pub hold: bool,
    pub array: Option<ArraySpec>,
    pub dependency: Option<Dependency>,
    /// Names the slowdown curve, for a spec that has none of its own.
    pub slowdown: Option<Slowdown>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Cancel,
    /// Cancel an array's tasks that have no record, and leave the others. For anything else it is `Cancel`.
    CancelUnstarted,
    /// Keep a waiting job from starting.
    Hold,
    Release,
    /// Run a job again from the start, whether it is running or has ended.
    Requeue,
    /// The same, and then keep it from starting.
    RequeueHeld,
    /// Stop a running job's processes and its time. It keeps its leases.
    Suspend,
    Resume,
}

/// A change to a job that has been submitted. What is absent stays as it is, and `Some(None)` takes a
/// value away.
#[derive(Debug, Clone, Default)]
pub struct Update {
    pub name: Option<Name>,
    pub limit: Option<Option<Millis>>,
    pub qos: Option<Label>,
    pub deadline: Option<Option<Time>>,
    pub nice: Option<i32>,
    /// Only an administrator may set it.
    pub priority: Option<u32>,
    /// The most tasks of an array that run at once.
    pub throttle: Option<Option<u32>>,
    /// Only a job that came through one of Slurm's commands has one.
    pub comment: Option<String>,
    pub while_waiting: WaitingUpdate,
}

/// The changes that can be made only to a job that is not running.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WaitingUpdate {
    pub request: Option<Arc<Request>>,
    pub account: Option<Name>,
    pub dependency: Option<Option<Dependency>>,
    pub not_before: Option<Time>,
    pub movable: Option<bool>,
    pub preemptible: Option<bool>,
}
