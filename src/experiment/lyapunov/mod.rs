//! The study of Wang Shan and Nikiforov, "A Lyapunov-based dynamic scheduling algorithm for
//! heterogeneous computing clusters". `docs/results.md` gives the set-up.

mod claims;
mod figures;
mod text;

use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::claims::Claim;
use super::{Findings, Progress, Seeds, compare, pool_seeds};
use crate::engine::Engine;
use crate::model::{Cores, Gpus, Invalid, Label, Memory, NodeDecl, NodeSpec, Settings, Time};
use crate::replay::{Estimates, Probe, Report, Scenario};
use crate::report::csv_of;
use crate::sched::PolicyKind;
use crate::stats::{Summary, margin};
use crate::trace::Trace;

pub const BURSTY_JOBS: usize = 2000;
/// The paper's four, and then ours.
const POLICIES: [&str; 6] = ["filter-score", "drf", "qos-preempt", "lyapunov", "ttcc", "easy"];
/// Table 2, in the order of the policies.
const PUBLISHED: [Metrics; 4] = [
    Metrics::new([0.1782, 17.5362, 0.4647, 0.6579, 0.3663]),
    Metrics::new([0.2385, 13.1076, 0.4538, 0.6121, 0.8189]),
    Metrics::new([0.7013, 1.4942, 0.4463, 0.5882, 0.1907]),
    Metrics::new([0.6167, 0.2663, 0.5459, 0.6489, 0.7726]),
];
const SWEEP: [f64; 7] = [0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];
/// The weight of the backlog in `Balance(V)`.
const ALPHA: f64 = 0.5;

/// The paper's five. Its delay is our wait.
#[derive(Clone, Copy, Serialize)]
struct Metrics {
    elasticity: f64,
    mean_wait: f64,
    cpu_utilization: f64,
    jain_index: f64,
    fragmentation: f64,
}

impl Metrics {
    const fn new(
        [elasticity, mean_wait, cpu_utilization, jain_index, fragmentation]: [f64; 5],
    ) -> Self {
        Self { elasticity, mean_wait, cpu_utilization, jain_index, fragmentation }
    }

    fn of(run: &Summary) -> Self {
        Self::new([
            run.elasticity,
            run.mean_wait,
            run.cpu_utilization,
            run.jain_index,
            run.fragmentation,
        ])
    }
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    summary: Summary,
    published: Option<Metrics>,
}

/// One policy over the seeds.
#[derive(Serialize)]
struct Pooled {
    #[serde(flatten)]
    summary: Summary,
    /// Half the width of the mean wait's 95% interval.
    wait_interval: f64,
    #[serde(skip)]
    waits: Vec<f64>,
}

#[derive(Serialize)]
struct Point {
    v: f64,
    mean_queue: f64,
    mean_wait: f64,
    max_wait: f64,
    balance: f64,
    synthetic: bool,
}

#[derive(Serialize)]
pub struct Results {
    synthetic: bool,
    seed: u64,
    seeds: u32,
    /// With every job rigid.
    summary: Vec<Row>,
    /// `lyapunov`, where jobs may shrink.
    shrinkable: Summary,
    /// The least and most that feedback made of V.
    v_range: [f64; 2],
    sweep: Vec<Point>,
    /// Absent if V makes no difference.
    v_star: Option<f64>,
    /// The same on the first seed's bursty variant.
    bursty_sweep: Vec<Point>,
    bursty_v_star: Option<f64>,
    bursty: Vec<Pooled>,
    cpu_only: Vec<Pooled>,
    claims: Vec<Claim>,
    #[serde(skip)]
    distributions: Vec<figures::Distributions>,
}

pub struct Study {
    pub scenario: Scenario,
    pub seeds: Seeds,
}

/// What [`Trace::bursty`] is made for.
pub fn bursty_nodes() -> Vec<NodeDecl> {
    let node = |number| NodeDecl {
        name: format!("n{number}").as_str().into(),
        cores: Some(Cores::whole(64)),
        memory: Some(Memory::GIB * 256),
        gpus: Some(vec![Label::literal("gpu"); 4]),
        ..NodeDecl::default()
    };
    (1..=8).map(node).collect()
}

struct WeightRange([f64; 2]);

impl Probe for WeightRange {
    fn hold(&mut self, engine: &Engine, _: Time) {
        if let Some(v) = engine.policy_weight() {
            self.0 = [self.0[0].min(v), self.0[1].max(v)];
        }
    }
}

fn v_star(sweep: &[Point]) -> Option<f64> {
    let best = sweep.iter().min_by(|a, b| a.balance.total_cmp(&b.balance))?;
    sweep.iter().any(|point| point.balance > best.balance).then_some(best.v)
}

fn with_trace(scenario: &Scenario, trace: Trace) -> Scenario {
    Scenario { trace: Arc::new(trace), ..scenario.clone() }
}

impl Study {
    pub fn sample(&self) -> super::Sample {
        let rivals = POLICIES.map(|name| (self.scenario.clone(), PolicyKind::named(name))).into();
        super::Sample {
            study: "The Lyapunov experiment",
            what: "the trace as it is".into(),
            rivals,
        }
    }

    /// How many times [`Self::run`] reports progress.
    pub fn steps(&self) -> u64 {
        (POLICIES.len() + 1 + 2 * SWEEP.len()) as u64 + 2 * u64::from(self.seeds.count)
    }

    /// The trace with every job rigid, and with every job shrinkable: to half, unless it gives a minimum.
    fn rigid_and_shrinkable(&self) -> [Scenario; 2] {
        let given = self.scenario.trace.jobs.iter().any(|job| job.request.min_cores.is_some());
        [false, true].map(|shrinks| {
            let mut trace = Trace::clone(&self.scenario.trace);
            trace.rewrite(
                |_| (!shrinks || !given).then_some(()),
                |request, ()| {
                    request.min_cores = request
                        .cores
                        .map(|cores| Cores(cores.0 / 2))
                        .filter(|half| shrinks && half.0 > 0);
                },
            );
            with_trace(&self.scenario, trace)
        })
    }

    fn over_seeds(
        &self,
        progress: Progress,
        scenario: impl Fn(u64) -> Scenario + Sync,
    ) -> Vec<Pooled> {
        let runs = compare(self.seeds, progress, |seed| {
            let scenario = scenario(seed);
            POLICIES.map(|name| (scenario.clone(), PolicyKind::named(name))).into()
        });
        let pooled = |runs: &Vec<Summary>| Pooled {
            summary: pool_seeds(runs),
            wait_interval: margin(runs, |run| run.mean_wait),
            waits: runs.iter().map(|run| run.mean_wait).collect(),
        };
        runs.iter().map(pooled).collect()
    }

    /// The bursty workload with no GPUs, on seven of its nodes.
    fn cpu_only(&self, seed: u64) -> Scenario {
        let mut trace = Trace::bursty(BURSTY_JOBS, seed);
        trace.rewrite(|_| Some(()), |request, ()| request.gpus = Gpus::ZERO);
        let bare =
            |node: &NodeDecl| NodeSpec { gpus: Vec::new(), ..node.resolve(&NodeSpec::default()) };
        let nodes = bursty_nodes().iter().take(7).map(bare).collect();
        Scenario { nodes, estimates: Estimates::Exact, ..with_trace(&self.scenario, trace) }
    }

    fn sweep(rigid: &Scenario, progress: Progress) -> Vec<Point> {
        let point = |&v: &f64| {
            let settings = Settings {
                lyapunov: rigid.settings.lyapunov.fixed(v),
                ..Settings::clone(&rigid.settings)
            };
            let scenario = Scenario { settings: Arc::new(settings), ..rigid.clone() };
            let Summary { jobs, mean_wait, max_wait, makespan, synthetic, .. } =
                scenario.run(PolicyKind::named("lyapunov"), false, |_| {}).summary;
            progress();
            // The area under the queue's length is the sum of the waits.
            let mean_queue = jobs as f64 * mean_wait / makespan.max(f64::MIN_POSITIVE);
            Point { v, mean_queue, mean_wait, max_wait, balance: 0.0, synthetic }
        };
        let mut points: Vec<_> = SWEEP.par_iter().map(point).collect();
        let most = |of: fn(&Point) -> f64| points.iter().map(of).fold(f64::MIN_POSITIVE, f64::max);
        let (queue, wait) = (most(|point| point.mean_queue), most(|point| point.mean_wait));
        for point in &mut points {
            point.balance =
                ALPHA * point.mean_queue / queue + (1.0 - ALPHA) * point.mean_wait / wait;
        }
        points
    }

    pub fn run(&self, progress: Progress) -> Results {
        let [rigid, shrinkable] = self.rigid_and_shrinkable();
        let run = |(scenario, name): (&Scenario, &'static str)| {
            let mut range = WeightRange([f64::MAX, 0.0]);
            let report =
                scenario.run_with(PolicyKind::named(name), false, &mut [&mut range], |_| {});
            progress();
            (report, range.0)
        };
        let (shrinkable, _) = run((&shrinkable, "lyapunov"));
        let (reports, ranges): (Vec<Report>, Vec<_>) =
            POLICIES.par_iter().map(|&name| run((&rigid, name))).unzip();
        let sweep = Self::sweep(&rigid, progress);
        let bursty_sweep =
            Self::sweep(&with_trace(&rigid, rigid.trace.bunched(self.seeds.first)), progress);
        let row = |(at, report): (usize, &Report)| Row {
            summary: report.summary.clone(),
            published: PUBLISHED.get(at).copied(),
        };
        let mut results = Results {
            synthetic: rigid.trace.is_synthetic(),
            seed: self.seeds.first,
            seeds: self.seeds.count,
            summary: reports.iter().enumerate().map(row).collect(),
            shrinkable: shrinkable.summary,
            v_range: ranges.into_iter().find(|[least, most]| least <= most).unwrap_or([1.0; 2]),
            v_star: v_star(&sweep),
            bursty_v_star: v_star(&bursty_sweep),
            bursty_sweep,
            sweep,
            bursty: self.over_seeds(progress, |seed| with_trace(&rigid, rigid.trace.bunched(seed))),
            cpu_only: self.over_seeds(progress, |seed| self.cpu_only(seed)),
            claims: Vec::new(),
            distributions: reports
                .iter()
                .map(|report| figures::Distributions::of(&rigid.trace, report))
                .collect(),
        };
        results.claims = claims::check(&results);
        results
    }
}

impl Findings for Results {
    fn files(&self) -> Result<Vec<(&'static str, String)>, Invalid> {
        let mut files = vec![
            ("table.csv", csv_of(&self.summary)?),
            ("shrinkable.csv", csv_of(&[&self.shrinkable])?),
            ("sweep.csv", csv_of(&self.sweep)?),
            ("bursty-sweep.csv", csv_of(&self.bursty_sweep)?),
            ("bursty.csv", csv_of(&self.bursty)?),
            ("cpu-only.csv", csv_of(&self.cpu_only)?),
            ("claims.csv", csv_of(&self.claims)?),
        ];
        files.extend(figures::draw(self)?);
        Ok(files)
    }
}
