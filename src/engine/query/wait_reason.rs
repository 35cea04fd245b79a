//! Why a job waits. This is worked out when someone asks, so that a pass pays nothing for it.

use crate::engine::Engine;
use crate::model::{Job, JobId, Name, Time};
use crate::sched::diagnose::{self, BlockingResource, Infeasible};
use crate::sched::{HoldOut, JobInfo, LimitReached};

#[derive(Debug, Clone, PartialEq)]
pub enum WaitReason {
    Held,
    Dependency,
    /// The time before which it asked not to begin has not come.
    NotBefore,
    /// Its array already runs this many tasks.
    Throttled(u32),
    /// Its user or account is at a limit.
    Limit(LimitReached),
    /// The cluster has shrunk since it was submitted.
    NeverFits(Infeasible),
    /// It is nominated, and the last holders of its leases are still exiting.
    Handover,
    /// It waits for a faster type of GPU than the one that is free.
    FasterGpu(HoldOut),
    /// It holds a backfill reservation, and starts by this time if that is known.
    Reserved(Option<Time>),
    Resources(BlockingResource),
    /// The nodes that it fits are down or drained.
    NodesUnavailable,
    /// The advance reservation of this name keeps it from the room that there is.
    AdvanceReservation(Name),
    /// It would fit, but other jobs go first.
    Priority,
}

/// Absent if the job is not waiting. For an array, this is the reason of its pending tasks.
pub fn wait_reason(engine: &Engine, job: &Job) -> Option<WaitReason> {
    let info = engine.job_info(job.id)?;
    if job.termination.is_some() || job.running().is_some() {
        return None;
    }
    if job.array.as_ref().is_some_and(|array| array.pending.is_empty()) {
        return None;
    }
    Some(reason_outside_queue(engine, job).unwrap_or_else(|| reason_in_queue(engine, info)))
}

/// What keeps the job out of the scheduler's queue, if anything.
fn reason_outside_queue(engine: &Engine, job: &Job) -> Option<WaitReason> {
    if job.nominated.is_some() {
        return Some(WaitReason::Handover);
    }
    if job.held {
        return Some(WaitReason::Held);
    }
    if job.verdict(engine.now).met.is_empty() {
        return Some(WaitReason::Dependency);
    }
    if job.is_deferred(engine.now) {
        return Some(WaitReason::NotBefore);
    }
    let throttle = engine.job(job.reference().id)?.array.as_ref()?.throttle?;
    engine.planned().queued_count(job.id).is_none().then_some(WaitReason::Throttled(throttle))
}

fn reason_in_queue(engine: &Engine, info: &JobInfo) -> WaitReason {
    let planned = engine.planned();
    if let Some(cause) = diagnose::infeasible(planned, info) {
        return WaitReason::NeverFits(cause);
    }
    if let Some(limit) = diagnose::limit_reached(planned, info, engine.now) {
        return WaitReason::Limit(limit);
    }
    if let Some((_, reservation)) =
        diagnose::barred_by_advance_reservation(planned, info, engine.now)
    {
        return WaitReason::AdvanceReservation(reservation.name.clone());
    }
    if let Some(hold_out) = engine.hold_outs.iter().find(|hold_out| hold_out.job == info.id) {
        return WaitReason::FasterGpu(hold_out.clone());
    }
    let mut reservations = engine.reserved_starts.iter();
    if let Some(own) = reservations.find(|reservation| reservation.job == info.id) {
        return WaitReason::Reserved(own.start);
    }
    match diagnose::blocking_resource(planned, info) {
        None => WaitReason::Priority,
        Some(_) if !diagnose::fits_open_nodes(planned, info) => WaitReason::NodesUnavailable,
        Some(resource) => WaitReason::Resources(resource),
    }
}

/// When a waiting job starts at the latest, whatever arrives, as long as jobs keep to their limits.
pub fn guaranteed_start(engine: &Engine, job: JobId) -> Option<Time> {
    let planned = engine.planned();
    planned.queued_count(job)?;
    let info = engine.job_info(job)?;
    // A job of a reservation's own account may outlast the reservation, so no start is certain.
    if !engine.advance_reservations().is_empty() {
        return None;
    }
    if diagnose::limit_reached(planned, info, engine.now).is_some() {
        return None;
    }
    engine.sched.guaranteed_start(info, engine.now)
}

/// What the job would lack if it were to start now.
pub fn blocking_resource(engine: &Engine, job: JobId) -> Option<BlockingResource> {
    diagnose::blocking_resource(engine.planned(), engine.job_info(job)?)
}
