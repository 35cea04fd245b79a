//! What each job holds, indexed by when it will give that back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use super::count_down;
use super::expected_end::{EndOrder, ExpectedEnd};
use super::job_info::JobInfo;
use crate::model::{Allocation, JobId, JobMap, Lease, Memory, Millis, NodeId, Satisfaction, Time};

/// A job and its leases: those that it runs on, or those that it is about to be launched on.
#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    pub info: JobInfo,
    pub allocation: Allocation,
    /// How well the leases suit the job's ranking.
    pub satisfaction: Satisfaction,
    /// When the job was first given leases in this run of it.
    pub since: Time,
    /// Orders the jobs that started at one instant.
    pub serial: u64,
    pub end: ExpectedEnd,
    pub progress: Progress,
    /// From when it may be moved. Absent if it may not, or has nothing to gain.
    pub movable_from: Option<Time>,
    /// It runs on pooled memory and has not been told to stop, so it could be given local memory.
    pub rebalanceable: bool,
    /// Absent if the job may not be preempted, or has been told to stop. Unless it fills a gap, it is
    /// also absent until the job runs.
    pub preemptible: Option<Preemptible>,
}

/// How much work a job had done, at full speed, when it began to work on its present leases.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Progress {
    pub done: Millis,
    pub as_of: Time,
}

/// The terms on which a running job may be preempted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Preemptible {
    /// Its leases were idle only because they were being kept for another job.
    pub fills_gap: bool,
    /// Up to and including then it has only just started, and gives way only to a job with a right to its place.
    pub settled_at: Time,
    /// False once it has been suspended so often that it goes back to the queue only for such a job.
    pub may_suspend: bool,
}

/// A job that pooled memory slows. Those that it harms most for their size sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SlowedJob {
    /// Its excess slowdown when wholly pooled, for each MiB. The bits of a positive float order as
    /// the float does.
    harm: Reverse<u64>,
    job: JobId,
}

impl Assignment {
    pub fn end_order(&self) -> EndOrder {
        EndOrder { end: self.end, job: self.info.id }
    }

    pub fn lease_on(&self, node: NodeId) -> Option<&Lease> {
        self.allocation.iter().find(|lease| lease.node == node)
    }

    fn slowed_by(&self, lease: &Lease) -> Option<SlowedJob> {
        let is_pooled = self.rebalanceable && lease.pool_memory > Memory::ZERO;
        if !is_pooled || self.info.is_insensitive_to_pool() {
            return None;
        }
        let harm = self.info.curve?.excess(1.0) / lease.memory().0 as f64;
        Some(SlowedJob { harm: Reverse(harm.to_bits()), job: self.info.id })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Assignments {
    by_job: JobMap<Box<Assignment>>,
    by_end: BTreeSet<EndOrder>,
    /// Indexed by node. The last to end comes first, since those that end soon come and go most.
    by_node: Vec<Vec<EndOrder>>,
    /// The jobs that would gain from a move.
    movers: BTreeSet<JobId>,
    /// How many preemptible jobs each node has, if it has any.
    preemptible: BTreeMap<NodeId, u32>,
    /// The same jobs, by when each has settled.
    by_settling: BTreeSet<(Time, JobId)>,
    slowed: BTreeMap<NodeId, BTreeSet<SlowedJob>>,
    /// Those of the nodes in `slowed` that may have local memory to offer.
    nodes_to_rebalance: BTreeSet<NodeId>,
}

impl Assignments {
    pub fn get(&self, job: JobId) -> Option<&Assignment> {
        self.by_job.get(job).map(Box::as_ref)
    }

    pub fn len(&self) -> usize {
        self.by_job.len()
    }

    /// All of them, the first to end first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Assignment> {
        self.by_end.iter().filter_map(|order| self.get(order.job))
    }

    /// When each ends, the soonest first.
    pub fn ends(&self) -> impl Iterator<Item = ExpectedEnd> {
        self.by_end.iter().map(|order| order.end)
    }

    /// Those on one node, the first to end first.
    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Assignment> {
        self.orders_on(node).filter_map(|order| self.get(order.job))
    }

    /// Those on one node that end no later than `last` does.
    pub fn on_through(&self, node: NodeId, last: EndOrder) -> impl Iterator<Item = &Assignment> {
        let orders = self.orders_on(node).take_while(move |&&order| order <= last);
        orders.filter_map(|order| self.get(order.job))
    }

    /// When the node will be empty, unless it is now.
    pub fn last_end_on(&self, node: NodeId) -> Option<ExpectedEnd> {
        Some(self.by_node.get(node.index())?.first()?.end)
    }

    /// Those that would gain from a move, oldest job first.
    pub fn movers(&self) -> impl Iterator<Item = &Assignment> {
        self.movers.iter().filter_map(|&job| self.get(job))
    }

    /// The nodes in the range that run a preemptible job, in order.
    pub fn nodes_with_preemptible(
        &self,
        range: impl RangeBounds<NodeId>,
    ) -> impl Iterator<Item = NodeId> {
        self.preemptible.range(range).map(|(&node, _)| node)
    }

    pub fn has_preemptible(&self) -> bool {
        !self.preemptible.is_empty()
    }

    /// The first time, from `now` on, up to which a preemptible job has only just started.
    pub fn next_settled_at(&self, now: Time) -> Option<Time> {
        let next =
            self.by_settling.range((now, JobId::FIRST)..).next().map(|&(settled_at, _)| settled_at);
        if cfg!(test) {
            let times = self.iter().filter_map(|holder| Some(holder.preemptible?.settled_at));
            assert_eq!(next, times.filter(|&settled_at| settled_at >= now).min());
        }
        next
    }

    /// Those on the node that may be preempted.
    pub fn preemptible_on(&self, node: NodeId) -> impl Iterator<Item = &Assignment> {
        let all = self.preemptible.contains_key(&node).then(|| self.on(node));
        all.into_iter().flatten().filter(|assignment| assignment.preemptible.is_some())
    }

    /// Those on the node that pooled memory slows, the most harmed for their size first.
    pub fn slowed_on(&self, node: NodeId) -> impl Iterator<Item = &Assignment> {
        self.slowed.get(&node).into_iter().flatten().filter_map(|slowed| self.get(slowed.job))
    }

    /// The nodes that run a job that pooled memory slows, and may have local memory to offer it.
    pub fn nodes_to_rebalance(&self) -> &BTreeSet<NodeId> {
        &self.nodes_to_rebalance
    }

    fn orders_on(&self, node: NodeId) -> impl Iterator<Item = &EndOrder> {
        self.by_node.get(node.index()).into_iter().flatten().rev()
    }

    pub(super) fn set_progress(&mut self, job: JobId, progress: Progress) {
        if let Some(assignment) = self.by_job.get_mut(job) {
            assignment.progress = progress;
        }
    }

    pub(super) fn skip_rebalancing(&mut self, node: NodeId) {
        self.nodes_to_rebalance.remove(&node);
    }

    pub(super) fn insert(&mut self, assignment: Box<Assignment>) {
        let order = assignment.end_order();
        self.by_end.insert(order);
        for lease in &assignment.allocation {
            if self.by_node.len() <= lease.node.index() {
                self.by_node.resize(lease.node.index() + 1, Vec::new());
            }
            let on_node = &mut self.by_node[lease.node.index()];
            on_node.insert(on_node.partition_point(|&other| other > order), order);
            if assignment.preemptible.is_some() {
                *self.preemptible.entry(lease.node).or_default() += 1;
            }
            if let Some(slowed) = assignment.slowed_by(lease) {
                self.slowed.entry(lease.node).or_default().insert(slowed);
                self.nodes_to_rebalance.insert(lease.node);
            }
        }
        if assignment.movable_from.is_some() {
            self.movers.insert(order.job);
        }
        self.by_settling.extend(assignment.preemptible.map(|terms| (terms.settled_at, order.job)));
        self.by_job.insert(order.job, assignment);
    }

    pub(super) fn remove(&mut self, job: JobId) -> Option<Box<Assignment>> {
        let assignment = self.by_job.remove(job)?;
        self.by_end.remove(&assignment.end_order());
        for lease in &assignment.allocation {
            let on_node = &mut self.by_node[lease.node.index()];
            if let Some(index) = on_node.iter().rposition(|other| other.job == job) {
                on_node.remove(index);
            }
            if let Some(slowed) = assignment.slowed_by(lease) {
                self.remove_slowed(lease.node, slowed);
            }
            if assignment.preemptible.is_some() {
                count_down(&mut self.preemptible, lease.node);
            }
            if self.slowed.contains_key(&lease.node) {
                self.nodes_to_rebalance.insert(lease.node);
            }
        }
        if assignment.movable_from.is_some() {
            self.movers.remove(&job);
        }
        if let Some(terms) = assignment.preemptible {
            self.by_settling.remove(&(terms.settled_at, job));
        }
        Some(assignment)
    }

    fn remove_slowed(&mut self, node: NodeId, slowed: SlowedJob) {
        let Some(jobs) = self.slowed.get_mut(&node) else { return };
        jobs.remove(&slowed);
        if jobs.is_empty() {
            self.slowed.remove(&node);
        }
    }
}
