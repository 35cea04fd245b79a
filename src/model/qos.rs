//! Classes of service.

use super::{Access, Label, Limits, Millis, Ranking, Satisfaction};

/// A class's place in [`Settings::classes`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QosId(pub u8);

#[derive(Debug, Clone, PartialEq)]
pub struct QosClass {
    pub name: Label,
    pub weight: f64,
    /// A job's deadline is this many times its limit after it became eligible.
    pub deadline_factor: f64,
    /// Lateness over which utility falls to 1/e.
    pub decay: Millis,
    /// The ranking of jobs that give none.
    pub prefer: Ranking,
    pub access: Access,
    /// Its jobs run only on what others leave idle, and are preempted for any job of another class.
    pub preemptible: bool,
    /// What an hour of its jobs counts for, in usage and in budgets.
    pub usage_factor: f64,
    pub max_time: Option<Millis>,
    /// For each user's jobs of this class.
    pub user_limits: Limits,
}

impl QosClass {
    /// What a preemptible job's usage counts for, unless its class is preemptible and says otherwise.
    pub const PREEMPTIBLE_USAGE_FACTOR: f64 = 0.5;

    /// Whether it differs from other classes in more than its place in the order.
    pub fn has_own_terms(&self) -> bool {
        self.preemptible
            || self.usage_factor != 1.0
            || self.max_time.is_some()
            || self.user_limits != Limits::default()
    }

    /// Equations 2 and 3 of the TTCC paper.
    pub fn utility(&self, late: Millis, satisfaction: Satisfaction) -> f64 {
        let decay = libm::exp(-late.max(Millis::ZERO).seconds() / self.decay.seconds());
        self.weight * decay * satisfaction.as_f64()
    }
}
