//! Nodes that fall silent. One first gets no new work, and after `node_timeout` loses what it has.

use std::mem;

use super::Agents;
use crate::engine::{Engine, Observation};
use crate::model::{Exit, ExitStatus, Job, Millis, NodeId};
use crate::store::Store;

const MAX_HEARTBEAT_INTERVAL: Millis = Millis::secs(2);
/// A node that misses this many heartbeats is marked down.
const MISSED_HEARTBEATS: f64 = 5.0;

pub(super) fn heartbeat_interval(engine: &Engine) -> Millis {
    engine.settings().node_timeout.scaled(0.1).min(MAX_HEARTBEAT_INTERVAL)
}

impl Agents {
    /// Marks the node up once its stale attempts are gone, and sends the launches that waited for that.
    pub(super) fn heard_from(&mut self, node: NodeId, engine: &mut Engine, store: &Store) {
        self.last_heard.insert(node, engine.now());
        let Some(agent) = self.attached.get_mut(&node).filter(|agent| agent.stale.is_empty())
        else {
            if engine.nodes().is_up(node) {
                engine.observe(Observation::NodeDown(node));
            }
            return;
        };
        if !engine.nodes().is_up(node) {
            engine.observe(Observation::NodeUp(node));
        }
        for attempt in mem::take(&mut agent.unsent) {
            if let Some(job) = engine.job(attempt.job)
                && job.attempt_id() == attempt
                && job.running().is_some_and(|running| running.stop.is_none())
                && !self.is_over_on_head_node(attempt)
            {
                self.launch_on(node, job, engine, store);
            }
        }
    }

    /// Why a node that is down is so.
    pub fn absence(&self, node: NodeId) -> &'static str {
        match self.attached.get(&node) {
            None => "its agent is not attached",
            Some(agent) if agent.stale.is_empty() => "its agent has fallen silent",
            Some(_) => "it is ending jobs that were given up on",
        }
    }

    /// Ends the attempts that could not be sent, so that their jobs are tried on other nodes.
    pub(super) fn fail_bounced(&mut self, engine: &mut Engine) {
        for (node, attempt) in mem::take(&mut self.bounced) {
            let why = "its node's agent is not root, and runs only its own user's jobs";
            let exit = Exit::new(ExitStatus::UserUnavailable(why.into()), None, engine.now());
            self.ended_on(node, attempt, exit, engine);
        }
    }

    pub(super) fn mark_deaf_nodes_down(&mut self, engine: &mut Engine) {
        for node in self.deaf.drain(..).filter(|node| !self.attached.contains_key(node)) {
            tracing::warn!(
                "node {} is down: its agent has stopped reading",
                engine.cluster().name(node)
            );
            engine.observe(Observation::NodeDown(node));
        }
    }

    pub(super) fn check_liveness(&mut self, engine: &mut Engine) {
        let now = engine.now();
        let interval = heartbeat_interval(engine);
        if now < self.last_liveness_check + interval {
            return;
        }
        // If this check is late, it was the controller that was away, which is no node's fault.
        let lateness = now - self.last_liveness_check - interval;
        self.last_liveness_check = now;
        for (node, heard) in &mut self.last_heard {
            // Nor is it a node's fault if its heartbeat has arrived, and waits behind other work.
            let is_waiting =
                self.attached.get(node).is_some_and(|agent| agent.link.has_unread_reports());
            *heard = if is_waiting { now } else { (*heard + lateness).min(now) };
        }

        let timeout = engine.settings().node_timeout;
        let silent: Vec<_> = self
            .last_heard
            .iter()
            .map(|(&node, &heard)| (node, now - heard))
            .filter(|&(_, silence)| silence > interval.scaled(MISSED_HEARTBEATS))
            .collect();
        for (node, silence) in silent {
            if silence > timeout {
                self.give_up(node, &format!("was silent for over {timeout}"), engine);
            } else if engine.nodes().is_up(node) {
                tracing::warn!("node {} has fallen silent", engine.cluster().name(node));
                engine.observe(Observation::NodeDown(node));
            }
        }
    }

    /// Ends the node's stream and fails its jobs. If it comes back, what is left of them is killed.
    pub fn give_up(&mut self, node: NodeId, why: &str, engine: &mut Engine) {
        self.last_heard.remove(&node);
        self.attached.remove(&node);
        engine.observe(Observation::NodeDown(node));
        let status = ExitStatus::Lost(format!("node {} {why}", engine.cluster().name(node)));
        let attempts: Vec<_> = engine.jobs_on(node).map(Job::attempt_id).collect();
        for attempt in attempts {
            self.ended_on(node, attempt, Exit::new(status.clone(), None, engine.now()), engine);
        }
    }
}
