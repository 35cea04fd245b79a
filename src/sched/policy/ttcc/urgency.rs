//! The order in which resources rank waiting jobs. `docs/scheduling.md` gives the formula, and how
//! its constants were chosen.

use crate::model::{Memory, Time};
use crate::sched::board::Board;
use crate::sched::entry::Entry;

/// A job that can wait this many hours and still meet its deadline has 1/e as much at stake.
const SLACK_HOURS: f64 = 4.0;
/// Jobs shorter than this count alike, as in bounded slowdown.
const SHORTEST_HOURS: f64 = 1.0 / 12.0;
const SLOWDOWN_WEIGHT: f64 = 0.03;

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
    pub fn of_jobs_like(entry: &Entry, board: &Board, now: Time, fair_share: f64) -> Self {
        let class = board.settings.class(entry.qos);
        let value = class.weight / size(entry, board).sqrt();
        Self { now, value, lateness: 2.0 * class.decay.as_hours(), fair_share }
    }

    pub fn of(&self, entry: &Entry) -> f64 {
        let late = (self.now + entry.length - entry.deadline).as_hours();
        let horizon = if late > 0.0 { self.lateness } else { SLACK_HOURS };
        let length = entry.length.as_hours().max(SHORTEST_HOURS);
        let cost = length * length.sqrt().sqrt();
        let at_stake = self.value * libm::exp(-late.abs() / horizon) / cost;
        let slowdown = (self.now - entry.eligible + entry.length).as_hours() / length;
        (at_stake + SLOWDOWN_WEIGHT * slowdown) * self.fair_share
    }
}

/// From 1 for someone who has used nothing lately, down to `2^-fair_share_weight` for someone who
/// has used everything. A job's user and its account count equally.
pub fn fair_share(entry: &Entry, board: &Board, now: Time) -> f64 {
    let shares = entry.tenants().map(|tenant| board.tenants.share(tenant, now));
    let share = shares.sum::<f64>() / entry.tenants().count() as f64;
    libm::exp2(-board.settings.fair_share_weight * share)
}

/// The job's dominant share of the cluster, counted in GPUs, or in cores if there are none.
fn size(entry: &Entry, board: &Board) -> f64 {
    let (shape, all) = (board.shape(entry), board.size);
    let units = if all.gpus.0 > 0 { all.gpus.as_f64() } else { all.cores.as_f64() };
    let least = shape.least(Memory::ZERO).times(shape.request.nodes);
    (least.dominant_share(all) * units).max(0.01)
}
