//! An advance reservation: nodes, or part of each, that are kept for a period.

use std::collections::BTreeMap;

use super::{Cores, Label, Name, NodeId, Time};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AdvanceReservation {
    pub name: Name,
    pub purpose: Purpose,
    /// Who made it.
    pub by: Name,
    /// Sorted.
    pub nodes: Vec<NodeId>,
    /// Absent for the whole of each node.
    pub part: Option<ReservedPart>,
    pub from: Time,
    pub until: Time,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Purpose {
    /// Only this account's jobs run there.
    Account(Name),
    /// No job runs there. The reason may be empty.
    Maintenance { reason: String },
}

/// What is reserved on each node. The cores come with their share of its memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReservedPart {
    pub cores: Cores,
    pub devices: BTreeMap<Label, u32>,
}

impl AdvanceReservation {
    /// Absent for a maintenance window.
    pub fn account(&self) -> Option<&Name> {
        match &self.purpose {
            Purpose::Account(account) => Some(account),
            Purpose::Maintenance { .. } => None,
        }
    }

    /// Whether it is kept for the jobs that name this account.
    pub fn is_for(&self, account: Option<&Name>) -> bool {
        account.is_some() && self.account() == account
    }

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
