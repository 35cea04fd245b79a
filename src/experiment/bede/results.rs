//! The studies' tables, read from their replays.

use std::collections::BTreeMap;

use serde::Serialize;

use super::causes::Waits;
use super::runs::{Detail, Run, Runs, Setup};
use super::{SCALES, Study, claims};
use crate::experiment::claims::Claim;
use crate::model::{Invalid, Memory};
use crate::stats::{Summary, quantile};

/// The knee is the smallest pod with this much of the best pod's gain over a pod of one.
const KNEE: f64 = 0.8;
/// A smaller change in mean delay is taken for noise: the least change to a schedule makes as much.
pub const NOISE: f64 = 0.03;

/// One replay. Times are in seconds.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub summary: Summary,
    pub memory_percentile: f64,
    pub machine_gib: f64,
    pub pod_size: Option<usize>,
    pub local_share: f64,
    pub scale: f64,
    /// The parts of the mean wait, in the studies that split it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for: Option<Waits<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs_short_of_memory: Option<u64>,
}

/// Each job's completion time with no pool, over that with one pool.
#[derive(Serialize)]
pub struct SpeedUp {
    pub slowdown: f64,
    pub mean_wait: f64,
    pub mean_delay: f64,
    pub p10: f64,
    pub median: f64,
    pub p90: f64,
    pub p99: f64,
    pub share_faster: f64,
    /// By percentile.
    #[serde(skip)]
    pub curve: Vec<f64>,
    pub synthetic: bool,
}

/// Mean delays with pods and without.
#[derive(Serialize)]
pub struct Payoff {
    pub job_size: u32,
    pub memory_percentile: f64,
    pub with_pools: f64,
    pub without_pools: f64,
    pub pays: bool,
    pub synthetic: bool,
}

/// The jobs of up to this much memory, and more than a quarter of it.
#[derive(Serialize)]
pub struct JobSize {
    pub up_to_gib: f64,
    pub jobs: u64,
    pub with_pools: f64,
    pub without_pools: f64,
    pub synthetic: bool,
}

#[derive(Serialize)]
pub struct Knee {
    pub scale: f64,
    /// Absent if the size of a pod makes no difference.
    pub pod_size: Option<usize>,
}

/// The best pods that were found, and whether they beat having none.
#[derive(Serialize)]
pub struct Recommendation {
    pub policy: &'static str,
    pub pod_size: usize,
    pub local_share: f64,
    pub mean_delay: f64,
    pub mean_delay_without_pools: f64,
    pub pays: bool,
}

#[derive(Serialize)]
pub struct Results {
    pub synthetic: bool,
    pub machines: usize,
    pub memory_percentile: f64,
    pub pod_size: usize,
    pub local_share: f64,
    /// The schedulers.
    pub summary: Vec<Row>,
    pub causes: Vec<Row>,
    pub speed_ups: Vec<SpeedUp>,
    pub pod_sizes: Vec<Row>,
    pub knees: Vec<Knee>,
    pub local_shares: Vec<Row>,
    pub payoffs: Vec<Payoff>,
    pub job_sizes: Vec<JobSize>,
    pub claims: Vec<Claim>,
    pub recommendation: Recommendation,
    #[serde(skip)]
    pub files: [String; 2],
}

pub fn pays(with_pools: f64, without: f64) -> bool {
    with_pools < without * (1.0 - NOISE)
}

/// Of rows that tie, the last.
pub fn least_delay<'a>(rows: impl DoubleEndedIterator<Item = &'a Row>) -> Option<&'a Row> {
    rows.rev().min_by(|a, b| a.summary.mean_delay.total_cmp(&b.summary.mean_delay))
}

impl Results {
    pub(super) fn of(study: &Study, runs: &mut Runs) -> Result<Self, Invalid> {
        let synthetic = study.scenario.trace.is_synthetic();
        let pod_sizes = rows(runs, study.pod_sizes(), false);
        let local_shares = rows(runs, study.local_shares(), false);
        let knees = SCALES.map(|scale| Knee { scale, pod_size: knee(&pod_sizes, scale) });

        // The two sweeps' choices, together, unless one of their own points does better.
        let size = knee(&pod_sizes, 1.0).unwrap_or(1);
        let best = least_delay(local_shares.iter().filter(|row| row.pod_size.is_some()));
        let share = best.map_or(study.pods.local_share, |row| row.local_share);
        let (mut chosen, other) =
            (study.with_pods(size, share), study.with_pods(study.pods.size, share));
        runs.make(&[(chosen, Detail::Summary)])?;
        let delay = |setup| runs.get(setup).summary.mean_delay;
        if pays(delay(other), delay(chosen)) {
            chosen = other;
        }
        let unpooled = |setup| Setup { pods: None, ..setup };
        let payoff = |setup: Setup| {
            let (with_pools, without_pools) = (delay(setup), delay(unpooled(setup)));
            let (job_size, memory_percentile) = (setup.job_size, setup.percentile);
            let pays = pays(with_pools, without_pools);
            Payoff { job_size, memory_percentile, with_pools, without_pools, pays, synthetic }
        };
        let fcfs = runs.get(study.unpooled("fcfs"));
        let mut results = Self {
            synthetic,
            machines: study.scenario.nodes.len(),
            memory_percentile: study.percentile,
            pod_size: study.pods.size,
            local_share: study.pods.local_share,
            summary: rows(runs, study.schedulers(), true),
            causes: rows(runs, study.causes(), true),
            speed_ups: study
                .one_pool()
                .map(|setup| speed_up(setup, runs.get(setup), fcfs, synthetic))
                .collect(),
            pod_sizes,
            knees: knees.into(),
            local_shares,
            payoffs: study.payoffs().map(payoff).collect(),
            job_sizes: job_sizes(study, runs.get(study.main()), runs.get(unpooled(study.main()))),
            claims: Vec::new(),
            recommendation: Recommendation {
                policy: study.policy.name(),
                pod_size: chosen.pods.map_or(size, |pods| pods.size),
                local_share: share,
                mean_delay: delay(chosen),
                mean_delay_without_pools: delay(unpooled(chosen)),
                pays: payoff(chosen).pays,
            },
            files: runs.get(study.main()).files.clone(),
        };
        results.claims = claims::check(&results);
        Ok(results)
    }
}

fn rows(runs: &Runs, setups: impl Iterator<Item = Setup>, split: bool) -> Vec<Row> {
    let row = |setup: Setup| {
        let (run, cluster) = (runs.get(setup), runs.cluster(setup.percentile));
        Row {
            summary: Summary { synthetic: cluster.trace.is_synthetic(), ..run.summary.clone() },
            memory_percentile: setup.percentile,
            machine_gib: cluster.nodes[0].memory.gib(),
            pod_size: setup.pods.map(|pods| pods.size),
            local_share: setup.pods.map_or(1.0, |pods| pods.local_share),
            scale: setup.scale,
            wait_for: split.then_some(run.waits),
            jobs_short_of_memory: split.then_some(run.jobs_short_of_memory),
        }
    };
    setups.map(row).collect()
}

fn knee(rows: &[Row], scale: f64) -> Option<usize> {
    let mut rows = rows.iter().filter(|row| row.scale == scale);
    let (alone, best) =
        (rows.clone().next()?.summary.mean_delay, least_delay(rows.clone())?.summary.mean_delay);
    let enough = |row: &&Row| alone - row.summary.mean_delay >= KNEE * (alone - best);
    rows.find(enough).filter(|_| pays(best, alone))?.pod_size
}

fn speed_up(setup: Setup, run: &Run, base: &Run, synthetic: bool) -> SpeedUp {
    // A job of no length that starts at once is taken to last a second.
    let ratio = |(before, after): (&Option<f32>, &Option<f32>)| {
        Some(f64::from((*before)?.max(1.0) / (*after)?.max(1.0)))
    };
    let mut ratios: Vec<_> =
        base.completions.iter().zip(&run.completions).filter_map(ratio).collect();
    let curve: Vec<_> =
        (0..=100).map(|percent| quantile(&mut ratios, f64::from(percent) / 100.0)).collect();
    SpeedUp {
        slowdown: setup.uniform.unwrap_or(1.0),
        mean_wait: run.summary.mean_wait,
        mean_delay: run.summary.mean_delay,
        p10: curve[10],
        median: curve[50],
        p90: curve[90],
        p99: curve[99],
        share_faster: ratios.iter().filter(|&&ratio| ratio > 1.0).count() as f64
            / ratios.len().max(1) as f64,
        curve,
        synthetic,
    }
}

fn job_sizes(study: &Study, with: &Run, without: &Run) -> Vec<JobSize> {
    let (trace, mut classes) = (&study.scenario.trace, BTreeMap::<Memory, (u64, f64, f64)>::new());
    for ((job, with), without) in trace.jobs.iter().zip(&with.completions).zip(&without.completions)
    {
        let (Some(with), Some(without)) = (with, without) else { continue };
        let mut class = Memory::GIB * 2;
        while Some(class) < job.request.memory {
            class = class * 4;
        }
        let runtime = job.limit.map_or(job.runtime, |limit| limit.min(job.runtime)).seconds();
        let delay = |completion: &f32| f64::from(completion - runtime as f32);
        let sums = classes.entry(class).or_default();
        *sums = (sums.0 + 1, sums.1 + delay(with), sums.2 + delay(without));
    }
    let row = |(class, (jobs, with, without)): (Memory, (u64, f64, f64))| JobSize {
        up_to_gib: class.gib(),
        jobs,
        with_pools: with / jobs as f64,
        without_pools: without / jobs as f64,
        synthetic: trace.is_synthetic(),
    };
    classes.into_iter().map(row).collect()
}
