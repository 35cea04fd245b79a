//! Free resources, indexed so that a search rules out 64 nodes at a time.

use super::amounts::Amounts;
use super::cluster::Cluster;
use super::free::{FreeOnNode, FreeResources};
use crate::model::{Lease, NodeId};

/// An amount of a resource is rounded to one of this many levels.
const LEVELS: usize = 64;
const NODES_PER_BLOCK: usize = u64::BITS as usize;

/// A value for cores, one for memory and one for GPUs.
type PerResource<T> = [T; 3];

/// Levels are a quarter of a doubling apart, and one unit apart among the smallest amounts. More is
/// never a lower level.
fn levels(amounts: Amounts) -> PerResource<usize> {
    let units = [
        amounts.cores.0.div_ceil(500),
        amounts.memory.0.div_ceil(256),
        amounts.gpus.0.div_ceil(500),
    ];
    units.map(|units| {
        // As in a floating-point number, keep the top three bits and count those that are dropped.
        let dropped = (units | 4).ilog2() as usize - 2;
        (4 * dropped + (units >> dropped) as usize).min(LEVELS - 1)
    })
}

/// What is free on each node, with an index of which open nodes have how much.
#[derive(Debug, Clone, Default)]
pub struct CapacityIndex {
    free: FreeResources,
    /// Indexed by node: what it had free when it was last indexed. Absent for a node that is closed.
    indexed: Vec<Option<Amounts>>,
    /// For each block of nodes, each resource and each level: a bit for every node that has that much
    /// free, or more.
    blocks: Vec<PerResource<[u64; LEVELS]>>,
    total_free: Amounts,
}

impl CapacityIndex {
    pub fn free_on(&self, node: NodeId) -> &FreeOnNode {
        self.free.node(node)
    }

    /// The sum over the open nodes.
    pub fn total_free(&self) -> Amounts {
        self.total_free
    }

    /// The open nodes that have at least `least` free, in order.
    pub fn nodes_with(&self, least: Amounts) -> CandidateNodes<'_> {
        CandidateNodes { capacity: self, least, levels: levels(least), next_block: 0, bits: 0 }
    }

    pub(super) fn free(&self) -> &FreeResources {
        &self.free
    }

    /// Makes all of a new or redefined node free.
    pub(super) fn reset(&mut self, cluster: &Cluster, node: NodeId) {
        self.free.reset(cluster, node);
        self.indexed.resize(cluster.len(), None);
        self.blocks.resize(cluster.len().div_ceil(NODES_PER_BLOCK), [[0; LEVELS]; 3]);
        self.reindex(cluster, node);
    }

    pub(super) fn take(&mut self, cluster: &Cluster, leases: &[Lease]) {
        self.free.take(cluster, leases);
        for lease in leases {
            self.reindex(cluster, lease.node);
        }
    }

    pub(super) fn give(&mut self, cluster: &Cluster, leases: &[Lease]) {
        self.free.give(cluster, leases);
        for lease in leases {
            self.reindex(cluster, lease.node);
        }
    }

    /// Call it when what is free on the node has changed, or whether it is open has.
    pub(super) fn reindex(&mut self, cluster: &Cluster, node: NodeId) {
        let new = cluster.node(node).open.then(|| self.free.node(node).amounts());
        let old = std::mem::replace(&mut self.indexed[node.index()], new);
        self.total_free -= old.unwrap_or_default();
        self.total_free += new.unwrap_or_default();

        // The node's bit is set at every level up to its own, so only those between old and new flip.
        let levels_set =
            |free: Option<Amounts>| free.map_or([0; 3], |free| levels(free).map(|top| top + 1));
        let set_before = levels_set(old);
        let set_now = levels_set(new);
        let bit = 1 << (node.index() % NODES_PER_BLOCK);
        for (resource, by_level) in
            self.blocks[node.index() / NODES_PER_BLOCK].iter_mut().enumerate()
        {
            let low = set_before[resource].min(set_now[resource]);
            let high = set_before[resource].max(set_now[resource]);
            for nodes in &mut by_level[low..high] {
                *nodes ^= bit;
            }
        }
    }
}

/// An iterator over the open nodes that have at least some amounts free.
#[derive(Clone)]
pub struct CandidateNodes<'a> {
    capacity: &'a CapacityIndex,
    least: Amounts,
    levels: PerResource<usize>,
    next_block: usize,
    /// The nodes still to be looked at in the block before `next_block`.
    bits: u64,
}

impl Iterator for CandidateNodes<'_> {
    type Item = NodeId;

    #[inline]
    fn next(&mut self) -> Option<NodeId> {
        loop {
            while self.bits == 0 {
                let [cores, memory, gpus] = self.capacity.blocks.get(self.next_block)?;
                let [cores_level, memory_level, gpus_level] = self.levels;
                self.bits = cores[cores_level] & memory[memory_level] & gpus[gpus_level];
                self.next_block += 1;
            }
            let node =
                (self.next_block - 1) * NODES_PER_BLOCK + self.bits.trailing_zeros() as usize;
            self.bits &= self.bits - 1;
            // A level is a range of amounts, so a node at the same level may still have too little.
            if self.capacity.indexed[node].is_some_and(|free| free.covers(self.least)) {
                return Some(NodeId(node as u32));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Cores, Gpu, Gpus, Label, Memory, NodeSpec};

    fn amounts() -> impl Strategy<Value = Amounts> {
        let any_size = || (0..20u64, 0..7u32).prop_map(|(digits, scale)| digits * 20u64.pow(scale));
        (any_size(), any_size(), 0..12u64).prop_map(|(cores, memory, gpus)| Amounts {
            cores: Cores(cores),
            memory: Memory(memory),
            gpus: Gpus::whole(gpus),
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn the_index_finds_what_a_plain_scan_finds(
            changes in prop::collection::vec((0..150usize, amounts(), any::<bool>()), 0..300),
            least in amounts(),
        ) {
            let (mut cluster, mut capacity, mut plain) = (Cluster::default(), CapacityIndex::default(), Vec::new());
            for (at, has, open) in changes {
                let at = at.min(plain.len());
                let gpus = vec![Gpu::of_type(Label::literal("a")); has.gpus.cards() as usize];
                let (name, cores, memory) = (at.to_string()[..].into(), has.cores, has.memory);
                let id = cluster.define(NodeSpec { name, cores, memory, gpus, ..NodeSpec::default() }, false);
                cluster.set_open(id, open);
                capacity.reset(&cluster, id);
                plain.resize(plain.len().max(at + 1), false);
                plain[at] = open && has.covers(least);
            }
            let found: Vec<_> = capacity.nodes_with(least).map(NodeId::index).collect();
            prop_assert_eq!(found, (0..plain.len()).filter(|&at| plain[at]).collect::<Vec<_>>());
        }
    }
}
