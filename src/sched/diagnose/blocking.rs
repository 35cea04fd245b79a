//! What stands in a waiting job's way at this moment.

use crate::model::{AdvanceReservation, Memory, NodeId, Time};
use crate::sched::place::{NodeFilter, fits, fits_now, hosts};
use crate::sched::reserve::advance;
use crate::sched::state::{
    EmptyCluster, JobInfo, LimitCheck, LimitReached, PoolPolicy, SchedState,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockingResource {
    Gpus,
    Memory,
    Cores,
    /// The cluster has enough free in all, but not together where the job could use it.
    Together,
    /// The job would fit if it took memory from a pool.
    LocalMemory,
}

/// Absent if the job fits in local memory, or can only ever run on a pool and fits there.
pub fn blocking_resource(state: &SchedState, job: &JobInfo) -> Option<BlockingResource> {
    let shape = state.shape(job);
    if fits_now(state, shape, PoolPolicy::AS_NEEDED) {
        let fits_locally = fits_now(state, shape, PoolPolicy::NEVER);
        return (!fits_locally).then_some(BlockingResource::LocalMemory);
    }
    let wanted = shape.least_per_node.times(shape.request.nodes);
    let mut free = state.capacity().total_free();
    if shape.request.pool_memory {
        free.memory += state.cluster().pool_ids().map(|pool| state.pool_free(pool)).sum::<Memory>();
    }
    Some(if free.gpus < wanted.gpus {
        BlockingResource::Gpus
    } else if free.memory < wanted.memory {
        BlockingResource::Memory
    } else if free.cores < wanted.cores {
        BlockingResource::Cores
    } else {
        BlockingResource::Together
    })
}

/// Whether the job would fit if the nodes that take work were idle.
pub fn fits_open_nodes(state: &SchedState, job: &JobInfo) -> bool {
    let cluster = state.cluster();
    let shape = state.shape(job);
    let open = cluster.members().filter(|&node| cluster.node(node).open);
    fits(
        cluster,
        &EmptyCluster(cluster),
        shape,
        NodeFilter::any(shape.most_pooled(job.pool_policy)),
        open,
    )
}

/// The limit that keeps the job from starting at all, or from all the room that there is for it.
pub fn limit_reached(state: &SchedState, job: &JobInfo, now: Time) -> Option<LimitReached> {
    let limits = LimitCheck { state, job, now };
    if !limits.allows_start() || !limits.depends_on_gpu_type() {
        return limits.reached();
    }
    let shape = state.shape(job);
    let (allowed, barred): (Vec<_>, Vec<_>) =
        nodes_with_room(state, job).partition(|&node| limits.allows_node(node));
    let wanted = shape.request.nodes as usize;
    if allowed.len() >= wanted || allowed.len() + barred.len() < wanted {
        return None;
    }
    limits.reached_on(*barred.first()?)
}

fn nodes_with_room(state: &SchedState, job: &JobInfo) -> impl Iterator<Item = NodeId> {
    let shape = state.shape(job);
    let nodes = state.capacity().nodes_with(shape.least(shape.poolable));
    nodes.filter(move |&node| {
        hosts(state.cluster(), state.free(), shape, NodeFilter::any(shape.poolable), node)
    })
}

/// An advance reservation without which the job would have room now, and the node with that room.
pub fn barred_by_advance_reservation<'a>(
    state: &'a SchedState,
    job: &JobInfo,
    now: Time,
) -> Option<(NodeId, &'a AdvanceReservation)> {
    if state.advance_reservations().is_empty() {
        return None;
    }
    let mut wanted = state.shape(job).request.nodes;
    let mut first_barred = None;
    for node in nodes_with_room(state, job) {
        match advance::barring(state, job, node, now, &[]) {
            Some(reservation) => first_barred = first_barred.or(Some((node, reservation))),
            None if wanted == 1 => return None,
            None => wanted -= 1,
        }
    }
    first_barred
}

/// Whether the two jobs could want the same hardware.
pub fn compete(state: &SchedState, a: &JobInfo, b: &JobInfo) -> bool {
    state.shape(a).footprint.meets(state.shape(b).footprint)
}
