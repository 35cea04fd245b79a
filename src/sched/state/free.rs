//! What is free on each node and in each pool.

use smallvec::SmallVec;

use super::amounts::Amounts;
use super::cards::{CardSet, copy};
use super::cluster::{Cluster, NodeClass, PoolId};
use crate::model::{Cores, Gpus, Lease, Memory, NodeId};

pub const WHOLE_CARD: u16 = Gpus::ONE.0 as u16;

/// What is free on one node.
#[derive(Debug, PartialEq, Eq)]
pub struct FreeOnNode {
    pub cores: Cores,
    pub memory: Memory,
    /// The sum of `cards`.
    pub gpus: Gpus,
    /// Indexed by card: the thousandths of it that are free.
    pub cards: SmallVec<[u16; 8]>,
    /// Indexed by GPU group: how many of its cards nobody has a share of.
    pub idle: SmallVec<[u16; 4]>,
    /// Which cards those are.
    pub idle_set: CardSet,
    /// How many of each device are free, in the order of the class's devices.
    pub devices: SmallVec<[u32; 2]>,
}

/// A state of the cluster, present or future, in which to look for space.
pub trait CapacityView {
    /// Shows `look` what is free on the node.
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&FreeOnNode) -> T) -> T;
    fn pool_used(&self, pool: PoolId) -> Memory;
}

impl Clone for FreeOnNode {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            cards: copy(&self.cards),
            idle: copy(&self.idle),
            idle_set: self.idle_set.clone(),
            devices: copy(&self.devices),
            ..*self
        }
    }
}

impl FreeOnNode {
    pub fn all_of(class: &NodeClass) -> Self {
        Self {
            cores: class.cores,
            memory: class.memory,
            gpus: class.gpus(),
            cards: SmallVec::from_elem(WHOLE_CARD, class.group_of.len()),
            idle: class.groups.iter().map(|group| group.cards.len() as u16).collect(),
            idle_set: CardSet::all_of(class.group_of.len()),
            devices: class.devices.iter().map(|&(_, count)| count).collect(),
        }
    }

    pub fn amounts(&self) -> Amounts {
        Amounts { cores: self.cores, memory: self.memory, gpus: self.gpus }
    }

    pub fn idle_cards(&self) -> u64 {
        self.idle.iter().map(|&count| u64::from(count)).sum()
    }

    pub fn covers(&self, class: &NodeClass, lease: &Lease) -> bool {
        // Rising indices mean that no card is named twice.
        let distinct = lease.gpus.is_sorted_by(|a, b| a.card < b.card);
        let card_free = |card: u16| self.cards.get(usize::from(card)).copied();
        let device_free = |name| class.device_index(name).map(|at| self.devices[at]);
        distinct
            && self.cores >= lease.cores
            && self.memory >= lease.local_memory
            && lease.gpus.iter().all(|share| card_free(share.card) >= Some(share.thousandths))
            && lease.devices.iter().all(|(name, count)| device_free(name) >= Some(*count))
    }

    pub fn take(&mut self, class: &NodeClass, lease: &Lease) {
        self.cores -= lease.cores;
        self.memory -= lease.local_memory;
        for share in &lease.gpus {
            let card = usize::from(share.card);
            if self.cards[card] == WHOLE_CARD {
                self.idle[class.group_of[card]] -= 1;
                self.idle_set.set(card, false);
            }
            self.cards[card] = self.cards[card].saturating_sub(share.thousandths);
            self.gpus -= share.amount();
        }
        self.adjust_devices(class, lease, u32::saturating_sub);
    }

    pub fn give(&mut self, class: &NodeClass, lease: &Lease) {
        self.cores += lease.cores;
        self.memory += lease.local_memory;
        for share in &lease.gpus {
            let card = usize::from(share.card);
            self.cards[card] += share.thousandths;
            if self.cards[card] == WHOLE_CARD {
                self.idle[class.group_of[card]] += 1;
                self.idle_set.set(card, true);
            }
            self.gpus += share.amount();
        }
        self.adjust_devices(class, lease, u32::saturating_add);
    }

    fn adjust_devices(&mut self, class: &NodeClass, lease: &Lease, by: fn(u32, u32) -> u32) {
        for (name, count) in &lease.devices {
            if let Some(at) = class.device_index(name) {
                self.devices[at] = by(self.devices[at], *count);
            }
        }
    }
}

/// The whole cluster's free resources.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FreeResources {
    nodes: Vec<FreeOnNode>,
    /// What is in use in each pool. It is not what is free, because the cluster file may shrink a pool under running jobs.
    pools_used: Vec<Memory>,
}

impl FreeResources {
    pub fn node(&self, node: NodeId) -> &FreeOnNode {
        &self.nodes[node.index()]
    }

    /// Makes all of a new or redefined node free.
    pub fn reset(&mut self, cluster: &Cluster, node: NodeId) {
        let free = FreeOnNode::all_of(cluster.class_of(node));
        match self.nodes.get_mut(node.index()) {
            Some(old) => *old = free,
            None => self.nodes.push(free),
        }
        self.pools_used.resize(cluster.pools().len(), Memory::ZERO);
    }

    /// Whether the nodes have the leases free, pools aside.
    pub fn nodes_cover(&self, cluster: &Cluster, leases: &[Lease]) -> bool {
        let covered = |lease: &Lease| {
            let free = self.nodes.get(lease.node.index());
            free.is_some_and(|free| free.covers(cluster.class_of(lease.node), lease))
        };
        leases.iter().all(covered) && (leases.len() == 1 || on_distinct_nodes(leases))
    }

    /// Whether all the leases could be taken now.
    pub fn cover(&self, cluster: &Cluster, leases: &[Lease]) -> bool {
        let pool_covers = |lease: &Lease| {
            lease.pool_memory == Memory::ZERO
                || cluster.node(lease.node).pool.is_some_and(|pool| {
                    self.pool_used(pool) + pool_use(cluster, pool, leases)
                        <= cluster.pool(pool).size
                })
        };
        self.nodes_cover(cluster, leases) && leases.iter().all(pool_covers)
    }

    /// The caller has checked that the leases are covered.
    pub fn take(&mut self, cluster: &Cluster, leases: &[Lease]) {
        for lease in leases {
            self.nodes[lease.node.index()].take(cluster.class_of(lease.node), lease);
            if let Some(pool) = cluster.node(lease.node).pool {
                self.pools_used[pool.0] += lease.pool_memory;
            }
        }
    }

    pub fn give(&mut self, cluster: &Cluster, leases: &[Lease]) {
        for lease in leases {
            self.nodes[lease.node.index()].give(cluster.class_of(lease.node), lease);
            if let Some(pool) = cluster.node(lease.node).pool {
                self.pools_used[pool.0] -= lease.pool_memory;
            }
        }
    }

    pub fn pools_in_use(&self) -> &[Memory] {
        &self.pools_used
    }

    pub fn pool_in_use(&self, pool: PoolId) -> Memory {
        self.pools_used.get(pool.0).copied().unwrap_or_default()
    }
}

impl CapacityView for FreeResources {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&FreeOnNode) -> T) -> T {
        look(self.node(node))
    }

    fn pool_used(&self, pool: PoolId) -> Memory {
        self.pool_in_use(pool)
    }
}

/// The cluster with nothing running.
pub struct EmptyCluster<'a>(pub &'a Cluster);

impl CapacityView for EmptyCluster<'_> {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&FreeOnNode) -> T) -> T {
        look(&FreeOnNode::all_of(self.0.class_of(node)))
    }

    fn pool_used(&self, _: PoolId) -> Memory {
        Memory::ZERO
    }
}

/// How much of `pool` the leases hold.
pub fn pool_use(cluster: &Cluster, pool: PoolId, leases: &[Lease]) -> Memory {
    let in_pod = leases.iter().filter(|lease| cluster.node(lease.node).pool == Some(pool));
    in_pod.map(|lease| lease.pool_memory).sum()
}

fn on_distinct_nodes(leases: &[Lease]) -> bool {
    let mut nodes: Vec<_> = leases.iter().map(|lease| lease.node).collect();
    nodes.sort_unstable();
    nodes.is_sorted_by(|a, b| a < b)
}
