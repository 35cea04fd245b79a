//! The GPU time that putting a job on a node would keep from others.

use super::candidate::NodeCandidate;
use crate::model::{Cores, Gpus, Memory, Millis, NodeId, Time};
use crate::sched::state::SchedState;

/// How much of the time we suppose that some job wants the whole of a node.
const WHOLE_NODE_DEMAND: f64 = 0.03;

/// For a lease that is held from `now` for `length`.
#[inline]
pub fn wasted_gpu_seconds(
    state: &SchedState,
    node: NodeId,
    candidate: &NodeCandidate,
    now: Time,
    length: Millis,
) -> u64 {
    let NodeCandidate { class, demand, free, .. } = *candidate;
    if class.groups.is_empty() {
        return 0;
    }
    // A free GPU is stranded without its share of cores and memory: the share on this node or in
    // the whole cluster, whichever is less.
    let cluster = state.cluster().size();
    let ratio = |gpus: Gpus, other: u64| gpus.as_f64() / other.max(1) as f64;
    let gpus_per_core =
        ratio(class.gpus(), class.cores.0).max(ratio(cluster.gpus, cluster.cores.0));
    let gpus_per_mib =
        ratio(class.gpus(), class.memory.0).max(ratio(cluster.gpus, cluster.memory.0));
    let stranded = |gpus: Gpus, cores: Cores, memory: Memory| {
        let served = (cores.0 as f64 * gpus_per_core).min(memory.0 as f64 * gpus_per_mib);
        (gpus.as_f64() - served).max(0.0)
    };
    let before = stranded(free.gpus, free.cores, free.memory);
    let after = stranded(
        free.gpus - candidate.shape.gpus(),
        free.cores - demand.cores,
        free.memory - demand.memory,
    );
    let by_stranding = (after - before).max(0.0) * length.seconds();

    // A job that needs the whole node must wait for the last job on it.
    let empty_at = state.assignments().last_end_on(node).map_or(now, |end| end.latest().max(now));
    let delay = (now + length - empty_at).max(Millis::ZERO);
    let by_delay = WHOLE_NODE_DEMAND * class.gpus().as_f64() * delay.seconds();
    (by_stranding + by_delay) as u64
}
