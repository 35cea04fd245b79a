//! The nodes and pools, with identical nodes grouped in classes so that a request is matched
//! against each kind of hardware once.

use std::collections::{BTreeMap, BTreeSet};

use super::amounts::Amounts;
use super::cards::CardSet;
use super::footprint::Footprint;
use crate::model::{
    Cores, Gpu, Gpus, Label, Lease, Memory, Name, NodeId, NodeSpec, compress_hosts, describe_leases,
};

/// A pool's place in [`Cluster::pools`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId(pub usize);

/// A type of card in one size. A job's cards are all of one model, unless it mixes them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuModel {
    pub kind: Label,
    pub memory: Option<Memory>,
}

/// The cards of one model on a node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuGroup {
    pub kind: Label,
    /// That of each card, if it is known.
    pub memory: Option<Memory>,
    pub cards: Vec<u16>,
    /// The same cards, as a set.
    pub set: CardSet,
    /// The same cards by link group. It is empty if they are all in one.
    pub linked: Vec<CardSet>,
}

impl GpuGroup {
    fn of(first: &Gpu, all: &[Gpu]) -> Self {
        let mut set = CardSet::none_of(all.len());
        let mut linked = BTreeMap::new();
        let mut cards = Vec::new();
        for (card, gpu) in all.iter().enumerate() {
            if gpu.kind == first.kind && gpu.memory == first.memory {
                cards.push(card as u16);
                set.set(card, true);
                linked
                    .entry(gpu.link_group)
                    .or_insert_with(|| CardSet::none_of(all.len()))
                    .set(card, true);
            }
        }
        let linked = if linked.len() > 1 { linked.into_values().collect() } else { Vec::new() };
        Self { kind: first.kind.clone(), memory: first.memory, cards, set, linked }
    }

    /// Cards of unknown size, as on a node that has yet to join, go with any size of their type.
    #[inline]
    pub fn is_of(&self, model: &GpuModel) -> bool {
        self.kind == model.kind && (self.memory.is_none() || self.memory == model.memory)
    }
}

/// Hardware that several nodes may have in common.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeClass {
    pub cores: Cores,
    pub memory: Memory,
    pub pool_size: Memory,
    pub groups: Vec<GpuGroup>,
    /// Index into `groups`, by card.
    pub group_of: Vec<usize>,
    pub devices: Vec<(Label, u32)>,
    pub tags: BTreeSet<Label>,
}

/// A node as the scheduler sees it. Why one is not open is in the engine's `NodeTable`.
#[derive(Debug, Clone)]
pub struct Node {
    pub spec: NodeSpec,
    /// Index into [`Cluster::classes`].
    pub class: usize,
    pub pool: Option<PoolId>,
    /// Whether it takes new work.
    pub open: bool,
    /// Whether it has left the cluster. It keeps its id, since history names it.
    pub retired: bool,
}

/// CXL memory that several nodes share.
#[derive(Debug, Clone)]
pub struct Pool {
    pub name: Name,
    pub size: Memory,
    pub nodes: Vec<NodeId>,
}

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    nodes: Vec<Node>,
    by_name: BTreeMap<Name, NodeId>,
    classes: Vec<NodeClass>,
    class_index: BTreeMap<NodeClass, usize>,
    /// Indexed by class: where its bits begin in a [`Footprint`].
    first_bits: Vec<usize>,
    /// How many bits the classes have taken.
    bits: usize,
    pools: Vec<Pool>,
    size: Amounts,
    /// The nodes of each account that owns any, in order.
    owned: BTreeMap<Name, Vec<NodeId>>,
}

impl NodeClass {
    fn of(spec: &NodeSpec, pool_size: Memory) -> Self {
        let mut groups: Vec<GpuGroup> = Vec::new();
        let mut group_of = Vec::new();
        for gpu in &spec.gpus {
            let is_alike = |group: &GpuGroup| group.kind == gpu.kind && group.memory == gpu.memory;
            group_of.push(groups.iter().position(is_alike).unwrap_or_else(|| {
                groups.push(GpuGroup::of(gpu, &spec.gpus));
                groups.len() - 1
            }));
        }
        let devices = spec.devices.iter().map(|(name, &count)| (name.clone(), count)).collect();
        Self {
            cores: spec.cores,
            memory: spec.memory,
            pool_size,
            groups,
            group_of,
            devices,
            tags: spec.tags.clone(),
        }
    }

    pub fn gpus(&self) -> Gpus {
        Gpus::whole(self.group_of.len() as u64)
    }

    pub fn device_index(&self, name: &Label) -> Option<usize> {
        self.devices.iter().position(|(device, _)| device == name)
    }

    /// Whether `label` is one of its tags or GPU types.
    pub fn has(&self, label: &Label) -> bool {
        self.tags.contains(label) || self.groups.iter().any(|group| group.kind == *label)
    }
}

impl Cluster {
    pub fn new(pools: &BTreeMap<Name, Memory>) -> Self {
        let pool = |(name, &size): (&Name, _)| Pool { name: name.clone(), size, nodes: Vec::new() };
        Self { pools: pools.iter().map(pool).collect(), ..Self::default() }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn name(&self, id: NodeId) -> &Name {
        &self.node(id).spec.name
    }

    /// The id that a node of this name has, or would get if it were defined next.
    pub fn id_for(&self, name: &str) -> NodeId {
        self.find(name).unwrap_or(NodeId(self.len() as u32))
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// How many ids have been given out.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Every node, retired or not.
    pub fn ids(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// The nodes that are not retired.
    pub fn members(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.ids().filter(|&id| !self.node(id).retired)
    }

    /// The sum of what those nodes have.
    pub fn size(&self) -> Amounts {
        self.size
    }

    /// Whether any node has ever had an owner.
    pub fn has_owners(&self) -> bool {
        !self.owned.is_empty()
    }

    /// The nodes that the account owns, in order.
    pub fn owned_by(&self, account: &Name) -> &[NodeId] {
        self.owned.get(account).map_or(&[], Vec::as_slice)
    }

    /// The nodes' names in Slurm's short form, as in `n[1-3,7]`.
    pub fn host_list(&self, nodes: impl Iterator<Item = NodeId>) -> String {
        compress_hosts(nodes.map(|node| self.name(node).as_str()))
    }

    /// The leases in the short form of [`describe_leases`].
    pub fn describe(&self, leases: &[Lease]) -> String {
        describe_leases(leases, |node| self.name(node))
    }

    pub fn classes(&self) -> &[NodeClass] {
        &self.classes
    }

    pub fn class_of(&self, id: NodeId) -> &NodeClass {
        &self.classes[self.node(id).class]
    }

    /// The bit of one GPU group of one class. A class with no GPUs counts as having one group.
    pub fn footprint(&self, class: usize, group: usize) -> Footprint {
        Footprint::nth(self.first_bits[class] + group)
    }

    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    pub fn pool_ids(&self) -> impl Iterator<Item = PoolId> {
        (0..self.pools.len()).map(PoolId)
    }

    pub fn pool(&self, id: PoolId) -> &Pool {
        &self.pools[id.0]
    }

    /// Adds a node, or replaces the one of the same name.
    pub(super) fn define(&mut self, spec: NodeSpec, retired: bool) -> NodeId {
        let fresh = NodeId(self.nodes.len() as u32);
        let id = *self.by_name.entry(spec.name.clone()).or_insert(fresh);
        if id != fresh {
            self.size -= self.counted_size(id);
            if let Some(pool) = self.node(id).pool {
                self.pools[pool.0].nodes.retain(|&member| member != id);
            }
            let old_owner = self.nodes[id.index()].spec.owner.as_ref();
            if let Some(nodes) = old_owner.and_then(|owner| self.owned.get_mut(owner)) {
                nodes.retain(|&node| node != id);
            }
        }
        if let Some(owner) = &spec.owner {
            let nodes = self.owned.entry(owner.clone()).or_default();
            nodes.insert(nodes.partition_point(|&node| node < id), id);
        }
        let pool = spec.pool.as_ref().map(|name| self.join_pool(name, id));
        let class = NodeClass::of(&spec, pool.map_or(Memory::ZERO, |pool| self.pool(pool).size));
        let class = *self.class_index.entry(class).or_insert_with_key(|class| {
            self.classes.push(class.clone());
            self.first_bits.push(self.bits);
            self.bits += class.groups.len().max(1);
            self.classes.len() - 1
        });
        let node = Node { spec, class, pool, open: false, retired };
        match self.nodes.get_mut(id.index()) {
            Some(old) => *old = node,
            None => self.nodes.push(node),
        }
        self.size += self.counted_size(id);
        id
    }

    /// What the node adds to the cluster's size.
    fn counted_size(&self, id: NodeId) -> Amounts {
        if self.node(id).retired {
            return Amounts::default();
        }
        let class = self.class_of(id);
        Amounts { cores: class.cores, memory: class.memory, gpus: class.gpus() }
    }

    pub(super) fn set_open(&mut self, id: NodeId, open: bool) {
        self.nodes[id.index()].open = open;
    }

    /// A stored node may name a pool that the cluster file has dropped. That pool is empty.
    fn join_pool(&mut self, name: &Name, node: NodeId) -> PoolId {
        let at = self.pools.iter().position(|pool| pool.name == *name).unwrap_or_else(|| {
            self.pools.push(Pool { name: name.clone(), size: Memory::ZERO, nodes: Vec::new() });
            self.pools.len() - 1
        });
        self.pools[at].nodes.push(node);
        PoolId(at)
    }
}
