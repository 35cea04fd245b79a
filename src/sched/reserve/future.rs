//! What will be free once some of the running jobs have ended.

use rustc_hash::FxHashMap;

use crate::model::{Lease, Memory, NodeId};
use crate::sched::state::{
    Assignment, CapacityView, EndOrder, FreeOnNode, JobInfo, PoolId, Precedence, SchedState, Shape,
    pool_use,
};

/// The cluster as its leases are released one by one, for a job that waits for room.
pub struct Releasing<'a> {
    state: &'a SchedState,
    waiting: &'a Shape,
    /// What is free on the nodes that have had a lease released, and that the job could use.
    nodes: FxHashMap<NodeId, FreeOnNode>,
    freed_in_pools: FxHashMap<PoolId, Memory>,
}

impl<'a> Releasing<'a> {
    pub fn new(state: &'a SchedState, waiting: &'a Shape) -> Self {
        Self { state, waiting, nodes: FxHashMap::default(), freed_in_pools: FxHashMap::default() }
    }

    pub fn release(&mut self, lease: &Lease) {
        let cluster = self.state.cluster();
        if self.waiting.demand_on(cluster, lease.node).is_some() {
            let free_now = self.state.free().node(lease.node);
            let free = self.nodes.entry(lease.node).or_insert_with(|| free_now.clone());
            free.give(cluster.class_of(lease.node), lease);
        }
        if let Some(pool) = cluster.node(lease.node).pool
            && lease.pool_memory > Memory::ZERO
        {
            *self.freed_in_pools.entry(pool).or_default() += lease.pool_memory;
        }
    }
}

impl CapacityView for Releasing<'_> {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&FreeOnNode) -> T) -> T {
        look(self.nodes.get(&node).unwrap_or_else(|| self.state.free().node(node)))
    }

    fn pool_used(&self, pool: PoolId) -> Memory {
        let freed = self.freed_in_pools.get(&pool).copied().unwrap_or_default();
        self.state.free().pool_in_use(pool) - freed
    }
}

/// The cluster at a reservation's shadow time: the assignments up to `through` have ended, and
/// `extra` leases have been taken.
pub struct AtShadowTime<'a> {
    pub state: &'a SchedState,
    pub through: EndOrder,
    /// The job for which those that must yield to it have been preempted, if there is one.
    pub preempting_for: Option<&'a JobInfo>,
    pub extra: &'a [Lease],
}

impl AtShadowTime<'_> {
    fn released_on(&self, node: NodeId) -> impl Iterator<Item = &Lease> {
        let ended = self.state.assignments().on_through(node, self.through);
        let preempted =
            self.preempting_for.into_iter().flat_map(move |job| yielding_to(self.state, job, node));
        let preempted = preempted.filter(|assignment| assignment.end_order() > self.through);
        ended.chain(preempted).filter_map(move |assignment| assignment.lease_on(node))
    }
}

impl CapacityView for AtShadowTime<'_> {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&FreeOnNode) -> T) -> T {
        let class = self.state.cluster().class_of(node);
        let mut free = self.state.free().node(node).clone();
        for lease in self.released_on(node) {
            free.give(class, lease);
        }
        for lease in self.extra.iter().filter(|lease| lease.node == node) {
            free.take(class, lease);
        }
        look(&free)
    }

    fn pool_used(&self, pool: PoolId) -> Memory {
        let cluster = self.state.cluster();
        let used = self.state.free().pool_in_use(pool) + pool_use(cluster, pool, self.extra);
        let released = cluster.pool(pool).nodes.iter().flat_map(|&node| self.released_on(node));
        used - released.map(|lease| lease.pool_memory).sum()
    }
}

/// The jobs on the node that must give way to `job`.
pub fn yielding_to<'a>(
    state: &'a SchedState,
    job: &'a JobInfo,
    node: NodeId,
) -> impl Iterator<Item = &'a Assignment> {
    let preemptible = state.assignments().preemptible_on(node);
    preemptible
        .filter(move |holder| Precedence::between(state, holder, node, job) == Precedence::Waiting)
}
