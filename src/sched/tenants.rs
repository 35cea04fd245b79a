//! Users and accounts: what each runs now, against its limits, and what it has used lately.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::capacity::Amounts;
use crate::model::{Gpus, Limits, Millis, Name, Settings, Time};

/// A share looks this far ahead, so that a job counts from the instant it starts.
const LOOK_AHEAD: Millis = Millis::minutes(1);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenant {
    User(Name),
    Account(Name),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(NonZeroU32);

impl TenantId {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Use of the cluster, as a fraction of it, averaged with exponential decay.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub average: f64,
    pub at: Time,
    /// The fraction in use now. Running jobs add it back after a restart.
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
            (self.average, self.at) = (self.average_at(now, half_life), now);
        }
        // Sums of fractions leave dust, which would read as use.
        self.rate = Some(self.rate + by).filter(|&rate| rate > 1e-12).unwrap_or(0.0);
    }
}

#[derive(Debug, Clone)]
struct Record {
    tenant: Tenant,
    limits: Limits,
    /// Its unfinished jobs, of which an array's waiting tasks are one.
    registered: u32,
    jobs: u32,
    held: Amounts,
    usage: Usage,
}

#[derive(Debug, Clone)]
pub struct Tenants {
    records: Vec<Record>,
    ids: BTreeMap<Tenant, TenantId>,
    everyone: Usage,
    half_life: Millis,
}

impl Tenants {
    pub fn new(half_life: Millis) -> Self {
        Self { records: Vec::new(), ids: BTreeMap::new(), everyone: Usage::default(), half_life }
    }

    pub fn id(&mut self, tenant: Tenant, settings: &Settings) -> TenantId {
        *self.ids.entry(tenant).or_insert_with_key(|tenant| {
            let limits = match tenant {
                Tenant::User(name) => settings.limits_of_user(name),
                Tenant::Account(name) => settings.limits_of_account(name),
            };
            let (tenant, usage) = (tenant.clone(), Usage::default());
            self.records.push(Record {
                tenant,
                limits,
                registered: 0,
                jobs: 0,
                held: Amounts::default(),
                usage,
            });
            TenantId(NonZeroU32::MIN.saturating_add(self.records.len() as u32 - 1))
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = TenantId> {
        self.ids.values().copied()
    }

    pub fn name(&self, id: TenantId) -> &Name {
        let (Tenant::User(name) | Tenant::Account(name)) = &self.record(id).tenant;
        name
    }

    /// Whether its limits allow one more job with `gpus`.
    pub fn may_add(&self, id: TenantId, gpus: Gpus) -> bool {
        let Record { limits, jobs, held, .. } = self.record(id);
        limits.jobs.is_none_or(|most| *jobs < most)
            && limits.gpus.is_none_or(|most| held.gpus + gpus <= most)
    }

    pub fn describe_limit(&self, id: TenantId) -> String {
        let Record { tenant, limits, jobs, held: Amounts { gpus, .. }, .. } = self.record(id);
        let who = match tenant {
            Tenant::User(name) => format!("user {name}"),
            Tenant::Account(name) => format!("account {name}"),
        };
        match (limits.jobs, limits.gpus) {
            (Some(most), _) if *jobs >= most => {
                format!("{who} is at its limit of {most} running jobs")
            }
            (_, most) => {
                format!("{who} holds {gpus} GPUs of its limit of {}", most.unwrap_or_default())
            }
        }
    }

    pub fn held(&self, id: TenantId) -> Amounts {
        self.record(id).held
    }

    /// How many have ever had a job, up to two. Users sort before accounts.
    pub fn user_count(&self) -> usize {
        self.ids.keys().take(2).filter(|tenant| matches!(tenant, Tenant::User(_))).count()
    }

    pub fn registered(&mut self, id: TenantId) -> &mut u32 {
        &mut self.records[id.index()].registered
    }

    pub fn count_in(&mut self, id: TenantId, size: Amounts) {
        let record = &mut self.records[id.index()];
        (record.jobs, record.held) = (record.jobs + 1, record.held + size);
    }

    pub fn count_out(&mut self, id: TenantId, size: Amounts) {
        let record = &mut self.records[id.index()];
        (record.jobs, record.held) = (record.jobs - 1, record.held - size);
    }

    /// From `now`, it uses the fraction `by` more of the cluster.
    pub fn charge(&mut self, id: TenantId, now: Time, by: f64) {
        let record = &mut self.records[id.index()];
        record.usage.change_rate(now, by, self.half_life);
        if matches!(record.tenant, Tenant::User(_)) {
            self.everyone.change_rate(now, by, self.half_life);
        }
    }

    /// Its part of everyone's recent usage, from 0 to 1.
    pub fn share(&self, id: TenantId, now: Time) -> f64 {
        let average = |usage: &Usage| usage.average_at(now + LOOK_AHEAD, self.half_life);
        (average(&self.record(id).usage) / average(&self.everyone).max(1e-12)).min(1.0)
    }

    pub fn usage(&self, id: TenantId) -> (&Tenant, Usage) {
        (&self.record(id).tenant, self.record(id).usage)
    }

    /// Takes up a stored usage, before any job is charged.
    pub fn restore(&mut self, id: TenantId, now: Time, stored: Usage) {
        let average = stored.average_at(now, self.half_life);
        let record = &mut self.records[id.index()];
        record.usage = Usage { average, at: now, rate: 0.0 };
        if matches!(record.tenant, Tenant::User(_)) {
            self.everyone = Usage { average: self.everyone.average + average, at: now, rate: 0.0 };
        }
    }

    fn record(&self, id: TenantId) -> &Record {
        &self.records[id.index()]
    }
}
