//! Nodes joining, changing and leaving.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::model::{GpuShare, Job, JobId, Lease, Millis, NodeId, NodeSpec, StopCause};

#[derive(Clone, Default)]
pub(super) struct Nodes {
    /// By node.
    states: Vec<State>,
    /// New definitions, and whether each retires the node, that wait for its jobs to end.
    deferred: BTreeMap<NodeId, (NodeSpec, bool)>,
    changed: BTreeSet<NodeId>,
}

#[derive(Clone, Default)]
struct State {
    up: bool,
    /// Why it takes no new work.
    drained: Option<String>,
    /// The jobs whose attempts hold a lease on it. Sorted.
    attempts: Vec<JobId>,
}

impl Nodes {
    pub fn take_changed(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.changed)
    }

    pub fn attempt_began(&mut self, job: JobId, leases: &[Lease]) {
        for lease in leases {
            let attempts = &mut self.states[lease.node.index()].attempts;
            // It is most often among the newest.
            let at = attempts.iter().rposition(|&other| other < job).map_or(0, |at| at + 1);
            attempts.insert(at, job);
        }
    }

    pub fn attempt_ended(&mut self, job: JobId, leases: &[Lease]) {
        for lease in leases {
            let attempts = &mut self.states[lease.node.index()].attempts;
            attempts.iter().rposition(|&other| other == job).map(|at| attempts.remove(at));
        }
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

    /// With a reason, the node takes no new work. With none, it does again.
    pub fn set_drained(&mut self, node: NodeId, reason: Option<String>) {
        self.nodes.states[node.index()].drained = reason;
        self.update_open(node);
    }

    pub fn drained(&self, node: NodeId) -> Option<&str> {
        self.nodes.states[node.index()].drained.as_deref()
    }

    /// Leases none of these cards, on which something else is running, until told otherwise.
    pub fn withhold(&mut self, node: NodeId, cards: &[u16]) {
        if self.sched.withhold(node, cards) {
            self.request_pass(Millis::ZERO);
        }
    }

    pub fn withheld(&self, node: NodeId) -> &[GpuShare] {
        self.sched.state().withheld_on(node)
    }

    /// Gives up on every attempt that holds a lease on the node. One whose script runs elsewhere
    /// is stopped first.
    #[cfg(test)]
    pub fn fail_node(&mut self, node: NodeId, why: &str) {
        use crate::model::{Exit, ExitStatus};
        let reason = format!("node {} {why}", self.cluster().node(node).spec.name);
        let attempts: Vec<_> =
            self.jobs_on(node).map(|job| (job.attempt_id(), job.head_node())).collect();
        for (attempt, head) in attempts {
            if head == Some(node) {
                self.exited(attempt, Exit::new(ExitStatus::Lost(reason.clone()), None, self.now));
            } else {
                self.fail_attempt(attempt.job, reason.clone());
            }
        }
    }

    /// Stops the job, of which a node other than the first has failed.
    pub fn fail_attempt(&mut self, job: JobId, reason: String) {
        if self.job(job).and_then(Job::running).is_some_and(|run| run.stop.is_none()) {
            self.stop(job, StopCause::NodeFail(reason));
            self.process_dirty();
        }
    }

    /// Whether the node waits for its jobs to end so that it can be changed or retired.
    pub fn is_changing(&self, node: NodeId) -> bool {
        self.nodes.deferred.contains_key(&node)
    }

    /// The jobs that hold a lease on the node.
    pub fn jobs_on(&self, node: NodeId) -> impl Iterator<Item = &Job> {
        self.nodes.states[node.index()].attempts.iter().filter_map(|&job| self.job(job))
    }

    pub(super) fn take_over_nodes(&mut self, old: &Self) {
        self.nodes = old.nodes.clone();
        for node in (0..self.cluster().len() as u32).map(NodeId) {
            self.update_open(node);
            self.withhold(
                node,
                &old.withheld(node).iter().map(|share| share.card).collect::<Vec<_>>(),
            );
        }
    }

    pub(super) fn define(&mut self, spec: NodeSpec, retired: bool) -> NodeId {
        let node = self.sched.define_node(spec, retired);
        self.actual_free.reset(self.sched.state().cluster(), node);
        self.nodes.states.resize_with(self.sched.state().cluster().len(), State::default);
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
        if self.nodes.deferred.is_empty() {
            return;
        }
        let states = &self.nodes.states;
        let idle =
            self.nodes.deferred.extract_if(.., |node, _| states[node.index()].attempts.is_empty());
        for (_, (spec, retired)) in idle.collect::<Vec<_>>() {
            self.define(spec, retired);
        }
    }

    fn update_open(&mut self, node: NodeId) {
        let open = self.is_up(node)
            && self.drained(node).is_none()
            && !self.is_changing(node)
            && !self.cluster().node(node).retired;
        self.sched.set_open(node, open);
        if !open {
            let assignments: Vec<_> = self
                .sched
                .state()
                .assignments()
                .on(node)
                .map(|assignment| assignment.info.id)
                .collect();
            assignments.into_iter().for_each(|job| self.revoke_nomination(job));
        }
        self.request_pass(Millis::ZERO);
        self.process_dirty();
    }
}
