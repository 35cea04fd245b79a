//! The controller's side of its agents: what each is told, and what it reports.

mod attach;
mod far;
mod gang;
mod liveness;
mod registry;

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

use super::launch::launch;
use crate::engine::{Effect, Engine, Observation};
use crate::model::{self, AttemptId, Exit, Job, JobId, Name, NodeId, StopCause, Time, printable};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::proto::controller_message::Message as Order;
use crate::rpc::proto::{self, Manner};
use crate::rpc::{read_exited, short};
use crate::store::{NodeStatus, Store};
use far::FarMemory;
use gang::GangAttempt;
pub use registry::NodeRegistry;

/// A node that refuses this many launches in a row is drained.
const MAX_REFUSALS: u32 = 3;

pub type Orders = UnboundedSender<Result<proto::ControllerMessage, Status>>;

/// One stream from one agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Link {
    node: NodeId,
    serial: u64,
}

struct Attached {
    link: Link,
    orders: Orders,
    /// Attempts that we have given up on. The node takes no work until they are gone.
    stale: BTreeSet<AttemptId>,
    /// Launches that never arrived. They too wait for that, since they may need the same leases.
    unsent: Vec<AttemptId>,
    /// The one user whose jobs it may be shown, if there is such a limit.
    only_user: Option<Name>,
    hello: proto::Hello,
    far: FarMemory,
    refusals: u32,
}

pub struct Agents {
    registry: NodeRegistry,
    attached: BTreeMap<NodeId, Attached>,
    serial: u64,
    /// When each node that has not been given up on was last heard from.
    heard: BTreeMap<NodeId, Time>,
    last_check: Time,
    /// Attempts that were not sent, and are to be tried elsewhere.
    bounced: Vec<(NodeId, AttemptId)>,
    gangs: BTreeMap<AttemptId, GangAttempt>,
    /// Held until the next commit.
    outbox: Vec<(NodeId, Order)>,
}

/// With a reason, the node takes no new work until that is taken back. This is stored.
pub fn set_drained(node: NodeId, reason: Option<String>, engine: &mut Engine, store: &mut Store) {
    let name = engine.cluster().name(node);
    match &reason {
        Some(reason) => tracing::warn!("node {name} is drained: {}", printable(reason)),
        None => tracing::info!("node {name} is resumed"),
    }
    store.put_node_status(node, &NodeStatus { drained: reason.clone(), ..store.node_status(node) });
    engine.observe(Observation::NodeDrained { node, reason });
}

/// The first reason stands.
fn drain(node: NodeId, fault: String, engine: &mut Engine, store: &mut Store) {
    if engine.nodes().drain_reason(node).is_none() {
        set_drained(node, Some(short(fault)), engine, store);
    }
}

impl Agents {
    pub fn new(registry: NodeRegistry, engine: &mut Engine, store: &Store) -> Self {
        registry.apply(engine);
        let nodes = (0..engine.cluster().len() as u32).map(NodeId);
        nodes.clone().for_each(|node| {
            engine
                .observe(Observation::NodeDrained { node, reason: store.node_status(node).drained })
        });
        Self {
            registry,
            attached: BTreeMap::new(),
            serial: 0,
            heard: nodes.map(|node| (node, engine.now())).collect(),
            last_check: engine.now(),
            bounced: Vec::new(),
            gangs: engine
                .jobs_from(JobId::FIRST)
                .filter_map(|job| Some((job.attempt_id(), GangAttempt::of(job)?)))
                .collect(),
            outbox: Vec::new(),
        }
    }

    pub fn registry(&self) -> &NodeRegistry {
        &self.registry
    }

    pub fn enforces(&self, node: NodeId) -> Vec<String> {
        let all = |attached: &Attached| {
            attached.hello.enforces.iter().cloned().chain(attached.far.enforces()).collect()
        };
        self.attached.get(&node).map(all).unwrap_or_default()
    }

    pub fn far_nodes(&self, node: NodeId) -> &[u32] {
        self.attached.get(&node).map_or(&[], |attached| &attached.far.nodes)
    }

    pub fn report(&mut self, link: Link, report: Report, engine: &mut Engine, store: &mut Store) {
        let node = link.node;
        match report {
            Report::Exited(exited) => {
                let (attempt, exit) = read_exited(exited);
                self.exited(node, attempt, exit, engine, store);
            }
            Report::Heartbeat(beat) if self.is_current(link) => {
                withhold(node, &beat.busy_cards, engine);
                beat.fault.into_iter().for_each(|fault| drain(node, fault, engine, store));
            }
            Report::Heartbeat(_) | Report::Hello(_) => {}
        }
        if self.is_current(link) {
            self.heard_from(node, engine, store);
        }
    }

    /// An agent speaks only for the attempts on its own node.
    fn exited(
        &mut self,
        node: NodeId,
        attempt: AttemptId,
        exit: Exit,
        engine: &mut Engine,
        store: &mut Store,
    ) {
        let is_news = |job: &Job| {
            job.attempt_id() == attempt && job.running().is_some() && self.expects(job, node)
        };
        let is_news = engine
            .job(attempt.job)
            .filter(|job| nodes_of(job).any(|own| own == node))
            .is_some_and(is_news);
        let mut fault = exit.fault.clone();
        if let Some(attached) = self.attached.get_mut(&node) {
            attached.stale.remove(&attempt);
            match &exit.status {
                _ if !is_news => {}
                model::ExitStatus::Refused(why) if attached.refusals + 1 >= MAX_REFUSALS => {
                    fault.get_or_insert(format!("it keeps refusing jobs: {why}"));
                }
                model::ExitStatus::Refused(_) => attached.refusals += 1,
                _ => attached.refusals = 0,
            }
        }
        if is_news {
            fault.into_iter().for_each(|fault| drain(node, fault, engine, store));
            self.ended_on(node, attempt, exit, engine);
        }
        // The first node keeps the exit until the others are done, in case we restart meanwhile.
        let first = engine.job(attempt.job).and_then(Job::head_node);
        if first != Some(node) || !self.is_over_on_first_node(attempt) {
            self.send(node, Order::Forget(attempt.into()));
        }
    }

    pub fn carry_out(&mut self, effect: &Effect, engine: &Engine, store: &Store) {
        match *effect {
            Effect::Launch(attempt) => {
                let Some(job) = engine.job(attempt.job) else { return };
                self.gangs.extend(GangAttempt::of(job).map(|gang| (attempt, gang)));
                let leases = job.running().map(|run| engine.cluster().describe(&run.allocation));
                tracing::info!("job {} starts: {}", job.reference(), leases.unwrap_or_default());
                nodes_of(job).for_each(|node| self.launch(node, job, engine, store));
            }
            Effect::Stop { attempt, node, warn } => {
                let job = engine.job(attempt.job);
                let stop = |job: &&Job| {
                    job.running().is_some_and(|run| run.stop == Some(StopCause::Preempt))
                };
                job.filter(stop)
                    .inspect(|job| tracing::info!("job {} is preempted", job.reference()));
                let others = self.gangs.get(&attempt).map(|gang| gang.live_nodes.clone());
                for node in std::iter::once(node).chain(others.into_iter().flatten()) {
                    self.stop(node, attempt, if warn { Manner::Warn } else { Manner::Terminate });
                }
            }
            Effect::Amend(attempt) => {
                engine.job(attempt.job).into_iter().for_each(|job| self.amend(job))
            }
            Effect::Traded(ref trade) => tracing::info!("{}", crate::explain::trade(trade)),
        }
    }

    pub fn send(&mut self, node: NodeId, order: Order) {
        self.outbox.push((node, order));
    }

    /// An order for a node that is away is dropped. Reconciling makes up for it.
    pub fn send_orders(&mut self) {
        for (node, order) in self.outbox.drain(..) {
            if let Some(attached) = self.attached.get(&node) {
                _ = attached.orders.send(Ok(proto::ControllerMessage { message: Some(order) }));
            }
        }
    }

    fn is_current(&self, link: Link) -> bool {
        self.attached.get(&link.node).is_some_and(|attached| attached.link == link)
    }

    fn launch(&mut self, node: NodeId, job: &Job, engine: &Engine, store: &Store) {
        let only_user = self.attached.get(&node).and_then(|attached| attached.only_user.as_ref());
        if only_user.is_some_and(|user| *user != job.spec.user) {
            return self.bounced.push((node, job.attempt_id()));
        }
        let declared = self.registry.declared(engine.cluster().name(node));
        let order = nodes_of(job)
            .position(|own| own == node)
            .and_then(|place| launch(job, place, declared, engine, store));
        let far_nodes =
            self.attached.get(&node).map(|attached| attached.far.fenced()).unwrap_or_default();
        let order = order.map(|launch| proto::Launch { far_nodes, ..launch });
        self.outbox.extend(order.map(|launch| (node, Order::Launch(launch))));
    }

    fn stop(&mut self, node: NodeId, attempt: AttemptId, manner: Manner) {
        self.send(
            node,
            Order::Stop(proto::Stop { attempt: Some(attempt.into()), manner: manner.into() }),
        );
    }

    /// Tells a running job's nodes its present terms.
    fn amend(&mut self, job: &Job) {
        for lease in job.running().into_iter().flat_map(|run| &run.allocation) {
            let terms = proto::Amend {
                attempt: Some(job.attempt_id().into()),
                time_limit_ms: job.attempt_limit().map(|limit| limit.0),
                pool_memory_mib: Some(lease.pool_memory.0),
            };
            self.send(lease.node, Order::Amend(terms));
        }
    }

    pub fn signal(&mut self, job: &Job, signal: i32, reach: proto::Reach) {
        let order =
            proto::Signal { attempt: Some(job.attempt_id().into()), signal, reach: reach.into() };
        nodes_of(job).for_each(|node| self.send(node, Order::Signal(order)));
    }
}

fn nodes_of(job: &Job) -> impl Iterator<Item = NodeId> {
    job.running().into_iter().flat_map(|run| &run.allocation).map(|lease| lease.node)
}

fn withhold(node: NodeId, uuids: &[String], engine: &mut Engine) {
    let cards = (0..).zip(&engine.cluster().node(node).spec.gpus);
    let busy =
        cards.filter(|(_, card)| card.uuid.as_ref().is_some_and(|uuid| uuids.contains(uuid)));
    let cards = busy.map(|(index, _)| index).collect();
    engine.observe(Observation::CardsWithheld { node, cards });
}
