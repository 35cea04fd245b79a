//! Whether each node takes work. What a node has is in the scheduler's `Cluster`.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{NodeDefinition, NodeId};

#[derive(Clone, Default)]
pub struct NodeTable {
    /// By node id.
    conditions: Vec<NodeCondition>,
    /// New definitions that wait for their node's jobs to end.
    deferred: BTreeMap<NodeId, NodeDefinition>,
    /// Nodes whose definition is to be stored at the end of the batch.
    changed: BTreeSet<NodeId>,
}

#[derive(Clone, Default)]
struct NodeCondition {
    up: bool,
    drain_reason: Option<String>,
}

impl NodeTable {
    pub fn is_up(&self, node: NodeId) -> bool {
        self.conditions[node.index()].up
    }

    /// Why the node is drained, if it is.
    pub fn drain_reason(&self, node: NodeId) -> Option<&str> {
        self.conditions[node.index()].drain_reason.as_deref()
    }

    /// Whether the node waits for its jobs to end, so that it can be changed or retired.
    pub fn is_changing(&self, node: NodeId) -> bool {
        self.deferred.contains_key(&node)
    }

    pub fn takes_work(&self, node: NodeId) -> bool {
        self.is_up(node) && self.drain_reason(node).is_none() && !self.is_changing(node)
    }

    pub fn set_up(&mut self, node: NodeId, up: bool) {
        self.conditions[node.index()].up = up;
    }

    pub fn set_drain_reason(&mut self, node: NodeId, reason: Option<String>) {
        self.conditions[node.index()].drain_reason = reason;
    }

    /// Notes that the node has a new definition. A node that is new starts down.
    pub fn mark_defined(&mut self, node: NodeId) {
        if node.index() >= self.conditions.len() {
            self.conditions.resize_with(node.index() + 1, NodeCondition::default);
        }
        self.changed.insert(node);
    }

    pub fn defer(&mut self, node: NodeId, definition: NodeDefinition) {
        self.deferred.insert(node, definition);
    }

    pub fn cancel_deferred(&mut self, node: NodeId) {
        self.deferred.remove(&node);
    }

    /// Takes the deferred definitions of the nodes that are now idle.
    pub fn take_deferred(&mut self, is_idle: impl Fn(NodeId) -> bool) -> Vec<NodeDefinition> {
        let ready = self.deferred.extract_if(.., |&node, _| is_idle(node));
        ready.map(|(_, definition)| definition).collect()
    }

    pub fn take_changed(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.changed)
    }
}
