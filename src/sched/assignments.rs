//! The jobs that hold resources on the board, indexed by when they will give them back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::job_info::JobInfo;
use crate::model::{Allocation, JobId, JobMap, Lease, Memory, Millis, NodeId, Satisfaction, Time};

/// When a job will be gone at the latest.
///
/// Jobs with no limit sort after all others, oldest first. That order never changes, so the set
/// of jobs that a reservation waits for can only shrink.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExpectedEnd {
    At(Time),
    Unknown { started: Time },
}

impl ExpectedEnd {
    pub fn after(start: Time, length: Option<Millis>) -> Self {
        length.map_or(Self::Unknown { started: start }, |length| Self::At(start + length))
    }

    /// With what is left of it at `now` passed through `change`.
    pub fn map_left(self, now: Time, change: impl FnOnce(Millis) -> Millis) -> Self {
        match self {
            Self::At(end) if end > now => Self::At(now + change(end - now)),
            other => other,
        }
    }

    /// As a time, in which an unknown end is never.
    pub fn latest(self) -> Time {
        match self {
            Self::At(time) => time,
            Self::Unknown { .. } => Time::MAX,
        }
    }
}

/// A place in the order in which holders end: by end and then by id, in one number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndOrder(u128);

impl EndOrder {
    const ID_BITS: u32 = 63;
    const LAST_ID: u64 = (1 << Self::ID_BITS) - 1;

    pub fn of(end: ExpectedEnd, job: JobId) -> Self {
        let (unknown, time) = match end {
            ExpectedEnd::At(time) => (0, time),
            ExpectedEnd::Unknown { started } => (1 << 64, started),
        };
        let time = u128::from(time.0.abs_diff(i64::MIN));
        Self((unknown | time) << Self::ID_BITS | u128::from(job.0.min(Self::LAST_ID)))
    }

    pub fn end(self) -> ExpectedEnd {
        let time = Time(i64::MIN.wrapping_add_unsigned((self.0 >> Self::ID_BITS) as u64));
        if self.0 >> 127 == 0 {
            ExpectedEnd::At(time)
        } else {
            ExpectedEnd::Unknown { started: time }
        }
    }

    fn job(self) -> JobId {
        JobId(self.0 as u64 & Self::LAST_ID)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    pub info: JobInfo,
    pub allocation: Allocation,
    pub satisfaction: Satisfaction,
    pub since: Time,
    /// Orders the jobs that started at one instant.
    pub serial: u64,
    pub end: ExpectedEnd,
    /// From when it may be moved. Absent if it may not, or has nothing to gain.
    pub movable_from: Option<Time>,
    /// It is running on pooled memory, and has not been told to stop.
    pub rebalanceable: bool,
}

/// The bits of its excess when wholly pooled, for each MiB.
type Slowed = (Reverse<u64>, JobId);

impl Assignment {
    pub fn position(&self) -> EndOrder {
        EndOrder::of(self.end, self.info.id)
    }

    fn slowed_by(&self, lease: &Lease) -> Option<Slowed> {
        let curve =
            self.info.curve.filter(|_| self.rebalanceable && lease.pool_memory > Memory::ZERO)?;
        let harm = curve.excess(1.0) / lease.memory().0 as f64;
        (!self.info.is_insensitive_to_pool()).then(|| (Reverse(harm.to_bits()), self.info.id))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Assignments {
    by_job: JobMap<Box<Assignment>>,
    by_end: BTreeSet<EndOrder>,
    /// The last to end first, since those at the other end come and go most.
    by_node: Vec<Vec<EndOrder>>,
    movers: BTreeSet<JobId>,
    /// The steady jobs that pooled memory really slows, by node. The hardest hit for their size come first.
    slowed: BTreeMap<NodeId, BTreeSet<Slowed>>,
    /// Those of the nodes in `slowed` that may have local memory to offer them.
    pub nodes_to_rebalance: BTreeSet<NodeId>,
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
        self.by_end.iter().filter_map(|at| self.get(at.job()))
    }

    pub fn ends(&self) -> impl Iterator<Item = ExpectedEnd> {
        self.by_end.iter().map(|at| at.end())
    }

    /// Those on one node, the first to end first.
    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Assignment> {
        self.on_through(node, EndOrder(u128::MAX))
    }

    pub fn on_through(&self, node: NodeId, last: EndOrder) -> impl Iterator<Item = &Assignment> {
        let positions = self.by_node.get(node.index()).into_iter().flatten().rev();
        positions.take_while(move |&&at| at <= last).filter_map(|at| self.get(at.job()))
    }

    pub fn last_end_on(&self, node: NodeId) -> Option<ExpectedEnd> {
        Some(self.by_node.get(node.index())?.first()?.end())
    }

    /// Those that would gain from a move, oldest job first.
    pub fn movers(&self) -> impl Iterator<Item = &Assignment> {
        self.movers.iter().filter_map(|&job| self.get(job))
    }

    /// The jobs on the node that pooled memory slows.
    pub fn slowed_on(&self, node: NodeId) -> impl Iterator<Item = &Assignment> {
        self.slowed.get(&node).into_iter().flatten().filter_map(|slowed| self.get(slowed.1))
    }

    pub fn insert(&mut self, assignment: Box<Assignment>) {
        let (job, position) = (assignment.info.id, assignment.position());
        self.by_end.insert(position);
        for lease in &assignment.allocation {
            if self.by_node.len() <= lease.node.index() {
                self.by_node.resize(lease.node.index() + 1, Vec::new());
            }
            let list = &mut self.by_node[lease.node.index()];
            list.insert(list.partition_point(|&other| other > position), position);
            if let Some(slowed) = assignment.slowed_by(lease) {
                self.slowed.entry(lease.node).or_default().insert(slowed);
                self.nodes_to_rebalance.insert(lease.node);
            }
        }
        if assignment.movable_from.is_some() {
            self.movers.insert(job);
        }
        self.by_job.insert(job, assignment);
    }

    pub fn remove(&mut self, job: JobId) -> Option<Box<Assignment>> {
        let assignment = self.by_job.remove(job)?;
        let position = assignment.position();
        self.by_end.remove(&position);
        for lease in &assignment.allocation {
            let list = &mut self.by_node[lease.node.index()];
            list.iter().rposition(|&other| other == position).map(|at| list.remove(at));
            if let Some(slowed) = assignment.slowed_by(lease)
                && let Some(jobs) = self.slowed.get_mut(&lease.node)
                && jobs.remove(&slowed)
                && jobs.is_empty()
            {
                self.slowed.remove(&lease.node);
            }
            self.nodes_to_rebalance
                .extend(self.slowed.contains_key(&lease.node).then_some(lease.node));
        }
        if assignment.movable_from.is_some() {
            self.movers.remove(&job);
        }
        Some(assignment)
    }
}
