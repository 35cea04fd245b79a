//! Taking a node out of service for a fault, and putting it back if the fault passes.

use super::Agents;
use crate::engine::{Engine, Observation};
use crate::model::{ExitStatus, Millis, NodeId, Time, printable};
use crate::rpc::{proto, short};
use crate::store::{NodeStatus, PassingFault, Store};

/// A node that refuses this many launches in a row is drained.
const MAX_REFUSALS: u32 = 3;
/// It stays so for at least this long. The pause doubles each time that it is resumed in vain.
const FIRST_PAUSE: Millis = Millis::secs(1);
const MAX_PAUSE: Millis = Millis::minutes(5);

/// The launches that a node has refused since it last ran one.
#[derive(Default)]
pub struct RefusalCount {
    in_a_row: u32,
    pause: Millis,
    pub paused_until: Option<Time>,
}

impl Agents {
    /// One of the node's attempts has ended with `status`.
    pub(super) fn count_refusal(
        &mut self,
        node: NodeId,
        status: &ExitStatus,
        engine: &mut Engine,
        store: &mut Store,
    ) {
        let Some(agent) = self.attached.get_mut(&node) else { return };
        let count = &mut agent.refusals;
        let ExitStatus::Refused(why) = status else {
            *count = RefusalCount::default();
            return;
        };
        count.in_a_row = count.in_a_row.saturating_add(1);
        if count.in_a_row >= MAX_REFUSALS && engine.nodes().drain_reason(node).is_none() {
            count.pause = (count.pause + count.pause).clamp(FIRST_PAUSE, MAX_PAUSE);
            count.paused_until = Some(engine.now() + count.pause);
            let reason = format!("it keeps refusing jobs: {why}");
            drain_for_now(node, reason, PassingFault::RefusesLaunches, engine, store);
        }
    }

    /// Drains the node if its health hook has failed, and resumes it if its fault has passed.
    pub(super) fn review_drain(
        &self,
        node: NodeId,
        heartbeat: &proto::Heartbeat,
        engine: &mut Engine,
        store: &mut Store,
    ) {
        if engine.nodes().drain_reason(node).is_some() {
            let paused_until =
                self.attached.get(&node).and_then(|agent| agent.refusals.paused_until);
            let has_passed = match store.node_status(node).passing_fault {
                Some(PassingFault::RefusesLaunches) => {
                    !heartbeat.still_refusing && paused_until <= Some(engine.now())
                }
                Some(PassingFault::FailsHealthHook) => heartbeat.healthy,
                None => false,
            };
            if has_passed {
                set_drained(node, None, engine, store);
            }
        }
        if let Some(fault) = heartbeat.fault.clone()
            && engine.nodes().drain_reason(node).is_none()
        {
            drain_for_now(node, fault, PassingFault::FailsHealthHook, engine, store);
        }
    }
}

/// With a reason, the node takes no new work until that is taken back. This outlasts a restart.
pub fn set_drained(node: NodeId, reason: Option<String>, engine: &mut Engine, store: &mut Store) {
    let name = engine.cluster().name(node);
    match &reason {
        Some(reason) => tracing::warn!("node {name} is drained: {}", printable(reason)),
        None => tracing::info!("node {name} is resumed"),
    }
    let status = NodeStatus {
        drained: reason.clone(),
        drained_at: reason.is_some().then(|| engine.now()),
        drained_by: None,
        passing_fault: None,
        ..store.node_status(node)
    };
    store.put_node_status(node, &status);
    engine.observe(Observation::NodeDrained { node, reason });
}

/// Drains the node until an administrator resumes it. One that waits for that already keeps its reason.
pub(super) fn drain_for_fault(node: NodeId, fault: String, engine: &mut Engine, store: &mut Store) {
    let status = store.node_status(node);
    if status.drained.is_none() || status.passing_fault.is_some() {
        set_drained(node, Some(short(fault)), engine, store);
    }
}

fn drain_for_now(
    node: NodeId,
    reason: String,
    fault: PassingFault,
    engine: &mut Engine,
    store: &mut Store,
) {
    set_drained(node, Some(short(reason)), engine, store);
    store.put_node_status(
        node,
        &NodeStatus { passing_fault: Some(fault), ..store.node_status(node) },
    );
}
