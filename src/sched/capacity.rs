//! Free resources, indexed so that a search rules out 64 nodes at a time.

use std::ops::{Add, Sub};

use super::cluster::Cluster;
use super::free::{FreeOnNode, FreeResources};
use crate::model::{Cores, Gpus, Lease, Memory, NodeId};

const LEVELS: usize = 64;

/// Cores, memory and GPUs, whatever their type or place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amounts {
    pub cores: Cores,
    pub memory: Memory,
    pub gpus: Gpus,
}

impl Amounts {
    pub fn of(leases: &[Lease]) -> Self {
        Self {
            cores: leases.iter().map(|lease| lease.cores).sum(),
            memory: leases.iter().map(|lease| lease.local_memory).sum(),
            gpus: leases.iter().map(Lease::gpu_total).sum(),
        }
    }

    pub fn covers(self, other: Self) -> bool {
        (self.cores >= other.cores) & (self.memory >= other.memory) & (self.gpus >= other.gpus)
    }

    pub fn times(self, count: u32) -> Self {
        Self { cores: self.cores * count, memory: self.memory * count, gpus: self.gpus * count }
    }

    /// Applies `op` to each kind of resource.
    pub fn zip(self, other: Self, op: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cores: Cores(op(self.cores.0, other.cores.0)),
            memory: Memory(op(self.memory.0, other.memory.0)),
            gpus: Gpus(op(self.gpus.0, other.gpus.0)),
        }
    }

    /// The largest fraction of `whole` that it takes of any resource.
    pub fn dominant_share(self, whole: Self) -> f64 {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let cores = share(self.cores.0, whole.cores.0);
        cores.max(share(self.memory.0, whole.memory.0)).max(share(self.gpus.0, whole.gpus.0))
    }

    pub fn free_on(free: &FreeOnNode) -> Self {
        Self { cores: free.cores, memory: free.memory, gpus: free.gpus }
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

/// Steps of a quarter of a doubling, or of one unit among the smallest. More is never a lower level.
fn levels(amounts: Amounts) -> [usize; 3] {
    let units = [
        amounts.cores.0.div_ceil(500),
        amounts.memory.0.div_ceil(256),
        amounts.gpus.0.div_ceil(500),
    ];
    units.map(|units| {
        let dropped = (units | 4).ilog2() as usize - 2;
        (4 * dropped + (units >> dropped) as usize).min(LEVELS - 1)
    })
}

/// The [`FreeResources`], with a bit for each open node at every level of each resource that it has free.
#[derive(Debug, Clone, Default)]
pub struct CapacityIndex {
    free_resources: FreeResources,
    /// By node. Absent for one that is closed.
    free: Vec<Option<Amounts>>,
    /// For each 64 nodes: by resource and level, those that have that much or more.
    blocks: Vec<[[u64; LEVELS]; 3]>,
    total_free: Amounts,
}

impl CapacityIndex {
    pub fn free_resources(&self) -> &FreeResources {
        &self.free_resources
    }

    /// The sum over the open nodes.
    pub fn total_free(&self) -> Amounts {
        self.total_free
    }

    /// Makes all of a new or redefined node free.
    pub fn reset(&mut self, cluster: &Cluster, node: NodeId) {
        self.free_resources.reset(cluster, node);
        self.free.resize(cluster.len(), None);
        self.blocks.resize(cluster.len().div_ceil(64), [[0; LEVELS]; 3]);
        self.reindex(cluster, node);
    }

    pub fn take(&mut self, cluster: &Cluster, leases: &[Lease]) {
        self.free_resources.take(cluster, leases);
        leases.iter().for_each(|lease| self.reindex(cluster, lease.node));
    }

    pub fn give(&mut self, cluster: &Cluster, leases: &[Lease]) {
        self.free_resources.give(cluster, leases);
        leases.iter().for_each(|lease| self.reindex(cluster, lease.node));
    }

    pub fn reindex(&mut self, cluster: &Cluster, node: NodeId) {
        let free =
            cluster.node(node).open.then(|| Amounts::free_on(self.free_resources.node(node)));
        let before = std::mem::replace(&mut self.free[node.index()], free);
        self.total_free = self.total_free - before.unwrap_or_default() + free.unwrap_or_default();
        let reach =
            |free: Option<Amounts>| free.map_or([0; 3], |free| levels(free).map(|top| top + 1));
        let (before, after, bit) = (reach(before), reach(free), 1 << (node.index() % 64));
        for (kind, rows) in self.blocks[node.index() / 64].iter_mut().enumerate() {
            let (low, high) = (before[kind].min(after[kind]), before[kind].max(after[kind]));
            rows[low..high].iter_mut().for_each(|row| *row ^= bit);
        }
    }

    /// The open nodes that have at least `least` free, in order.
    pub fn nodes_with(&self, least: Amounts) -> CandidateNodes<'_> {
        CandidateNodes { capacity: self, least, levels: levels(least), next_block: 0, bits: 0 }
    }
}

#[derive(Clone)]
pub struct CandidateNodes<'a> {
    capacity: &'a CapacityIndex,
    least: Amounts,
    levels: [usize; 3],
    next_block: usize,
    /// What is left of the block before that.
    bits: u64,
}

impl Iterator for CandidateNodes<'_> {
    type Item = NodeId;

    #[inline]
    fn next(&mut self) -> Option<NodeId> {
        loop {
            while self.bits == 0 {
                let ([cores, memory, gpus], at) =
                    (self.capacity.blocks.get(self.next_block)?, self.levels);
                (self.bits, self.next_block) =
                    (cores[at[0]] & memory[at[1]] & gpus[at[2]], self.next_block + 1);
            }
            let node = (self.next_block - 1) * 64 + self.bits.trailing_zeros() as usize;
            self.bits &= self.bits - 1;
            if self.capacity.free[node].is_some_and(|free| free.covers(self.least)) {
                return Some(NodeId(node as u32));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Gpu, Label, NodeSpec};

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
                let gpus = vec![Gpu { kind: Label::literal("a"), uuid: None }; has.gpus.cards() as usize];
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
