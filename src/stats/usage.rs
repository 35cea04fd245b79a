//! What jobs used over a period. `ttctl usage` and the dashboard both count by these.

use std::ops::{AddAssign, Range};

use crate::model::{Cores, Gpus, Millis, Time};

/// Whose a job was, and what it held.
pub struct Charge {
    pub user: String,
    pub account: Option<String>,
    /// By type. A job with no GPUs has one entry, of none.
    pub gpus: Vec<(Option<String>, Gpus)>,
    pub cores: Cores,
}

/// When a job ran, and how it was served.
#[derive(Clone, Copy)]
pub struct Run {
    pub first_start: Time,
    /// Of the attempt that it shows. Absent while it waits to run again.
    pub last_start: Option<Time>,
    /// The present time, if it has not ended.
    pub end: Time,
    /// Over all its attempts.
    pub ran: Millis,
    /// From when it could have started until it first did.
    pub wait: Millis,
    /// Absent if it ranked nothing.
    pub had_first_choice: Option<bool>,
}

/// Sums over some runs.
#[derive(Clone, Copy, Default)]
pub struct RunSums {
    pub jobs: u64,
    /// Within the period.
    pub hours: f64,
    pub waited: Millis,
    pub max_wait: Millis,
    pub ranked_jobs: u64,
    pub first_choices: u64,
}

impl Run {
    /// Time before the job was eligible is not a wait.
    pub fn wait_of(submitted: Time, eligible: Option<Time>, first_start: Time) -> Millis {
        first_start - eligible.filter(|&time| time <= first_start).unwrap_or(submitted)
    }

    /// Absent if it did not run in the period.
    pub fn within(&self, period: &Range<Time>) -> Option<RunSums> {
        (self.first_start < period.end && self.end >= period.start).then(|| RunSums {
            jobs: 1,
            hours: self.time_within(period).as_hours(),
            waited: self.wait,
            max_wait: self.wait,
            ranked_jobs: self.had_first_choice.is_some().into(),
            first_choices: (self.had_first_choice == Some(true)).into(),
        })
    }

    /// Only the last attempt's times are kept. The time of any earlier ones is spread evenly from the job's
    /// first start to that attempt's.
    pub fn time_within(&self, period: &Range<Time>) -> Millis {
        let overlap = |from: Time, until: Time| {
            (until.min(period.end) - from.max(period.start)).max(Millis::ZERO)
        };
        let last_start = self.last_start.unwrap_or(self.end);
        let last = (self.end - last_start).min(self.ran);
        let part_of_earlier = overlap(self.first_start, last_start).seconds()
            / (last_start - self.first_start).seconds().max(1e-3);
        overlap(last_start, last_start + last) + (self.ran - last).scaled(part_of_earlier)
    }
}

impl AddAssign for RunSums {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.hours += other.hours;
        self.waited += other.waited;
        self.max_wait = self.max_wait.max(other.max_wait);
        self.ranked_jobs += other.ranked_jobs;
        self.first_choices += other.first_choices;
    }
}
