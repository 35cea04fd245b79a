//! A node's hardware, as declared and as detected.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cores, DetectedGpu, DetectedGpus, Gpu, GpuRole, Label, Memory, Name};

/// The most nodes that a cluster may have.
pub const MAX_NODES: usize = 100_000;
/// The most GPUs that a cluster file may declare.
pub const MAX_CARDS: usize = 2_000_000;
/// The highest number that Linux gives a NUMA node.
pub const MAX_NUMA_NODE: u32 = 1023;

/// What a node has. A card's place in `gpus` is its index on that node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: Name,
    pub cores: Cores,
    pub memory: Memory,
    pub gpus: Vec<Gpu>,
    pub devices: BTreeMap<Label, u32>,
    pub tags: BTreeSet<Label>,
    pub pool: Option<Name>,
    /// The account with first claim on it.
    pub owner: Option<Name>,
}

impl NodeSpec {
    /// Whether every lease on this node would mean the same on `other`, which may know more of its cards.
    pub fn has_same_capacity(&self, other: &Self) -> bool {
        let without_details = |spec: &Self| Self {
            gpus: spec.gpus.iter().map(|card| Gpu::of_type(card.kind.clone())).collect(),
            ..spec.clone()
        };
        without_details(self) == without_details(other)
    }
}

/// What an agent finds on its machine.
#[derive(Debug, Clone, Default)]
pub struct DetectedNode {
    pub cores: Cores,
    pub memory: Memory,
    pub gpus: DetectedGpus,
}

/// What is stored of a node. One that is retired has left the cluster, and is kept for history's sake.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeDefinition {
    pub spec: NodeSpec,
    pub retired: bool,
}

/// A node as the cluster file gives it. What is absent is left to its agent to detect.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeDecl {
    pub name: Name,
    pub cores: Option<Cores>,
    pub memory: Option<Memory>,
    /// The type of each card.
    pub gpus: Option<Vec<Label>>,
    /// The memory of the cards of each type, in place of what is detected.
    pub gpu_memory: BTreeMap<Label, Memory>,
    pub devices: BTreeMap<Label, u32>,
    /// The file in `/dev` of each one, for the devices that have them.
    pub device_files: BTreeMap<Label, Vec<String>>,
    pub tags: BTreeSet<Label>,
    pub pool: Option<Name>,
    /// The NUMA nodes on which its pool's memory appears.
    pub far_nodes: Option<Vec<u32>>,
    pub owner: Option<Name>,
}

impl NodeDecl {
    /// The declaration, with its gaps filled from what the node was when it was last `known`.
    pub fn resolve(&self, known: &NodeSpec) -> NodeSpec {
        let card = |gpu: &Gpu| DetectedGpu { gpu: gpu.clone(), role: GpuRole::Compute };
        let gpus = DetectedGpus { cards: known.gpus.iter().map(card).collect(), is_partial: false };
        self.resolve_detected(&DetectedNode { cores: known.cores, memory: known.memory, gpus }, &[])
    }

    /// The declaration, with its gaps filled from what an agent has `detected`.
    pub fn resolve_detected(&self, detected: &DetectedNode, known_cards: &[Gpu]) -> NodeSpec {
        let mut gpus = detected.gpus.resolve(self.gpus.as_deref(), known_cards);
        for card in &mut gpus {
            card.memory = self.gpu_memory.get(&card.kind).copied().or(card.memory);
        }
        NodeSpec {
            name: self.name.clone(),
            cores: self.cores.unwrap_or(detected.cores),
            memory: self.memory.unwrap_or(detected.memory),
            gpus,
            devices: self.devices.clone(),
            tags: self.tags.clone(),
            pool: self.pool.clone(),
            owner: self.owner.clone(),
        }
    }
}
