//! Small pieces that several explanations share.

use crate::model::Gpus;
use crate::sched::{LimitReached, Tenant};

/// Reads as `1 GPU` or `0.5 GPUs`.
pub fn gpus(amount: Gpus) -> String {
    if amount == Gpus::ONE { "1 GPU".into() } else { format!("{amount} GPUs") }
}

/// Reads as `user NAME` or `account NAME`.
pub fn tenant(tenant: &Tenant) -> String {
    match tenant {
        Tenant::User(name) => format!("user {name}"),
        Tenant::Account(name) => format!("account {name}"),
    }
}

pub fn limit(reached: &LimitReached) -> String {
    match reached {
        LimitReached::RunningJobs { tenant, most } => {
            format!("{} is at its limit of {most} running jobs", self::tenant(tenant))
        }
        LimitReached::Gpus { tenant, held, most } => {
            format!("{} holds {held} GPUs of its limit of {most}", self::tenant(tenant))
        }
    }
}
