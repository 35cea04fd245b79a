//! An agent's arrival, and making up for whatever either side missed while they were apart.

use std::collections::BTreeSet;

use prost::Message;

use super::drains::{RefusalCount, drain_for_fault};
use super::liveness::heartbeat_interval;
use super::{AgentLink, Agents, AttachedAgent, FarMemory, NodeRegistry, Order, StreamId};
use crate::engine::{Engine, Observation};
use crate::model::{AttemptId, DetectedNode, Exit, ExitStatus, Name, NodeId, one_host};
use crate::rpc::{CallError, StopMode, proto};
use crate::store::{NodeStatus, Store};

const MAX_WORD_BYTES: usize = 64;
const MAX_ENFORCES: usize = 16;
const MAX_HOST_BYTES: usize = 1024;

impl Agents {
    pub fn attach(
        &mut self,
        mut hello: proto::Hello,
        only_user: Option<Name>,
        link: AgentLink,
        engine: &mut Engine,
        store: &mut Store,
    ) -> Result<StreamId, CallError> {
        let far_memory = FarMemory::of(self.registry.declared(&one_host(&hello.node)?), &hello);
        let node = self.admit(&hello, &far_memory, engine, store)?;
        let before = store.node_status(node);
        let same_agent = before.agent.as_ref() == Some(&hello.identity);
        let same_boot = before.boot == hello.boot;
        if !(same_agent && same_boot) {
            let status = NodeStatus {
                agent: Some(hello.identity.clone()),
                boot: hello.boot.clone(),
                ..before.clone()
            };
            store.put_node_status(node, &status);
        }

        let known = std::mem::take(&mut hello.attempts);
        let known = known.into_iter().map(|attempt| Some(attempt).into()).collect();
        self.last_serial += 1;
        let stream = StreamId { node, serial: self.last_serial };
        let agent = AttachedAgent {
            stream,
            link,
            stale: BTreeSet::new(),
            unsent: Vec::new(),
            only_user,
            hello,
            load: None,
            told_drained: false,
            far_memory,
            refusals: RefusalCount::default(),
        };
        self.attached.insert(node, agent);
        self.welcome(node, engine);

        let lost = self.reconcile(node, known, same_agent, engine);
        if !lost.is_empty() && same_boot && before.agent.is_some() {
            let why = "its agent has a new state directory, so its old jobs may still be running: end them";
            drain_for_fault(node, why.into(), engine, store);
        }
        for attempt in lost {
            let why =
                format!("node {} came back with no record of it", engine.cluster().name(node));
            self.ended_on(
                node,
                attempt,
                Exit::new(ExitStatus::Lost(why), None, engine.now()),
                engine,
            );
        }
        // The agent does not remember whom an earlier one turned away.
        self.users_changed(node, engine);
        self.review_cards(node, engine);
        self.heard_from(node, engine, store);
        Ok(stream)
    }

    pub fn detach(&mut self, stream: StreamId, engine: &mut Engine) {
        if self.is_current(stream) {
            self.attached.remove(&stream.node);
            engine.observe(Observation::NodeDown(stream.node));
            tracing::warn!(
                "node {} is down: its agent has gone",
                engine.cluster().name(stream.node)
            );
        }
    }

    /// Treats each agent as if it had just said hello under the new cluster file.
    pub fn reconfigure(&mut self, registry: NodeRegistry, engine: &mut Engine, store: &Store) {
        self.registry = registry;
        self.registry.apply(engine);
        for node in self.attached.keys().copied().collect::<Vec<_>>() {
            self.readmit(node, engine, store);
            self.review_cards(node, engine);
            self.welcome(node, engine);
        }
    }

    /// Declares an attached node again, since the cluster file or its inventory has changed.
    pub(super) fn readmit(&mut self, node: NodeId, engine: &mut Engine, store: &Store) {
        let Some(AttachedAgent { hello, .. }) = self.attached.get(&node) else { return };
        let far_memory = FarMemory::of(self.registry.declared(engine.cluster().name(node)), hello);
        // A node that is refused here is no longer wanted, and has been retired.
        _ = self.admit(hello, &far_memory, engine, store);
        self.attached.entry(node).and_modify(|agent| agent.far_memory = far_memory);
    }

    /// Tells the agent the terms on which it serves.
    pub(super) fn welcome(&mut self, node: NodeId, engine: &Engine) {
        let drained = engine.nodes().drain_reason(node).is_some();
        self.attached.entry(node).and_modify(|agent| agent.told_drained = drained);
        let hooks = &engine.settings().hooks;
        let welcome = proto::Welcome {
            heartbeat_ms: heartbeat_interval(engine).0,
            health_hook: hooks.health.clone(),
            health_interval_ms: hooks.health_interval.0,
            hook_timeout_ms: hooks.timeout.0,
            drained,
            epoch: self.epoch.map(Into::into),
        };
        self.order(node, Order::Welcome(welcome));
    }

    /// Checks that the agent may serve its node, and declares the node with what the agent detected.
    fn admit(
        &self,
        hello: &proto::Hello,
        far_memory: &FarMemory,
        engine: &mut Engine,
        store: &Store,
    ) -> Result<NodeId, CallError> {
        let name = one_host(&hello.node)?;
        let mut words = [&hello.identity, &hello.boot].into_iter().chain(&hello.enforces);
        if hello.host.as_ref().map_or(0, Message::encoded_len) > MAX_HOST_BYTES
            || hello.enforces.len() > MAX_ENFORCES
            || words.any(|word| word.len() > MAX_WORD_BYTES)
        {
            return Err(CallError::invalid_argument("the Hello is malformed: upgrade ttccd"));
        }
        let inventory = hello.inventory.clone().unwrap_or_default();
        let mut detected = DetectedNode::try_from(&inventory)?;
        detected.memory -= far_memory.size;
        let existing = engine.cluster().find(&name);
        if let Some(node) = existing
            && engine.nodes().is_up(node)
            && store.node_status(node).agent.as_ref() != Some(&hello.identity)
        {
            return Err(CallError::already_exists(format!(
                "node {name} already has an agent: stop that one, start ttccd with --no-agent if \
                 it is the embedded one, or choose another --name"
            )));
        }
        match (self.registry.admit(&name), existing) {
            (Some(declared), _) => {
                let known = existing.filter(|_| !inventory.simulated);
                let known_cards =
                    known.map_or(&[][..], |node| &engine.cluster().node(node).spec.gpus);
                let spec = declared.resolve_detected(&detected, known_cards);
                engine.observe(Observation::NodeDeclared(spec.into()));
                Ok(engine.cluster().id_for(&name))
            }
            // The node has left the cluster, and may stay until its last jobs have been reported.
            (None, Some(node))
                if engine.nodes().is_changing(node) || !hello.attempts.is_empty() =>
            {
                Ok(node)
            }
            (None, _) => Err(CallError::failed_precondition(self.registry.refusal(&name))),
        }
    }

    /// Compares the attempts that the engine has on the node with those `known` to its agent, and
    /// repeats the orders that may have been missed. Returns the attempts that are lost.
    fn reconcile(
        &mut self,
        node: NodeId,
        mut known: BTreeSet<AttemptId>,
        same_agent: bool,
        engine: &Engine,
    ) -> Vec<AttemptId> {
        let mut lost = Vec::new();
        let mut unsent = Vec::new();
        for job in engine.jobs_on(node) {
            if !self.expects(job, node) {
                continue;
            }
            let attempt = job.attempt_id();
            let is_known = known.remove(&attempt);
            if !is_known && !same_agent {
                lost.push(attempt);
            } else if self.is_over_on_head_node(attempt) {
                self.stop_on(node, attempt, StopMode::Terminate);
            } else if let Some(cause) = job.stop_cause() {
                let mode =
                    if cause.is_by_scheduler() { StopMode::Warn } else { StopMode::Terminate };
                self.stop_on(node, attempt, mode);
            } else if is_known {
                self.amend(job);
            } else {
                unsent.push(attempt);
            }
        }
        // What is left is known only to the agent: we have given up on it.
        for &stale in &known {
            self.stop_on(node, stale, StopMode::Kill);
        }
        if let Some(agent) = self.attached.get_mut(&node) {
            agent.stale = known;
            agent.unsent = unsent;
        }
        lost
    }
}
