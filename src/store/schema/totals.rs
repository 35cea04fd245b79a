//! The cluster's counters, and each user's and account's decayed usage.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Time};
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
}

impl From<sched::Tenant> for Tenant {
    fn from(tenant: sched::Tenant) -> Self {
        match tenant {
            sched::Tenant::User(name) => Self::User(name),
            sched::Tenant::Account(name) => Self::Account(name),
        }
    }
}

impl From<Tenant> for sched::Tenant {
    fn from(tenant: Tenant) -> Self {
        match tenant {
            Tenant::User(name) => Self::User(name),
            Tenant::Account(name) => Self::Account(name),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Usage {
    average: f64,
    at: Time,
}

impl From<sched::Usage> for Usage {
    fn from(usage: sched::Usage) -> Self {
        Self { average: usage.average, at: usage.at }
    }
}

impl From<Usage> for sched::Usage {
    fn from(usage: Usage) -> Self {
        Self::recorded(usage.average, usage.at)
    }
}
