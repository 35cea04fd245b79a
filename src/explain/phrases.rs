//! Small pieces that several explanations share.

use crate::model::{Gpus, Job, Label};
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
        Tenant::User(name) | Tenant::Association { user: name, .. } => format!("user {name}"),
        Tenant::Account(name) => format!("account {name}"),
    }
}

/// Reads as ` in QoS NAME`, or is empty.
pub fn in_class(class: Option<&Label>) -> String {
    class.map(|class| format!(" in QoS {class}")).unwrap_or_default()
}

pub fn limit(reached: &LimitReached) -> String {
    match reached {
        LimitReached::RunningJobs { tenant, class, most } => {
            let class = in_class(class.as_ref());
            format!("{} is at its limit of {most} running jobs{class}", self::tenant(tenant))
        }
        LimitReached::Gpus { tenant, class, held, most } => {
            let class = in_class(class.as_ref());
            format!("{} holds {held} GPUs of its limit of {most}{class}", self::tenant(tenant))
        }
        LimitReached::GpusOfType { tenant, gpu_type, held, most } => {
            format!("{} holds {held} {gpu_type} GPUs of its limit of {most}", self::tenant(tenant))
        }
        LimitReached::Budget { tenant, needed, left, most, .. } => format!(
            "the budget of {} has {left} of its {most} GPU-hours left, and this job may take {needed}",
            self::tenant(tenant)
        ),
    }
}
