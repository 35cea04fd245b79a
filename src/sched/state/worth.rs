//! How much of the cluster a job takes, as one number.
//!
//! The unit is a GPU, or a core in a cluster that has no GPUs. A job is counted for the largest part
//! of its node that it takes of any resource. So a job of one GPU that takes all of a node's memory
//! counts for all of that node's GPUs, since nobody else can use them.

use super::amounts::Amounts;
use super::cluster::{Cluster, NodeClass};
use super::job_info::JobInfo;
use crate::model::{Gpus, Lease, Settings};

pub fn of_cluster(cluster: &Cluster) -> f64 {
    let size = cluster.size();
    let units = if size.gpus > Gpus::ZERO { size.gpus.as_f64() } else { size.cores.as_f64() };
    units.max(1.0)
}

/// What it is to take these amounts of a node of `class`, whatever the types of its GPUs.
pub fn width_on(cluster: &Cluster, class: &NodeClass, taken: Amounts) -> f64 {
    let of_node = of_node_without_gpus(cluster, class).unwrap_or(class.gpus().as_f64());
    taken.gpus.as_f64().max(of_node * part_by_cores_or_memory(class, taken))
}

/// What the leases count for in usage, with each GPU at its type's cost.
pub fn of_leases(cluster: &Cluster, settings: &Settings, leases: &[Lease]) -> f64 {
    let of_lease = |lease: &Lease| {
        let class = cluster.class_of(lease.node);
        let of_node = of_node_without_gpus(cluster, class).unwrap_or_else(|| {
            let groups = class.groups.iter();
            groups.map(|group| settings.cost_of(&group.kind) * group.cards.len() as f64).sum()
        });
        let taken = Amounts::of(std::slice::from_ref(lease));
        cost_of_cards(settings, lease).max(of_node * part_by_cores_or_memory(class, taken))
    };
    leases.iter().map(of_lease).sum()
}

/// What the job's GPUs alone count for in a budget.
pub fn weighted_gpus(settings: &Settings, job: &JobInfo, leases: &[Lease]) -> f64 {
    let cost: f64 = leases.iter().map(|lease| cost_of_cards(settings, lease)).sum();
    cost * job.usage_factor(settings)
}

fn cost_of_cards(settings: &Settings, lease: &Lease) -> f64 {
    lease.gpus.iter().map(|share| settings.cost_of(&share.kind) * share.amount().as_f64()).sum()
}

/// Such a node is worth its part of the cluster's cores. Absent for one that has GPUs.
fn of_node_without_gpus(cluster: &Cluster, class: &NodeClass) -> Option<f64> {
    let part_of_cores = || class.cores.0 as f64 / cluster.size().cores.0.max(1) as f64;
    class.groups.is_empty().then(|| part_of_cores() * of_cluster(cluster))
}

fn part_by_cores_or_memory(class: &NodeClass, taken: Amounts) -> f64 {
    let whole = Amounts { cores: class.cores, memory: class.memory, gpus: class.gpus() };
    Amounts { gpus: Gpus::ZERO, ..taken }.dominant_share(whole).min(1.0)
}
