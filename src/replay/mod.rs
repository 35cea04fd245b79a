//! The virtual clock: the engine, driven by a trace in place of users and agents.

mod inferred;
mod pods;

use std::sync::Arc;

use crate::config::ClusterFile;
use crate::engine::{Command, Effect, Engine, NoArchive, Observation};
use crate::executor::Executor;
pub use crate::executor::virtual_clock::Estimates;
use crate::executor::virtual_clock::{Results, TraceExecutor};
use crate::explain;
use crate::model::{Cores, Invalid, Job, Memory, NodeSpec, Settings, Time, invalid};
use crate::sched::PolicyKind;
pub use crate::stats::Report;
use crate::store::Store;
use crate::trace::Trace;
pub use pods::Pods;

/// Progress is reported each time that this many more jobs are done.
const PROGRESS_STEP: u64 = 1000;

/// Bede's choice.
pub const DEFAULT_MEMORY_PERCENTILE: f64 = 85.0;

/// Measures a replay as it goes.
pub trait Probe {
    /// A job's record has changed.
    fn observe(&mut self, _job: &Job) {}

    /// The engine stays as it is from its present time up to `until`.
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

impl Scenario {
    /// Also returns a description of the cluster, which comes from the trace if `file` has no nodes.
    pub fn new(
        mut trace: Trace,
        file: ClusterFile,
        memory_percentile: Option<f64>,
        estimates: Estimates,
    ) -> Result<(Self, String), Invalid> {
        let (nodes, described) = if file.nodes.is_empty() {
            inferred::infer_cluster(&trace, memory_percentile)?
        } else {
            declared_nodes(&file)?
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

    /// With `keep_leases`, the results say where each job last ran.
    pub fn executor(&self, keep_leases: bool) -> TraceExecutor {
        let results = Results::new(
            self.trace.clone(),
            self.nodes.clone(),
            self.settings.clone(),
            keep_leases,
        );
        TraceExecutor::new(results, self.estimates, explain::refusal)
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
        let mut engine = self.engine(policy);
        let mut executor = self.executor(keep_leases);
        // Nothing is stored in a replay, and its jobs have no scripts to look up.
        let empty_store = Store::in_memory();
        let mut reported = 0;
        while let Some(now) =
            executor.next_poll(&engine).into_iter().chain(engine.next_wake()).min()
        {
            if now > engine.now() {
                for probe in probes.iter_mut() {
                    probe.hold(&engine, now);
                }
                engine.apply(now, Command::Tick, &NoArchive);
            }
            executor.poll(&mut engine);
            let output = engine.apply(now, Command::Schedule, &NoArchive);
            for job in output.changes.jobs() {
                executor.job_changed(job);
                for probe in probes.iter_mut() {
                    probe.observe(job);
                }
            }
            for effect in output.effects {
                if let Effect::Traded(trade) = effect {
                    tracing::debug!("at {}s, {}", now.seconds(), explain::trade(trade));
                }
                executor.prepare(effect, output.engine, &empty_store);
            }
            executor.send();

            let done = executor.results().done();
            if done >= reported + PROGRESS_STEP {
                progress(done - reported);
                reported = done;
            }
        }
        progress(executor.results().done() - reported);
        executor.into_results().into_report(policy, engine.counters())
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
