//! What each tenant has used: lately, for fair share, and in this period, for budgets.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::ops::Range;

use super::count_down;
use super::job_info::JobInfo;
use super::tenants::{Tenancy, TenantId};
use crate::model::{BudgetPeriod, GpuHours, JobMap, Millis, Time};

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
    pub spending: Spending,
}

/// What the attempts that have ended took from a budget, in one of its periods.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spending {
    pub gpu_hours: GpuHours,
    pub from: Time,
    pub until: Time,
}

impl Spending {
    pub fn at(self, now: Time) -> GpuHours {
        if now < self.until { self.gpu_hours } else { GpuHours::ZERO }
    }
}

impl Usage {
    /// As it was stored, with nothing running.
    pub fn recorded(average: f64, at: Time, spending: Spending) -> Self {
        Self { average, at, rate: 0.0, spending }
    }

    /// The fraction of the cluster that its running jobs are being charged for.
    pub fn rate(&self) -> f64 {
        self.rate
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
    /// How many attempts are being charged to each tenancy that has any.
    running: BTreeMap<Tenancy, u32>,
    /// The fraction of the cluster that each running attempt is being charged for. It is kept, since
    /// the cluster may change size before the attempt ends.
    charges: JobMap<f64>,
}

impl UsageLedger {
    pub(super) fn new(half_life: Millis) -> Self {
        Self {
            half_life,
            by_tenant: Vec::new(),
            running: BTreeMap::new(),
            charges: JobMap::default(),
        }
    }

    pub fn of(&self, tenant: TenantId) -> Usage {
        self.by_tenant.get(tenant.index()).copied().unwrap_or_default()
    }

    /// The tenant's recent usage, in hours of the whole cluster. An hour counts in full when it is
    /// new, and for half after each half-life.
    pub fn cluster_hours(&self, tenant: TenantId, now: Time) -> f64 {
        self.of(tenant).average_at(now, self.half_life) * self.half_life.as_hours() / LN_2
    }

    /// Those that have a job running.
    pub fn running(&self) -> impl Iterator<Item = Tenancy> {
        self.running.keys().copied()
    }

    /// Charges the job's tenants for this fraction of the cluster, from `started` on. After a restart,
    /// that goes on from where each tenant's stored usage left off.
    pub fn start_charging(&mut self, job: &JobInfo, fraction: f64, started: Time) {
        self.charges.insert(job.id, fraction);
        *self.running.entry(job.tenancy).or_default() += 1;
        self.change_rates(job, fraction, started);
    }

    pub fn stop_charging(&mut self, job: &JobInfo, now: Time) {
        let Some(fraction) = self.charges.remove(job.id) else { return };
        self.change_rates(job, -fraction, now);
        count_down(&mut self.running, job.tenancy);
    }

    /// Takes an attempt that has just ended from the tenant's budget, as far as it ran in this period.
    pub(super) fn spend(
        &mut self,
        tenant: TenantId,
        period: BudgetPeriod,
        weighted_gpus: f64,
        ran: Range<Time>,
    ) {
        let spending = &mut self.of_mut(tenant).spending;
        if ran.end >= spending.until || spending.from == spending.until {
            let period = period.containing(ran.end);
            *spending =
                Spending { gpu_hours: GpuHours::ZERO, from: period.start, until: period.end };
        }
        let in_period = (ran.end - ran.start.max(spending.from)).max(Millis::ZERO);
        spending.gpu_hours += GpuHours::of(weighted_gpus, in_period);
    }

    pub(super) fn restore(&mut self, tenant: TenantId, stored: Usage) {
        *self.of_mut(tenant) = Usage { rate: 0.0, ..stored };
    }

    fn change_rates(&mut self, job: &JobInfo, by: f64, now: Time) {
        let half_life = self.half_life;
        for tenant in job.tenancy.all() {
            self.of_mut(tenant).change_rate(now, by, half_life);
        }
    }

    fn of_mut(&mut self, tenant: TenantId) -> &mut Usage {
        if self.by_tenant.len() <= tenant.index() {
            self.by_tenant.resize(tenant.index() + 1, Usage::default());
        }
        &mut self.by_tenant[tenant.index()]
    }
}
