//! Why a job waits, in a few words.

use super::infeasible::infeasible;
use super::phrases;
use crate::engine::query::WaitReason;
use crate::model::Job;
use crate::sched::LimitReached;
use crate::sched::diagnose::BlockingResource;

/// For the reason column of a listing.
pub fn wait_summary(job: &Job, reason: &WaitReason) -> String {
    match reason {
        WaitReason::Held => "held".into(),
        WaitReason::Dependency => format!("dependency: {}", phrases::dependency(job)),
        WaitReason::NotBefore => "not yet eligible".into(),
        WaitReason::Throttled(most) => format!("its array runs at most {most} at once"),
        WaitReason::Limit(limit) => format!("limit: {}", phrases::limit(limit)),
        WaitReason::NeverFits(cause) => {
            format!("no longer fits the cluster: {}", infeasible(cause))
        }
        WaitReason::Handover => "its resources are being handed over".into(),
        WaitReason::FasterGpu(hold_out) => format!("waiting for a faster GPU: {}", hold_out.wanted),
        WaitReason::Reserved(_) => "waiting for resources, with a reservation".into(),
        WaitReason::Resources(resource) => waiting_for(*resource).into(),
        WaitReason::NodesUnavailable => "the nodes that it fits are down or drained".into(),
        WaitReason::AdvanceReservation(name) => format!("would run into reservation {name}"),
        WaitReason::Priority => "other jobs have priority".into(),
    }
}

fn waiting_for(resource: BlockingResource) -> &'static str {
    match resource {
        BlockingResource::Gpus => "waiting for resources: GPUs",
        BlockingResource::Memory => "waiting for resources: memory",
        BlockingResource::Cores => "waiting for resources: cores",
        BlockingResource::Together => "waiting for resources",
        BlockingResource::LocalMemory => "waiting for resources: local memory",
    }
}

/// One word, for programs.
pub fn wait_cause(reason: &WaitReason) -> &'static str {
    match reason {
        WaitReason::Held => "held",
        WaitReason::Dependency => "dependency",
        WaitReason::NotBefore => "begin",
        WaitReason::Throttled(_) => "throttle",
        WaitReason::Limit(_) => "limit",
        WaitReason::NeverFits(_) => "never_fits",
        WaitReason::Handover => "handover",
        WaitReason::FasterGpu(_) => "faster_gpu",
        WaitReason::Reserved(_) | WaitReason::Resources(_) => "resources",
        WaitReason::NodesUnavailable => "nodes_away",
        WaitReason::AdvanceReservation(_) => "reservation",
        WaitReason::Priority => "priority",
    }
}

/// The reason code that Slurm's `squeue` would show.
pub fn slurm_reason(job: &Job, reason: &WaitReason) -> &'static str {
    match reason {
        WaitReason::Held if job.held_by_admin => "JobHeldAdmin",
        WaitReason::Held => "JobHeldUser",
        WaitReason::Dependency => "Dependency",
        WaitReason::NotBefore => "BeginTime",
        WaitReason::Throttled(_) => "JobArrayTaskLimit",
        WaitReason::Limit(LimitReached::Budget { .. }) => "AssocGrpGRESMinutes",
        WaitReason::Limit(LimitReached::GpusOfType { .. }) => "AssocGrpGRES",
        WaitReason::Limit(LimitReached::RunningJobs { class: Some(_), .. }) => {
            "QOSMaxJobsPerUserLimit"
        }
        WaitReason::Limit(LimitReached::Gpus { class: Some(_), .. }) => "QOSMaxGRESPerUser",
        WaitReason::Limit(_) => "AssocGrpJobsLimit",
        WaitReason::NeverFits(_) => "BadConstraints",
        WaitReason::Handover
        | WaitReason::FasterGpu(_)
        | WaitReason::Reserved(_)
        | WaitReason::Resources(_) => "Resources",
        WaitReason::NodesUnavailable | WaitReason::AdvanceReservation(_) => "ReqNodeNotAvail",
        WaitReason::Priority => "Priority",
    }
}
