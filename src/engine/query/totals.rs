//! How much work the cluster has.

use crate::engine::Engine;

/// Each task of an array counts, and the array itself does not.
#[derive(Debug, Clone, Copy)]
pub struct JobCounts {
    pub running: u64,
    pub waiting: u64,
}

pub fn job_counts(engine: &Engine) -> JobCounts {
    let mut arrays = 0;
    let mut pending_tasks = 0;
    for array in engine.arrays.ids().filter_map(|id| engine.job(id)?.array.as_ref()) {
        arrays += 1;
        pending_tasks += array.pending.len();
    }
    let running = engine.planned().assignments().len();
    let waiting_records = engine.jobs.len().saturating_sub(arrays + running);
    JobCounts { running: running as u64, waiting: waiting_records as u64 + pending_tasks }
}
