//! Why a job waits. Worked out when someone asks, so that a pass pays nothing for it.

use std::fmt;

use super::Engine;
use crate::model::{Job, JobId, Name, TaskSet, Time};
use crate::sched::diagnose;
use crate::sched::diagnose::BlockingResource;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WaitReason {
    Held,
    Dependency(String),
    NotBefore,
    /// Its array already runs this many tasks.
    Throttled(u32),
    /// A limit of its user or account.
    Limit(String),
    /// The cluster has shrunk since it was submitted.
    NeverFits(String),
    /// Its leases are promised, and their last holders are winding down.
    Handover,
    /// It is next on its hardware, and starts by this time if that is known.
    Reserved(Option<Time>),
    Resources(BlockingResource),
    NodesAway,
    /// The advance reservation of this name keeps it from the room that there is.
    Booked(Name),
    /// It would fit, but others go first.
    Priority,
}

impl Engine {
    /// Absent if the job is not waiting. For an array, the reason of its tasks with no record.
    pub fn wait_reason(&self, job: &Job) -> Option<WaitReason> {
        let record = self
            .jobs
            .get(job.id)
            .filter(|_| job.termination.is_none() && job.running().is_none())?;
        let tasks = match &job.array {
            Some(array) if array.pending.is_empty() => return None,
            Some(array) => array.pending.clone(),
            None => TaskSet::from([job.task.map_or(0, |task| task.index)]),
        };
        let unmet = job.dependency.as_ref().filter(|d| d.verdict(&tasks, self.now).0.is_empty());
        let array = self.job(job.reference().id).and_then(|parent| parent.array.as_ref());
        let throttle = array.and_then(|array| array.throttle);
        let reserved = self.reserved.iter().find(|(id, _)| *id == job.id);
        Some(if job.nominated.is_some() {
            WaitReason::Handover
        } else if job.held {
            WaitReason::Held
        } else if let Some(dependency) = unmet {
            WaitReason::Dependency(dependency.to_string())
        } else if self.is_deferred(job) {
            WaitReason::NotBefore
        } else if let Some(most) =
            throttle.filter(|_| self.sched.state().queued_count(job.id).is_none())
        {
            WaitReason::Throttled(most)
        } else if let Some(why) = diagnose::infeasible(self.sched.state(), &record.info)
            .as_ref()
            .map(crate::explain::infeasible)
        {
            WaitReason::NeverFits(why)
        } else if let Some(limit) = diagnose::limit_reached(self.sched.state(), &record.info)
            .as_ref()
            .map(crate::explain::limit)
        {
            WaitReason::Limit(limit)
        } else if let Some((_, reservation)) =
            diagnose::barred_by_advance_reservation(self.sched.state(), &record.info, self.now)
        {
            WaitReason::Booked(reservation.name.clone())
        } else if let Some(&(_, start)) = reserved {
            WaitReason::Reserved(start)
        } else {
            match diagnose::blocking_resource(self.sched.state(), &record.info) {
                None => WaitReason::Priority,
                Some(_) if !diagnose::fits_open_nodes(self.sched.state(), &record.info) => {
                    WaitReason::NodesAway
                }
                Some(blocking_resource) => WaitReason::Resources(blocking_resource),
            }
        })
    }

    /// When a waiting job starts at the latest, whatever arrives, while jobs keep to their limits.
    pub fn guaranteed_start(&self, job: JobId) -> Option<Time> {
        let info =
            &self.jobs.get(job).filter(|_| self.sched.state().queued_count(job).is_some())?.info;
        // A booker's job may outlast its booking.
        let firm = self.advance_reservations().is_empty()
            && diagnose::limit_reached(self.sched.state(), info)
                .as_ref()
                .map(crate::explain::limit)
                .is_none();
        self.sched.guaranteed_start(info, self.now).filter(|_| firm)
    }

    /// What the job would lack if it were to start now.
    pub fn blocking_resource(&self, job: JobId) -> Option<BlockingResource> {
        diagnose::blocking_resource(self.sched.state(), &self.jobs.get(job)?.info)
    }
}

impl WaitReason {
    /// One word, for programs.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Dependency(_) => "dependency",
            Self::NotBefore => "begin",
            Self::Throttled(_) => "throttle",
            Self::Limit(_) => "limit",
            Self::NeverFits(_) => "never_fits",
            Self::Handover => "handover",
            Self::Reserved(_) | Self::Resources(_) => "resources",
            Self::NodesAway => "nodes_away",
            Self::Booked(_) => "reservation",
            Self::Priority => "priority",
        }
    }

    pub fn as_slurm_says(&self, job: &Job) -> &'static str {
        match self {
            Self::Held if job.held_by_admin => "JobHeldAdmin",
            Self::Held => "JobHeldUser",
            Self::Dependency(_) => "Dependency",
            Self::NotBefore => "BeginTime",
            Self::Throttled(_) => "JobArrayTaskLimit",
            Self::Limit(_) => "AssocGrpJobsLimit",
            Self::NeverFits(_) => "BadConstraints",
            Self::Handover | Self::Reserved(_) | Self::Resources(_) => "Resources",
            Self::NodesAway | Self::Booked(_) => "ReqNodeNotAvail",
            Self::Priority => "Priority",
        }
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => write!(f, "held"),
            Self::Dependency(dependency) => write!(f, "dependency: {dependency}"),
            Self::NotBefore => write!(f, "not yet eligible"),
            Self::Throttled(most) => write!(f, "its array runs at most {most} at once"),
            Self::Limit(limit) => write!(f, "limit: {limit}"),
            Self::NeverFits(why) => write!(f, "no longer fits the cluster: {why}"),
            Self::Handover => write!(f, "its resources are being handed over"),
            Self::Reserved(_) => write!(f, "waiting for resources, with a reservation"),
            Self::Resources(blocking_resource) => f.write_str(match blocking_resource {
                BlockingResource::Gpus => "waiting for resources: GPUs",
                BlockingResource::Memory => "waiting for resources: memory",
                BlockingResource::Cores => "waiting for resources: cores",
                BlockingResource::Together => "waiting for resources",
                BlockingResource::LocalMemory => "waiting for resources: local memory",
            }),
            Self::NodesAway => write!(f, "the nodes that it fits are down or drained"),
            Self::Booked(name) => write!(f, "would run into reservation {name}"),
            Self::Priority => write!(f, "other jobs have priority"),
        }
    }
}
