//! Which nodes make up the cluster.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Engine;
use crate::engine::Observation;
use crate::model::{Name, NodeDecl, NodeSpec, quoted, suggestion};

#[derive(Default, Clone)]
pub struct NodeRegistry {
    declared: BTreeMap<Name, NodeDecl>,
    /// In the cluster file's order.
    order: Vec<Name>,
    /// Whether a node that is not declared may join, with what its agent detects.
    open: bool,
    /// Nodes that are out of the cluster even if it is open.
    leaving: BTreeSet<Name>,
}

impl NodeRegistry {
    pub fn new(declared: Vec<NodeDecl>, open: bool, leaving: BTreeSet<Name>) -> Self {
        let order = declared.iter().map(|node| node.name.clone()).collect();
        let declared = declared.into_iter().map(|node| (node.name.clone(), node)).collect();
        Self { declared, order, open, leaving }
    }

    /// Brings the engine's nodes into line.
    pub fn apply(&self, engine: &mut Engine) {
        for node in self.order.iter().filter_map(|name| self.declared.get(name)) {
            let stored =
                engine.cluster().find(&node.name).map(|id| &engine.cluster().node(id).spec);
            engine.observe(Observation::NodeDeclared(
                node.resolve(stored.unwrap_or(&NodeSpec::default())).into(),
            ));
        }
        for node in engine.cluster().members().collect::<Vec<_>>() {
            if self.admit(engine.cluster().name(node)).is_none() {
                engine.observe(Observation::NodeRetired(node));
            }
        }
    }

    pub fn declared(&self, name: &Name) -> Option<&NodeDecl> {
        self.declared.get(name)
    }

    /// What the node is to be, if it may join.
    pub fn admit(&self, name: &Name) -> Option<NodeDecl> {
        let joins = self.open && !self.leaving.contains(name);
        let undeclared = || joins.then(|| NodeDecl { name: name.clone(), ..NodeDecl::default() });
        self.declared(name).cloned().or_else(undeclared)
    }

    pub fn refusal(&self, name: &Name) -> String {
        let remedy = suggestion(name, self.order.iter().map(Name::as_str).take(100));
        format!("the cluster file has no node {}; {remedy}", quoted(name))
    }
}
