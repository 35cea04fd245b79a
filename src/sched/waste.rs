//! The GPU time that putting a job on a node would keep from others.

use super::shape::ClassDemand;
use super::state::SchedState;
use crate::model::{Cores, Gpus, Memory, Millis, NodeId, Time};

/// How much of the time we suppose that some job wants the whole of a node.
const WHOLE_NODE_DEMAND: f64 = 0.03;

/// In GPU-seconds, for a lease of `fit` and `gpus` that is held from `now` for `length`.
#[inline]
pub fn waste(
    state: &SchedState,
    node: NodeId,
    fit: &ClassDemand,
    gpus: Gpus,
    now: Time,
    length: Millis,
) -> u64 {
    let (class, free, all) =
        (state.cluster.class_of(node), state.free_resources().node(node), state.size);
    if class.groups.is_empty() {
        return 0;
    }
    // A free GPU is stranded without its share of cores and memory: the share on this node or in
    // the whole cluster, whichever is less.
    let gpus_per = |here: u64, in_all: u64| {
        let ratio = |gpus: Gpus, of: u64| gpus.as_f64() / of.max(1) as f64;
        ratio(class.gpus(), here).max(ratio(all.gpus, in_all))
    };
    let per_core = gpus_per(class.cores.0, all.cores.0);
    let per_mib = gpus_per(class.memory.0, all.memory.0);
    let stranded = |gpus: Gpus, cores: Cores, memory: Memory| {
        let served = (cores.0 as f64 * per_core).min(memory.0 as f64 * per_mib);
        (gpus.as_f64() - served).max(0.0)
    };
    let before = stranded(free.gpus, free.cores, free.memory);
    let after = stranded(free.gpus - gpus, free.cores - fit.cores, free.memory - fit.memory);

    // A job that needs the whole node must wait for the last job on it.
    let empty_at = state.assignments.last_end_on(node).map_or(now, |end| end.latest().max(now));
    let delay = (now + length - empty_at).max(Millis::ZERO);
    let kept = WHOLE_NODE_DEMAND * class.gpus().as_f64() * delay.seconds();
    ((after - before).max(0.0) * length.seconds() + kept) as u64
}
