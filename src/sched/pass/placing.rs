//! Finding a job's place during a pass, around the reservations that stand.

use super::txn::PassTxn;
use crate::model::{Allocation, Cores, Lease, Memory, Rank, Time};
use crate::sched::place::{NodeScorer, NodeSearch};
use crate::sched::reserve::advance;
use crate::sched::state::{Assignment, ExpectedEnd, JobInfo, LimitCheck, PoolPolicy};

impl PassTxn<'_> {
    /// How nodes are chosen for a policy that is only an order of jobs.
    pub fn scorer(&self) -> NodeScorer {
        self.scorer
    }

    /// Whether the job, or a task of the array, is still in the queue.
    pub fn is_waiting(&self, job: &JobInfo) -> bool {
        self.state.queued_count(job.id).is_some_and(|count| count > 0)
    }

    /// As [`Self::is_waiting`], for a job that was waiting when the pass began. It looks in the queue only for a
    /// job that this pass has taken, since each look in a long queue misses the processor's cache.
    pub fn is_still_waiting(&self, job: &JobInfo) -> bool {
        let is_waiting = !self.taken.contains(&job.id) || self.is_waiting(job);
        debug_assert_eq!(is_waiting, self.is_waiting(job));
        is_waiting
    }

    /// Whether its limits, and the cluster's size, let a job like this start. One that they do not
    /// is passed over, and blocks nobody.
    pub fn is_allowed(&self, job: &JobInfo) -> bool {
        self.state.shape(job).possible && self.limits(job).allows_start()
    }

    pub fn limits<'s>(&'s self, job: &'s JobInfo) -> LimitCheck<'s> {
        LimitCheck { state: self.state, job, now: self.now }
    }

    /// Whether only resources keep the job from starting.
    pub fn is_ready(&self, job: &JobInfo) -> bool {
        self.is_waiting(job) && self.is_allowed(job)
    }

    /// Whether there is room for the job now, reservations aside.
    #[inline]
    pub fn has_room(&mut self, job: &JobInfo) -> bool {
        self.has_gpus_for(job) && self.has_node_for(job)
    }

    /// A quick test that is false only if the job certainly cannot start.
    #[inline]
    pub fn might_start(&mut self, job: &JobInfo) -> bool {
        self.has_gpus_for(job) && !self.is_known_to_delay(job) && self.has_node_for(job)
    }

    /// When the job would end if it started now and ran at full speed.
    pub fn end_of(&self, job: &JobInfo) -> ExpectedEnd {
        ExpectedEnd::after(self.now, job.estimate)
    }

    /// When the job would end if it started now on its slowest type of GPU.
    pub fn slowest_end_of(&self, job: &JobInfo) -> ExpectedEnd {
        let slowdown = job.slowdown_on_slowest(self.state.shape(job));
        self.end_of(job).map_left(self.now, |left| slowdown.apply(left))
    }

    /// When a job that would `end` at full speed ends at the earliest. A site's own speeds may be above that.
    pub fn soonest_end(&self, job: &JobInfo, end: ExpectedEnd) -> ExpectedEnd {
        let slowdown = job.slowdown_on_fastest(self.state.shape(job));
        end.map_left(self.now, |left| slowdown.apply(left).min(left))
    }

    /// When a job that holds leases would end if it went on at full speed.
    pub fn unslowed_end(&self, assignment: &Assignment) -> ExpectedEnd {
        let Assignment { info, allocation, end, .. } = assignment;
        end.map_left(self.now, |left| self.state.slowdown_on(info, allocation).undo(left))
    }

    /// When a job that would `end` at full speed ends on `leases`.
    pub fn slowed_end(&self, job: &JobInfo, leases: &[Lease], end: ExpectedEnd) -> ExpectedEnd {
        end.map_left(self.now, |left| self.state.slowdown_on(job, leases).apply(left))
    }

    /// The last reservation of either kind to begin before `end`. Jobs of one shape that end after
    /// that time are refused alike.
    pub fn last_crossed(&self, end: ExpectedEnd) -> Option<Time> {
        let backfill = self.reservations.iter().map(|reservation| reservation.at);
        let advance = self.state.calendar().last_start_before(end.latest());
        backfill.filter(|&begins| begins < end.latest()).chain(advance).max()
    }

    /// The best free leases on which the job could start now without delaying a reservation. Failures
    /// are remembered by shape, so a job that holds a reservation of its own is to be unreserved first.
    pub fn place(&mut self, job: &JobInfo, scorer: NodeScorer) -> Option<Allocation> {
        if !self.might_start(job) {
            return None;
        }
        // Which types of card the job leaves is all one to a reserved job that takes any mix.
        let every_split =
            self.reservations.iter().any(|held| !self.state.shape(&held.info).takes_any_card);
        let search = NodeSearch { every_split, ..self.search(job, scorer, Rank::ANY) };
        let found = self.run(&search, self.end_of(job), |_| true);
        let is_typical =
            !self.state.has_advance_reservation(job) && !self.limits(job).depends_on_gpu_type();
        if found.is_none() && is_typical {
            self.note_that_it_delays(job);
        }
        found
    }

    /// The best free leases, with no unit ranked below `worst`, that `accept` allows and that delay
    /// no reservation, for a job that would `end` at full speed.
    pub fn place_if(
        &self,
        job: &JobInfo,
        scorer: NodeScorer,
        worst: Rank,
        end: ExpectedEnd,
        accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        self.run(&self.search(job, scorer, worst), end, accept)
    }

    /// As [`Self::place_if`], for a job that starts now and is granted only `cores`.
    pub fn place_shrunk(
        &self,
        job: &JobInfo,
        cores: Cores,
        accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let search = NodeSearch { cores: Some(cores), ..self.search(job, self.scorer, Rank::ANY) };
        self.run(&search, self.end_of(job), accept)
    }

    /// The best free leases for a job that may delay backfill reservations, since it can be preempted.
    /// They have no pooled memory, since a reserved job preempts only on the nodes that it takes.
    pub fn place_in_gap(&self, job: &JobInfo, scorer: NodeScorer) -> Option<Allocation> {
        let local = JobInfo { pool_policy: PoolPolicy::NEVER, ..*job };
        self.search(&local, scorer, Rank::ANY).run(|leases| {
            leases.iter().all(|lease| lease.pool_memory == Memory::ZERO)
                && self.may_hold(job, leases, self.slowed_end(job, leases, self.end_of(job)))
        })
    }

    /// Places and starts the job, or one task of the array. Returns whether it did.
    pub fn start_one(&mut self, job: &JobInfo) -> bool {
        self.place(job, self.scorer).and_then(|leases| self.start(job, leases)).is_some()
    }

    /// Starts the job, or as many tasks of the array as can be placed. Returns whether it is left
    /// blocked: ready, but without a place.
    pub fn start_all(&mut self, job: &JobInfo) -> bool {
        while self.is_ready(job) {
            if !self.start_one(job) {
                return true;
            }
        }
        false
    }

    fn search<'s>(&'s self, job: &'s JobInfo, scorer: NodeScorer, worst: Rank) -> NodeSearch<'s> {
        NodeSearch {
            state: self.state,
            job,
            shape: self.state.shape(job),
            now: self.now,
            scorer,
            worst,
            every_split: true,
            cores: None,
        }
    }

    /// Runs the search, and turns down whatever would delay another job's reservation.
    fn run(
        &self,
        search: &NodeSearch,
        end: ExpectedEnd,
        mut accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let NodeSearch { state, job, .. } = *search;
        search.run(|leases| {
            let end = self.slowed_end(job, leases, end);
            let mut binding = self
                .reservations
                .iter()
                .filter(|held| held.info.id != job.id && self.is_waiting(&held.info));
            self.may_hold(job, leases, end)
                && binding.all(|held| held.allows(state, leases, end))
                && accept(leases)
        })
    }

    /// Whether advance reservations and the job's limits let it hold the leases until `end`.
    fn may_hold(&self, job: &JobInfo, leases: &[Lease], end: ExpectedEnd) -> bool {
        advance::allow(self.state, job, leases, self.now, end)
            && self.limits(job).allows_leases(leases)
    }

    #[inline]
    fn has_gpus_for(&self, job: &JobInfo) -> bool {
        self.state.shape(job).gpus() <= self.state.capacity().total_free().gpus
    }

    fn has_node_for(&mut self, job: &JobInfo) -> bool {
        let pooled = self.most_pooled(job);
        if self.state.no_fit.lacks_room(job.shape, pooled) {
            return false;
        }
        let fits = self.view().fits_now(job);
        if !fits {
            self.state.no_fit.note_no_room(job.shape, pooled);
        }
        fits
    }

    #[inline]
    fn is_known_to_delay(&mut self, job: &JobInfo) -> bool {
        let pooled = self.most_pooled(job);
        let end = self.end_of(job).latest();
        self.state.no_fit.delays_reservation(job.shape, pooled, end)
            && !self.state.has_advance_reservation(job)
    }

    /// The job has room, but only where it would delay a reservation. So would a longer one.
    fn note_that_it_delays(&mut self, job: &JobInfo) {
        let pooled = self.most_pooled(job);
        // The slowdown of pooled memory may be what made it cross the reservation.
        let curve = job.curve.filter(|_| pooled > Memory::ZERO);
        let slowest = 1.0 + curve.map_or(0.0, |curve| curve.excess(1.0));
        let latest = self.slowest_end_of(job).map_left(self.now, |left| left.scaled(slowest));
        if let Some(after) = self.last_crossed(latest) {
            self.state.no_fit.note_delays_reservation(job.shape, pooled, after);
        }
    }

    fn most_pooled(&self, job: &JobInfo) -> Memory {
        self.state.shape(job).most_pooled(job.pool_policy)
    }
}
