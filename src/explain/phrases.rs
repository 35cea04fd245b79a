//! Small pieces that several explanations share.

use crate::model::{Gpus, Job};
use crate::sched::{LimitReached, Tenant};

/// How many items a sentence lists before it counts the rest.
pub const MAX_LISTED: usize = 4;

/// Reads as `a, b and c`, or `a, b, c, d and 7 more`.
pub fn listed(mut items: impl Iterator<Item = String>) -> String {
    let mut named: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    let more = items.count();
    if more > 0 {
        named.push(format!("{more} more"));
    }
    match named.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => named.concat(),
    }
}

/// The job's dependency, in Slurm's syntax.
pub fn dependency(job: &Job) -> String {
    job.dependency.as_ref().map(ToString::to_string).unwrap_or_default()
}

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
