//! Named sets of nodes.

use std::collections::BTreeSet;

use super::{Access, Label, Millis, Name};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Partition {
    pub name: Name,
    /// Absent for every node.
    pub nodes: Option<BTreeSet<Name>>,
    pub max_time: Option<Millis>,
    pub default_time: Option<Millis>,
    pub access: Access,
    /// The class of its jobs that name none.
    pub qos: Option<Label>,
}

impl Partition {
    /// The name of the one partition of a cluster that declares none.
    pub const IMPLICIT: &str = "batch";

    pub fn has(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(node))
    }
}
