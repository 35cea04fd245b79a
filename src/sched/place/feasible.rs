//! Whether a job fits at all, in the present or in some other state of the cluster.

use super::candidate::{NodeCandidate, NodeFilter};
use super::gpu_choice::offer_cards;
use crate::model::{Lease, Memory, NodeId};
use crate::sched::state::{CapacityView, Cluster, PoolId, PoolPolicy, SchedState, Shape};

/// Whether there is room for a job of this shape now, reservations aside.
pub fn fits_now(state: &SchedState, shape: &Shape, pool_policy: PoolPolicy) -> bool {
    let pooled = most_pooled_now(state, shape, pool_policy);
    let nodes = state.capacity().nodes_with(shape.least(pooled));
    fits(state.cluster(), state.free(), shape, NodeFilter::any(pooled), nodes)
}

/// As much pooled memory as the job may take on a node, and as some pool has free.
pub(super) fn most_pooled_now(
    state: &SchedState,
    shape: &Shape,
    pool_policy: PoolPolicy,
) -> Memory {
    let allowed = shape.most_pooled(pool_policy);
    let mut most_free = Memory::ZERO;
    for pool in state.cluster().pool_ids() {
        if most_free >= allowed {
            break;
        }
        most_free = most_free.max(state.pool_free(pool));
    }
    most_free.min(allowed)
}

/// Whether one of the shape's leases fits on `node`.
pub fn hosts(
    cluster: &Cluster,
    capacity: &impl CapacityView,
    shape: &Shape,
    filter: NodeFilter,
    node: NodeId,
) -> bool {
    match pool_need_on(cluster, capacity, shape, &filter, node) {
        None => false,
        Some(Memory::ZERO) => true,
        Some(need) => {
            cluster.node(node).pool.is_some_and(|pool| pool_has(cluster, capacity, pool, need))
        }
    }
}

/// A lease that the shape could have on `node`, supposing that its pool has as much as the filter allows.
pub fn lease_on(
    cluster: &Cluster,
    capacity: &impl CapacityView,
    shape: &Shape,
    filter: NodeFilter,
    node: NodeId,
) -> Option<Lease> {
    capacity.with_free(node, |free| {
        let candidate = NodeCandidate::new(cluster, shape, node, free, &filter)
            .filter(NodeCandidate::has_room)?;
        let mut lease = None;
        offer_cards(&candidate, false, |cards| {
            lease = Some(candidate.lease(node, cards, candidate.pool_need()));
            true
        });
        lease
    })
}

/// Whether all of the shape's leases fit among `nodes`.
pub fn fits(
    cluster: &Cluster,
    capacity: &impl CapacityView,
    shape: &Shape,
    filter: NodeFilter,
    mut nodes: impl Iterator<Item = NodeId> + Clone,
) -> bool {
    if shape.request.nodes == 1 {
        return nodes.any(|node| hosts(cluster, capacity, shape, filter, node));
    }
    shape.models.iter().any(|model| {
        let filter = NodeFilter { model: model.as_ref(), ..filter };
        fits_several(cluster, capacity, shape, &filter, nodes.clone())
    })
}

fn fits_several(
    cluster: &Cluster,
    capacity: &impl CapacityView,
    shape: &Shape,
    filter: &NodeFilter,
    nodes: impl Iterator<Item = NodeId>,
) -> bool {
    let mut wanted = shape.request.nodes as usize;
    let mut needing_a_pool = Vec::new();
    for node in nodes {
        match pool_need_on(cluster, capacity, shape, filter, node) {
            None => {}
            Some(Memory::ZERO) if wanted == 1 => return true,
            Some(Memory::ZERO) => wanted -= 1,
            Some(need) => needing_a_pool.push((need, node)),
        }
    }
    // A pool serves the most nodes if those that need least of it come first.
    needing_a_pool.sort_unstable();
    let mut drawn = vec![Memory::ZERO; cluster.pools().len()];
    let mut served = 0;
    for (need, node) in needing_a_pool {
        if let Some(pool) = cluster.node(node).pool
            && pool_has(cluster, capacity, pool, drawn[pool.0] + need)
        {
            drawn[pool.0] += need;
            served += 1;
        }
    }
    served >= wanted
}

/// What one of the shape's leases would need from the pool, if it fits on `node`.
#[inline]
fn pool_need_on(
    cluster: &Cluster,
    capacity: &impl CapacityView,
    shape: &Shape,
    filter: &NodeFilter,
    node: NodeId,
) -> Option<Memory> {
    capacity.with_free(node, |free| {
        let candidate = NodeCandidate::new(cluster, shape, node, free, filter)?;
        candidate.has_room().then(|| candidate.pool_need())
    })
}

fn pool_has(cluster: &Cluster, capacity: &impl CapacityView, pool: PoolId, amount: Memory) -> bool {
    capacity.pool_used(pool) + amount <= cluster.pool(pool).size
}
