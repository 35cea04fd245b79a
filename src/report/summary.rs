//! A replay's result, as text.

use super::Table;
use crate::model::Span;
use crate::replay::{Estimates, Report, Scenario};
use crate::stats::Summary;

/// `669435` as `669,435`.
pub fn thousands(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// What was replayed, and what was left out and why.
pub fn describe_run(scenario: &Scenario, cluster: &str, report: &Report) -> String {
    let trace = &scenario.trace;
    let mut table = Table::new([
        "Trace".into(),
        format!("{} jobs, {}", thousands(trace.jobs.len() as u64), trace.format),
    ]);
    for (reason, &count) in &trace.skipped {
        table.row(["Skipped".into(), format!("{} rows: {reason}", thousands(count))]);
    }
    for (reason, &count) in &report.rejections {
        table.row(["Rejected".into(), format!("{}: {reason}", thousands(count))]);
    }
    table.row(["Cluster", cluster]);
    table.row(match scenario.estimates {
        Estimates::Limit => ["Estimates", "time limits"],
        Estimates::Exact => ["Estimates", "true runtimes"],
    });
    table.to_string()
}

/// One column for each policy.
pub fn comparison(summaries: &[Summary]) -> String {
    fn time(seconds: f64) -> String {
        Span::secs(1).scaled(seconds).to_string()
    }
    type Cell = fn(&Summary) -> String;
    let rows: [(&str, Cell); 14] = [
        ("jobs replayed", |s| thousands(s.jobs)),
        ("timed out", |s| thousands(s.timed_out)),
        ("mean wait", |s| time(s.mean_wait)),
        ("longest wait", |s| time(s.max_wait)),
        ("mean completion", |s| time(s.mean_completion)),
        ("slowdown P95", |s| format!("{:.2}", s.bsld_p95)),
        ("slowdown P99", |s| format!("{:.2}", s.bsld_p99)),
        ("mean utility", |s| format!("{:.3}", s.mean_utility)),
        ("utilization", |s| format!("{:.1}%", 100.0 * s.utilization)),
        ("makespan", |s| time(s.makespan)),
        ("cycles", |s| thousands(s.cycles)),
        ("chains", |s| thousands(s.chains)),
        ("moves", |s| thousands(s.moves)),
        ("preemptions", |s| thousands(s.preemptions)),
    ];
    let names = summaries.iter().map(|summary| summary.policy.as_str());
    let mut table = Table::new(["policy"].into_iter().chain(names)).numbers_from(1);
    for (label, cell) in rows {
        table.row([label.into()].into_iter().chain(summaries.iter().map(cell)));
    }
    table.to_string()
}
