//! EASY reservations: the earliest moment at which a blocked job will fit, and what may start
//! before it without delaying it.
//!
//! A reservation names no cards. It holds for as long as the job would still fit somewhere then.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::assignments::{EndOrder, ExpectedEnd};
use super::cluster::PoolId;
use super::free::{CapacityView, FreeOnNode, pool_use};
use super::job_info::JobInfo;
use super::place::{fits, hosts};
use super::state::SchedState;
use crate::model::{JobId, Lease, Memory, NodeId, Time};

#[derive(Debug, Clone)]
pub struct BackfillReservation {
    pub info: JobInfo,
    /// A job that ends by this time cannot delay it. If it waits for a job with no limit, this
    /// is a horizon, `assumed_time` from now, which bounds what backfill can cost it.
    pub at: Time,
    /// The last holder that it waits for.
    through: EndOrder,
    /// Every node that may have room for one of its leases then. Sorted.
    hosts: SmallVec<[NodeId; 4]>,
}

impl BackfillReservation {
    /// Absent if the job would not fit even when every holder has gone, as when nodes are down.
    pub fn earliest(state: &SchedState, info: &JobInfo, now: Time) -> Option<Self> {
        let (cluster, shape) = (&state.cluster, state.shape(info));
        let mut future = Releasing { state, nodes: Default::default(), freed: Default::default() };
        let pooled = shape.most_pooled(info.pool_policy);
        let roomy = state.capacity.nodes_with(shape.least(pooled));
        let mut found = Self {
            info: *info,
            at: now,
            through: EndOrder::of(ExpectedEnd::At(now), JobId::MAX),
            hosts: roomy.filter(|&node| hosts(cluster, &future, shape, pooled, node)).collect(),
        };
        let mut assignments = state.assignments.iter().peekable();
        loop {
            while let Some(assignment) = assignments.next_if(|h| h.position() <= found.through) {
                for lease in &assignment.allocation {
                    for &node in future.release(info, lease) {
                        if let Err(at) = found.hosts.binary_search(&node)
                            && cluster.node(node).open
                            && hosts(cluster, &future, shape, pooled, node)
                        {
                            found.hosts.insert(at, node);
                        }
                    }
                }
            }
            let enough = found.hosts.len() >= shape.request.nodes as usize;
            if enough && fits(cluster, &future, shape, pooled, found.unbooked_hosts(state, &[])) {
                return Some(found);
            }
            let unbooked = state
                .advance_reservations()
                .iter()
                .map(|reservation| reservation.until)
                .filter(|&until| until > found.at)
                .min();
            let known = |time| (time, EndOrder::of(ExpectedEnd::At(time), JobId::MAX));
            (found.at, found.through) =
                match (assignments.peek().map(|next| next.position()), unbooked) {
                    (next, Some(time))
                        if found.start().is_some()
                            && next.is_none_or(|next| next.end() > ExpectedEnd::At(time)) =>
                    {
                        known(time)
                    }
                    (Some(next), _) => match next.end() {
                        ExpectedEnd::At(time) => known(time),
                        ExpectedEnd::Unknown { .. } => (now + state.settings.assumed_time, next),
                    },
                    (None, time) => (time?, found.through),
                };
        }
    }

    fn unbooked_hosts(
        &self,
        state: &SchedState,
        beside: &[Lease],
    ) -> impl Iterator<Item = NodeId> + Clone {
        let free = move |&node: &NodeId| {
            state.advance_reservations().is_empty()
                || state.bars(&self.info, node, self.at, beside).is_none()
        };
        self.hosts.iter().copied().filter(free)
    }

    /// When the job will start at the latest, if that is known.
    pub fn start(&self) -> Option<Time> {
        matches!(self.through.end(), ExpectedEnd::At(_)).then_some(self.at)
    }

    /// A holder has been lifted from `leases`, which may open other nodes to the job.
    pub fn widen(&mut self, state: &SchedState, leases: &[Lease]) {
        for &node in leases.iter().flat_map(|lease| affected(state, lease)) {
            if let Err(at) = self.hosts.binary_search(&node)
                && state.cluster.node(node).open
                && state.shape(&self.info).fits[state.cluster.node(node).class].is_some()
            {
                self.hosts.insert(at, node);
            }
        }
    }

    /// Whether the job still fits at its time.
    pub fn holds(&self, state: &SchedState) -> bool {
        self.holds_beside(state, &[])
    }

    /// Whether `leases`, held until `end`, cannot delay the job.
    pub fn allows(&self, state: &SchedState, leases: &[Lease], end: ExpectedEnd) -> bool {
        let may_spill = state.shape(&self.info).most_pooled(self.info.pool_policy) > Memory::ZERO;
        let matters = |lease: &Lease| {
            (may_spill && lease.pool_memory > Memory::ZERO)
                || self.hosts.binary_search(&lease.node).is_ok()
        };
        end.latest() <= self.at || !leases.iter().any(matters) || self.holds_beside(state, leases)
    }

    fn holds_beside(&self, state: &SchedState, extra: &[Lease]) -> bool {
        let then = AtShadowTime { state, through: self.through, extra };
        let shape = state.shape(&self.info);
        fits(
            &state.cluster,
            &then,
            shape,
            shape.most_pooled(self.info.pool_policy),
            self.unbooked_hosts(state, extra),
        )
    }
}

/// The nodes that have more room once the lease is gone.
fn affected<'a>(state: &'a SchedState, lease: &'a Lease) -> &'a [NodeId] {
    let pool = state.cluster.node(lease.node).pool.filter(|_| lease.pool_memory > Memory::ZERO);
    pool.map_or(std::slice::from_ref(&lease.node), |pool| &state.cluster.pool(pool).nodes)
}

/// The board as its holders leave, one by one.
struct Releasing<'a> {
    state: &'a SchedState,
    nodes: FxHashMap<NodeId, FreeOnNode>,
    freed: FxHashMap<PoolId, Memory>,
}

impl<'a> Releasing<'a> {
    /// Returns the nodes on which `waiter` may now fit.
    fn release(&mut self, waiter: &JobInfo, lease: &'a Lease) -> &'a [NodeId] {
        let (state, cluster) = (self.state, &self.state.cluster);
        let node = cluster.node(lease.node);
        let usable = state.shape(waiter).fits[node.class].is_some();
        if usable {
            let free = self
                .nodes
                .entry(lease.node)
                .or_insert_with(|| state.free_resources().node(lease.node).clone());
            free.give(cluster.class_of(lease.node), lease);
        }
        if let Some(pool) = node.pool.filter(|_| lease.pool_memory > Memory::ZERO) {
            *self.freed.entry(pool).or_default() += lease.pool_memory;
        }
        match state.shape(waiter).most_pooled(waiter.pool_policy) {
            Memory::ZERO => std::slice::from_ref(&lease.node),
            _ => affected(state, lease),
        }
    }
}

impl CapacityView for Releasing<'_> {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&FreeOnNode) -> T) -> T {
        look(self.nodes.get(&node).unwrap_or_else(|| self.state.free_resources().node(node)))
    }

    fn pool_used(&self, pool: PoolId) -> Memory {
        self.state.free_resources().pool_used(pool)
            - self.freed.get(&pool).copied().unwrap_or_default()
    }
}

/// The board once the holders up to `through` have left, with `extra` leases taken.
struct AtShadowTime<'a> {
    state: &'a SchedState,
    through: EndOrder,
    extra: &'a [Lease],
}

impl AtShadowTime<'_> {
    fn gone_from(&self, node: NodeId) -> impl Iterator<Item = &Lease> {
        let assignments = self.state.assignments.on_through(node, self.through);
        assignments.filter_map(move |assignment| {
            assignment.allocation.iter().find(|lease| lease.node == node)
        })
    }
}

impl CapacityView for AtShadowTime<'_> {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&FreeOnNode) -> T) -> T {
        let class = self.state.cluster.class_of(node);
        let mut free = self.state.free_resources().node(node).clone();
        self.extra
            .iter()
            .filter(|lease| lease.node == node)
            .for_each(|lease| free.take(class, lease));
        self.gone_from(node).for_each(|lease| free.give(class, lease));
        look(&free)
    }

    fn pool_used(&self, pool: PoolId) -> Memory {
        let cluster = &self.state.cluster;
        let gone = cluster.pool(pool).nodes.iter().flat_map(|&node| self.gone_from(node));
        let used =
            self.state.free_resources().pool_used(pool) + pool_use(cluster, pool, self.extra);
        used - gone.map(|lease| lease.pool_memory).sum()
    }
}
