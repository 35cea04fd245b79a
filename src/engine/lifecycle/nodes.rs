//! Nodes joining, changing and leaving.

use super::{nominations, readiness};
use crate::engine::Engine;
use crate::model::{NodeDefinition, NodeId};

/// Adds the node, or changes the idle one of that name.
pub fn define(engine: &mut Engine, definition: NodeDefinition) {
    let node = engine.sched.define_node(definition.spec, definition.retired);
    engine.leases.reset_node(engine.sched.state().cluster(), node);
    engine.nodes.mark_defined(node);
    update_open(engine, node);
}

/// Changes the node once it is idle. Until then it takes no more work.
pub fn redefine(engine: &mut Engine, node: NodeId, definition: NodeDefinition) {
    let current = engine.cluster().node(node);
    if current.spec == definition.spec && current.retired == definition.retired {
        engine.nodes.cancel_deferred(node);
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
