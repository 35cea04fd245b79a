//! What attempts hold at this moment.
//!
//! The scheduler's state runs ahead of this. It gives a preempted job's leases to the next job at
//! once, while the old processes are still exiting. A launch must fit here too, which is why nothing
//! is ever leased twice.

use crate::model::{JobId, Lease, NodeId};
use crate::sched::{Cluster, FreeResources};

#[derive(Clone, Default)]
pub struct ActiveLeases {
    free: FreeResources,
    /// By node id, the jobs whose attempts hold a lease there, sorted.
    holders: Vec<Vec<JobId>>,
    /// The nominated jobs, in the order of their nomination.
    awaiting_launch: Vec<JobId>,
}

impl ActiveLeases {
    pub fn free(&self) -> &FreeResources {
        &self.free
    }

    pub fn holders_on(&self, node: NodeId) -> &[JobId] {
        &self.holders[node.index()]
    }

    /// Takes up the definition of a node that is new or idle.
    pub fn reset_node(&mut self, cluster: &Cluster, node: NodeId) {
        self.free.reset(cluster, node);
        self.holders.resize_with(cluster.len(), Vec::new);
    }

    pub fn hold(&mut self, cluster: &Cluster, job: JobId, leases: &[Lease]) {
        self.free.take(cluster, leases);
        for lease in leases {
            let holders = &mut self.holders[lease.node.index()];
            holders.insert(holders.partition_point(|&other| other < job), job);
        }
    }

    pub fn release(&mut self, cluster: &Cluster, job: JobId, leases: &[Lease]) {
        self.free.give(cluster, leases);
        for lease in leases {
            let holders = &mut self.holders[lease.node.index()];
            if let Ok(position) = holders.binary_search(&job) {
                holders.remove(position);
            }
        }
    }

    pub fn await_launch(&mut self, job: JobId) {
        self.awaiting_launch.push(job);
    }

    /// Takes the list of nominated jobs. Those that cannot be launched yet are to be put back.
    pub fn take_awaiting_launch(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.awaiting_launch)
    }

    pub fn put_back_awaiting_launch(&mut self, jobs: Vec<JobId>) {
        self.awaiting_launch = jobs;
    }
}
