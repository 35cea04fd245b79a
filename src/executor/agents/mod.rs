//! The executor for real nodes: what each `ttagent` is told, and what it reports.

mod attach;
mod cards;
mod drains;
mod environment;
mod far_memory;
mod files;
mod gang;
mod launch;
mod link;
mod liveness;
mod registry;
mod reports;
mod samples;

use std::collections::{BTreeMap, BTreeSet};

use nix::sys::signal::Signal;

use super::{Executor, JobReport, NodeReport, WithheldCard};
use crate::engine::{Effect, Engine, Observation};
use crate::model::{
    AttemptId, Epoch, Job, JobId, Millis, Name, NodeId, StopCause, Suspension, Time,
};
use crate::rpc::proto::controller_message::Message as Order;
use crate::rpc::{SignalScope, StopMode, proto, short};
use crate::store::Store;
use drains::RefusalCount;
pub use drains::set_drained;
use far_memory::FarMemory;
pub use files::job_files;
use gang::GangAttempt;
pub use link::{AgentLink, ReportGate};
pub use registry::NodeRegistry;
use samples::AttemptSamples;

/// Names one stream from one agent. An agent that dials again gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamId {
    node: NodeId,
    serial: u64,
}

/// An agent whose stream is open.
struct AttachedAgent {
    stream: StreamId,
    link: AgentLink,
    /// Attempts that we have given up on. The node takes no work until they are gone.
    stale: BTreeSet<AttemptId>,
    /// Launches that never reached the agent. They wait for the stale attempts too, since they may
    /// need the same leases.
    unsent: Vec<AttemptId>,
    /// The one user whose jobs the agent may be shown, if it is not root.
    only_user: Option<Name>,
    /// Its greeting, with what it has said of its cards since.
    hello: proto::Hello,
    load: Option<proto::HostLoad>,
    /// Whether its last welcome said that the node is drained.
    told_drained: bool,
    far_memory: FarMemory,
    refusals: RefusalCount,
}

pub struct Agents {
    registry: NodeRegistry,
    /// Absent for a controller that is alone.
    epoch: Option<Epoch>,
    attached: BTreeMap<NodeId, AttachedAgent>,
    /// That of the latest stream.
    last_serial: u64,
    /// When each node that has not been given up on was last heard from.
    last_heard: BTreeMap<NodeId, Time>,
    last_liveness_check: Time,
    /// Attempts that were not sent, since their agent runs only another user's jobs.
    bounced: Vec<(NodeId, AttemptId)>,
    /// Nodes whose agents have been dropped for not reading their orders, and that are yet to be marked down.
    deaf: Vec<NodeId>,
    gangs: BTreeMap<AttemptId, GangAttempt>,
    samples: BTreeMap<AttemptId, AttemptSamples>,
    /// Flagged for their idle GPUs, and not yet announced.
    newly_idle: Vec<JobId>,
    /// For each node that has any.
    withheld: BTreeMap<NodeId, Vec<WithheldCard>>,
    /// Nodes whose cards are to be reviewed once they have changed.
    changing: BTreeSet<NodeId>,
    /// The nodes that some job is kept off, since they have turned its user away.
    rejecting: BTreeSet<NodeId>,
    /// Orders that wait for the next commit.
    outbox: Vec<(NodeId, Order)>,
}

impl Agents {
    /// Brings the engine's nodes into line with the registry, and drains those that were drained.
    pub fn new(registry: NodeRegistry, engine: &mut Engine, store: &Store) -> Self {
        registry.apply(engine);
        for node in engine.cluster().ids() {
            let reason = store.node_status(node).drained;
            engine.observe(Observation::NodeDrained { node, reason });
        }
        let mut gangs = BTreeMap::new();
        let mut rejecting = BTreeSet::new();
        for job in engine.jobs_from(JobId::FIRST) {
            gangs.extend(GangAttempt::of(job).map(|gang| (job.attempt_id(), gang)));
            rejecting.extend(&job.spec.request.rejected_nodes);
        }
        Self {
            registry,
            epoch: store.epoch(),
            attached: BTreeMap::new(),
            last_serial: 0,
            last_heard: engine.cluster().ids().map(|node| (node, engine.now())).collect(),
            last_liveness_check: engine.now(),
            bounced: Vec::new(),
            deaf: Vec::new(),
            gangs,
            samples: BTreeMap::new(),
            newly_idle: Vec::new(),
            rejecting,
            withheld: BTreeMap::new(),
            changing: BTreeSet::new(),
            outbox: Vec::new(),
        }
    }

    pub fn registry(&self) -> &NodeRegistry {
        &self.registry
    }

    /// The order goes out after the next commit.
    pub fn order(&mut self, node: NodeId, order: Order) {
        self.outbox.push((node, order));
    }

    fn is_current(&self, stream: StreamId) -> bool {
        self.attached.get(&stream.node).is_some_and(|agent| agent.stream == stream)
    }

    fn launch_everywhere(&mut self, job: &Job, engine: &Engine, store: &Store) {
        if let Some(gang) = GangAttempt::of(job) {
            self.gangs.insert(job.attempt_id(), gang);
        }
        let leases = job.running().map(|attempt| engine.cluster().describe(&attempt.allocation));
        tracing::info!("job {} starts: {}", job.reference(), leases.unwrap_or_default());
        for node in nodes_of(job) {
            self.launch_on(node, job, engine, store);
        }
    }

    fn launch_on(&mut self, node: NodeId, job: &Job, engine: &Engine, store: &Store) {
        let agent = self.attached.get(&node);
        let only_user = agent.and_then(|agent| agent.only_user.as_ref());
        if only_user.is_some_and(|user| *user != job.spec.user) {
            self.bounced.push((node, job.attempt_id()));
            return;
        }
        let declared = self.registry.declared(engine.cluster().name(node));
        if let Some(mut launch) = launch::launch_order(job, node, declared, engine, store) {
            launch.far_nodes = agent.map(|agent| agent.far_memory.fenced()).unwrap_or_default();
            self.order(node, Order::Launch(launch));
        }
    }

    fn stop_everywhere(&mut self, attempt: AttemptId, head_node: NodeId, mode: StopMode) {
        self.stop_on(head_node, attempt, mode);
        let others = self.gangs.get(&attempt).map(|gang| gang.live_nodes.clone());
        for node in others.unwrap_or_default() {
            self.stop_on(node, attempt, mode);
        }
    }

    fn stop_on(&mut self, node: NodeId, attempt: AttemptId, mode: StopMode) {
        let stop = proto::Stop { attempt: Some(attempt.into()), manner: mode.into() };
        self.order(node, Order::Stop(stop));
    }

    /// Tells a running job's nodes its present time limit and pooled memory, and whether it is suspended.
    fn amend(&mut self, job: &Job) {
        let Some(attempt) = job.running() else { return };
        for lease in &attempt.allocation {
            let amend = proto::Amend {
                attempt: Some(job.attempt_id().into()),
                time_limit_ms: job.attempt_limit().map(|limit| limit.0),
                pool_memory_mib: Some(lease.pool_memory.0),
            };
            self.order(lease.node, Order::Amend(amend));
        }
        if attempt.suspension != Suspension::default() {
            let signal = if job.is_suspended() { Signal::SIGSTOP } else { Signal::SIGCONT };
            self.signal(job, signal as i32, SignalScope::All);
        }
    }
}

impl Executor for Agents {
    fn next_poll(&self, engine: &Engine) -> Option<Time> {
        let next_check = self.last_liveness_check + liveness::heartbeat_interval(engine);
        Some(if self.bounced.is_empty() { next_check } else { engine.now() })
    }

    /// Agents' reports arrive as requests, so all that is left to find here is what has not arrived.
    fn poll(&mut self, engine: &mut Engine) {
        self.fail_bounced(engine);
        self.mark_deaf_nodes_down(engine);
        self.check_liveness(engine);
        self.keep_cards_withheld(engine);
    }

    fn prepare(&mut self, effect: &Effect, engine: &Engine, store: &Store) {
        let job = effect.attempt().and_then(|attempt| engine.job(attempt.job));
        match (effect, job) {
            (Effect::Launch(_), Some(job)) => self.launch_everywhere(job, engine, store),
            (Effect::Amend(_), Some(job)) => self.amend(job),
            (&Effect::Stop { attempt, node, warn }, _) => {
                if let Some(job) = job.filter(|job| job.stop_cause() == Some(&StopCause::Preempt)) {
                    tracing::info!("job {} is preempted", job.reference());
                }
                let mode = if warn { StopMode::Warn } else { StopMode::Terminate };
                self.stop_everywhere(attempt, node, mode);
            }
            (Effect::Launch(_) | Effect::Amend(_), None) | (Effect::Traded(_), _) => {}
        }
    }

    /// An order for a node that is away is dropped. Reconciling makes up for it when the node is back.
    fn send(&mut self) {
        for (node, order) in self.outbox.drain(..) {
            if let Some(agent) = self.attached.get(&node)
                && !agent.link.send(order)
            {
                // Its stream ends with its link, and what it has missed is made up when it attaches again.
                self.deaf.push(node);
                self.attached.remove(&node);
            }
        }
    }

    fn signal(&mut self, job: &Job, signal: i32, scope: SignalScope) -> bool {
        let attempt = Some(job.attempt_id().into());
        for node in nodes_of(job) {
            self.order(node, Order::Signal(proto::Signal { attempt, signal, reach: scope.into() }));
        }
        true
    }

    fn signal_step(&mut self, job: &Job, step: u32, signal: i32) {
        let attempt = Some(job.attempt_id().into());
        for node in nodes_of(job) {
            self.order(node, Order::StepSignal(proto::StepSignal { attempt, step, signal }));
        }
    }

    fn job_report(&self, job: &Job, engine: &Engine) -> Option<JobReport> {
        job.running()?;
        Some(self.samples.get(&job.attempt_id())?.report(engine.settings().gpus.idle_warning))
    }

    fn take_idle_jobs(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.newly_idle)
    }

    fn clock_stepped(&mut self, by: Millis) {
        let pauses =
            self.attached.values_mut().filter_map(|agent| agent.refusals.paused_until.as_mut());
        for time in
            self.last_heard.values_mut().chain([&mut self.last_liveness_check]).chain(pauses)
        {
            *time = *time + by;
        }
    }

    fn node_report(&self, node: NodeId) -> NodeReport {
        let absence = Some(self.absence(node));
        let Some(agent) = self.attached.get(&node) else {
            return NodeReport { absence, ..NodeReport::default() };
        };
        let mut enforces = agent.hello.enforces.clone();
        enforces.extend(agent.far_memory.enforces());
        NodeReport {
            absence,
            enforces,
            host: agent.hello.host.clone(),
            load: agent.load,
            far_numa_nodes: agent.far_memory.nodes.clone(),
            withheld: self.withheld.get(&node).cloned().unwrap_or_default(),
            gpu_fault: agent
                .hello
                .inventory
                .as_ref()
                .and_then(|found| found.gpu_fault.clone())
                .map(short),
        }
    }
}

/// The nodes of the job's running attempt.
fn nodes_of(job: &Job) -> impl Iterator<Item = NodeId> {
    job.running().into_iter().flat_map(|attempt| &attempt.allocation).map(|lease| lease.node)
}
