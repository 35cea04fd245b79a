//! What puts one waiting job ahead of another.
//!
//! A job's priority is `weight / (hours × √width) × 2^(−12 × standing²)`. The first factor is its
//! merit, which is fixed. The second is its user's handicap, which changes with usage. Both are kept
//! as logarithms to base 2, so that they add up.

use std::cmp::Reverse;

use crate::model::{Millis, Settings, Time};
use crate::sched::pass::View;
use crate::sched::state::{Arrival, JobInfo};

/// Shorter jobs count alike, as in bounded slowdown.
const SHORTEST: Millis = Millis::minutes(5);
/// Longer jobs count alike, and with those that have no limit. So leaving the limit out gains nothing.
const LONGEST: Millis = Millis::hours(7 * 24);
/// Narrower jobs count alike.
const NARROWEST: f64 = 0.01;

/// Every job of a higher tier goes before every job of a lower one, whatever the shares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    /// An administrator's.
    pub priority: u32,
    /// False for a class that runs only on what others leave idle.
    pub is_regular: bool,
}

impl Tier {
    pub fn of(job: &JobInfo) -> Self {
        Self { priority: job.priority, is_regular: !job.preemption.is_scavenger }
    }
}

/// How much a job's class, length and width favour it, in millionths of a doubling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merit(i64);

impl Merit {
    pub fn of(job: &JobInfo, view: View) -> Self {
        Self::with_length(Self::worth_of_an_hour(job, view), job.estimate)
    }

    /// The part that all jobs of one class and shape have in common.
    pub fn worth_of_an_hour(job: &JobInfo, view: View) -> f64 {
        view.settings().class(job.qos).weight / view.shape(job).width.max(NARROWEST).sqrt()
    }

    pub fn with_length(worth_of_an_hour: f64, length: Option<Millis>) -> Self {
        Self::with_hours(worth_of_an_hour, length.unwrap_or(LONGEST).min(LONGEST).as_hours())
    }

    /// For a length that is predicted, and so cannot be left out.
    pub fn with_hours(worth_of_an_hour: f64, hours: f64) -> Self {
        let hours = hours.max(SHORTEST.as_hours());
        Self((libm::log2(worth_of_an_hour / hours) * 1e6) as i64)
    }

    pub fn doublings(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

/// How many times a job's priority is halved, for a user or account of this standing. It grows with
/// the square, so it hardly separates those who are well within their shares.
pub fn handicap(standing: f64, settings: &Settings) -> f64 {
    2.0 * settings.fair_share_weight * standing * standing
}

/// A job's place among its user's own. The least goes first, and the fields compare in order.
///
/// Only a user's first job competes with other users', and it does so on its own merit. So `--nice`
/// and `--deadline` can hold a user's other jobs back, but cannot bring one forward against others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnOrder {
    pub nice: i32,
    pub deadline: Time,
    pub merit: Reverse<Merit>,
    pub arrival: Arrival,
}

impl OwnOrder {
    pub fn new(job: &JobInfo, merit: Merit) -> Self {
        Self {
            nice: job.nice,
            deadline: job.deadline,
            merit: Reverse(merit),
            arrival: job.arrival(),
        }
    }
}
