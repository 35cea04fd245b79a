//! The order in which resources rank waiting jobs. `docs/scheduling.md` gives the formula, and how
//! its constants were chosen.

use crate::model::{Memory, Millis, Time};
use crate::sched::pass::View;
use crate::sched::state::{JobInfo, TenantId};

/// A job that can wait this many hours and still meet its deadline has 1/e as much at stake.
const SLACK_HOURS: f64 = 4.0;
/// Jobs shorter than this count alike, as in bounded slowdown.
const SHORTEST_HOURS: f64 = 1.0 / 12.0;
const SLOWDOWN_WEIGHT: f64 = 0.03;
/// More than floating point can add to an urgency.
const ROUNDING: f64 = 1e-9;

/// What the jobs of one user, account, class and shape have in common. Times are in hours.
pub struct Urgency {
    now: Time,
    /// Class weight, discounted for size.
    value: f64,
    /// A job that will be this late has 1/e as much at stake.
    lateness: f64,
    fair_share: f64,
}

impl Urgency {
    pub fn of_jobs_like(info: &JobInfo, view: View, now: Time, fair_share: f64) -> Self {
        let class = view.settings().class(info.qos);
        let value = class.weight / size(info, view).sqrt();
        Self { now, value, lateness: 2.0 * class.decay.as_hours(), fair_share }
    }

    pub fn of(&self, info: &JobInfo) -> f64 {
        let (at_stake, slowdown) = self.parts(info);
        (at_stake + SLOWDOWN_WEIGHT * slowdown) * self.fair_share
    }

    fn parts(&self, info: &JobInfo) -> (f64, f64) {
        let late = (self.now + info.length - info.deadline).as_hours();
        let horizon = if late > 0.0 { self.lateness } else { SLACK_HOURS };
        let length = info.length.as_hours().max(SHORTEST_HOURS);
        let cost = length * length.sqrt().sqrt();
        let at_stake = self.value * libm::exp(-late.abs() / horizon) / cost;
        (at_stake, (self.now - info.eligible + info.length).as_hours() / length)
    }

    /// Makes the ceiling hold for this job too.
    pub fn raise(&self, ceiling: &mut Ceiling, info: &JobInfo) {
        let (at_stake, slowdown) = self.parts(info);
        // For a quarter of `SLACK_HOURS`, the exponential stays under this line.
        let rise = 1.2 / SLACK_HOURS * at_stake
            + SLOWDOWN_WEIGHT / info.length.as_hours().max(SHORTEST_HOURS);
        ceiling.height =
            ceiling.height.max((at_stake + SLOWDOWN_WEIGHT * slowdown) * (1.0 + ROUNDING));
        ceiling.slope = ceiling.slope.max(rise / Millis::hours(1).0 as f64 * (1.0 + ROUNDING));
    }
}

/// A line in time that some jobs' urgency stays under for a while.
#[derive(Clone, Copy)]
pub struct Ceiling {
    since: Time,
    until: Time,
    height: f64,
    /// By the millisecond.
    slope: f64,
}

impl Ceiling {
    pub const STALE: Self = Self { since: Time::MIN, until: Time::MIN, height: 0.0, slope: 0.0 };

    /// Over no jobs yet.
    pub fn new(now: Time, until: Time) -> Self {
        Self {
            since: now,
            until: until.min(now + Millis::hours(1).scaled(SLACK_HOURS / 4.0)),
            ..Self::STALE
        }
    }

    pub fn has_drifted(&self, now: Time) -> bool {
        self.at(now) > 1.01 * self.height
    }

    pub fn holds_at(&self, now: Time) -> bool {
        now <= self.until
    }

    pub fn at(&self, now: Time) -> f64 {
        self.height + self.slope * (now - self.since).0 as f64
    }
}

/// From 1 for someone who has used nothing lately, down to `2^-fair_share_weight` for someone who
/// has used everything. A job's user and its account count equally.
pub fn fair_share(user: TenantId, account: Option<TenantId>, view: View, now: Time) -> f64 {
    let own = view.share_of_usage(user, now);
    let share = account.map_or(own, |account| (own + view.share_of_usage(account, now)) / 2.0);
    libm::exp2(-view.settings().fair_share_weight * share)
}

/// The job's dominant share of the cluster, counted in GPUs, or in cores if there are none.
fn size(info: &JobInfo, view: View) -> f64 {
    let (shape, all) = (view.shape(info), view.cluster().size());
    let units = if all.gpus.0 > 0 { all.gpus.as_f64() } else { all.cores.as_f64() };
    let least = shape.least(Memory::ZERO).times(shape.request.nodes);
    (least.dominant_share(all) * units).max(0.01)
}
