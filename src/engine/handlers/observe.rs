//! Taking in what an executor has seen.

use crate::engine::lifecycle::{attempts, exits, nodes, nominations, readiness};
use crate::engine::{Conflict, Engine, Observation, Refusal};
use crate::model::{Allocation, Job, JobId, Lease, Memory, NodeDefinition, StopCause};

pub fn observe(engine: &mut Engine, observation: Observation) {
    match observation {
        Observation::NodeDeclared(spec) => {
            let known = engine.cluster().find(&spec.name);
            let definition = NodeDefinition { spec: *spec, retired: false };
            match known {
                Some(node) => nodes::redefine(engine, node, definition),
                None => nodes::define(engine, definition),
            }
        }
        Observation::NodeRetired(node) => {
            let spec = engine.cluster().node(node).spec.clone();
            nodes::redefine(engine, node, NodeDefinition { spec, retired: true });
        }
        Observation::NodeUp(node) => {
            engine.nodes.set_up(node, true);
            nodes::update_open(engine, node);
        }
        Observation::NodeDown(node) => {
            engine.nodes.set_up(node, false);
            nodes::update_open(engine, node);
        }
        Observation::NodeDrained { node, reason } => {
            engine.nodes.set_drain_reason(node, reason);
            nodes::update_open(engine, node);
        }
        Observation::CardsWithheld { node, cards } => nodes::withhold(engine, node, &cards),
        Observation::UsersChanged(node) => nodes::forget_rejections(engine, node),
        Observation::AttemptEnded { attempt, exit } => exits::attempt_ended(engine, attempt, exit),
        Observation::AttemptLostNode { job, why } => {
            stop_running(engine, job, StopCause::NodeFail(why))
        }
        Observation::GpusIdle { job, time } => stop_running(engine, job, StopCause::IdleGpus(time)),
    }
}

/// Does nothing to a job that is already being stopped.
fn stop_running(engine: &mut Engine, job: JobId, cause: StopCause) {
    let attempt = engine.jobs.get(job).and_then(Job::running);
    if attempt.is_some_and(|attempt| attempt.stop.is_none()) {
        attempts::stop(engine, job, cause);
        readiness::recheck_marked(engine);
    }
}

/// Records an attempt that we did not order. What has really started outranks a hold, and whatever we had planned.
pub fn attempt_started(
    engine: &mut Engine,
    id: JobId,
    allocation: Allocation,
) -> Result<(), Refusal> {
    let job = engine.jobs.get(id).ok_or(Refusal::UnknownJob(id.into()))?;
    let reference = job.reference();
    if job.array.is_some() || job.running().is_some() || job.termination.is_some() {
        return Err(Conflict::NotWaiting(reference).into());
    }
    if allocation.is_empty() || !engine.leases.free().cover(engine.cluster(), &allocation) {
        return Err(Conflict::LeasesNotFree(reference).into());
    }

    nominations::revoke(engine, id);
    for lease in &allocation {
        make_room_in_plan(engine, lease);
    }
    if let Some(record) = engine.jobs.edit(id) {
        engine.sched.dequeue(&record.info);
        let assigned = engine.sched.assign(&record.info, &allocation, engine.now);
        debug_assert!(assigned, "with no nominations on a node, what is free there is unassigned");
        record.job.held = false;
        record.job.held_by_admin = false;
        record.job.nominated = Some(Box::new(allocation));
    }
    attempts::begin(engine, id);
    engine.jobs.mark_for_recheck(id);
    engine.timers.request_pass(engine.now);
    readiness::recheck_marked(engine);
    Ok(())
}

/// Takes back every claim of the plan's that may clash with a lease which is really held.
fn make_room_in_plan(engine: &mut Engine, lease: &Lease) {
    let cluster = engine.cluster();
    let pool = cluster.node(lease.node).pool.filter(|_| lease.pool_memory > Memory::ZERO);
    let shares_pool = |node| pool.is_some() && cluster.node(node).pool == pool;
    let affected: Vec<_> =
        cluster.ids().filter(|&node| node == lease.node || shares_pool(node)).collect();
    for node in affected {
        nominations::revoke_all_on(engine, node);
    }
    // A card of the lease's that was withheld was in use by this very attempt.
    let withheld = engine.planned().withheld_on(lease.node).iter().map(|share| share.card);
    let still_foreign: Vec<_> =
        withheld.filter(|&card| lease.gpus.iter().all(|share| share.card != card)).collect();
    nodes::withhold(engine, lease.node, &still_foreign);
}
