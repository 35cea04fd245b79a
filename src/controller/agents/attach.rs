//! An agent's arrival, and making up for whatever either side missed while they were apart.

use std::collections::BTreeSet;

use tonic::Status;

use super::{Agents, Attached, FarMemory, Link, NodeRegistry, Order, Orders, drain, withhold};
use crate::engine::Engine;
use crate::engine::Observation;
use crate::model::{self, AttemptId, Exit, Name, NodeId, NodeSpec, StopCause, one_host};
use crate::rpc::proto::{self, Manner};
use crate::store::{NodeStatus, Store};

const MAX_WORD_BYTES: usize = 64;
const MAX_ENFORCES: usize = 16;

impl Agents {
    pub fn attach(
        &mut self,
        hello: proto::Hello,
        only_user: Option<Name>,
        orders: Orders,
        engine: &mut Engine,
        store: &mut Store,
    ) -> Result<Link, Status> {
        let far = FarMemory::of(self.registry.declared(&one_host(&hello.node)?), &hello);
        let node = self.admit(&hello, &far, engine, store)?;
        let (name, before) = (engine.cluster().name(node).clone(), store.node_status(node));
        let (same_agent, same_boot) =
            (before.agent.as_ref() == Some(&hello.identity), before.boot == hello.boot);
        if !(same_agent && same_boot) {
            let (agent, boot) = (Some(hello.identity.clone()), hello.boot.clone());
            store.put_node_status(node, &NodeStatus { agent, boot, ..before.clone() });
        }

        self.serial += 1;
        let link = Link { node, serial: self.serial };
        let (stale, unsent) = Default::default();
        let kept = proto::Hello { attempts: Vec::new(), ..hello.clone() };
        self.attached.insert(
            node,
            Attached { link, orders, stale, unsent, only_user, hello: kept, far, refusals: 0 },
        );
        self.send(node, Order::Welcome(welcome(engine)));

        let known = hello.attempts.into_iter().map(|attempt| Some(attempt).into()).collect();
        let lost = self.reconcile(node, known, same_agent, engine);
        if !lost.is_empty() && same_boot && before.agent.is_some() {
            let why = "its agent has a new state directory, so its old jobs may still be running: end them";
            drain(node, why.into(), engine, store);
        }
        for attempt in lost {
            let status =
                model::ExitStatus::Lost(format!("node {name} came back with no record of it"));
            self.ended_on(node, attempt, Exit::new(status, None, engine.now()), engine);
        }
        withhold(node, &hello.busy_cards, engine);
        self.heard_from(node, engine, store);
        Ok(link)
    }

    /// Treats each agent as if it had just said hello under the new cluster file.
    pub fn reconfigure(&mut self, registry: NodeRegistry, engine: &mut Engine, store: &Store) {
        self.registry = registry;
        self.registry.apply(engine);
        for node in self.attached.keys().copied().collect::<Vec<_>>() {
            let hello = &self.attached[&node].hello;
            let far = FarMemory::of(self.registry.declared(engine.cluster().name(node)), hello);
            // One that is no longer wanted has just been retired.
            _ = self.admit(hello, &far, engine, store);
            self.attached.entry(node).and_modify(|attached| attached.far = far);
            self.send(node, Order::Welcome(welcome(engine)));
        }
    }

    fn admit(
        &self,
        hello: &proto::Hello,
        far: &FarMemory,
        engine: &mut Engine,
        store: &Store,
    ) -> Result<NodeId, Status> {
        let name = one_host(&hello.node)?;
        let mut words = [&hello.identity, &hello.boot].into_iter().chain(&hello.enforces);
        if hello.enforces.len() > MAX_ENFORCES || words.any(|word| word.len() > MAX_WORD_BYTES) {
            return Err(Status::invalid_argument("the Hello is malformed: upgrade ttccd"));
        }
        let mut detected = NodeSpec::try_from(hello.inventory.clone().unwrap_or_default())?;
        detected.memory -= far.size;
        let existing = engine.cluster().find(&name);
        let is_taken = |node| {
            engine.nodes().is_up(node)
                && store.node_status(node).agent.as_ref() != Some(&hello.identity)
        };
        if existing.is_some_and(is_taken) {
            return Err(Status::already_exists(format!(
                "node {name} already has an agent: stop that one, start ttccd with --no-agent if \
                 it is the embedded one, or choose another --name"
            )));
        }
        match (self.registry.admit(&name), existing) {
            (Some(declared), _) => {
                let node = engine.cluster().id_for(&name);
                engine.observe(Observation::NodeDeclared(declared.resolve(&detected).into()));
                Ok(node)
            }
            // It has left the cluster, and may stay until its last jobs have been reported.
            (None, Some(node))
                if engine.nodes().is_changing(node) || !hello.attempts.is_empty() =>
            {
                Ok(node)
            }
            (None, _) => Err(Status::failed_precondition(self.registry.refusal(&name))),
        }
    }

    /// `known` are the attempts of which the agent has a record. Returns those that are lost.
    fn reconcile(
        &mut self,
        node: NodeId,
        mut known: BTreeSet<AttemptId>,
        same_agent: bool,
        engine: &Engine,
    ) -> Vec<AttemptId> {
        let (mut lost, mut unsent) = (Vec::new(), Vec::new());
        for job in engine.jobs_on(node) {
            let (attempt, true, Some(run)) =
                (job.attempt_id(), self.expects(job, node), job.running())
            else {
                continue;
            };
            match (known.remove(&attempt), &run.stop) {
                (false, _) if !same_agent => lost.push(attempt),
                _ if self.is_over_on_first_node(attempt) => {
                    self.stop(node, attempt, Manner::Terminate)
                }
                (_, Some(StopCause::Move | StopCause::Preempt)) => {
                    self.stop(node, attempt, Manner::Warn)
                }
                (_, Some(_)) => self.stop(node, attempt, Manner::Terminate),
                (false, None) => unsent.push(attempt),
                (true, None) => self.amend(job),
            }
        }
        known.iter().for_each(|&stale| self.stop(node, stale, Manner::Kill));
        self.attached
            .entry(node)
            .and_modify(|attached| (attached.stale, attached.unsent) = (known, unsent));
        lost
    }

    pub fn detach(&mut self, link: Link, engine: &mut Engine) {
        if self.is_current(link) {
            self.attached.remove(&link.node);
            engine.observe(Observation::NodeDown(link.node));
            let name = engine.cluster().name(link.node);
            tracing::warn!("node {name} is down: its agent has gone");
        }
    }
}

fn welcome(engine: &Engine) -> proto::Welcome {
    let hooks = &engine.settings().hooks;
    proto::Welcome {
        heartbeat_ms: super::liveness::heartbeat(engine).0,
        health_hook: hooks.health.clone(),
        health_interval_ms: hooks.health_interval.0,
        hook_timeout_ms: hooks.timeout.0,
    }
}
