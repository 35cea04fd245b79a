//! Summaries of many runs, pooled into one.

use super::{Summary, quantile};

/// Says how the slowdown percentiles of several runs are combined into one.
#[derive(Clone, Copy)]
pub enum TailPooling {
    Mean,
    /// The median suits runs that differ by seed, since a few of them have very long tails.
    Median,
}

pub fn mean<T>(runs: &[T], of: impl Fn(&T) -> f64) -> f64 {
    runs.iter().map(of).sum::<f64>() / runs.len().max(1) as f64
}

/// Half the width of the mean's 95% interval: 1.96 standard errors.
pub fn margin<T>(runs: &[T], of: impl Fn(&T) -> f64) -> f64 {
    let centre = mean(runs, &of);
    let spread = mean(runs, |run| (of(run) - centre) * (of(run) - centre));
    1.96 * (spread / (runs.len().max(2) - 1) as f64).sqrt()
}

impl Summary {
    /// Counts add up, the longest wait is the longest of all, and the rest are averaged.
    pub(crate) fn pooled(runs: &[Self], tails: TailPooling) -> Self {
        let total = |of: fn(&Self) -> u64| runs.iter().map(of).sum();
        let tail = |of: fn(&Self) -> f64| match tails {
            TailPooling::Mean => mean(runs, of),
            TailPooling::Median => quantile(&mut runs.iter().map(of).collect::<Vec<_>>(), 0.5),
        };
        Self {
            policy: runs.first().map(|run| run.policy.clone()).unwrap_or_default(),
            jobs: total(|run| run.jobs),
            rejected: total(|run| run.rejected),
            skipped: total(|run| run.skipped),
            timed_out: total(|run| run.timed_out),
            utilization: mean(runs, |run| run.utilization),
            mean_utility: mean(runs, |run| run.mean_utility),
            bsld_p95: tail(|run| run.bsld_p95),
            bsld_p99: tail(|run| run.bsld_p99),
            mean_wait: mean(runs, |run| run.mean_wait),
            max_wait: runs.iter().map(|run| run.max_wait).fold(0.0, f64::max),
            mean_completion: mean(runs, |run| run.mean_completion),
            mean_delay: mean(runs, |run| run.mean_delay),
            makespan: mean(runs, |run| run.makespan),
            cycles: total(|run| run.cycles),
            chains: total(|run| run.chains),
            moves: total(|run| run.moves),
            preemptions: total(|run| run.preemptions),
            pooled_jobs: total(|run| run.pooled_jobs),
            promotions: total(|run| run.promotions),
            synthetic: runs.iter().any(|run| run.synthetic),
            cpu_utilization: mean(runs, |run| run.cpu_utilization),
            fragmentation: mean(runs, |run| run.fragmentation),
            jain_index: mean(runs, |run| run.jain_index),
            elasticity: mean(runs, |run| run.elasticity),
            ..Self::default()
        }
    }
}

#[test]
fn a_margin_is_1_96_standard_errors() {
    // The sample's deviation is 2, so the standard error of these four is 1.
    assert!((margin(&[7.0, 11.0, 11.0, 11.0], |&value| value) - 1.96).abs() < 1e-12);
}
