//! What a pass has learnt cannot start, so that its cost follows the number of shapes and not of jobs.
//!
//! If a job finds no place, then nor does another of its shape that runs past the same reservations.
//! Starting other jobs cannot change that. Anything that may free resources clears these notes.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cursor::Longest;
use super::families::{Family, Size};
use super::group::UNLIMITED;
use super::pass::Pass;
use super::user_queue::UserQueue;
use crate::model::{JobId, Memory, Millis, Rank, RankRange};
use crate::sched::pass::{PassTxn, View};
use crate::sched::place::NodeScorer;
use crate::sched::reserve::BackfillReservation;
use crate::sched::state::{FamilyId, JobInfo, ShapeId};

/// Shorter than any job.
pub const NO_JOB: Millis = Millis(-1);
const NO_MEMORY_LIMIT: Memory = Memory(u64::MAX);

#[derive(Default)]
pub struct DeadEnds {
    /// No longer job of the shape is worth a turn.
    longest: FxHashMap<ShapeId, Millis>,
    families: FxHashMap<FamilyId, FamilyNotes>,
    /// It rises with every change.
    pub noted: u64,
}

struct FamilyNotes {
    /// No shape with this much memory has room.
    no_room_from: Memory,
    /// These do not bind a job that has a reservation of its own, of either kind.
    failures: SmallVec<[Failure; 2]>,
}

/// No job with at least this much memory is worth a turn, if it is longer than this.
struct Failure {
    memory: Memory,
    longest: Millis,
}

/// The notes, as an order asks about them.
pub struct Known<'a> {
    pub dead_ends: &'a DeadEnds,
    pub view: View<'a>,
    /// A job's own does not stand in its way, as it does in the way of the rest of its family.
    pub reservations: &'a [BackfillReservation],
}

impl DeadEnds {
    pub fn has_no_room(&self, shape: ShapeId, view: View) -> bool {
        let size = Size::of(shape, view);
        self.longest.get(&shape) == Some(&NO_JOB) || size.memory >= self.no_room_from(size.family)
    }

    pub fn rules_out(&self, id: FamilyId, family: &Family) -> bool {
        family
            .samples(..self.no_room_from(id))
            .all(|job| self.longest.get(&job.shape) == Some(&NO_JOB))
    }

    fn no_room_from(&self, family: FamilyId) -> Memory {
        self.families.get(&family).map_or(NO_MEMORY_LIMIT, |notes| notes.no_room_from)
    }

    pub fn clear(&mut self) {
        self.noted += 1;
        self.longest.clear();
        self.families.clear();
    }

    pub fn note_no_room(&mut self, shape: ShapeId) {
        self.note_longest(shape, NO_JOB);
    }

    fn note_longest(&mut self, shape: ShapeId, longest: Millis) {
        self.noted += 1;
        self.longest.insert(shape, longest);
    }

    /// The job found no place. Returns false if that may have been for reasons of its own.
    pub fn note_failure(&mut self, job: &JobInfo, txn: &PassTxn) -> bool {
        let view = txn.view();
        let is_typical = view.shape(job).poolable == Memory::ZERO
            && !view.has_advance_reservations()
            && !txn.limits(job).depends_on_gpu_type();
        if is_typical {
            self.note_longest(job.shape, longest_after_failure(job, txn));
        }
        is_typical
    }

    fn of_family(&mut self, family: FamilyId) -> &mut FamilyNotes {
        self.noted += 1;
        self.families
            .entry(family)
            .or_insert(FamilyNotes { no_room_from: NO_MEMORY_LIMIT, failures: SmallVec::new() })
    }
}

/// A job like this one can do better only by ending before a reservation that this one runs into.
fn longest_after_failure(job: &JobInfo, txn: &PassTxn) -> Millis {
    txn.last_crossed(txn.slowest_end_of(job)).map_or(NO_JOB, |at| at - txn.now())
}

impl Known<'_> {
    /// `is_meant` picks the shapes that are being asked about.
    fn of_size(&self, user: &UserQueue, size: Size, is_meant: impl Fn(ShapeId) -> bool) -> Millis {
        let Some(notes) = self.dead_ends.families.get(&size.family) else { return UNLIMITED };
        if size.memory >= notes.no_room_from {
            return NO_JOB;
        }
        let failures = notes.failures.iter().filter(|failure| failure.memory <= size.memory);
        let longest = failures.map(|failure| failure.longest).min();
        let has_reservation = || {
            let mut reserved = self.reservations.iter().map(|held| &held.info);
            reserved.any(|job| job.tenancy == user.tenancy && is_meant(job.shape))
                || user.named_accounts().any(|account| self.view.has_advance_reservation(account))
        };
        longest.filter(|_| !has_reservation()).unwrap_or(UNLIMITED)
    }
}

impl Longest for Known<'_> {
    fn of_shape(&self, user: &UserQueue, shape: ShapeId) -> Millis {
        match self.dead_ends.longest.get(&shape).copied().unwrap_or(UNLIMITED) {
            NO_JOB => NO_JOB,
            own => own.min(self.of_size(user, Size::of(shape, self.view), |other| other == shape)),
        }
    }

    fn of_family(&self, user: &UserQueue, family: FamilyId) -> Millis {
        self.of_size(user, Size { family, memory: Memory::ZERO }, |shape| {
            self.view.family_of(shape) == family
        })
    }
}

impl Pass<'_, '_> {
    /// Spares the rest of the order the shapes that `is_hopeless` picks, given a job of each. If it picks
    /// a family's largest, then it must pick every shape that is larger than one that it picks.
    pub fn rule_out_shapes(&mut self, is_hopeless: impl Fn(&mut Self, &JobInfo) -> bool) {
        for (id, family) in self.queue.families().iter() {
            let limit = self.dead_ends.no_room_from(id);
            if !family.has_one_shape() && family.is_ordered(self.txn.view()) {
                if let Some(memory) = family.threshold(limit, |job| is_hopeless(self, job)) {
                    self.dead_ends.of_family(id).no_room_from = memory;
                }
                continue;
            }
            for job in family.samples(..) {
                if self.dead_ends.longest.get(&job.shape) != Some(&NO_JOB) && is_hopeless(self, job)
                {
                    self.dead_ends.note_no_room(job.shape);
                }
            }
        }
    }

    /// The job has found no place. This finds out what that says of its whole family, whatever types each
    /// job accepts. If the failure `is_typical`, it has been noted for the job's own shape.
    pub fn note_failure_for_family(&mut self, job: &JobInfo, is_typical: bool) {
        let view = self.txn.view();
        let size = Size::of(job.shape, view);
        let Some(family) = self.queue.families().get(size.family) else { return };
        if is_typical && family.has_one_shape() {
            return;
        }
        let Some((smallest, largest)) =
            family.samples(..).next().zip(family.samples(..).next_back())
        else {
            return;
        };
        let has_reasons_of_its_own =
            job.named_account.is_some_and(|account| view.has_advance_reservation(account))
                || self.txn.limits(job).depends_on_gpu_type()
                || view.shape(job).speeds.fastest() > job.top_speed;
        // A job that may yet have room kept for it needs its turn, even though it cannot start.
        let any_may_reserve = self.may_reserve(&JobInfo { id: JobId::MAX, ..*largest });
        if has_reasons_of_its_own || any_may_reserve || !family.is_ordered(view) {
            return;
        }

        let on_any_type = JobInfo { accepts: RankRange::ALL, ..*job };
        let memory = if !self.might_start(&JobInfo { shape: smallest.shape, ..on_any_type }) {
            Memory::ZERO
        } else if job.shape != smallest.shape && (is_typical || !self.might_start(&on_any_type)) {
            size.memory
        } else {
            return;
        };
        let longest = longest_after_failure(job, self.txn);
        let failures = &mut self.dead_ends.of_family(size.family).failures;
        failures.retain(|old| old.memory < memory || old.longest < longest);
        failures.push(Failure { memory, longest });
    }

    /// False only if neither free leases nor a chain of the jobs just placed would let the job start.
    fn might_start(&mut self, job: &JobInfo) -> bool {
        let end = self.txn.end_of(job);
        self.txn.place_if(job, NodeScorer::FirstFit, Rank::ANY, end, |_| true).is_some()
            || self.might_start_by_chain(job)
    }
}
