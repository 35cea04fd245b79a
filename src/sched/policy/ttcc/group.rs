//! One user's waiting jobs that ask for the same thing, in the same class.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::priority::{Merit, OwnOrder};
use crate::model::{JobId, Millis, QosId, SlowdownCurve, Speed, Time};
use crate::sched::pass::View;
use crate::sched::state::{Arrival, JobInfo, Preemption, ShapeId, TenantId};

/// Longer than any time limit. It stands for the length of a job that has none.
pub const UNLIMITED: Millis = Millis(i64::MAX);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub shape: ShapeId,
    qos: QosId,
    pub preemption: Preemption,
}

#[derive(Clone)]
pub struct Group {
    /// What the jobs have in common.
    template: JobInfo,
    worth_of_an_hour: f64,
    by_arrival: BTreeMap<Arrival, Particulars>,
    in_order: BTreeSet<Position>,
}

/// The fields in which a group's jobs differ. The others are stored once, in [`Group::template`].
#[derive(Clone)]
struct Particulars {
    eligible: Time,
    has_limit: bool,
    top_speed: Speed,
    length: Millis,
    nice: i32,
    is_movable: bool,
    trades_for_speed: bool,
    named_account: Option<TenantId>,
    /// Absent if they are [`Rarities::NONE`].
    rarities: Option<Box<Rarities>>,
}

/// The fields that few jobs have a use for.
#[derive(Clone, Copy, PartialEq)]
struct Rarities {
    work_done: Millis,
    deadline: Time,
    curve: Option<SlowdownCurve>,
}

impl Rarities {
    const NONE: Self = Self { work_done: Millis::ZERO, deadline: Time::MAX, curve: None };
}

/// A job's place in its group. Of jobs with the same `nice` and `deadline` the shortest is first, so if
/// that one cannot be backfilled then none of them can.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    nice: i32,
    deadline: Time,
    length: Millis,
    arrival: Arrival,
}

impl GroupKey {
    pub fn of(job: &JobInfo) -> Self {
        Self { shape: job.shape, qos: job.qos, preemption: job.preemption }
    }
}

impl Position {
    fn of(job: &JobInfo) -> Self {
        Self {
            nice: job.nice,
            deadline: job.deadline,
            length: length_of(job),
            arrival: job.arrival(),
        }
    }
}

pub fn length_of(job: &JobInfo) -> Millis {
    job.estimate.unwrap_or(UNLIMITED)
}

impl Group {
    pub fn like(job: &JobInfo, view: View) -> Self {
        Self {
            template: *job,
            worth_of_an_hour: Merit::worth_of_an_hour(job, view),
            by_arrival: BTreeMap::new(),
            in_order: BTreeSet::new(),
        }
    }

    pub fn insert(&mut self, job: &JobInfo) {
        let rarities =
            Rarities { work_done: job.work_done, deadline: job.deadline, curve: job.curve };
        let particulars = Particulars {
            eligible: job.eligible,
            has_limit: job.estimate.is_some(),
            top_speed: job.top_speed,
            length: job.length,
            is_movable: job.is_movable,
            trades_for_speed: job.trades_for_speed,
            nice: job.nice,
            named_account: job.named_account,
            rarities: (rarities != Rarities::NONE).then(|| rarities.into()),
        };
        self.by_arrival.insert(job.arrival(), particulars);
        self.in_order.insert(Position::of(job));
    }

    pub fn remove(&mut self, job: &JobInfo) {
        self.by_arrival.remove(&job.arrival());
        self.in_order.remove(&Position::of(job));
    }

    /// The oldest first.
    pub fn jobs(&self) -> impl Iterator<Item = JobInfo> {
        self.by_arrival.iter().map(|(&arrival, particulars)| self.job(arrival, particulars))
    }

    pub fn first(&self) -> Option<JobInfo> {
        self.job_at(self.in_order.first()?)
    }

    pub fn after(&self, job: &JobInfo) -> Option<JobInfo> {
        self.first_after(Position::of(job))
    }

    /// The first later job that has another `nice` or `deadline`, and so may be shorter.
    pub fn after_all_like(&self, job: &JobInfo) -> Option<JobInfo> {
        self.first_after(Position {
            length: UNLIMITED,
            arrival: (Time::MAX, JobId::MAX),
            ..Position::of(job)
        })
    }

    /// No job of the group is shorter than this.
    pub fn least_length(&self) -> Millis {
        match self.in_order.first().zip(self.in_order.last()) {
            Some((first, last)) if first.nice == last.nice && first.deadline == last.deadline => {
                first.length
            }
            _ => Millis::ZERO,
        }
    }

    pub fn own_order(&self, job: &JobInfo) -> OwnOrder {
        OwnOrder::new(job, Merit::with_length(self.worth_of_an_hour, job.estimate))
    }

    fn first_after(&self, position: Position) -> Option<JobInfo> {
        self.job_at(self.in_order.range((Bound::Excluded(position), Bound::Unbounded)).next()?)
    }

    fn job_at(&self, position: &Position) -> Option<JobInfo> {
        Some(self.job(position.arrival, self.by_arrival.get(&position.arrival)?))
    }

    fn job(&self, (submitted, id): Arrival, own: &Particulars) -> JobInfo {
        let rarities = own.rarities.as_deref().unwrap_or(&Rarities::NONE);
        JobInfo {
            id,
            submitted,
            eligible: own.eligible,
            top_speed: own.top_speed,
            estimate: own.has_limit.then_some(own.length),
            length: own.length,
            work_done: rarities.work_done,
            is_movable: own.is_movable,
            trades_for_speed: own.trades_for_speed,
            nice: own.nice,
            deadline: rarities.deadline,
            named_account: own.named_account,
            curve: rarities.curve,
            ..self.template
        }
    }
}
