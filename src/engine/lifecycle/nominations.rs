//! The time between a pass giving a job leases and the job's launch on them.
//!
//! Most jobs are launched in the batch that nominates them. One that takes over from a preempted or
//! moved job stays nominated until that job's processes are gone.

use super::{attempts, readiness};
use crate::engine::{Effect, Engine};
use crate::model::{JobId, NodeId};

/// Records that the job is to run on the leases that the scheduler has assigned it.
pub fn nominate(engine: &mut Engine, id: JobId) {
    let Some(record) = engine.jobs.edit(id) else { return };
    let assignment = engine.sched.state().assignments().get(id);
    record.job.nominated = assignment.map(|assignment| Box::new(assignment.allocation.clone()));
    let terms = assignment.and_then(|assignment| assignment.preemptible);
    record.job.fills_gap = terms.is_some_and(|terms| terms.fills_gap);
    engine.leases.await_launch(id);
    engine.jobs.mark_for_recheck(id);
}

/// Takes back the leases that the job is nominated for, if any.
pub fn revoke(engine: &mut Engine, id: JobId) {
    if engine.jobs.get(id).is_none_or(|job| job.nominated.is_none()) {
        return;
    }
    if let Some(record) = engine.jobs.edit(id) {
        record.job.nominated = None;
    }
    unassign(engine, id);
    engine.jobs.mark_for_recheck(id);
}

pub fn revoke_all_on(engine: &mut Engine, node: NodeId) {
    let assignments = engine.planned().assignments().on(node);
    let jobs: Vec<_> = assignments.map(|assignment| assignment.info.id).collect();
    for job in jobs {
        revoke(engine, job);
    }
}

/// Frees what the scheduler has assigned the job. The pass waits a moment for further releases.
pub fn unassign(engine: &mut Engine, id: JobId) {
    if engine.sched.unassign(id) {
        engine.timers.request_pass(engine.now + engine.settings.batch_window);
    }
}

/// Launches each nominated job whose nodes are up, and whose leases are really free.
pub fn launch_ready(engine: &mut Engine) {
    let mut awaiting = engine.leases.take_awaiting_launch();
    awaiting.retain(|&id| {
        let Some(job) = engine.jobs.get(id) else { return false };
        let Some(leases) = &job.nominated else { return false };
        let can_launch = leases.iter().all(|lease| engine.nodes.is_up(lease.node))
            && job.running().is_none()
            && engine.leases.free().cover(engine.cluster(), leases);
        if can_launch && let Some(attempt) = attempts::begin(engine, id) {
            engine.outbox.effects.push(Effect::Launch(attempt));
        }
        !can_launch
    });
    engine.leases.put_back_awaiting_launch(awaiting);
    readiness::recheck_marked(engine);
}
