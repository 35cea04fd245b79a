//! The controller's side of its agents: who may attach, what each is told, and reconciling after
//! either side has been away.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

use super::launch::launch;
use crate::engine::{Effect, Engine};
use crate::model::{
    self, AttemptId, Exit, Job, Name, NodeDecl, NodeId, NodeSpec, Span, StopCause, expand_hosts,
    quoted, suggestion,
};
use crate::rpc::proto::controller_message::Message as Order;
use crate::rpc::proto::{self, Manner};
use crate::store::Store;

const MAX_IDENTITY_BYTES: usize = 64;

pub type Orders = UnboundedSender<Result<proto::ControllerMessage, Status>>;

/// Which nodes make up the cluster.
#[derive(Default)]
pub struct Roster {
    pub declared: Vec<NodeDecl>,
    /// Whether a node that is not declared may join, with what its agent detects.
    pub open: bool,
    /// Nodes that are out of the cluster even if it is open.
    pub leaving: BTreeSet<Name>,
}

/// One stream from one agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Link {
    node: NodeId,
    serial: u64,
}

pub struct Agents {
    declared: BTreeMap<Name, NodeDecl>,
    open: bool,
    leaving: BTreeSet<Name>,
    links: BTreeMap<NodeId, (Link, Orders)>,
    serial: u64,
    /// Held until the next commit.
    outbox: Vec<(NodeId, Order)>,
}

impl Agents {
    /// Brings the engine's nodes into line with the roster.
    pub fn new(roster: Roster, engine: &mut Engine) -> Self {
        let Roster { declared, open, leaving } = roster;
        for node in &declared {
            let stored =
                engine.cluster().find(&node.name).map(|id| &engine.cluster().node(id).spec);
            engine.declare_node(node.resolve(stored.unwrap_or(&NodeSpec::default())));
        }
        let declared = declared.into_iter().map(|node| (node.name.clone(), node)).collect();
        let agents =
            Self { declared, open, leaving, links: BTreeMap::new(), serial: 0, outbox: Vec::new() };
        for node in engine.cluster().members().collect::<Vec<_>>() {
            if agents.declaration(&engine.cluster().node(node).spec.name).is_none() {
                engine.retire_node(node);
            }
        }
        agents
    }

    fn declaration(&self, name: &Name) -> Option<NodeDecl> {
        let joins = self.open && !self.leaving.contains(name);
        let undeclared = || joins.then(|| NodeDecl { name: name.clone(), ..NodeDecl::default() });
        self.declared.get(name).cloned().or_else(undeclared)
    }

    pub fn attach(
        &mut self,
        hello: proto::Hello,
        orders: Orders,
        engine: &mut Engine,
        store: &mut Store,
    ) -> Result<Link, Status> {
        let name = match &expand_hosts(&hello.node)?[..] {
            [name] if hello.identity.len() <= MAX_IDENTITY_BYTES => name.clone(),
            _ => {
                return Err(Status::invalid_argument(
                    "an agent serves one node: give it one --name",
                ));
            }
        };
        let detected = NodeSpec::try_from(hello.inventory.unwrap_or_default())?;
        let existing = engine.cluster().find(&name);
        let stored = existing.and_then(|node| store.agent_identity(node));
        let same_agent = stored.as_ref() == Some(&hello.identity);
        if existing.is_some_and(|node| self.links.contains_key(&node)) && !same_agent {
            return Err(Status::already_exists(format!(
                "node {name} already has an agent: stop that one, start ttccd with --no-agent if \
                 it is the embedded one, or choose another --name"
            )));
        }
        let node = match (self.declaration(&name), existing) {
            (Some(declared), _) => engine.declare_node(declared.resolve(&detected)),
            // It has left the cluster, and may stay until its last jobs have been reported.
            (None, Some(node)) if engine.is_changing(node) || !hello.attempts.is_empty() => node,
            (None, _) => {
                let remedy = suggestion(&name, self.declared.keys().map(Name::as_str).take(100));
                let why = format!("the cluster file has no node {}; {remedy}", quoted(&name));
                return Err(Status::failed_precondition(why));
            }
        };
        if !same_agent {
            store.put_agent_identity(node, &hello.identity);
        }
        self.serial += 1;
        let link = Link { node, serial: self.serial };
        self.links.insert(node, (link, orders));
        let known = hello.attempts.into_iter().map(|attempt| Some(attempt).into()).collect();
        self.reconcile(node, known, same_agent, engine, store);
        engine.set_up(node, true);
        tracing::debug!("node {name} is up");
        Ok(link)
    }

    /// `known` are the attempts of which the agent has a record.
    fn reconcile(
        &mut self,
        node: NodeId,
        mut known: BTreeSet<AttemptId>,
        same_agent: bool,
        engine: &mut Engine,
        store: &Store,
    ) {
        let mut lost = Vec::new();
        for job in engine.jobs_on(node).filter(|job| job.head_node() == Some(node)) {
            let (attempt, Some(run)) = (job.attempt(), job.running()) else { continue };
            match (known.remove(&attempt), &run.stop) {
                (false, _) if !same_agent => lost.push(attempt),
                (_, Some(cause)) => {
                    self.stop(node, attempt, matches!(cause, StopCause::Move | StopCause::Preempt))
                }
                (false, None) => self.launch(node, job, job.limit_left(), engine, store),
                (true, None) => {}
            }
        }
        for attempt in lost {
            let status = model::Status::Lost("its node came back with no record of it".into());
            engine.exited(attempt, Exit { status, interruption: None, at: engine.now() });
        }
        for stale in known {
            let stop = proto::Stop { attempt: Some(stale.into()), manner: Manner::Kill.into() };
            self.outbox.push((node, Order::Stop(stop)));
        }
    }

    pub fn detach(&mut self, link: Link, engine: &mut Engine) {
        if self.is_current(link) {
            self.links.remove(&link.node);
            engine.set_up(link.node, false);
            tracing::warn!(
                "node {} is down: its agent has gone",
                engine.cluster().node(link.node).spec.name
            );
        }
    }

    /// An agent speaks only for the attempts on its own node.
    pub fn exited(&mut self, link: Link, attempt: AttemptId, exit: Exit, engine: &mut Engine) {
        if engine.job(attempt.job).and_then(Job::head_node) == Some(link.node) {
            engine.exited(attempt, exit);
        }
        self.outbox.push((link.node, Order::Forget(attempt.into())));
    }

    pub fn carry_out(&mut self, effect: &Effect, engine: &Engine, store: &Store) {
        match *effect {
            Effect::Launch { attempt, node, limit } => {
                let Some(job) = engine.job(attempt.job) else { return };
                let leases = job.running().map(|run| engine.describe(&run.allocation));
                tracing::info!("job {} starts: {}", job.reference(), leases.unwrap_or_default());
                self.launch(node, job, limit, engine, store);
            }
            Effect::Stop { attempt, node, warn } => self.stop(node, attempt, warn),
            Effect::Traded(ref trade) => tracing::info!("{trade}"),
        }
    }

    /// An order for a node that is away is dropped. Reconciling makes up for it.
    pub fn send_orders(&mut self) {
        for (node, order) in self.outbox.drain(..) {
            if let Some((_, orders)) = self.links.get(&node) {
                _ = orders.send(Ok(proto::ControllerMessage { message: Some(order) }));
            }
        }
    }

    fn is_current(&self, link: Link) -> bool {
        self.links.get(&link.node).is_some_and(|(current, _)| *current == link)
    }

    fn launch(
        &mut self,
        node: NodeId,
        job: &Job,
        limit: Option<Span>,
        engine: &Engine,
        store: &Store,
    ) {
        self.outbox
            .extend(launch(job, limit, engine, store).map(|launch| (node, Order::Launch(launch))));
    }

    fn stop(&mut self, node: NodeId, attempt: AttemptId, warn: bool) {
        let manner = if warn { Manner::Warn } else { Manner::Terminate };
        self.outbox.push((
            node,
            Order::Stop(proto::Stop { attempt: Some(attempt.into()), manner: manner.into() }),
        ));
    }
}
