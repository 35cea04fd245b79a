//! A figure for each study.

use super::results::{Results, Row};
use crate::experiment::draw_all;
use crate::model::Invalid;
use crate::report::{Chart, Marks};

type Part = (&'static str, fn(&Row) -> f64);

const PARTS: [Part; 5] = [
    ("memory", |row| row.wait_for.unwrap_or_default().memory),
    ("fragmentation", |row| row.wait_for.unwrap_or_default().fragmentation),
    ("cores", |row| row.wait_for.unwrap_or_default().cores),
    ("other", |row| row.wait_for.unwrap_or_default().other),
    ("slowdown", |row| row.summary.mean_delay - row.summary.mean_wait),
];
const DELAY: &str = "mean delay (s)";

fn by_cause(rows: &[&Row], x_label: &str, name: impl Fn(&Row) -> String) -> Chart {
    let series =
        PARTS.map(|(cause, part)| (cause.to_string(), rows.iter().map(|row| part(row)).collect()));
    Chart::of_groups(Marks::Bars, [x_label, DELAY], rows.iter().map(|row| name(row)), series)
}

pub fn draw(results: &Results) -> Result<Vec<(&'static str, String)>, Invalid> {
    let causes = ["fcfs", "sjf"].map(|policy| {
        let rows: Vec<_> =
            results.causes.iter().filter(|row| row.summary.policy == policy).collect();
        by_cause(&rows, &format!("memory percentile, under {policy}"), |row| {
            row.memory_percentile.to_string()
        })
    });
    let speed_ups = results.speed_ups.iter().map(|row| {
        let points = row
            .curve
            .iter()
            .zip(0..)
            .map(|(&ratio, percent)| (libm::log2(ratio), f64::from(percent)));
        (format!("slowdown {}", row.slowdown), points.skip(1).take(99).collect())
    });
    let speed_up = Chart::new(
        Marks::Curves,
        ["log2 of speed-up over no pool", "% of jobs at or below"],
        speed_ups,
    );

    let delay = |row: &Row| row.summary.mean_delay;
    let at = |scale| results.pod_sizes.iter().filter(move |row| row.scale == scale);
    let sizes = at(1.0).map(|row| row.pod_size.unwrap_or(0).to_string());
    let scales = results
        .knees
        .iter()
        .map(|knee| (format!("scale {}", knee.scale), at(knee.scale).map(delay).collect()));
    let unpooled =
        ("no pools".into(), vec![results.recommendation.mean_delay_without_pools; at(1.0).count()]);
    let pods = Chart::of_groups(
        Marks::Lines,
        ["machines to a pool", DELAY],
        sizes,
        scales.chain([unpooled]),
    );

    let names = results.local_shares.iter().map(|row| format!("{:.0}%", 100.0 * row.local_share));
    let policy =
        (results.recommendation.policy.into(), results.local_shares.iter().map(delay).collect());
    let shares = Chart::of_groups(Marks::Lines, ["local share of memory", DELAY], names, [policy]);

    let schedulers = [(true, "with pools"), (false, "without pools")].map(|(pooled, label)| {
        let rows: Vec<_> =
            results.summary.iter().filter(|row| row.pod_size.is_some() == pooled).collect();
        by_cause(&rows, label, |row| row.summary.policy.clone())
    });
    let groups = || results.payoffs.chunk_by(|a, b| a.job_size == b.job_size);
    let percentiles = groups().take(1).flatten().map(|row| row.memory_percentile.to_string());
    let ratios = groups().map(|rows| {
        let ratios = rows.iter().map(|row| (row.with_pools + 1.0) / (row.without_pools + 1.0));
        (format!("jobs x{}", rows[0].job_size), ratios.collect())
    });
    let payoff = Chart::of_groups(
        Marks::Lines,
        ["memory percentile", "delay with pools / without"],
        percentiles,
        ratios,
    );

    let figures: [(_, _, &[Chart]); 6] = [
        ("1-causes.svg", "What jobs wait for, with no pools", &causes),
        ("2-speed-up.svg", "Each job's speed-up with all memory in one pool", &[speed_up]),
        ("3-pod-size.svg", "Delay by the size of a pod", &[pods]),
        ("4-local-share.svg", "Delay by the share of memory kept local", &[shares]),
        ("5-schedulers.svg", "Delay by scheduler and cause", &schedulers),
        ("6-payoff.svg", "Where pools pay (below 1)", &[payoff]),
    ];
    draw_all(&figures, results.synthetic)
}
