//! Which of a node's memory is its pool's.

use crate::model::{MAX_NUMA_NODE, Memory, NodeDecl};
use crate::rpc::proto::{Hello, NumaNode};

/// What `ttctl nodes` lists for a node that holds jobs to their split.
const ENFORCED: &str = "pool";

#[derive(Default)]
pub struct FarMemory {
    /// NUMA nodes.
    pub nodes: Vec<u32>,
    /// How much of what the agent detected is on them.
    pub size: Memory,
    enforced: bool,
}

impl FarMemory {
    /// A node with no pool has none: all its memory is its own.
    pub fn of(declared: Option<&NodeDecl>, hello: &Hello) -> Self {
        let Some(declared) = declared.filter(|node| node.pool.is_some()) else {
            return Self::default();
        };
        let detected = hello.inventory.iter().flat_map(|inventory| &inventory.numa_nodes);
        let detected = detected.take(MAX_NUMA_NODE as usize + 1);
        let without_cpus =
            || detected.clone().filter(|node| !node.has_cpus).map(|node| node.id).collect();
        let nodes: Vec<_> = declared.far_nodes.clone().unwrap_or_else(without_cpus);
        let (far, near): (Vec<&NumaNode>, Vec<_>) =
            detected.partition(|node| nodes.contains(&node.id));
        let has = |controller: &str| hello.enforces.iter().any(|name| name == controller);
        Self {
            size: far.iter().map(|node| Memory(node.memory_mib)).sum(),
            enforced: has("cores") && has("memory") && !nodes.is_empty() && !near.is_empty(),
            nodes,
        }
    }

    pub fn enforces(&self) -> Option<String> {
        self.enforced.then(|| ENFORCED.into())
    }

    /// The nodes, if the agent can hold a job to them.
    pub fn fenced(&self) -> Vec<u32> {
        if self.enforced { self.nodes.clone() } else { Vec::new() }
    }
}

#[test]
fn nodes_without_cpus_are_far_unless_the_cluster_file_says_otherwise() {
    let node = |id, has_cpus| NumaNode { id, memory_mib: 100 << id, has_cpus };
    let numa_nodes = vec![node(0, true), node(1, true), node(2, false)];
    let hello = Hello {
        inventory: Some(crate::rpc::proto::Inventory { numa_nodes, ..Default::default() }),
        enforces: vec!["cores".into(), "memory".into()],
        ..Hello::default()
    };
    let far = |pool: Option<&str>, far_nodes| {
        let declared = NodeDecl { pool: pool.map(Into::into), far_nodes, ..NodeDecl::default() };
        let far = FarMemory::of(Some(&declared), &hello);
        (far.fenced(), far.size.0)
    };
    assert_eq!(far(Some("p"), None), (vec![2], 400));
    assert_eq!(far(Some("p"), Some(vec![1, 5])), (vec![1, 5], 200));
    assert_eq!((far(Some("p"), Some(vec![])), far(None, None)), ((vec![], 0), (vec![], 0)));
}
