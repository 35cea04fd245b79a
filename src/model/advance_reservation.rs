//! An advance reservation: nodes, or part of each, that are kept for one account for a period.

use std::collections::BTreeMap;

use super::{Cores, Label, Name, NodeId, Time};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AdvanceReservation {
    pub name: Name,
    pub account: Name,
    /// Who made it.
    pub by: Name,
    /// Sorted.
    pub nodes: Vec<NodeId>,
    /// Absent for the whole of each node.
    pub part: Option<ReservedPart>,
    pub from: Time,
    pub until: Time,
}

/// What is reserved on each node. The cores come with their share of its memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReservedPart {
    pub cores: Cores,
    pub devices: BTreeMap<Label, u32>,
}

impl AdvanceReservation {
    pub fn has(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    pub fn overlaps(&self, from: Time, until: Time) -> bool {
        self.from < until && from < self.until
    }

    pub fn is_open(&self, at: Time) -> bool {
        (self.from..self.until).contains(&at)
    }
}
