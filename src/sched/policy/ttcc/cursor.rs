//! Going through one user's waiting jobs in their own order, past those that have no chance.
//!
//! The jobs are in groups, and the groups in families. Neither is opened until its first job's turn has come.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, btree_map};
use std::iter::Peekable;
use std::sync::Arc;

use super::group::{Group, GroupKey, UNLIMITED, length_of};
use super::priority::OwnOrder;
use super::user_queue::{FamilyHead, Head, UserQueue};
use crate::model::Millis;
use crate::sched::state::{FamilyId, JobInfo, ShapeId};

/// A group is left once this many of its jobs have been passed over.
const MAX_MISSES: u8 = 8;

/// Whether a job in the queue is to be drawn. The queue itself does not change during a pass.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ready,
    /// It has started earlier in this pass.
    Started,
    /// It may not start, and nor may a longer job of its group.
    Barred,
}

/// Says of which jobs none that is longer is worth drawing.
pub trait Longest {
    fn of_shape(&self, user: &UserQueue, shape: ShapeId) -> Millis;

    /// It need be no less than for any of the family's shapes.
    fn of_family(&self, _user: &UserQueue, _family: FamilyId) -> Millis {
        UNLIMITED
    }
}

impl<F: Fn(ShapeId) -> Millis> Longest for F {
    fn of_shape(&self, _: &UserQueue, shape: ShapeId) -> Millis {
        self(shape)
    }
}

pub struct Cursor<'q> {
    queue: &'q UserQueue,
    /// The families that have not been looked at.
    families: Peekable<btree_map::Iter<'q, OwnOrder, FamilyHead>>,
    /// Each of the others that has groups left to look at.
    opened: BinaryHeap<Reverse<RestOfFamily>>,
    /// The next job of each group that has been looked at.
    candidates: BinaryHeap<Reverse<Candidate>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RestOfFamily {
    /// That of the next group's first job.
    order: OwnOrder,
    family: FamilyId,
    least_length: Millis,
}

/// The job that a group offers.
#[derive(Clone)]
pub struct Candidate {
    pub job: Arc<JobInfo>,
    pub order: OwnOrder,
    /// How many jobs of its group have been passed over.
    misses: u8,
}

impl<'q> Cursor<'q> {
    pub fn new(queue: &'q UserQueue) -> Self {
        Self {
            queue,
            families: queue.family_heads().iter().peekable(),
            opened: BinaryHeap::new(),
            candidates: BinaryHeap::new(),
        }
    }

    /// Every job, as it would be drawn if all were ready.
    pub fn into_jobs(mut self) -> impl Iterator<Item = Candidate> {
        std::iter::from_fn(move || {
            self.open_groups(&|_| UNLIMITED);
            let first = self.take_first()?;
            self.move_on(&first);
            Some(first)
        })
    }

    fn first(&self) -> Option<&Candidate> {
        self.candidates.peek().map(|Reverse(candidate)| candidate)
    }

    /// Its group offers no other job until the cursor is told what became of this one.
    pub fn take_first(&mut self) -> Option<Candidate> {
        self.candidates.pop().map(|Reverse(candidate)| candidate)
    }

    pub fn put_back(&mut self, candidate: Candidate) {
        self.candidates.push(Reverse(candidate));
    }

    /// The job has left the queue, so the next of its group is offered.
    fn move_on(&mut self, from: &Candidate) {
        self.follow(&from.job, from.misses, Group::after);
    }

    /// The job did not start. If `others_may`, that says nothing of the longer jobs of its group.
    pub fn pass_over(&mut self, candidate: Candidate, others_may: bool) {
        let next = if others_may { Group::after } else { Group::after_all_like };
        self.follow(&candidate.job, candidate.misses + 1, next);
    }

    /// Goes on until the first candidate is ready, and returns it.
    pub fn find_ready(
        &mut self,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) -> Option<&Candidate> {
        loop {
            self.open_groups(longest);
            let first = self.first()?;
            let is_too_long = length_of(&first.job) > longest.of_shape(self.queue, first.job.shape);
            let status = if is_too_long { Status::Barred } else { status(&first.job) };
            if status == Status::Ready {
                return self.first();
            }
            let first = self.take_first()?;
            if status == Status::Started {
                self.move_on(&first);
            } else {
                self.pass_over(first, false);
            }
        }
    }

    /// Makes a candidate of the first job of each group that comes before the present first candidate.
    fn open_groups(&mut self, longest: &impl Longest) {
        loop {
            let limit = self.first().map(|first| first.order);
            let opened = self.opened.peek().map(|&Reverse(rest)| rest);
            let opened = opened.filter(|rest| limit.is_none_or(|limit| rest.order < limit));
            let limit = opened.map(|rest| rest.order).or(limit);
            let unopened =
                self.families.next_if(|(order, _)| limit.is_none_or(|limit| **order < limit));
            if let Some((&order, head)) = unopened {
                self.open_first_group(order, head, longest);
            } else if let Some(rest) = opened {
                self.opened.pop();
                if rest.least_length <= longest.of_family(self.queue, rest.family)
                    && let Some(head) = self.queue.family_from(rest.family, rest.order)
                {
                    self.open_first_group(rest.order, &head, longest);
                }
            } else {
                return;
            }
        }
    }

    fn open_first_group(&mut self, order: OwnOrder, head: &FamilyHead, longest: &impl Longest) {
        let &FamilyHead { family, least_length, .. } = head;
        if let Some(next) = head.next {
            if least_length > longest.of_family(self.queue, family) {
                return;
            }
            self.opened.push(Reverse(RestOfFamily { order: next, family, least_length }));
        }
        let Head { job, shape, least_length } = &head.first;
        if *least_length <= longest.of_shape(self.queue, *shape) {
            self.put_back(Candidate { job: job.clone(), order, misses: 0 });
        }
    }

    /// Makes a candidate of the job that is `next` in the group.
    fn follow(
        &mut self,
        last: &JobInfo,
        misses: u8,
        next: fn(&Group, &JobInfo) -> Option<JobInfo>,
    ) {
        if misses < MAX_MISSES
            && let Some(group) = self.queue.group(GroupKey::of(last))
            && let Some(job) = next(group, last)
        {
            self.put_back(Candidate { order: group.own_order(&job), job: job.into(), misses });
        }
    }
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Candidate {}
