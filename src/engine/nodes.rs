//! Nodes joining, changing and leaving.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::model::{Job, JobId, Lease, NodeId, NodeSpec, Span};

#[derive(Default)]
pub(super) struct Nodes {
    /// By node.
    states: Vec<State>,
    /// New definitions, and whether each retires the node, that wait for its jobs to end.
    deferred: BTreeMap<NodeId, (NodeSpec, bool)>,
    changed: BTreeSet<NodeId>,
}

#[derive(Default)]
struct State {
    up: bool,
    /// The jobs whose attempts hold a lease on it.
    attempts: BTreeSet<JobId>,
}

impl Nodes {
    pub fn take_changed(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.changed)
    }

    pub fn attempt_began(&mut self, job: JobId, leases: &[Lease]) {
        leases.iter().for_each(|lease| _ = self.states[lease.node.index()].attempts.insert(job));
    }

    pub fn attempt_ended(&mut self, job: JobId, leases: &[Lease]) {
        leases.iter().for_each(|lease| _ = self.states[lease.node.index()].attempts.remove(&job));
    }
}

impl Engine {
    /// Adds a node, which is down until [`Self::set_up`], or changes the one of that name. A busy
    /// node takes no more work until it is idle and the change can be made.
    pub fn declare_node(&mut self, spec: NodeSpec) -> NodeId {
        match self.cluster().find(&spec.name) {
            Some(node) => {
                self.redefine(node, spec, false);
                node
            }
            None => self.define(spec, false),
        }
    }

    /// Removes a node from the cluster, once it is idle.
    pub fn retire_node(&mut self, node: NodeId) {
        self.redefine(node, self.cluster().node(node).spec.clone(), true);
    }

    /// A node that is down keeps its running jobs and gets no new ones.
    pub fn set_up(&mut self, node: NodeId, up: bool) {
        self.nodes.states[node.index()].up = up;
        self.update_open(node);
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.nodes.states[node.index()].up
    }

    /// Whether the node waits for its jobs to end so that it can be changed or retired.
    pub fn is_changing(&self, node: NodeId) -> bool {
        self.nodes.deferred.contains_key(&node)
    }

    /// The jobs that hold a lease on the node.
    pub fn jobs_on(&self, node: NodeId) -> impl Iterator<Item = &Job> {
        self.nodes.states[node.index()].attempts.iter().filter_map(|&job| self.job(job))
    }

    pub(super) fn define(&mut self, spec: NodeSpec, retired: bool) -> NodeId {
        let node = self.board.define_node(spec, retired);
        self.leased.reset(self.board.cluster(), node);
        self.nodes.states.resize_with(self.board.cluster().len(), State::default);
        self.nodes.changed.insert(node);
        self.update_open(node);
        node
    }

    fn redefine(&mut self, node: NodeId, spec: NodeSpec, retired: bool) {
        let current = self.cluster().node(node);
        if (&current.spec, current.retired) == (&spec, retired) {
            self.nodes.deferred.remove(&node);
        } else {
            self.nodes.deferred.insert(node, (spec, retired));
        }
        self.update_open(node);
        self.apply_deferred_nodes();
    }

    pub(super) fn apply_deferred_nodes(&mut self) {
        let states = &self.nodes.states;
        let idle =
            self.nodes.deferred.extract_if(.., |node, _| states[node.index()].attempts.is_empty());
        for (_, (spec, retired)) in idle.collect::<Vec<_>>() {
            self.define(spec, retired);
        }
    }

    fn update_open(&mut self, node: NodeId) {
        let open =
            self.is_up(node) && !self.is_changing(node) && !self.cluster().node(node).retired;
        self.board.set_open(node, open);
        if !open {
            let holders: Vec<_> =
                self.board.holders_on(node).map(|holder| holder.entry.id).collect();
            holders.into_iter().for_each(|job| self.revoke_promise(job));
        }
        self.request_pass(Span::ZERO);
        self.settle();
    }
}
