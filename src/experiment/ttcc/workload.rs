//! The paper's workload (its Table I), and a richer one in which there is more to trade.

use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::{Gpu, Gpus, Invalid, Label, Millis, Name, NodeSpec, Request, Settings, Time};
use crate::replay::{Estimates, Scenario};
use crate::trace::{Random, SYNTHETIC, Trace, TraceJob, blank_request};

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
#[derive(Clone, Copy)]
pub enum Workload {
    /// One pool of this many GPUs, half edge and half cloud, in which a gang may mix.
    Paper(usize),
    /// Eight nodes of four GPUs in four types, with tied rankings, constraints and owners.
    Rich,
}

fn node(name: &str, cards: impl Iterator<Item = &'static str>, owner: Option<Name>) -> NodeSpec {
    let gpus = cards.map(|kind| Gpu::of_type(Label::literal(kind))).collect();
    NodeSpec { name: name.into(), gpus, owner, ..NodeSpec::default() }
}

fn literal<T: FromStr<Err = Invalid>>(text: &'static str) -> T {
    text.parse().expect("a constant of this file")
}

impl Workload {
    pub const PAPERS: [Self; 3] = [Self::Paper(8), Self::Paper(32), Self::Paper(64)];

    pub fn gpus(self) -> usize {
        match self {
            Self::Paper(gpus) => gpus,
            Self::Rich => 2 * 4 * TYPES.len(),
        }
    }

    fn nodes(self) -> Arc<[NodeSpec]> {
        let Self::Paper(gpus) = self else {
            let pair = |kind| {
                let (cards, lab) = (std::iter::repeat_n(kind, 4), format!("{kind}-lab"));
                [node(&lab, cards.clone(), Some(lab[..].into())), node(kind, cards, None)]
            };
            return TYPES.into_iter().flat_map(pair).collect();
        };
        let cards = (0..gpus).map(|card| if card < gpus / 2 { "edge" } else { "cloud" });
        [node("testbed", cards, None)].into()
    }

    /// Each with its probability. Their times are drawn later.
    fn kinds(self) -> Vec<(TraceJob, f64)> {
        let demand = if matches!(self, Self::Paper(9..)) { LARGE_DEMAND } else { SMALL_DEMAND };
        // The engine is quickest to recognise a request that is shared.
        let (mut kinds, mut requests) = (Vec::new(), FxHashSet::<Arc<Request>>::default());
        for (class, of_class, prefer) in CLASSES {
            let tastes =
                if matches!(self, Self::Rich) { &TASTES[..] } else { &[(prefer, "", 1.0)] };
            for &(prefer, constraint, of_taste) in tastes {
                let (prefer, constraint) = (literal(prefer), literal(constraint));
                let taste = Request { prefer, constraint, ..blank_request() };
                kinds.extend(demand.iter().map(|&(count, of_count)| {
                    let request = Arc::new(Request { gpus: Gpus::whole(count), ..taste.clone() });
                    let request = requests.get(&request).cloned().unwrap_or(request);
                    requests.insert(request.clone());
                    let mut job = TraceJob {
                        id: format!("{SYNTHETIC}{class}").as_str().into(),
                        qos: Some(literal(class)),
                        request,
                        ..TraceJob::default()
                    };
                    job.options.movable = true;
                    (job, of_class * of_taste * of_count)
                }));
            }
        }
        kinds
    }

    /// One run. Runs share no reference count, since threads would contend for it.
    pub fn scenario(self, load: Load, seed: u64, settings: &Arc<Settings>) -> Scenario {
        let nodes = self.nodes();
        let jobs = self.jobs(&nodes, load, seed, self.gpus() * load.jobs_per_gpu);
        let trace = Arc::new(Trace { jobs, ..Trace::default() });
        Scenario { trace, nodes, settings: settings.clone(), estimates: Estimates::Limit }
    }

    /// All may be moved if the settings allow.
    fn jobs(self, nodes: &[NodeSpec], load: Load, seed: u64, count: usize) -> Vec<TraceJob> {
        let kinds = self.kinds();
        // Each lab is one user and an account, and all are equally busy.
        let labs: Vec<_> = nodes.iter().filter_map(|node| node.owner.clone()).collect();
        let mut random =
            Random::new(seed, (self.gpus() << 16 | nodes.len() << 8 | load.jobs_per_gpu) as u64);
        let mean_gap = MEAN_WORK / (load.offered * self.gpus() as f64);
        let (hours, mut submit) = (|hours| Millis::hours(1).scaled(hours), Time::default());
        let job = |_| {
            submit = submit + hours(random.exponential(mean_gap));
            let kind = &kinds[random.pick(kinds.iter().map(|kind| kind.1))].0;
            let limit = hours(random.exponential(MEAN_LIMIT_HOURS)).max(Millis(1));
            let (chance, least, most) = EARLY;
            let used = if random.chance(chance) { random.between(least, most) } else { 1.0 };
            let lab = labs.get(random.pick(labs.iter().map(|_| 1.0))).cloned();
            TraceJob {
                submit,
                runtime: limit.scaled(used),
                limit: Some(limit),
                user: lab.clone(),
                account: lab,
                ..kind.clone()
            }
        };
        (0..count).map(job).collect()
    }
}

/// The middle cluster's workload at the middle load, of any length.
pub fn generate(count: usize, seed: u64) -> Trace {
    let workload = Workload::PAPERS[1];
    Trace::synthetic(workload.jobs(&workload.nodes(), LOADS[1], seed, count))
}

#[test]
fn the_small_clusters_jobs_offer_the_nominal_load() {
    let (workload, settings) = (Workload::Paper(8), Arc::default());
    let (mut work, mut span) = (0.0, 0.0);
    for seed in 0..400 {
        let jobs = &workload.scenario(LOADS[1], seed, &settings).trace.jobs;
        work +=
            jobs.iter().map(|job| job.request.gpus.as_f64() * job.runtime.seconds()).sum::<f64>();
        span += jobs[jobs.len() - 1].submit.seconds();
    }
    assert!((work / (8.0 * span) - 0.9).abs() < 0.02, "{}", work / (8.0 * span));
}
