//! Why a command changed nothing, as data. `explain::refusal` words each with its remedy.

use super::RestoreError;
use std::collections::BTreeSet;

use crate::model::{Gpus, Invalid, JobRef, JobState, Label, Millis, Name, Speed, Trigger};
use crate::sched::Tenant;
use crate::sched::diagnose::Infeasible;

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    UnknownJob(JobRef),
    Denied(Denial),
    BadRequest(BadRequest),
    NeverFits(NeverFits),
    Conflict(Conflict),
}

/// The caller lacks the right.
#[derive(Debug, Clone, PartialEq)]
pub enum Denial {
    NotOwner {
        job: JobRef,
        owner: Name,
    },
    HeldByAdmin(JobRef),
    /// Only an administrator can give a running job more time.
    ExtendsRunningJob(JobRef),
    PriorityNeedsAdmin,
    SuspensionNeedsAdmin,
    NotInAccount {
        user: Name,
        account: Name,
    },
    QosNotAllowed {
        user: Name,
        qos: Label,
    },
    /// `accounts` are those whose jobs may use it.
    PartitionNotAllowed {
        user: Name,
        partition: Name,
        accounts: Vec<Name>,
    },
    MaintenanceNeedsAdmin,
    MayNotReserve {
        user: Name,
        account: Name,
    },
}

/// The request is wrong in itself, or names something that does not exist.
#[derive(Debug, Clone, PartialEq)]
pub enum BadRequest {
    /// A value failed the model's own check.
    Malformed(Invalid),
    ArrayTooLarge {
        tasks: u64,
        most: u64,
    },
    UnknownQos {
        name: Label,
        known: Vec<Label>,
    },
    /// The cluster has `strict_accounts`. `usable` are those that the caller may name.
    UnknownAccount {
        name: Name,
        usable: Vec<Name>,
    },
    UnknownNode(Name),
    UnknownPartition {
        name: Name,
        known: Vec<Name>,
    },
    /// `most` is the longest limit that would do, for a job whose slowest type has that speed.
    OverMaxTime {
        limit: Millis,
        slowest: Speed,
        of: MaxTimeOf,
        most: Millis,
    },
    SpeedOfUnknownType {
        name: Label,
        known: BTreeSet<Label>,
    },
    /// The job insists on this type, and its speeds leave it out.
    NoSpeedForType(Label),
    UnknownDependency(Trigger),
    /// With `aftercorr`, this task would wait for one that the other array does not have.
    NoCorrespondingTask {
        index: u32,
        array: JobRef,
    },
    /// The job would come to wait for itself.
    CircularDependency(JobRef),
    ThrottleOfPlainJob(JobRef),
    CommentOfNativeJob(JobRef),
    ReservationEndsTooEarly,
    UnknownReservation(String),
    /// The jobs and nodes that there are cannot go on under the new settings.
    UnusableSettings(RestoreError),
}

/// Whose `max_time` a job is over.
#[derive(Debug, Clone, PartialEq)]
pub enum MaxTimeOf {
    Partition(Name),
    Qos(Label),
    Cluster,
}

/// The job could not run even on an idle cluster.
#[derive(Debug, Clone, PartialEq)]
pub enum NeverFits {
    OnAnyNode(Box<Infeasible>),
    /// The limit is on one class or one GPU type, if that is present.
    OverGpuLimit {
        wanted: Gpus,
        tenant: Tenant,
        class: Option<Label>,
        gpu_type: Option<Label>,
        most: Gpus,
    },
}

/// The request is sound, but the present state of things rules it out.
#[derive(Debug, Clone, PartialEq)]
pub enum Conflict {
    TooManyJobs {
        user: Name,
        most: u32,
    },
    RequeueOfWaitingJob(JobRef),
    RequeueWhileCancelling(JobRef),
    RequeueOfInteractiveJob(JobRef),
    HoldOfRunningJob(JobRef),
    /// Only a job that runs, and is not being stopped, can be suspended or resumed.
    NotRunning(JobRef),
    ControlOfEndedJob {
        job: JobRef,
        state: JobState,
    },
    UpdateOfEndedJob {
        job: JobRef,
        state: JobState,
    },
    /// The update changes what only a waiting job may change.
    UpdateOfRunningJob(JobRef),
    /// One of the two classes has limits or a price of its own.
    ClassOfRunningJob(JobRef),
    /// An attempt was reported for an array, or for a job that is not waiting for one.
    NotWaiting(JobRef),
    /// An attempt was reported on no leases, or on some that its nodes do not have free.
    LeasesNotFree(JobRef),
    ReservationNameTaken(Name),
    TooManyReservations {
        most: usize,
    },
    TooFewDevices {
        node: Name,
        device: Label,
        has: u32,
        wanted: u32,
    },
    TooFewCores {
        node: Name,
    },
    AlreadyReserved {
        node: Name,
        by: Vec<Name>,
    },
    /// `clear_in` is absent if one of the jobs has no time limit.
    JobsInTheWay {
        jobs: Vec<JobRef>,
        clear_in: Option<Millis>,
    },
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<BadRequest> for Refusal {
    fn from(fault: BadRequest) -> Self {
        Self::BadRequest(fault)
    }
}

impl From<NeverFits> for Refusal {
    fn from(cause: NeverFits) -> Self {
        Self::NeverFits(cause)
    }
}

impl From<Conflict> for Refusal {
    fn from(conflict: Conflict) -> Self {
        Self::Conflict(conflict)
    }
}
