//! Keeping room for the jobs that come first and do not fit.
//!
//! The first such job gets a reservation. If that is more than a day away, it must not hold up every
//! other wide job until then, so the next gets one too. Jobs that need different hardware altogether
//! are counted apart. Reservations are made afresh in each pass.

use smallvec::SmallVec;

use super::memory::with_lasting_pool_policy;
use super::pass::Pass;
use crate::model::{JobId, Millis, Time};
use crate::sched::reserve::{BackfillReservation, ReservationTerms};
use crate::sched::state::{Footprint, JobInfo};

/// No job that competes with a reservation this near gets another.
const NEAR: Millis = Millis::hours(24);
/// Nor does one that competes with this many.
const MAX_COMPETING: usize = 4;
/// A pass works out this many reservations in vain before it gives up on the rest.
const MAX_REFUSED: usize = 16;
/// A running job with no limit is taken to go on for at least this long.
const LEAST_TIME_LEFT: Millis = Millis::hours(24);

pub const TERMS: ReservationTerms = ReservationTerms {
    preempts: true,
    // A job that has run for a week is likelier to run for another week than one that began today.
    time_left_without_limit: |settings, ran| ran.max(settings.assumed_time).max(LEAST_TIME_LEFT),
    ..ReservationTerms::PLAIN
};

/// What a pass knows of its reservations, beside what the transaction holds.
#[derive(Default)]
pub struct Reservations {
    /// Those that jobs earned by their place in the order, and not as owners or through the guard.
    earned: SmallVec<[Earned; 2]>,
    refused: usize,
    /// The guard's, while jobs of a higher class are still going ahead of it.
    deferred: Option<(JobInfo, ReservationTerms)>,
    /// Whether owners have had the chance to start on their own nodes.
    pub owners_served: bool,
    /// Whether a job has started on its reservation, which may have been keeping others waiting.
    any_dropped: bool,
}

struct Earned {
    job: JobId,
    footprint: Footprint,
    is_near: bool,
}

/// What came of asking for a reservation. A start is absent if it waits for a job with no limit.
pub enum Outcome {
    Held(Option<Time>),
    /// The job needs the same room as another, which has a reservation already and starts then.
    Behind(Option<Time>),
    NeverFits,
}

impl Pass<'_, '_> {
    /// Whether the job is far enough forward in the order to have room kept for it.
    pub fn may_reserve(&self, job: &JobInfo) -> bool {
        let footprint = self.txn.view().shape(job).footprint;
        let competing =
            || self.reservations.earned.iter().filter(|other| other.footprint.meets(footprint));
        self.reservations.refused < MAX_REFUSED
            && competing().all(|other| !other.is_near && other.job != job.id)
            && competing().count() < MAX_COMPETING
    }

    /// Keeps room for a job whose turn it is, in place of any reservation that it has. If it must wait
    /// for another reserved job anyway, it keeps its place in line and holds no room yet.
    pub fn reserve(&mut self, job: &JobInfo) -> bool {
        let start = match self.reserve_on(job, TERMS) {
            Outcome::Held(start) => start,
            Outcome::Behind(start) if self.is_near(start) => start,
            Outcome::Behind(_) | Outcome::NeverFits => {
                self.reservations.refused += 1;
                return false;
            }
        };
        let footprint = self.txn.view().shape(job).footprint;
        self.reservations.earned.push(Earned {
            job: job.id,
            footprint,
            is_near: self.is_near(start),
        });
        true
    }

    fn is_near(&self, start: Option<Time>) -> bool {
        start.is_some_and(|start| start <= self.txn.now() + NEAR)
    }

    pub fn reserve_on(&mut self, job: &JobInfo, terms: ReservationTerms) -> Outcome {
        if job.priority == 0 && !terms.only_at_home {
            self.serve_owners();
        }
        let Some(new) = self.earliest_reservation(job, terms).filter(|_| self.txn.is_waiting(job))
        else {
            return Outcome::NeverFits;
        };
        let view = self.txn.view();
        let clashes = |held: &&BackfillReservation| {
            held.info.id != job.id && (view.clashes(&new, held) || view.clashes(held, &new))
        };
        if !terms.only_at_home
            && let Some(held) = self.txn.reservations().iter().find(clashes)
        {
            return Outcome::Behind(held.start());
        }
        if let Some(own) = self.reservation_of(job.id).filter(|own| own.at < new.at) {
            return Outcome::Held(own.start());
        }
        let start = new.start();
        self.txn.unreserve(job.id);
        self.txn.hold(new);
        Outcome::Held(start)
    }

    pub fn earliest_reservation(
        &mut self,
        job: &JobInfo,
        terms: ReservationTerms,
    ) -> Option<BackfillReservation> {
        let job = &self.with_accepted_types(job);
        let earliest =
            |job: &JobInfo| self.txn.view().earliest_reservation(job, self.txn.now(), terms);
        let lasting = with_lasting_pool_policy(job, self.txn);
        // The nodes that could hold it in local memory may all be down.
        earliest(&lasting)
            .or_else(|| earliest(Some(job).filter(|_| lasting.pool_policy != job.pool_policy)?))
    }

    pub fn reservation_of(&self, job: JobId) -> Option<&BackfillReservation> {
        self.txn.reservations().iter().find(|held| held.info.id == job)
    }

    fn has_reservation(&self, job: JobId) -> bool {
        self.reservation_of(job).is_some()
    }

    pub fn drop_reservation(&mut self, job: JobId) {
        if self.has_reservation(job) {
            self.txn.unreserve(job);
            self.reservations.earned.retain(|earned| earned.job != job);
            self.reservations.any_dropped = true;
            self.dead_ends.clear();
        }
    }

    /// Gives each job that has a reservation one more turn. It may have been passed over along with
    /// others of its shape, which only its own reservation kept from starting. Returns whether any
    /// reservation has been dropped since this was last asked.
    pub fn start_reserved_jobs(&mut self) -> bool {
        let reserved: SmallVec<[JobInfo; 2]> =
            self.txn.reservations().iter().map(|held| held.info).collect();
        for job in &reserved {
            if self.txn.is_ready(job) && self.txn.has_room(job) {
                self.start(job);
            }
        }
        std::mem::take(&mut self.reservations.any_dropped)
    }

    /// Puts off the guard's reservation until the order comes to a job of the same class or a lower one.
    pub fn defer_guard(&mut self, job: &JobInfo, terms: ReservationTerms) {
        self.reservations.deferred = Some((*job, terms));
    }

    pub fn reserve_for_guard_before(&mut self, next: &JobInfo) {
        let weight = |job: &JobInfo| self.txn.view().settings().class(job.qos).weight;
        if self
            .reservations
            .deferred
            .as_ref()
            .is_some_and(|(guarded, _)| weight(next) <= weight(guarded))
        {
            self.reserve_for_guard();
        }
    }

    pub fn reserve_for_guard(&mut self) {
        if let Some((job, terms)) = self.reservations.deferred.take()
            && !self.has_reservation(job.id)
        {
            self.reserve_on(&job, terms);
        }
    }
}
