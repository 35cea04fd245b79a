//! What each user and account has used lately, for fair share.

use super::job_info::JobInfo;
use super::tenants::TenantId;
use crate::model::{JobMap, Millis, Time};

/// A share is taken this far ahead, so that a job counts from the instant that it starts.
const LOOK_AHEAD: Millis = Millis::minutes(1);
/// A smaller fraction of the cluster is what rounding has left of a sum, and not real use.
const NEGLIGIBLE: f64 = 1e-12;

/// Use of the cluster, as a fraction of it, averaged with exponential decay.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    /// The average as it stood `at` that time.
    pub average: f64,
    pub at: Time,
    /// The fraction in use since then. It is not stored: running jobs add it back after a restart.
    rate: f64,
}

impl Usage {
    /// As it was stored, with nothing running.
    pub fn recorded(average: f64, at: Time) -> Self {
        Self { average, at, rate: 0.0 }
    }

    fn average_at(&self, time: Time, half_life: Millis) -> f64 {
        let elapsed = (time - self.at).max(Millis::ZERO);
        let kept = libm::exp2(-(elapsed.0 as f64) / half_life.0 as f64);
        self.average * kept + self.rate * (1.0 - kept)
    }

    fn change_rate(&mut self, now: Time, by: f64, half_life: Millis) {
        if now > self.at {
            self.average = self.average_at(now, half_life);
            self.at = now;
        }
        let rate = self.rate + by;
        self.rate = if rate > NEGLIGIBLE { rate } else { 0.0 };
    }
}

#[derive(Debug, Clone)]
pub struct UsageLedger {
    half_life: Millis,
    /// Indexed by tenant. One that is beyond the end has used nothing.
    by_tenant: Vec<Usage>,
    /// The sum over all users.
    total: Usage,
    /// The fraction of the cluster that each running attempt is being charged for. It is kept, since
    /// the cluster may change size before the attempt ends.
    charges: JobMap<f64>,
}

impl UsageLedger {
    pub(super) fn new(half_life: Millis) -> Self {
        Self {
            half_life,
            by_tenant: Vec::new(),
            total: Usage::default(),
            charges: JobMap::default(),
        }
    }

    pub fn of(&self, tenant: TenantId) -> Usage {
        self.by_tenant.get(tenant.index()).copied().unwrap_or_default()
    }

    /// The tenant's part of everyone's recent usage, from 0 to 1.
    pub fn share(&self, tenant: TenantId, now: Time) -> f64 {
        let average = |usage: Usage| usage.average_at(now + LOOK_AHEAD, self.half_life);
        (average(self.of(tenant)) / average(self.total).max(NEGLIGIBLE)).min(1.0)
    }

    /// From `now`, charges the job's user and account for this fraction of the cluster.
    pub fn start_charging(&mut self, job: &JobInfo, fraction: f64, now: Time) {
        self.charges.insert(job.id, fraction);
        self.change_rates(job, fraction, now);
    }

    pub fn stop_charging(&mut self, job: &JobInfo, now: Time) {
        if let Some(fraction) = self.charges.remove(job.id) {
            self.change_rates(job, -fraction, now);
        }
    }

    pub(super) fn restore(&mut self, tenant: TenantId, is_user: bool, stored: Usage, now: Time) {
        let average = stored.average_at(now, self.half_life);
        *self.of_mut(tenant) = Usage::recorded(average, now);
        if is_user {
            self.total = Usage::recorded(self.total.average + average, now);
        }
    }

    fn change_rates(&mut self, job: &JobInfo, by: f64, now: Time) {
        let half_life = self.half_life;
        for tenant in job.tenants() {
            self.of_mut(tenant).change_rate(now, by, half_life);
        }
        self.total.change_rate(now, by, half_life);
    }

    fn of_mut(&mut self, tenant: TenantId) -> &mut Usage {
        if self.by_tenant.len() <= tenant.index() {
            self.by_tenant.resize(tenant.index() + 1, Usage::default());
        }
        &mut self.by_tenant[tenant.index()]
    }
}
