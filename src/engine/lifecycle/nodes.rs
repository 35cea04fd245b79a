//! Nodes joining, changing and leaving.

use std::slice;
use std::sync::Arc;

use super::{nominations, readiness, records};
use crate::engine::Engine;
use crate::model::{Job, JobId, Lease, NodeDefinition, NodeId};

/// Adds the node, or changes the one of that name. That must be idle, unless its capacity stays the same.
pub fn define(engine: &mut Engine, definition: NodeDefinition) {
    let held = engine.cluster().find(&definition.spec.name).map(|node| leases_on(engine, node));
    let held = held.unwrap_or_default();
    for (job, lease) in &held {
        engine.leases.release(engine.sched.state().cluster(), *job, slice::from_ref(lease));
    }
    let node = engine.sched.define_node(definition.spec, definition.retired);
    engine.leases.reset_node(engine.sched.state().cluster(), node);
    for (job, lease) in &held {
        engine.leases.hold(engine.sched.state().cluster(), *job, slice::from_ref(lease));
    }
    engine.nodes.mark_defined(node);
    update_open(engine, node);
}

fn leases_on(engine: &Engine, node: NodeId) -> Vec<(JobId, Lease)> {
    let lease_of = |job: &Job| {
        let lease = job.running()?.allocation.iter().find(|lease| lease.node == node)?;
        Some((job.id, lease.clone()))
    };
    engine.jobs_on(node).filter_map(lease_of).collect()
}

/// Changes the node's capacity once it is idle. Until then it takes no more work. What is learnt of its
/// cards, such as their memory, counts at once.
pub fn redefine(engine: &mut Engine, node: NodeId, definition: NodeDefinition) {
    let current = engine.cluster().node(node);
    if current.spec.has_same_capacity(&definition.spec) && current.retired == definition.retired {
        let has_news = current.spec != definition.spec;
        engine.nodes.cancel_deferred(node);
        if has_news {
            define(engine, definition);
        }
    } else {
        engine.nodes.defer(node, definition);
    }
    update_open(engine, node);
    apply_deferred(engine);
}

/// Makes the changes that were waiting for nodes which are now idle.
pub fn apply_deferred(engine: &mut Engine) {
    let is_idle = |node| engine.leases.holders_on(node).is_empty();
    for definition in engine.nodes.take_deferred(is_idle) {
        define(engine, definition);
    }
}

/// Tells the scheduler whether the node takes new work. If not, the jobs nominated for it wait again.
pub fn update_open(engine: &mut Engine, node: NodeId) {
    let open = engine.nodes.takes_work(node) && !engine.cluster().node(node).retired;
    engine.sched.set_open(node, open);
    if !open {
        nominations::revoke_all_on(engine, node);
    }
    engine.timers.request_pass(engine.now);
    readiness::recheck_marked(engine);
}

/// Keeps these cards from jobs, and frees any others of the node that were being withheld.
pub fn withhold(engine: &mut Engine, node: NodeId, cards: &[u16]) {
    if engine.sched.withhold(node, cards) {
        engine.timers.request_pass(engine.now);
    }
}

/// Lets the jobs whose users the node has turned away use it again.
pub fn forget_rejections(engine: &mut Engine, node: NodeId) {
    let was_rejected = |job: &&Job| job.spec.request.rejected_nodes.contains(&node);
    let ids: Vec<_> =
        engine.jobs_from(JobId::FIRST).filter(was_rejected).map(|job| job.id).collect();
    for id in ids {
        records::respecify(engine, id, |spec| {
            Arc::make_mut(&mut spec.request).rejected_nodes.retain(|&other| other != node);
        });
    }
    engine.timers.request_pass(engine.now);
    readiness::recheck_marked(engine);
}
