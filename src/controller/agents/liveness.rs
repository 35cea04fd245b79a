//! Nodes that fall silent. One first gets no new work, and after `node_timeout` loses what it has.

use super::Agents;
use crate::engine::Engine;
use crate::engine::Observation;
use crate::model::{Exit, ExitStatus, Job, Millis, NodeId, Time};
use crate::store::Store;

const MAX_HEARTBEAT: Millis = Millis::secs(2);
const MISSED_HEARTBEATS: f64 = 5.0;

pub(super) fn heartbeat(engine: &Engine) -> Millis {
    engine.settings().node_timeout.scaled(0.1).min(MAX_HEARTBEAT)
}

impl Agents {
    pub(super) fn heard_from(&mut self, node: NodeId, engine: &mut Engine, store: &Store) {
        self.heard.insert(node, engine.now());
        let clear = self.attached.get_mut(&node).filter(|agent| agent.stale.is_empty());
        let unsent = clear.map(|agent| std::mem::take(&mut agent.unsent));
        if engine.nodes().is_up(node) != unsent.is_some() {
            engine.observe(if unsent.is_some() {
                Observation::NodeUp(node)
            } else {
                Observation::NodeDown(node)
            });
        }
        for attempt in unsent.into_iter().flatten() {
            let wanted = |job: &&Job| {
                let goes_on = job.running().is_some_and(|run| run.stop.is_none());
                job.attempt_id() == attempt && goes_on && !self.is_over_on_first_node(attempt)
            };
            if let Some(job) = engine.job(attempt.job).filter(wanted) {
                self.launch(node, job, engine, store);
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

    pub fn next_check(&self, engine: &Engine) -> Time {
        if self.bounced.is_empty() { self.last_check + heartbeat(engine) } else { engine.now() }
    }

    /// Call it once the reports that have arrived are in.
    pub fn check(&mut self, engine: &mut Engine) {
        let (now, beat) = (engine.now(), heartbeat(engine));
        for (node, attempt) in std::mem::take(&mut self.bounced) {
            let why = "its node's agent is not root, and runs only its own user's jobs";
            self.ended_on(
                node,
                attempt,
                Exit::new(ExitStatus::UserUnavailable(why.into()), None, now),
                engine,
            );
        }
        if now < self.last_check + beat {
            return;
        }
        // If this check is late, it was the controller that was away.
        let absent = now - std::mem::replace(&mut self.last_check, now) - beat;
        self.heard.values_mut().for_each(|heard| *heard = (*heard + absent).min(now));

        let timeout = engine.settings().node_timeout;
        let silent = self.heard.iter().map(|(&node, &heard)| (node, now - heard));
        let silent: Vec<_> = silent.filter(|at| at.1 > beat.scaled(MISSED_HEARTBEATS)).collect();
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
        self.heard.remove(&node);
        self.attached.remove(&node);
        engine.observe(Observation::NodeDown(node));
        let reason = format!("node {} {why}", engine.cluster().name(node));
        for attempt in engine.jobs_on(node).map(Job::attempt_id).collect::<Vec<_>>() {
            self.ended_on(
                node,
                attempt,
                Exit::new(ExitStatus::Lost(reason.clone()), None, engine.now()),
                engine,
            );
        }
    }
}
