//! The order in which resources rank waiting jobs.

use crate::model::Time;
use crate::sched::board::{Board, Entry};
use crate::sched::capacity::Amounts;

pub fn knob(i: usize, default: f64) -> f64 {
    static K: std::sync::OnceLock<Vec<Option<f64>>> = std::sync::OnceLock::new();
    K.get_or_init(|| {
        (0..16).map(|i| std::env::var(format!("K{i}")).ok().and_then(|v| v.parse().ok())).collect()
    })[i]
        .unwrap_or(default)
}

/// What the jobs of one user, account, class and shape have in common. Times are in hours.
pub struct Urgency {
    now: Time,
    /// Class weight per unit of size.
    value: f64,
    size: f64,
    decay: f64,
    fair_share: f64,
}

impl Urgency {
    pub fn of_jobs_like(entry: &Entry, board: &Board, now: Time, fair_share: f64) -> Self {
        let class = board.settings.class(entry.qos);
        let size = size(entry, board);
        Self {
            now,
            value: class.weight / size,
            size: libm::pow(size, knob(5, 0.0)),
            decay: class.decay.as_hours(),
            fair_share,
        }
    }

    pub fn of(&self, entry: &Entry) -> f64 {
        let length = entry.length.as_hours();
        let late = (self.now + entry.length - entry.deadline).as_hours();
        let horizon = if late > 0.0 {
            self.decay * knob(6, 1.0)
        } else {
            knob(0, 4.0) + knob(7, 0.0) * length
        };
        let at_stake = self.value * libm::exp(-late.abs() / horizon) / length.max(knob(1, 0.05));
        let waited = (self.now - entry.eligible).as_hours();
        let slowdown = (waited + length) / length.max(knob(2, 1.0 / 12.0));
        (at_stake + knob(3, 0.03) * slowdown / self.size) * self.fair_share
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
    let least: Amounts = shape.least.times(shape.request.nodes);
    (least.dominant_share(all) * units).max(0.01)
}
