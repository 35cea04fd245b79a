//! The paper's claims, each as a test of the results.

use super::{Metrics, POLICIES, Pooled, Results};
use crate::experiment::claims::Claim;
use crate::stats::{margin, mean};

/// Places among the paper's four.
const FILTER_SCORE: usize = 0;
const DRF: usize = 1;
const PRIORITY: usize = 2;
const LYAPUNOV: usize = 3;
/// Values within this fraction of each other tie.
const TIE: f64 = 0.005;

type Case = Option<(bool, String)>;

/// Whether the policy is clearly above at least `beats` of the other three.
fn above(values: [f64; 4], policy: usize, beats: usize, sign: f64) -> Case {
    let below = |other: &&f64| sign * (values[policy] - **other) > TIE * other.abs();
    let each = values.iter().zip(POLICIES).map(|(value, name)| format!("{name} {value:.3}"));
    Some((values.iter().filter(below).count() >= beats, each.collect::<Vec<_>>().join(", ")))
}

/// Whether its wait is below each rival's by more than the 95% interval of their difference.
fn over_seeds(rows: &[Pooled]) -> Case {
    let gain = |rival: usize| {
        let gains: Vec<_> = rows[rival]
            .waits
            .iter()
            .zip(&rows[LYAPUNOV].waits)
            .map(|(theirs, ours)| theirs - ours)
            .collect();
        let (gain, interval) = (mean(&gains, |&gain| gain), margin(&gains, |&gain| gain));
        (gain > interval, format!("{gain:.1} ±{interval:.1} on {}", POLICIES[rival]))
    };
    let (clear, found): (Vec<_>, Vec<_>) =
        [FILTER_SCORE, DRF, PRIORITY].map(gain).into_iter().unzip();
    rows.iter()
        .any(|row| row.summary.mean_wait > 0.0)
        .then(|| (!clear.contains(&false), found.join(", ")))
}

pub fn check(results: &Results) -> Vec<Claim> {
    let four = |of: fn(Metrics) -> f64| {
        [0, 1, 2, 3].map(|at| of(Metrics::of(&results.summary[at].summary)))
    };
    let waits = four(|metrics| metrics.mean_wait);
    let contended = waits.iter().any(|&wait| wait > 0.0);
    let highest = |of, policy, beats| above(four(of), policy, beats, 1.0).filter(|_| contended);
    let lowest_wait = above(waits, LYAPUNOV, 3, -1.0).filter(|_| contended);
    let times = [(DRF, 49.0), (FILTER_SCORE, 66.0)].into_iter().filter(|_| contended).map(
        |(rival, claimed)| {
            let ratio = waits[rival] / waits[LYAPUNOV].max(0.001);
            (ratio >= 0.8 * claimed, format!("{ratio:.2} for {}", POLICIES[rival]))
        },
    );
    let ends = results.sweep.first().zip(results.sweep.last()).filter(|_| contended);
    let trade_off = ends.map(|(low, high)| {
        let found = format!(
            "the queue goes from {:.2} to {:.2}, and the wait from {:.1} s to {:.1} s",
            low.mean_queue, high.mean_queue, low.mean_wait, high.mean_wait
        );
        (high.mean_queue < low.mean_queue && high.mean_wait > low.mean_wait, found)
    });
    let fragmentation = four(|metrics| metrics.fragmentation);
    vec![
        Claim::of("Lyapunov has the least delay of the four", "seconds", lowest_wait),
        Claim::of(
            "Its delay is 49 times lower than DRF's, and 66 than FilterScore's",
            "the ratio (at least four fifths of that)",
            times,
        ),
        Claim::of(
            "It has the highest utilization",
            "of cores",
            highest(|m| m.cpu_utilization, LYAPUNOV, 3),
        ),
        Claim::of(
            "It is at least second in fairness",
            "Jain's index",
            highest(|m| m.jain_index, LYAPUNOV, 2),
        ),
        Claim::of(
            "Priority preemption is the most elastic",
            "elasticity",
            highest(|m| m.elasticity, PRIORITY, 3),
        ),
        Claim::of(
            "Priority preemption fragments least",
            "fragmentation",
            above(fragmentation, PRIORITY, 3, -1.0).filter(|_| contended),
        ),
        Claim::of(
            "Lyapunov is one of the two that fragment most",
            "fragmentation",
            highest(|m| m.fragmentation, LYAPUNOV, 2),
        ),
        Claim::of("As V rises the backlog falls and the delay rises", "over the sweep", trade_off),
        Claim::of(
            "Its delay stays the least under bursts",
            "seconds gained",
            over_seeds(&results.bursty),
        ),
        Claim::of(
            "The same holds with CPUs alone, on the synthetic bursty workload",
            "seconds gained",
            over_seeds(&results.cpu_only),
        ),
    ]
}
