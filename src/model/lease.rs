//! What a job holds.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Cores, Gpus, Label, Memory, Name, NodeId};

/// All or part of one card.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuShare {
    /// Index into the node's cards.
    pub card: u16,
    pub thousandths: u16,
    /// Kept here so that history still reads true after the node has changed.
    pub kind: Label,
}

/// Exactly what a job holds on one node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub node: NodeId,
    pub cores: Cores,
    pub local_memory: Memory,
    pub pool_memory: Memory,
    pub gpus: Vec<GpuShare>,
    pub devices: Vec<(Label, u32)>,
}

/// A job's leases, one per node, granted all together. Its script runs on the first.
pub type Allocation = SmallVec<[Lease; 1]>;

impl GpuShare {
    pub fn amount(&self) -> Gpus {
        Gpus(self.thousandths.into())
    }
}

impl Lease {
    pub fn empty(node: NodeId) -> Self {
        Self {
            node,
            cores: Cores::ZERO,
            local_memory: Memory::ZERO,
            pool_memory: Memory::ZERO,
            gpus: Vec::new(),
            devices: Vec::new(),
        }
    }

    pub fn gpu_total(&self) -> Gpus {
        self.gpus.iter().map(GpuShare::amount).sum()
    }

    pub fn memory(&self) -> Memory {
        self.local_memory + self.pool_memory
    }
}

/// The share of memory that is pooled, on the node where that is most. The others wait for that one.
pub fn pooled_share(leases: &[Lease]) -> f64 {
    let spilled = leases.iter().filter(|lease| lease.pool_memory > Memory::ZERO);
    spilled.map(|lease| lease.pool_memory.0 as f64 / lease.memory().0 as f64).fold(0.0, f64::max)
}

/// How much of each GPU type the leases hold.
fn gpus_by_type(leases: &[Lease]) -> BTreeMap<&Label, Gpus> {
    let mut totals = BTreeMap::new();
    for share in leases.iter().flat_map(|lease| &lease.gpus) {
        *totals.entry(&share.kind).or_default() += share.amount();
    }
    totals
}

/// Reads as `cloud:1+edge:2` or `t4:0.46`.
pub fn describe_gpus(leases: &[Lease]) -> String {
    let parts: Vec<_> =
        gpus_by_type(leases).iter().map(|(kind, n)| format!("{kind}:{n}")).collect();
    parts.join("+")
}

/// Reads as `edge:1 on n1`, or as `n1` for leases with no GPUs.
pub fn describe_leases<'a>(leases: &[Lease], name_of: impl Fn(NodeId) -> &'a Name) -> String {
    let nodes: Vec<_> = leases.iter().map(|lease| name_of(lease.node).as_str()).collect();
    let gpus = describe_gpus(leases);
    if gpus.is_empty() { nodes.join(",") } else { format!("{gpus} on {}", nodes.join(",")) }
}

/// Reads as `6G local and 2G pooled`.
pub fn describe_memory_split(leases: &[Lease]) -> String {
    let local: Memory = leases.iter().map(|lease| lease.local_memory).sum();
    let pooled: Memory = leases.iter().map(|lease| lease.pool_memory).sum();
    format!("{local} local and {pooled} pooled")
}
