//! Taking in what an executor has seen.

use crate::engine::lifecycle::{attempts, exits, nodes, nominations, readiness};
use crate::engine::{Conflict, Engine, Observation, Refusal};
use crate::model::{Allocation, Job, JobId, NodeDefinition, StopCause};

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
        Observation::AttemptEnded { attempt, exit } => exits::attempt_ended(engine, attempt, exit),
        Observation::AttemptLostNode { job, why } => {
            let attempt = engine.jobs.get(job).and_then(Job::running);
            if attempt.is_some_and(|attempt| attempt.stop.is_none()) {
                attempts::stop(engine, job, StopCause::NodeFail(why));
                readiness::refresh_dirty(engine);
            }
        }
    }
}

/// Records an attempt that we did not order. What has really started outranks what we had planned,
/// so the jobs that were nominated for its nodes wait again.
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
    if !engine.leases.free().cover(engine.cluster(), &allocation) {
        return Err(Conflict::LeasesHeld(reference).into());
    }

    nominations::revoke(engine, id);
    for lease in &allocation {
        nominations::revoke_all_on(engine, lease.node);
        // The attempt may be the very thing that was seen using the withheld cards.
        nodes::withhold(engine, lease.node, &[]);
    }
    if let Some(record) = engine.jobs.edit(id) {
        engine.sched.dequeue(&record.info);
        let assigned = engine.sched.assign(&record.info, &allocation, engine.now);
        debug_assert!(assigned, "with no nominations on a node, what is free there is unassigned");
        record.job.nominated = Some(Box::new(allocation));
    }
    attempts::begin(engine, id);
    engine.jobs.mark_dirty(id);
    engine.timers.request_pass(engine.now);
    readiness::refresh_dirty(engine);
    Ok(())
}
