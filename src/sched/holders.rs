//! The jobs that hold resources on the board, indexed by when they will give them back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::entry::Entry;
use crate::model::{Allocation, JobId, JobMap, Lease, Memory, Millis, NodeId, Satisfaction, Time};

/// When a job will be gone at the latest.
///
/// Jobs with no limit sort after all others, oldest first. That order never changes, so the set
/// of jobs that a reservation waits for can only shrink.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    At(Time),
    Unknown { started: Time },
}

impl End {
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
pub struct Position(u128);

impl Position {
    const ID_BITS: u32 = 63;
    const LAST_ID: u64 = (1 << Self::ID_BITS) - 1;

    pub fn of(end: End, job: JobId) -> Self {
        let (unknown, time) = match end {
            End::At(time) => (0, time),
            End::Unknown { started } => (1 << 64, started),
        };
        let time = u128::from(time.0.abs_diff(i64::MIN));
        Self((unknown | time) << Self::ID_BITS | u128::from(job.0.min(Self::LAST_ID)))
    }

    pub fn end(self) -> End {
        let time = Time(i64::MIN.wrapping_add_unsigned((self.0 >> Self::ID_BITS) as u64));
        if self.0 >> 127 == 0 { End::At(time) } else { End::Unknown { started: time } }
    }

    fn job(self) -> JobId {
        JobId(self.0 as u64 & Self::LAST_ID)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Holder {
    pub entry: Entry,
    pub allocation: Allocation,
    pub satisfaction: Satisfaction,
    pub since: Time,
    /// Orders the jobs that started at one instant.
    pub serial: u64,
    pub end: End,
    /// From when it may be moved. Absent if it may not, or has nothing to gain.
    pub movable_from: Option<Time>,
    /// It is running on pooled memory, and has not been told to stop.
    pub steady: bool,
}

/// The bits of its excess when wholly pooled, for each MiB.
type Slowed = (Reverse<u64>, JobId);

impl Holder {
    pub fn position(&self) -> Position {
        Position::of(self.end, self.entry.id)
    }

    fn slowed_by(&self, lease: &Lease) -> Option<Slowed> {
        let curve = self.entry.curve.filter(|_| self.steady && lease.pool_memory > Memory::ZERO)?;
        let harm = curve.excess(1.0) / lease.memory().0 as f64;
        (!self.entry.is_barely_hurt()).then(|| (Reverse(harm.to_bits()), self.entry.id))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Holders {
    by_job: JobMap<Box<Holder>>,
    by_end: BTreeSet<Position>,
    /// The last to end first, since those at the other end come and go most.
    by_node: Vec<Vec<Position>>,
    movers: BTreeSet<JobId>,
    /// The steady jobs that pooled memory really slows, by node. The hardest hit for their size come first.
    slowed: BTreeMap<NodeId, BTreeSet<Slowed>>,
    /// Those of the nodes in `slowed` that may have local memory to offer them.
    pub eased: BTreeSet<NodeId>,
}

impl Holders {
    pub fn get(&self, job: JobId) -> Option<&Holder> {
        self.by_job.get(job).map(Box::as_ref)
    }

    pub fn len(&self) -> usize {
        self.by_job.len()
    }

    /// All of them, the first to end first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Holder> {
        self.by_end.iter().filter_map(|at| self.get(at.job()))
    }

    pub fn ends(&self) -> impl Iterator<Item = End> {
        self.by_end.iter().map(|at| at.end())
    }

    /// Those on one node, the first to end first.
    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Holder> {
        self.on_through(node, Position(u128::MAX))
    }

    pub fn on_through(&self, node: NodeId, last: Position) -> impl Iterator<Item = &Holder> {
        let positions = self.by_node.get(node.index()).into_iter().flatten().rev();
        positions.take_while(move |&&at| at <= last).filter_map(|at| self.get(at.job()))
    }

    pub fn last_end_on(&self, node: NodeId) -> Option<End> {
        Some(self.by_node.get(node.index())?.first()?.end())
    }

    /// Those that would gain from a move, oldest job first.
    pub fn movers(&self) -> impl Iterator<Item = &Holder> {
        self.movers.iter().filter_map(|&job| self.get(job))
    }

    /// The jobs on the node that pooled memory slows.
    pub fn slowed_on(&self, node: NodeId) -> impl Iterator<Item = &Holder> {
        self.slowed.get(&node).into_iter().flatten().filter_map(|slowed| self.get(slowed.1))
    }

    pub fn insert(&mut self, holder: Box<Holder>) {
        let (job, position) = (holder.entry.id, holder.position());
        self.by_end.insert(position);
        for lease in &holder.allocation {
            if self.by_node.len() <= lease.node.index() {
                self.by_node.resize(lease.node.index() + 1, Vec::new());
            }
            let list = &mut self.by_node[lease.node.index()];
            list.insert(list.partition_point(|&other| other > position), position);
            if let Some(slowed) = holder.slowed_by(lease) {
                self.slowed.entry(lease.node).or_default().insert(slowed);
                self.eased.insert(lease.node);
            }
        }
        if holder.movable_from.is_some() {
            self.movers.insert(job);
        }
        self.by_job.insert(job, holder);
    }

    pub fn remove(&mut self, job: JobId) -> Option<Box<Holder>> {
        let holder = self.by_job.remove(job)?;
        let position = holder.position();
        self.by_end.remove(&position);
        for lease in &holder.allocation {
            let list = &mut self.by_node[lease.node.index()];
            list.iter().rposition(|&other| other == position).map(|at| list.remove(at));
            if let Some(slowed) = holder.slowed_by(lease)
                && let Some(jobs) = self.slowed.get_mut(&lease.node)
                && jobs.remove(&slowed)
                && jobs.is_empty()
            {
                self.slowed.remove(&lease.node);
            }
            self.eased.extend(self.slowed.contains_key(&lease.node).then_some(lease.node));
        }
        if holder.movable_from.is_some() {
            self.movers.remove(&job);
        }
        Some(holder)
    }
}
