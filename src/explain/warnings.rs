//! What an administrator should know on making a maintenance window.

use super::phrases::listed;
use crate::engine::Engine;
use crate::model::AdvanceReservation;
use crate::sched::jobs_in_the_way;

/// Absent if every running job's time limit ends before the window opens.
pub fn runs_into_maintenance(engine: &Engine, window: &AdvanceReservation) -> Option<String> {
    let in_the_way = jobs_in_the_way(engine.planned(), window);
    let jobs = in_the_way.keys().filter_map(|&id| engine.job(id));
    let jobs = listed(jobs.map(|job| job.reference().to_string()));
    (!jobs.is_empty()).then(|| {
        format!("these jobs may still be running when it opens, and will not be stopped: {jobs}; requeue or cancel them before then")
    })
}
