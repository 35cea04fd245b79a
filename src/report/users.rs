//! `--users-out`: how each user of a trace fared, as CSV.

use std::collections::BTreeMap;
use std::io::Write;

use serde::Serialize;

use super::inert;
use crate::model::Gpus;
use crate::replay::Report;
use crate::stats::{Finished, Outcome};
use crate::trace::Trace;

/// Waits are in seconds.
#[derive(Default, Serialize)]
struct UserRow {
    user: String,
    jobs: u64,
    /// The user's part of all the GPU time, or of the core time if the trace asks for no GPUs.
    share: f64,
    mean_wait: f64,
    max_wait: f64,
}

/// The user who ran the most comes first.
pub fn write_users(trace: &Trace, report: &Report, out: impl Write) -> csv::Result<()> {
    let by_gpus = trace.jobs.iter().any(|job| job.request.gpus > Gpus::ZERO);
    let mut by_user: BTreeMap<&str, UserRow> = BTreeMap::new();
    for (job, outcome) in trace.jobs.iter().zip(&report.outcomes) {
        let Outcome::Ended(Finished { start: Some(start), worked, .. }) = outcome else { continue };
        let request = &job.request;
        let per_node = if by_gpus {
            request.gpus.as_f64()
        } else {
            request.cores.unwrap_or_default().as_f64()
        };
        let wait = (*start - job.submit).seconds();
        let row = by_user.entry(job.user.as_deref().unwrap_or_default()).or_default();
        row.jobs += 1;
        row.share += per_node * f64::from(request.nodes) * worked.seconds();
        row.mean_wait += wait;
        row.max_wait = row.max_wait.max(wait);
    }
    let total = by_user.values().map(|row| row.share).sum::<f64>().max(f64::MIN_POSITIVE);
    let finished = |(user, sums): (&str, UserRow)| UserRow {
        user: inert(user).into(),
        share: sums.share / total,
        mean_wait: sums.mean_wait / sums.jobs as f64,
        ..sums
    };
    let mut rows: Vec<_> = by_user.into_iter().map(finished).collect();
    rows.sort_by(|a, b| b.share.total_cmp(&a.share));
    let mut writer = csv::Writer::from_writer(out);
    for row in rows {
        writer.serialize(row)?;
    }
    Ok(writer.flush()?)
}
