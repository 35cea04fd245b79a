//! The slides' claims, each as a test of the results.

use super::results::{Results, Row, least_delay};
use crate::experiment::claims::Claim;

pub fn check(results: &Results) -> Vec<Claim> {
    let fifo = || results.causes.iter().filter(|row| row.summary.policy == "fcfs");
    let at = |row: &Row, share: f64| format!("{:.0}% at P{}", 100.0 * share, row.memory_percentile);
    let short_of_memory = fifo().map(|row| {
        let share = row.jobs_short_of_memory.unwrap_or(0) as f64 / row.summary.jobs.max(1) as f64;
        (share > 0.5, at(row, share))
    });
    let fragmented = fifo().filter_map(|row| {
        let waits = row.wait_for.filter(|waits| waits.memory + waits.fragmentation > 0.0)?;
        let share = waits.fragmentation / (waits.memory + waits.fragmentation);
        Some((share > 0.5, at(row, share)))
    });
    let halved =
        results.causes.chunks_exact(2).filter(|pair| pair[0].summary.mean_delay > 0.0).map(
            |pair| {
                let share = pair[1].summary.mean_delay / pair[0].summary.mean_delay;
                (share <= 0.6, at(&pair[0], share))
            },
        );
    let tenfold = results.speed_ups.iter().filter(|row| row.slowdown == 1.1);
    let tenfold = tenfold.map(|row| (row.median >= 8.0, format!("{:.2}", row.median)));
    let knees = results.knees.iter().filter_map(|knee| {
        Some((knee.pod_size? <= 16, format!("{} at scale {}", knee.pod_size?, knee.scale)))
    });
    let anyone_waits = results.local_shares.last().is_some_and(|row| row.summary.mean_delay > 0.0);
    let best = least_delay(results.local_shares.iter()).filter(|_| anyone_waits);
    let best = best.map(|row| {
        ((0.8..=0.9).contains(&row.local_share), format!("{:.0}% local", 100.0 * row.local_share))
    });
    vec![
        Claim::of(
            "Most jobs wait for memory",
            "jobs that do under fcfs (over 50%)",
            short_of_memory,
        ),
        Claim::of(
            "Most of that is fragmentation",
            "its share of the wait for memory (over 50%)",
            fragmented,
        ),
        Claim::of("SJF roughly halves the delay", "its delay against FIFO's (60% or less)", halved),
        Claim::of(
            "With one pool and a slowdown of 1.1, the median job is nearly ten times faster",
            "its speed-up (8 or more)",
            tenfold,
        ),
        Claim::of("Pods of 8 to 16 machines give most of the gain", "the knee (16 or less)", knees),
        Claim::of("80 to 90% local memory is best", "the least delay", best),
        Claim::of(
            "The two -far schedulers beat prior work 4.9 times on average",
            "delay without pools over delay with (a mean of 4.4 or more)",
            far_gain(results),
        ),
    ]
}

fn far_gain(results: &Results) -> Option<(bool, String)> {
    let delay = |name: &str| {
        let row = results.summary.iter().find(|row| row.summary.policy == name)?;
        Some(row.summary.mean_delay).filter(|&delay| delay > 0.0)
    };
    let (epvm, tetris) =
        (delay("epvm")? / delay("epvm-far")?, delay("tetris")? / delay("tetris-far")?);
    Some(((epvm + tetris) / 2.0 >= 4.4, format!("{epvm:.2} for epvm, {tetris:.2} for tetris")))
}
