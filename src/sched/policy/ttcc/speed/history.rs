//! Predicting how long a job has left, from how long its user's last jobs took.
//!
//! Predictions only order jobs and choose hardware. Reservations rest on time limits.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::model::{Millis, Time};
use crate::sched::pass::View;
use crate::sched::state::{Assignment, JobInfo, TenantId};

/// How many of a user's jobs are remembered.
const REMEMBERED: usize = 16;
/// A job with no limit may well go on for this long, whatever its user's others did.
const LONG_RUN: Millis = Millis::hours(24);
/// No job is expected to end sooner than this, unless its limit says so.
const LEAST_LEFT: Millis = Millis::minutes(5);

#[derive(Clone, Default)]
pub struct History {
    by_user: FxHashMap<TenantId, VecDeque<Run>>,
}

#[derive(Clone, Copy)]
struct Run {
    /// At full speed.
    hours: f64,
    /// Absent if it had no limit.
    part_of_limit: Option<f64>,
}

impl History {
    pub fn record(&mut self, job: &JobInfo, work: Millis) {
        let runs = self.by_user.entry(job.tenancy.user).or_default();
        if runs.len() == REMEMBERED {
            runs.pop_front();
        }
        let hours = work.as_hours();
        let part_of_limit = whole_limit(job).map(|limit| (hours / limit).min(1.0));
        runs.push_back(Run { hours, part_of_limit });
    }

    /// The hours at full speed that a waiting job has left.
    pub fn hours_left(&self, job: &JobInfo) -> f64 {
        self.hours_left_after(job, job.work_done)
    }

    /// The same for a job that holds leases.
    pub fn hours_left_of(&self, holder: &Assignment, view: View, now: Time) -> f64 {
        self.hours_left_after(&holder.info, view.work_done(holder, now))
    }

    /// The mean of what would be left if the job were like each past run that was longer than it has been
    /// so far, or like one cautious run. With a limit, a past run counts as the same part of this limit.
    fn hours_left_after(&self, job: &JobInfo, done: Millis) -> f64 {
        let done = done.as_hours();
        let limit = whole_limit(job);
        let cautious = limit.map_or(done.max(LONG_RUN.as_hours()), |limit| limit - done);
        let length_like = |run: &Run| match limit {
            Some(limit) => Some(run.part_of_limit? * limit),
            None => Some(run.hours),
        };
        let runs = self.by_user.get(&job.tenancy.user).into_iter().flatten();
        let mut sum = cautious;
        let mut count = 1.0;
        for length in runs.filter_map(length_like).filter(|&length| length > done) {
            sum += (length - done).max(LEAST_LEFT.as_hours().min(cautious));
            count += 1.0;
        }
        (sum / count).max(Millis(1).as_hours())
    }
}

/// In hours at full speed.
fn whole_limit(job: &JobInfo) -> Option<f64> {
    job.estimate.map(|left| (left + job.work_done).max(Millis(1)).as_hours())
}
