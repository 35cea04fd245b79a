//! `--jobs-out` and `--attempts-out`: one CSV row for each job of a trace, or for each run of one.

use std::borrow::Cow;
use std::io::Write;

use crate::model::{Lease, Memory, Time, describe_gpus, printable};
use crate::replay::Report;
use crate::stats::{AttemptEnd, Outcome};
use crate::trace::Trace;

const HEADER: [&str; 10] = [
    "job_id",
    "state",
    "submit",
    "start",
    "finish",
    "nodes",
    "gpus",
    "local_memory",
    "pool_memory",
    "utility",
];

pub fn write_jobs(trace: &Trace, report: &Report, out: impl Write) -> csv::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(HEADER)?;
    for (job, outcome) in trace.jobs.iter().zip(&report.outcomes) {
        let mut row = HEADER.map(|_| String::new());
        row[0] = inert(&job.id).into();
        match outcome {
            Outcome::Open => {
                row[1] = "PENDING".into();
                row[2] = time(job.submit);
            }
            Outcome::Rejected => row[1] = "REJECTED".into(),
            Outcome::Ended(ended) => {
                let leases: &[Lease] = ended.leases.as_deref().map_or(&[], |leases| leases);
                let total = |part: fn(&Lease) -> Memory| {
                    leases.iter().map(part).sum::<Memory>().0.to_string()
                };
                row = [
                    inert(&job.id).into(),
                    ended.state.to_string(),
                    time(job.submit),
                    ended.start.map(time).unwrap_or_default(),
                    time(ended.finish),
                    nodes(report, leases),
                    describe_gpus(leases),
                    total(|lease| lease.local_memory),
                    total(|lease| lease.pool_memory),
                    format!("{:.6}", ended.utility),
                ];
            }
        }
        writer.write_record(&row)?;
    }
    Ok(writer.flush()?)
}

/// The rows are in the trace's order of jobs, and a job's attempts in the order that they ran.
pub fn write_attempts(trace: &Trace, report: &Report, out: impl Write) -> csv::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(["job_id", "start", "finish", "nodes", "gpus", "end"])?;
    let mut attempts: Vec<_> = report.attempts.iter().collect();
    attempts.sort_by_key(|attempt| attempt.job);
    for attempt in attempts {
        writer.write_record([
            inert(&trace.jobs[attempt.job].id).into(),
            time(attempt.start),
            time(attempt.finish),
            nodes(report, &attempt.leases),
            describe_gpus(&attempt.leases),
            match attempt.end {
                AttemptEnd::Moved => "MOVED".into(),
                AttemptEnd::Requeued => "REQUEUED".into(),
                AttemptEnd::As(state) => state.to_string(),
            },
        ])?;
    }
    Ok(writer.flush()?)
}

fn time(time: Time) -> String {
    format!("{:.3}", time.seconds())
}

fn nodes(report: &Report, leases: &[Lease]) -> String {
    let names: Vec<_> =
        leases.iter().map(|lease| &*report.node_names[lease.node.index()]).collect();
    names.join("+")
}

/// Escapes text, so that a spreadsheet will not take it for a formula, nor a terminal for a
/// command.
pub fn inert(text: &str) -> Cow<'_, str> {
    let formula = text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    if formula { format!("'{}", printable(text)).into() } else { printable(text) }
}
