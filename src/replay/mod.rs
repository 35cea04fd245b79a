//! The virtual clock: the engine, driven by a trace in place of users and agents.

mod exits;
mod pods;
mod world;

use std::sync::Arc;

use crate::config::ClusterFile;
use crate::controller::VirtualWorld;
use crate::engine::Observation;
use crate::engine::{Command, Engine, NoArchive};
use crate::model::{Cores, Invalid, Job, Memory, Name, NodeSpec, Settings, Time, invalid};
use crate::sched::PolicyKind;
use crate::stats::{Outcome, Summary, Window};
use crate::trace::{Trace, size_cluster};
pub use pods::Pods;
pub use world::World;

/// Bede's choice.
pub const DEFAULT_MEMORY_PERCENTILE: f64 = 85.0;

/// What the scheduler is told of how long jobs take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Estimates {
    /// The time limit, as in real life; runtimes if the trace has no limits at all
    #[default]
    Limit,
    /// The true runtime, which no real scheduler knows
    Exact,
}

/// Measures a replay as it goes.
pub trait Probe {
    /// A job's record has changed.
    fn observe(&mut self, _job: &Job) {}

    /// The engine stays as it is from its own time `until` this one.
    fn hold(&mut self, engine: &Engine, until: Time);
}

/// A trace and a cluster to replay it on.
#[derive(Clone)]
pub struct Scenario {
    pub trace: Arc<Trace>,
    pub nodes: Arc<[NodeSpec]>,
    pub settings: Arc<Settings>,
    pub estimates: Estimates,
}

/// The result of replaying a scenario under one policy.
pub struct Report {
    pub summary: Summary,
    /// In trace order.
    pub outcomes: Vec<Outcome>,
    pub windows: Vec<Window>,
    /// By node id.
    pub node_names: Vec<Name>,
}

impl Scenario {
    /// Also returns a description of the cluster, which comes from the trace if `file` has no nodes.
    pub fn new(
        mut trace: Trace,
        file: ClusterFile,
        memory_percentile: f64,
        estimates: Estimates,
    ) -> Result<(Self, String), Invalid> {
        let (nodes, described) = match file.nodes.is_empty() {
            true => size_cluster(&trace, memory_percentile)?,
            false => declared_nodes(&file)?,
        };
        trace.adapt_to_cluster(&file.settings, !file.nodes.is_empty());
        let has_limits = trace.jobs.iter().any(|job| job.limit.is_some());
        let estimates = if has_limits { estimates } else { Estimates::Exact };
        let settings = Arc::new(file.settings);
        Ok((Self { trace: Arc::new(trace), nodes: nodes.into(), settings, estimates }, described))
    }

    /// An engine with the scenario's nodes up, paused just before the first submission.
    pub fn engine(&self, policy: PolicyKind) -> Engine {
        let mut engine = Engine::new(self.settings.clone(), policy, self.trace.span().0);
        for spec in self.nodes.iter() {
            let node = engine.cluster().id_for(&spec.name);
            engine.observe(Observation::NodeDeclared(spec.clone().into()));
            engine.observe(Observation::NodeUp(node));
        }
        engine
    }

    /// Replays the whole trace. `progress` is told now and then how many more jobs are done.
    pub fn run(&self, policy: PolicyKind, keep_leases: bool, progress: impl FnMut(u64)) -> Report {
        self.run_with(policy, keep_leases, &mut [], progress)
    }

    pub fn run_with(
        &self,
        policy: PolicyKind,
        keep_leases: bool,
        probes: &mut [&mut dyn Probe],
        mut progress: impl FnMut(u64),
    ) -> Report {
        let (mut engine, mut world) = (self.engine(policy), World::new(self.clone(), keep_leases));
        let mut reported = 0;
        while let Some(now) = world.next_event().into_iter().chain(engine.next_wake()).min() {
            if now > engine.now() {
                probes.iter_mut().for_each(|probe| probe.hold(&engine, now));
            }
            engine.apply(now, Command::Tick, &NoArchive);
            world.feed(&mut engine);
            let output = engine.apply(now, Command::Schedule, &NoArchive);
            for job in output.changes.jobs() {
                world.observe(job);
                probes.iter_mut().for_each(|probe| probe.observe(job));
            }
            output.effects.iter().for_each(|effect| world.carry_out(effect, output.engine));
            if world.done() >= reported + 1000 {
                progress(world.done() - reported);
                reported = world.done();
            }
        }
        progress(world.done() - reported);
        world.report(policy, &engine)
    }
}

fn declared_nodes(file: &ClusterFile) -> Result<(Vec<NodeSpec>, String), Invalid> {
    if let Some(node) = file
        .nodes
        .iter()
        .find(|node| node.cores.is_none() && node.memory.is_none() && node.gpus.is_none())
    {
        return Err(invalid!(
            "node {} declares no cores, memory or GPUs, and a replay has no agent to detect them: \
             add them to the cluster file",
            node.name
        ));
    }
    let nodes: Vec<_> = file.nodes.iter().map(|node| node.resolve(&NodeSpec::default())).collect();
    let cores: Cores = nodes.iter().map(|node| node.cores).sum();
    let memory: Memory = nodes.iter().map(|node| node.memory).sum();
    let gpus: usize = nodes.iter().map(|node| node.gpus.len()).sum();
    let plural = if nodes.len() == 1 { "" } else { "s" };
    let described =
        format!("{} node{plural} with {cores} cores, {memory} and {gpus} GPUs in all", nodes.len());
    Ok((nodes, described))
}
