//! The paper's workload (its Table I), and a richer one in which there is more to trade.

use std::sync::Arc;

use crate::model::{Gpu, Gpus, Invalid, Label, Name, NodeSpec, Request, Settings, Span, Time};
use crate::replay::{Estimates, Scenario};
use crate::trace::{Random, Trace, TraceJob, blank_request};

const MEAN_LIMIT_HOURS: f64 = 2.0;
/// The chance that a job ends early, and the least and most of its limit that it then uses.
const EARLY: (f64, f64, f64) = (0.3, 0.3, 0.8);
/// The mean GPU-hours of a job on the small cluster. The authors use it for all three, so the
/// larger two, with their larger jobs, run 24% above their nominal load.
const MEAN_WORK: f64 = 1.9 * 1.73;

/// GPUs per job, each with its probability.
const SMALL_DEMAND: &[(u64, f64)] = &[(1, 0.40), (2, 0.35), (3, 0.20), (4, 0.05)];
const LARGE_DEMAND: &[(u64, f64)] = &[(1, 0.35), (2, 0.30), (3, 0.20), (4, 0.10), (8, 0.05)];
/// Each class, its probability, and its ranking in the paper.
const CLASSES: [(&str, f64, &str); 3] =
    [("gold", 0.2, "edge,cloud"), ("silver", 0.5, "cloud,edge"), ("bronze", 0.3, "cloud,edge")];

/// The richer cluster has two nodes of each type, and a lab owns one of the two.
const TYPES: [&str; 4] = ["h100", "a100", "a40", "t4"];
/// Its jobs' rankings and hard constraints, each with its probability.
const TASTES: [(&str, &str, f64); 6] = [
    ("h100,a100,a40", "", 0.25),
    ("h100=a100,a40", "", 0.20),
    ("t4,a40", "", 0.15),
    ("", "", 0.15),
    ("a100=a40", "a100|a40", 0.15),
    ("t4", "t4", 0.10),
];

#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub offered: f64,
    jobs_per_gpu: usize,
}

pub const LOADS: [Load; 3] = [
    Load { offered: 0.6, jobs_per_gpu: 6 },
    Load { offered: 0.9, jobs_per_gpu: 10 },
    Load { offered: 1.2, jobs_per_gpu: 15 },
];

/// A cluster, and the kinds of job that come to it.
pub struct Workload {
    pub gpus: usize,
    nodes: Arc<[NodeSpec]>,
    /// Each with its probability. Their times are drawn later.
    kinds: Vec<(TraceJob, f64)>,
    /// Each is one user and an account, and all are equally busy. The paper has none.
    labs: Vec<Name>,
    stream: u64,
}

fn node(name: &str, cards: impl Iterator<Item = &'static str>, owner: Option<Name>) -> NodeSpec {
    let gpus = cards.map(|kind| Gpu { kind: Label::literal(kind), uuid: None }).collect();
    NodeSpec { name: name.into(), gpus, owner, ..NodeSpec::default() }
}

fn kind(class: &'static str, request: Request) -> TraceJob {
    TraceJob { qos: Some(Label::literal(class)), request: Arc::new(request), ..TraceJob::default() }
}

impl Workload {
    /// The paper's clusters. Each is one pool, half edge and half cloud, in which a gang may mix.
    pub fn papers() -> Result<Vec<Self>, Invalid> {
        let sizes = [(8, SMALL_DEMAND), (32, LARGE_DEMAND), (64, LARGE_DEMAND)];
        sizes.into_iter().map(|(gpus, demand)| Self::paper(gpus, demand)).collect()
    }

    fn paper(gpus: usize, demand: &[(u64, f64)]) -> Result<Self, Invalid> {
        let mut kinds = Vec::new();
        for (class, of_class, prefer) in CLASSES {
            for &(count, of_count) in demand {
                let request = Request {
                    gpus: Gpus::whole(count),
                    prefer: prefer.parse()?,
                    ..blank_request()
                };
                kinds.push((kind(class, request), of_class * of_count));
            }
        }
        let cards = (0..gpus).map(|card| if card < gpus / 2 { "edge" } else { "cloud" });
        let nodes = [node("testbed", cards, None)].into();
        Ok(Self { gpus, nodes, kinds, labs: Vec::new(), stream: gpus as u64 })
    }

    /// Eight nodes of four GPUs in four types, with tied rankings, constraints and owners.
    pub fn rich() -> Result<Self, Invalid> {
        let mut kinds = Vec::new();
        for (class, of_class, _) in CLASSES {
            for &(count, of_count) in SMALL_DEMAND {
                for (prefer, constraint, of_taste) in TASTES {
                    let request = Request {
                        gpus: Gpus::whole(count),
                        prefer: prefer.parse()?,
                        constraint: constraint.parse()?,
                        ..blank_request()
                    };
                    kinds.push((kind(class, request), of_class * of_count * of_taste));
                }
            }
        }
        let labs = TYPES.map(|kind| Name::from(&*format!("{kind}-lab")));
        let pair = |(kind, lab): (&'static str, &Name)| {
            let cards = || std::iter::repeat_n(kind, 4);
            [node(lab, cards(), Some(lab.clone())), node(kind, cards(), None)]
        };
        let nodes = TYPES.into_iter().zip(&labs).flat_map(pair).collect();
        Ok(Self { gpus: 32, nodes, kinds, labs: labs.into(), stream: 0 })
    }

    /// One run's jobs, all of which may be moved if `settings` allow.
    pub fn scenario(&self, load: Load, seed: u64, settings: &Arc<Settings>) -> Scenario {
        let mut random = Random::new(seed, self.stream << 8 | load.jobs_per_gpu as u64);
        let mean_gap = MEAN_WORK / (load.offered * self.gpus as f64);
        let (hours, mut submit) = (|hours| Span::hours(1).scaled(hours), Time::default());
        let job = |_| {
            submit = submit + hours(random.exponential(mean_gap));
            let kind = &self.kinds[random.pick(self.kinds.iter().map(|kind| kind.1))].0;
            let limit = hours(random.exponential(MEAN_LIMIT_HOURS)).max(Span(1));
            let (chance, least, most) = EARLY;
            let used = if random.chance(chance) { random.between(least, most) } else { 1.0 };
            let lab = self.labs.get(random.pick(self.labs.iter().map(|_| 1.0))).cloned();
            TraceJob {
                submit,
                runtime: limit.scaled(used),
                limit: Some(limit),
                user: lab.clone(),
                account: lab,
                movable: true,
                ..kind.clone()
            }
        };
        let jobs = (0..self.gpus * load.jobs_per_gpu).map(job).collect();
        Scenario {
            trace: Arc::new(Trace { jobs, ..Trace::default() }),
            nodes: self.nodes.clone(),
            settings: settings.clone(),
            estimates: Estimates::Limit,
        }
    }
}

#[test]
fn the_small_clusters_jobs_offer_the_nominal_load() {
    let (workload, settings) = (&Workload::papers().unwrap()[0], Arc::default());
    let (mut work, mut span) = (0.0, 0.0);
    for seed in 0..400 {
        let jobs = &workload.scenario(LOADS[1], seed, &settings).trace.jobs;
        work +=
            jobs.iter().map(|job| job.request.gpus.as_f64() * job.runtime.seconds()).sum::<f64>();
        span += jobs[jobs.len() - 1].submit.seconds();
    }
    assert!((work / (8.0 * span) - 0.9).abs() < 0.02, "{}", work / (8.0 * span));
}
