//! A replay's result, as text.

use super::Table;
use crate::model::{Millis, Slowdown};
use crate::replay::{Estimates, Report, Scenario};
use crate::stats::{RecordedSummary, Summary};

/// Formats `669435` as `669,435`.
pub fn thousands(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// Formats a count with its noun, as in `1 job` or `2 jobs`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}

/// Describes a replay's input: what was read, what was left out and why, and the cluster that it
/// runs on.
pub fn describe_trace(scenario: &Scenario, cluster: &str) -> Table {
    let trace = &scenario.trace;
    let settings = &scenario.settings;
    let label = if trace.is_synthetic() { "synthetic " } else { "" };
    let jobs = counted(trace.jobs.len() as u64, &format!("{label}job"));
    let mut table = Table::new(["Trace".into(), format!("{jobs}, {}", trace.format)]);
    for (reason, &count) in &trace.skipped {
        table.row(["Skipped".into(), format!("{}: {reason}", counted(count, "row"))]);
    }
    for fault in &trace.faults {
        table.row(["", fault]);
    }
    for (what, &count) in &trace.assumed {
        table.row(["Assumed".into(), format!("{}: {what}", counted(count, "job"))]);
    }
    table.row(["Cluster", cluster]);
    table.row(match scenario.estimates {
        Estimates::Limit => ["Estimates", "time limits"],
        Estimates::Exact => ["Estimates", "true runtimes"],
    });
    let model = match &settings.slowdown {
        Some(Slowdown::Mix) => format!("mix, with seed {}", settings.seed),
        Some(model) => model.to_string(),
        None if settings.pools.is_empty() => return table,
        None => "none assumed; give one with --slowdown".into(),
    };
    let own = trace.jobs.iter().any(|job| job.slowdown.is_some());
    let own = if own { "the trace's; otherwise " } else { "" };
    let scale = Some(settings.slowdown_scale).filter(|&scale| scale != 1.0);
    let scale = scale.map(|scale| format!("; scale factor {scale}")).unwrap_or_default();
    table.row(["Slowdown".into(), format!("{own}{model}{scale}")]);
    table
}

/// Extends [`describe_trace`] with the jobs that the cluster refused.
pub fn describe_run(scenario: &Scenario, cluster: &str, report: &Report) -> Table {
    let mut table = describe_trace(scenario, cluster);
    for (reason, &count) in &report.summary.rejected_by_reason {
        table.row(["Rejected".into(), format!("{}: {reason}", thousands(count))]);
    }
    table
}

/// One column for each policy, after one for what really happened if the trace records that.
pub fn comparison(summaries: &[Summary]) -> String {
    comparison_table(summaries).to_string()
}

pub fn comparison_table(summaries: &[Summary]) -> Table {
    fn time(seconds: f64) -> String {
        Millis::secs(1).scaled(seconds).to_string()
    }
    /// Pairs a row's label with the function that gives a policy's cell in it.
    type Metric = (&'static str, fn(&Summary) -> String);
    let on_record: [Metric; 7] = [
        ("jobs replayed", |s| thousands(s.jobs)),
        ("mean wait", |s| time(s.mean_wait)),
        ("longest wait", |s| time(s.max_wait)),
        ("mean completion", |s| time(s.mean_completion)),
        ("slowdown P95", |s| format!("{:.2}", s.bsld_p95)),
        ("slowdown P99", |s| format!("{:.2}", s.bsld_p99)),
        ("makespan", |s| time(s.makespan)),
    ];
    let replayed: [Metric; 12] = [
        ("mean delay", |s| time(s.mean_delay)),
        ("mean utility", |s| format!("{:.3}", s.mean_utility)),
        ("utilization", |s| format!("{:.1}%", 100.0 * s.utilization)),
        ("CPU utilization", |s| format!("{:.1}%", 100.0 * s.cpu_utilization)),
        ("fragmentation", |s| format!("{:.3}", s.fragmentation)),
        ("Jain's index", |s| format!("{:.3}", s.jain_index)),
        ("elasticity", |s| format!("{:.3}", s.elasticity)),
        ("timed out", |s| thousands(s.timed_out)),
        ("cycles", |s| thousands(s.cycles)),
        ("chains", |s| thousands(s.chains)),
        ("moves", |s| thousands(s.moves)),
        ("preemptions", |s| thousands(s.preemptions)),
    ];
    let pooled: [Metric; 2] = [
        ("jobs on a pool", |s| thousands(s.pooled_jobs)),
        ("handed local memory", |s| thousands(s.promotions)),
    ];
    let pooled =
        pooled.into_iter().filter(|_| summaries.iter().any(|summary| summary.pooled_jobs > 0));

    let recorded = summaries.first().and_then(|summary| summary.recorded.clone()).map(|recorded| {
        let RecordedSummary {
            jobs,
            mean_wait,
            max_wait,
            mean_completion,
            bsld_p95,
            bsld_p99,
            makespan,
        } = recorded;
        Summary {
            policy: "recorded".into(),
            jobs,
            mean_wait,
            max_wait,
            mean_completion,
            bsld_p95,
            bsld_p99,
            makespan,
            ..Summary::default()
        }
    });
    let names = recorded.iter().chain(summaries).map(|summary| summary.policy.as_str());
    let mut table = Table::new(["policy"].into_iter().chain(names)).numbers_from(1);
    for (at, (label, cell)) in on_record.into_iter().chain(replayed).chain(pooled).enumerate() {
        let real = recorded
            .as_ref()
            .map(|recorded| if at < on_record.len() { cell(recorded) } else { "-".into() });
        table.row([label.into()].into_iter().chain(real).chain(summaries.iter().map(cell)));
    }
    table
}
