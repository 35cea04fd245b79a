//! What someone should know about a request that was granted.

use super::phrases::{listed, tenant};
use crate::engine::Engine;
use crate::model::{AdvanceReservation, Budget, JobId};
use crate::sched::{LimitCheck, LimitReached, jobs_in_the_way};

/// Absent if every running job's time limit ends before the window opens.
pub fn runs_into_maintenance(engine: &Engine, window: &AdvanceReservation) -> Option<String> {
    let in_the_way = jobs_in_the_way(engine.planned(), window);
    let jobs = in_the_way.keys().filter_map(|&id| engine.job(id));
    let jobs = listed(jobs.map(|job| job.reference().to_string()));
    (!jobs.is_empty()).then(|| {
        format!("these jobs may still be running when it opens, and will not be stopped: {jobs}; requeue or cancel them before then")
    })
}

/// What a budget means for a job that has just been submitted, if that may come as a surprise.
pub fn budget_warning(engine: &Engine, id: JobId, asked_for_a_limit: bool) -> Option<String> {
    let check =
        LimitCheck { state: engine.planned(), job: engine.job_info(id)?, now: engine.now() };
    if !check.has_budget() {
        return None;
    }
    if let Some(LimitReached::Budget { tenant: owner, needed, most, .. }) = check.reached()
        && needed.exceeds(most)
    {
        return Some(format!(
            "this job may take {needed} GPU-hours, and the whole budget of {} is {most}, so it cannot start; \
             shorten it with 'ttctl update {id} --time'",
            tenant(&owner)
        ));
    }
    let limit = engine.job(id)?.spec.limit.filter(|&limit| limit == Budget::DEFAULT_LIMIT)?;
    (!asked_for_a_limit).then(|| {
        format!("under a budget every job needs a time limit, and this one got {limit}; ask for another with --time")
    })
}
