//! A node's hardware, as declared and as detected.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cores, Label, Memory, Name};

/// The most nodes that a cluster may have.
pub const MAX_NODES: usize = 100_000;
/// The most GPUs that a cluster file may declare.
pub const MAX_CARDS: usize = 2_000_000;
/// The highest number that Linux gives a NUMA node.
pub const MAX_NUMA_NODE: u32 = 1023;

/// One card.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    pub kind: Label,
    /// Absent for a card that is declared and was not detected.
    pub uuid: Option<String>,
}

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
    /// The declaration, with its gaps filled from what an agent `detected`.
    pub fn resolve(&self, detected: &NodeSpec) -> NodeSpec {
        NodeSpec {
            name: self.name.clone(),
            cores: self.cores.unwrap_or(detected.cores),
            memory: self.memory.unwrap_or(detected.memory),
            gpus: match &self.gpus {
                Some(kinds) => match_cards(kinds, &detected.gpus),
                None => detected.gpus.clone(),
            },
            devices: self.devices.clone(),
            tags: self.tags.clone(),
            pool: self.pool.clone(),
            owner: self.owner.clone(),
        }
    }
}

/// Lays the declared types over the detected cards. A card keeps its index and, if that is
/// declared, its type; the remaining declarations rename the remaining cards in order.
fn match_cards(declared: &[Label], detected: &[Gpu]) -> Vec<Gpu> {
    let mut left = declared.to_vec();
    let mut claim =
        |card: &Gpu| left.iter().position(|k| *k == card.kind).map(|at| left.remove(at));
    let claimed: Vec<_> =
        (0..declared.len()).map(|index| detected.get(index).and_then(&mut claim)).collect();
    let mut left = left.into_iter();
    let card = |(index, kind): (usize, Option<Label>)| {
        let uuid = detected.get(index).and_then(|card| card.uuid.clone());
        Some(Gpu { kind: kind.or_else(|| left.next())?, uuid })
    };
    claimed.into_iter().enumerate().filter_map(card).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_types_follow_the_order_of_the_detected_cards() {
        let card = |kind, uuid: Option<&str>| Gpu {
            kind: Label::literal(kind),
            uuid: uuid.map(String::from),
        };
        let declared = ["a100", "edge", "spare"].map(Label::literal);
        let cards = match_cards(&declared, &[card("t4", Some("0")), card("a100", Some("1"))]);
        assert_eq!(cards, [card("edge", Some("0")), card("a100", Some("1")), card("spare", None)]);
    }
}
