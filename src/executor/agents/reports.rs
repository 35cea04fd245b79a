//! What attached agents report: exits and heartbeats.

use std::mem;

use super::drains::drain_for_fault;
use super::{Agents, Order, StreamId, nodes_of};
use crate::engine::{Engine, Observation};
use crate::model::{AttemptId, Exit, ExitStatus, Job, NodeId};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::{proto, read_exited};
use crate::store::Store;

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
                let (attempt, mut exit) = read_exited(exited);
                if matches!(exit.status, ExitStatus::Lost(_)) {
                    // Its node only found it gone, at a time that our own clock tells better.
                    exit.at = engine.now();
                }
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
        mut heartbeat: proto::Heartbeat,
        engine: &mut Engine,
        store: &mut Store,
    ) {
        let Some(agent) = self.attached.get_mut(&node) else { return };
        let told_drained = agent.told_drained;
        agent.load = heartbeat.load;
        agent.hello.busy_cards = mem::take(&mut heartbeat.busy_cards);
        agent.hello.foreign_processes = mem::take(&mut heartbeat.foreign_processes);
        if let Some(inventory) = heartbeat.inventory.take() {
            agent.hello.inventory = Some(inventory);
            self.readmit(node, engine, store);
        }
        self.review_cards(node, engine);
        for sample in mem::take(&mut heartbeat.samples) {
            self.take_in_sample(node, sample, engine);
        }
        self.review_drain(node, &heartbeat, engine, store);
        if heartbeat.users_changed {
            self.users_changed(node, engine);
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
        if self.job_on(node, attempt, engine).is_some() {
            if let Some(fault) = exit.fault.clone() {
                drain_for_fault(node, fault, engine, store);
            }
            self.count_refusal(node, &exit.status, engine, store);
            self.ended_on(node, attempt, exit, engine);
        }
        // The first node keeps the exit until the others are done, in case we restart meanwhile.
        let is_head_node = engine.job(attempt.job).and_then(Job::head_node) == Some(node);
        if !(is_head_node && self.is_over_on_head_node(attempt)) {
            self.order(node, Order::Forget(attempt.into()));
        }
    }

    /// The attempt's job, if the attempt is running on the node. An agent speaks for no others.
    pub(super) fn job_on<'a>(
        &self,
        node: NodeId,
        attempt: AttemptId,
        engine: &'a Engine,
    ) -> Option<&'a Job> {
        engine.job(attempt.job).filter(|job| {
            job.attempt_id() == attempt
                && nodes_of(job).any(|own| own == node)
                && self.expects(job, node)
        })
    }

    /// Lets the jobs that the node has turned away try it again.
    pub(super) fn users_changed(&mut self, node: NodeId, engine: &mut Engine) {
        if self.rejecting.remove(&node) {
            engine.observe(Observation::UsersChanged(node));
        }
    }
}
