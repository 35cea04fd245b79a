//! What attached agents report: exits, busy cards and faults.

use super::{Agents, Order, StreamId, nodes_of};
use crate::engine::{Engine, Observation};
use crate::model::{AttemptId, Exit, ExitStatus, Job, NodeId, printable};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::{proto, read_exited, short};
use crate::store::{NodeStatus, Store};

/// A node that refuses this many launches in a row is drained.
const MAX_REFUSALS: u32 = 3;

impl Agents {
    /// An exit counts even if it comes late, on a stream that has been replaced.
    pub fn report(
        &mut self,
        stream: StreamId,
        report: Report,
        engine: &mut Engine,
        store: &mut Store,
    ) {
        let node = stream.node;
        match report {
            Report::Exited(exited) => {
                let (attempt, exit) = read_exited(exited);
                self.exited(node, attempt, exit, engine, store);
            }
            Report::Heartbeat(heartbeat) if self.is_current(stream) => {
                self.heartbeat(node, heartbeat, engine, store);
            }
            Report::Heartbeat(_) | Report::Hello(_) => {}
        }
        if self.is_current(stream) {
            self.heard_from(node, engine, store);
        }
    }

    fn heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: proto::Heartbeat,
        engine: &mut Engine,
        store: &mut Store,
    ) {
        let Some(agent) = self.attached.get_mut(&node) else { return };
        let told_drained = agent.told_drained;
        agent.hello.busy_cards = heartbeat.busy_cards;
        agent.hello.foreign_processes = heartbeat.foreign_processes;
        if heartbeat.inventory.is_some() {
            agent.hello.inventory = heartbeat.inventory;
            self.readmit(node, engine, store);
        }
        self.review_cards(node, engine);
        if let Some(fault) = heartbeat.fault {
            drain_for_fault(node, fault, engine, store);
        }
        if told_drained != engine.nodes().drain_reason(node).is_some() {
            self.welcome(node, engine);
        }
    }

    fn exited(
        &mut self,
        node: NodeId,
        attempt: AttemptId,
        exit: Exit,
        engine: &mut Engine,
        store: &mut Store,
    ) {
        if let Some(agent) = self.attached.get_mut(&node) {
            agent.stale.remove(&attempt);
        }
        // An agent speaks only for the attempts on its own node.
        let is_news = engine.job(attempt.job).is_some_and(|job| {
            job.attempt_id() == attempt
                && nodes_of(job).any(|own| own == node)
                && self.expects(job, node)
        });
        if is_news {
            let keeps_refusing = self.count_refusal(node, &exit.status);
            if let Some(fault) = exit.fault.clone().or(keeps_refusing) {
                drain_for_fault(node, fault, engine, store);
            }
            self.ended_on(node, attempt, exit, engine);
        }
        // The first node keeps the exit until the others are done, in case we restart meanwhile.
        let is_head_node = engine.job(attempt.job).and_then(Job::head_node) == Some(node);
        if !(is_head_node && self.is_over_on_head_node(attempt)) {
            self.order(node, Order::Forget(attempt.into()));
        }
    }

    /// Returns a fault, if the node has now refused too many launches in a row.
    fn count_refusal(&mut self, node: NodeId, status: &ExitStatus) -> Option<String> {
        let agent = self.attached.get_mut(&node)?;
        let ExitStatus::Refused(why) = status else {
            agent.refusals_in_a_row = 0;
            return None;
        };
        agent.refusals_in_a_row = MAX_REFUSALS.min(agent.refusals_in_a_row + 1);
        (agent.refusals_in_a_row == MAX_REFUSALS).then(|| format!("it keeps refusing jobs: {why}"))
    }
}

/// With a reason, the node takes no new work until that is taken back. This outlasts a restart.
pub fn set_drained(node: NodeId, reason: Option<String>, engine: &mut Engine, store: &mut Store) {
    let name = engine.cluster().name(node);
    match &reason {
        Some(reason) => tracing::warn!("node {name} is drained: {}", printable(reason)),
        None => tracing::info!("node {name} is resumed"),
    }
    store.put_node_status(node, &NodeStatus { drained: reason.clone(), ..store.node_status(node) });
    engine.observe(Observation::NodeDrained { node, reason });
}

/// A node that is drained already keeps its first reason.
pub(super) fn drain_for_fault(node: NodeId, fault: String, engine: &mut Engine, store: &mut Store) {
    if engine.nodes().drain_reason(node).is_none() {
        set_drained(node, Some(short(fault)), engine, store);
    }
}
