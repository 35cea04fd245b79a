//! The cluster's counters, and each tenant's usage.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{GpuHours, Name, Time};
use crate::{engine, sched};

/// Written with every commit.
#[derive(Default, Serialize, Deserialize)]
pub struct Meta {
    pub counters: Counters,
    pub time: Time,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Counters {
    jobs: u64,
    cycles: u64,
    chains: u64,
    moves: u64,
    preemptions: u64,
    #[serde(default)]
    promotions: u64,
}

impl From<engine::Counters> for Counters {
    fn from(counters: engine::Counters) -> Self {
        let engine::Counters { jobs, cycles, chains, moves, preemptions, promotions } = counters;
        Self { jobs, cycles, chains, moves, preemptions, promotions }
    }
}

impl From<Counters> for engine::Counters {
    fn from(counters: Counters) -> Self {
        let Counters { jobs, cycles, chains, moves, preemptions, promotions } = counters;
        Self { jobs, cycles, chains, moves, preemptions, promotions }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Tenant {
    User(Name),
    Account(Name),
    Association { account: Name, user: Name },
}

impl From<sched::Tenant> for Tenant {
    fn from(tenant: sched::Tenant) -> Self {
        match tenant {
            sched::Tenant::User(name) => Self::User(name),
            sched::Tenant::Account(name) => Self::Account(name),
            sched::Tenant::Association { account, user } => Self::Association { account, user },
        }
    }
}

impl From<Tenant> for sched::Tenant {
    fn from(tenant: Tenant) -> Self {
        match tenant {
            Tenant::User(name) => Self::User(name),
            Tenant::Account(name) => Self::Account(name),
            Tenant::Association { account, user } => Self::Association { account, user },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Usage {
    average: f64,
    at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    spending: Spending,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Spending {
    gpu_hours: f64,
    from: Time,
    until: Time,
}

impl From<sched::Usage> for Usage {
    fn from(usage: sched::Usage) -> Self {
        let sched::Spending { gpu_hours, from, until } = usage.spending;
        let spending = Spending { gpu_hours: gpu_hours.0, from, until };
        Self { average: usage.average, at: usage.at, spending }
    }
}

impl From<Usage> for sched::Usage {
    fn from(usage: Usage) -> Self {
        let Spending { gpu_hours, from, until } = usage.spending;
        let spending = sched::Spending { gpu_hours: GpuHours(gpu_hours), from, until };
        Self::recorded(usage.average, usage.at, spending)
    }
}
