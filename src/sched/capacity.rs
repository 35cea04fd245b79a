//! Free resources, indexed so that a search skips whole runs of nodes that are too full.

use std::ops::{Add, Sub};

use super::books::{Books, Free};
use super::cluster::Cluster;
use crate::model::{Cores, Gpus, Lease, Memory, NodeId};

const SCANNED: usize = 16;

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

    pub fn free_on(free: &Free) -> Self {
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

/// The [`Books`], with a tree over the open nodes in which each entry holds the most of each
/// resource that any one node beneath it has free.
#[derive(Debug, Default)]
pub struct Capacity {
    books: Books,
    /// A binary heap layout: the root is at 1 and the leaves are the second half.
    peaks: Vec<Amounts>,
    total_free: Amounts,
}

impl Capacity {
    pub fn books(&self) -> &Books {
        &self.books
    }

    /// The sum over the open nodes.
    pub fn total_free(&self) -> Amounts {
        self.total_free
    }

    /// Makes all of a new or redefined node free.
    pub fn reset(&mut self, cluster: &Cluster, node: NodeId) {
        self.books.reset(cluster, node);
        if cluster.len() <= self.leaves() {
            return self.reindex(cluster, node);
        }
        self.peaks = vec![Amounts::default(); 2 * cluster.len().next_power_of_two()];
        self.total_free = Amounts::default();
        cluster.members().for_each(|member| self.reindex(cluster, member));
    }

    pub fn take(&mut self, cluster: &Cluster, leases: &[Lease]) {
        self.books.take(cluster, leases);
        leases.iter().for_each(|lease| self.reindex(cluster, lease.node));
    }

    pub fn give(&mut self, cluster: &Cluster, leases: &[Lease]) {
        self.books.give(cluster, leases);
        leases.iter().for_each(|lease| self.reindex(cluster, lease.node));
    }

    pub fn reindex(&mut self, cluster: &Cluster, node: NodeId) {
        let open = cluster.node(node).open;
        let free = if open { Amounts::free_on(self.books.node(node)) } else { Amounts::default() };
        let mut at = self.leaves() + node.index();
        let before = std::mem::replace(&mut self.peaks[at], free);
        self.total_free = self.total_free - before + free;
        while at > 1 {
            at /= 2;
            let peak = self.peaks[2 * at].zip(self.peaks[2 * at + 1], u64::max);
            if std::mem::replace(&mut self.peaks[at], peak) == peak {
                break;
            }
        }
    }

    /// The open nodes that have at least `least` free, in order.
    pub fn nodes_with(
        &self,
        cluster: &Cluster,
        least: Amounts,
    ) -> impl Iterator<Item = NodeId> + Clone {
        // Near the leaves a plain scan beats the tree, whose peaks are seldom all on one node.
        let (leaves, width) = (self.leaves(), self.leaves().clamp(1, SCANNED));
        let mut at = usize::from(leaves > 0);
        let blocks = std::iter::from_fn(move || {
            while at > 0 {
                let (here, enough) = (at, self.peaks[at].covers(least));
                if enough && here * width < leaves {
                    at *= 2;
                    continue;
                }
                // Climb out of finished right subtrees, then step to the next one.
                at >>= at.trailing_ones();
                at += usize::from(at > 0);
                if enough {
                    return Some(here * width - leaves);
                }
            }
            None
        });
        let free = &self.peaks[leaves..];
        blocks
            .flat_map(move |first| first..cluster.len().min(first + width))
            .filter(move |&at| free[at].covers(least))
            .map(|at| NodeId(at as u32))
            .filter(|&node| cluster.node(node).open)
    }

    fn leaves(&self) -> usize {
        self.peaks.len() / 2
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::NodeSpec;

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn the_index_finds_what_a_plain_scan_finds(
            nodes in prop::collection::vec((0..8u64, 0..8u64, any::<bool>()), 0..100),
            (cores, memory) in (0..8u64, 0..8u64),
        ) {
            let (mut cluster, mut capacity) = (Cluster::default(), Capacity::default());
            for (at, &(cores, memory, open)) in nodes.iter().enumerate() {
                let (name, cores, memory) = (at.to_string()[..].into(), Cores(cores), Memory(memory));
                let id = cluster.define(NodeSpec { name, cores, memory, ..NodeSpec::default() }, false);
                cluster.set_open(id, open);
                capacity.reset(&cluster, id);
            }
            let least = Amounts { cores: Cores(cores), memory: Memory(memory), gpus: Gpus::ZERO };
            let found: Vec<_> = capacity.nodes_with(&cluster, least).map(NodeId::index).collect();
            let enough = |&at: &usize| nodes[at].0 >= cores && nodes[at].1 >= memory && nodes[at].2;
            prop_assert_eq!(found, (0..nodes.len()).filter(enough).collect::<Vec<_>>());
        }
    }
}
