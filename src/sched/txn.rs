//! A pass in progress: the steps that a policy may take, each checked against capacity.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::assignments::{Assignment, ExpectedEnd};
use super::backfill::BackfillReservation;
use super::free::FreeResources;
use super::job_info::{JobInfo, Queued};
use super::place::{NodeScorer, NodeSearch};
use super::state::SchedState;
use crate::model::{Allocation, Cores, JobId, Lease, Memory, NodeId, Rank, Time, TradeKind};

/// One decision. The leases that go with it are those that the job holds on the board.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// `job` differs from `queued` when it is the next task of that array.
    Start {
        queued: JobId,
        job: JobId,
    },
    Move(JobId),
    Evict(JobId),
    /// A running job gets local memory in place of pooled, with no restart.
    LocalizeMemory(JobId),
}

/// The jobs of one cycle or chain, each with the leases that it gave up or gave way on.
#[derive(Debug, Clone)]
pub struct PlannedTrade {
    pub kind: TradeKind,
    pub parties: Vec<(JobId, Option<Allocation>)>,
}

/// What a pass decided.
#[derive(Debug, Default)]
pub struct Plan {
    pub decisions: SmallVec<[Decision; 4]>,
    pub trades: Vec<PlannedTrade>,
    /// The jobs that hold a reservation, and when each will start if that is known.
    pub reserved: SmallVec<[(JobId, Option<Time>); 2]>,
    /// When the policy wants a pass even if nothing else happens.
    pub wake: Option<Time>,
}

/// How to take a step back.
enum Undo {
    Start { queued: JobId, next_id: JobId },
    Hold(JobId),
    Release(Box<Assignment>),
}

/// A point in a draft to which it can return.
#[derive(Clone, Copy, PartialEq)]
pub struct Savepoint {
    undo: usize,
    decisions: usize,
    trades: usize,
    reservations: usize,
}

pub struct PassTxn<'a> {
    state: &'a mut SchedState,
    actual_free: &'a FreeResources,
    /// The local memory that this pass has handed to running jobs, which `actual_free` does not show.
    handed: BTreeMap<NodeId, Memory>,
    now: Time,
    next_id: JobId,
    reservations: SmallVec<[BackfillReservation; 1]>,
    undo: SmallVec<[Undo; 8]>,
    plan: Plan,
}

impl<'a> PassTxn<'a> {
    pub(super) fn new(
        state: &'a mut SchedState,
        actual_free: &'a FreeResources,
        now: Time,
        next_id: JobId,
    ) -> Self {
        let (handed, reservations, undo, plan) = Default::default();
        Self { state, actual_free, handed, now, next_id, reservations, undo, plan }
    }

    pub(super) fn finish(mut self) -> Plan {
        if !self.reservations.is_empty() || !self.state.advance_reservations().is_empty() {
            // What was unsafe was so only under this pass's reservations.
            self.state.no_fit.forget();
        }
        self.plan
            .reserved
            .extend(self.reservations.iter().map(|held| (held.info.id, held.start())));
        self.plan
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn state(&self) -> &SchedState {
        self.state
    }

    /// Whether the job, or a task of the array, is still in the queue.
    pub fn is_waiting(&self, info: &JobInfo) -> bool {
        self.state.queued.get(info.id).is_some_and(|queued| queued.count > 0)
    }

    /// Whether its limits, and the cluster's size, let a job like this start. One that they do not
    /// is passed over, and blocks nobody.
    pub fn is_allowed(&self, info: &JobInfo) -> bool {
        self.state.shape(info).possible && self.state.tenant_at_limit(info).is_none()
    }

    /// Whether only resources keep the job from starting.
    pub fn is_ready(&self, info: &JobInfo) -> bool {
        self.is_waiting(info) && self.is_allowed(info)
    }

    /// Whether there is room for the job now, reservations aside.
    #[inline]
    pub fn has_room(&mut self, info: &JobInfo) -> bool {
        self.has_gpus_for(info) && self.has_node_for(info)
    }

    #[inline]
    fn has_gpus_for(&self, info: &JobInfo) -> bool {
        self.state.shape(info).gpus() <= self.state.capacity.total_free().gpus
    }

    fn has_node_for(&mut self, info: &JobInfo) -> bool {
        let pooled = self.state.shape(info).most_pooled(info.pool_policy);
        if self.state.no_fit.lacks_room(info.shape, pooled) {
            return false;
        }
        let room = self.state.fits_now(info.shape, info.pool_policy);
        if !room {
            self.state.no_fit.note_no_room(info.shape, pooled);
        }
        room
    }

    pub fn has_room_for_any<'e>(&mut self, mut entries: impl Iterator<Item = &'e JobInfo>) -> bool {
        entries.any(|info| self.has_room(info))
    }

    /// When the job would end if it started now and ran at full speed.
    pub fn end_of(&self, info: &JobInfo) -> ExpectedEnd {
        ExpectedEnd::after(self.now, info.estimate)
    }

    /// When a holder would end if it went on at full speed.
    pub fn unslowed_end(&self, assignment: &Assignment) -> ExpectedEnd {
        assignment
            .end
            .map_left(self.now, |left| assignment.info.stretch(&assignment.allocation).undo(left))
    }

    /// When a job that would `end` at full speed does on `leases`.
    pub fn slowed_end(&self, info: &JobInfo, leases: &[Lease], end: ExpectedEnd) -> ExpectedEnd {
        end.map_left(self.now, |left| info.stretch(leases).apply(left))
    }

    /// A quick test that is false only if the job certainly cannot start.
    #[inline]
    pub fn might_start(&mut self, info: &JobInfo) -> bool {
        self.has_gpus_for(info) && !self.is_known_to_delay(info) && self.has_node_for(info)
    }

    #[inline]
    fn is_known_to_delay(&mut self, info: &JobInfo) -> bool {
        let (pooled, end) =
            (self.state.shape(info).most_pooled(info.pool_policy), self.end_of(info));
        self.state.no_fit.delays_reservation(info.shape, pooled, end.latest())
            && !self.state.has_advance_reservation(info)
    }

    /// The best free leases, no unit of them worse than `worst`, that `accept` allows and that
    /// delay no reservation, for a job that would `end` at full speed.
    pub fn place_if(
        &self,
        info: &JobInfo,
        scorer: NodeScorer,
        worst: Rank,
        end: ExpectedEnd,
        accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        self.run(&self.search(info, scorer, worst), end, accept)
    }

    /// The same for a job that is granted only `cores`.
    pub fn place_shrunk(
        &self,
        info: &JobInfo,
        cores: Cores,
        accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let search =
            NodeSearch { cores: Some(cores), ..self.search(info, self.state.scorer, Rank::ANY) };
        self.run(&search, self.end_of(info), accept)
    }

    fn search<'s>(&'s self, info: &'s JobInfo, scorer: NodeScorer, worst: Rank) -> NodeSearch<'s> {
        let (state, now) = (self.state(), self.now);
        NodeSearch {
            state,
            info,
            shape: state.shape(info),
            now,
            scorer,
            worst,
            every_split: true,
            cores: None,
        }
    }

    fn run(
        &self,
        search: &NodeSearch,
        end: ExpectedEnd,
        mut accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let NodeSearch { state, info, .. } = *search;
        let binds =
            |held: &&BackfillReservation| held.info.id != info.id && self.is_waiting(&held.info);
        let others = || self.reservations.iter().filter(binds);
        search.run(|leases| {
            (state.advance_reservations().is_empty()
                || state.respects_advance_reservations(
                    info,
                    leases,
                    self.now,
                    self.slowed_end(info, leases, end),
                ))
                && others()
                    .all(|held| held.allows(state, leases, self.slowed_end(info, leases, end)))
                && accept(leases)
        })
    }

    /// The best free leases on which the job could start now without delaying a reservation.
    pub fn place(&mut self, info: &JobInfo, scorer: NodeScorer) -> Option<Allocation> {
        if !self.might_start(info) {
            return None;
        }
        let end = self.end_of(info);
        // Which types of card the job leaves is all one to a reserved job that takes any mix.
        let every_split =
            self.reservations.iter().any(|held| !self.state.shape(&held.info).takes_any_card);
        let search = NodeSearch { every_split, ..self.search(info, scorer, Rank::ANY) };
        let found = self.run(&search, end, |_| true);
        if found.is_none() && !self.state.has_advance_reservation(info) {
            // Pooled memory may be what would have made it cross a reservation.
            let pooled = self.state.shape(info).most_pooled(info.pool_policy);
            let slowest =
                info.curve.filter(|_| pooled > Memory::ZERO).map(|curve| curve.excess(1.0));
            let latest = end.map_left(self.now, |left| left.scaled(1.0 + slowest.unwrap_or(0.0)));
            if let Some(after) = self.last_crossed(latest) {
                self.state.no_fit.note_delays_reservation(info.shape, pooled, after);
            }
        }
        found
    }

    /// The last reservation or booking to begin before `end`. Jobs that end after it are refused alike.
    pub fn last_crossed(&self, end: ExpectedEnd) -> Option<Time> {
        let booked = self.state.advance_reservations().iter().map(|reservation| reservation.from);
        self.reservations
            .iter()
            .map(|held| held.at)
            .chain(booked)
            .filter(|&at| at < end.latest())
            .max()
    }

    /// Starts the job, or the next task of the array, and returns its id. Does nothing if it is
    /// not ready or the leases are not free.
    pub fn start(&mut self, info: &JobInfo, allocation: Allocation) -> Option<JobId> {
        if !self.is_allowed(info)
            || !self.state.free_resources().cover(&self.state.cluster, &allocation)
        {
            return None;
        }
        let queued = self.state.queued.get_mut(info.id).filter(|queued| queued.count > 0)?;
        queued.count -= 1;
        self.undo.push(Undo::Start { queued: info.id, next_id: self.next_id });
        let mut job = info.id;
        if queued.is_array {
            (job, self.next_id) = (self.next_id, self.next_id.next());
        }
        self.plan.decisions.push(Decision::Start { queued: info.id, job });
        let started = JobInfo { id: job, ..*info };
        let end = self.slowed_end(info, &allocation, self.end_of(info));
        let mut assignment = self.state.assignment_for(started, allocation, self.now, end);
        self.state.starts += 1;
        assignment.serial = self.state.starts;
        self.state.assign(assignment);
        self.undo.push(Undo::Hold(job));
        Some(job)
    }

    /// Places and starts the job, or one task of the array. Returns whether it did.
    pub fn start_one(&mut self, info: &JobInfo) -> bool {
        self.place(info, self.state.scorer).and_then(|leases| self.start(info, leases)).is_some()
    }

    /// Starts the job, or as many tasks of the array as can be placed. Returns whether it is left
    /// blocked: ready, but without a place.
    pub fn start_all(&mut self, info: &JobInfo) -> bool {
        while self.is_ready(info) {
            if !self.start_one(info) {
                return true;
            }
        }
        false
    }

    /// Protects the job's earliest start from every later step. Returns whether it has one.
    pub fn reserve(&mut self, info: &JobInfo) -> bool {
        let found = BackfillReservation::earliest(self.state, info, self.now);
        found.map(|reservation| self.reservations.push(reservation)).is_some()
    }

    pub fn unreserve(&mut self, job: JobId) {
        if let Some(at) = self.reservations.iter().position(|held| held.info.id == job) {
            self.reservations.remove(at);
            self.state.no_fit.forget();
        }
    }

    pub fn reservations(&self) -> &[BackfillReservation] {
        &self.reservations
    }

    /// Reports a start that the policy protects by its own means.
    pub fn announce(&mut self, job: JobId, start: Option<Time>) {
        self.plan.reserved.push((job, start));
    }

    /// Sends a holder back to the queue and returns its entry, which the policy must enqueue.
    /// This cannot be undone.
    pub fn evict(&mut self, job: JobId) -> Option<JobInfo> {
        let info = self.state.unassign(job)?.info;
        self.state
            .queued
            .insert(job, Queued { count: 1, is_array: false, evicted: Some(Box::new(info)) });
        self.plan.decisions.push(Decision::Evict(job));
        Some(info)
    }

    /// Takes a holder off the board. The policy must [`reassign`](Self::put) it back or undo this.
    pub fn unassign(&mut self, job: JobId) -> Option<Assignment> {
        let assignment = self.state.unassign(job)?;
        let mut copy = (*assignment).clone();
        // It must not lose local memory by being reseated.
        copy.info.pool_policy = copy.info.pool_policy.within(&copy.allocation);
        self.reservations.iter_mut().for_each(|held| held.widen(self.state, &copy.allocation));
        self.undo.push(Undo::Release(assignment));
        Some(copy)
    }

    /// Puts a lifted holder, which would `end` at full speed, on `allocation` if that is free.
    pub fn reassign(
        &mut self,
        lifted: &Assignment,
        allocation: Allocation,
        end: ExpectedEnd,
    ) -> bool {
        let free = self.state.free_resources().cover(&self.state.cluster, &allocation);
        if free {
            let end = self.slowed_end(&lifted.info, &allocation, end);
            self.state.assign(self.state.assignment_for(
                lifted.info,
                allocation,
                lifted.since,
                end,
            ));
            self.undo.push(Undo::Hold(lifted.info.id));
        }
        free
    }

    /// Puts a lifted holder back as it was, if that is free and delays no reservation.
    pub fn restore(&mut self, lifted: Assignment) -> bool {
        if !self.state.free_resources().cover(&self.state.cluster, &lifted.allocation)
            || !self.state.respects_advance_reservations(
                &lifted.info,
                &lifted.allocation,
                self.now,
                lifted.end,
            )
        {
            return false;
        }
        self.undo.push(Undo::Hold(lifted.info.id));
        self.state.assign(Box::new(lifted));
        self.reservations.iter().all(|held| held.holds(self.state))
    }

    /// The policy has no more use for the node's free local memory, until something ends there.
    pub fn skip_rebalancing(&mut self, node: NodeId) {
        self.state.assignments.nodes_to_rebalance.remove(&node);
    }

    /// The local memory on `node` that could be handed to a running job at once.
    fn spare_memory(&self, node: NodeId) -> Memory {
        let unheld = self.actual_free.node(node).memory
            - self.handed.get(&node).copied().unwrap_or_default();
        unheld.min(self.state.free_resources().node(node).memory)
    }

    /// Turns `amount` of a steady job's pooled memory on `node` into local, if that is spare and
    /// delays no reservation. Neither this nor any earlier step can then be undone.
    pub fn localize_memory(&mut self, job: JobId, node: NodeId, amount: Memory) -> Option<()> {
        let assignment =
            self.state.assignment(job).filter(|assignment| assignment.rebalanceable)?;
        let (before, end) = (assignment.allocation.clone(), assignment.end);
        let at =
            before.iter().position(|lease| lease.node == node && lease.pool_memory >= amount)?;
        let taken = [Lease { local_memory: amount, ..Lease::empty(node) }];
        let mut waiting = self.reservations.iter().filter(|held| self.is_waiting(&held.info));
        let safe = waiting.all(|held| held.allows(self.state, &taken, end));
        let safe = safe
            && self.state.respects_advance_reservations(&assignment.info, &taken, self.now, end);
        if !safe || self.spare_memory(node) < amount {
            return None;
        }
        let mut assignment = self.state.unassign(job)?;
        assignment.allocation[at].local_memory += amount;
        assignment.allocation[at].pool_memory -= amount;
        assignment.movable_from = None;
        self.state.assign(assignment);
        self.reservations.iter_mut().for_each(|held| held.widen(self.state, &before));
        *self.handed.entry(node).or_default() += amount;
        self.undo.clear();
        self.plan.decisions.push(Decision::LocalizeMemory(job));
        Some(())
    }

    /// Records that a running job restarts on the leases that it was put on.
    pub fn note_move(&mut self, job: JobId) {
        self.plan.decisions.push(Decision::Move(job));
    }

    pub fn note_trade(&mut self, exchange: PlannedTrade) {
        self.plan.trades.push(exchange);
    }

    pub fn wake_at(&mut self, time: Time) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint {
            undo: self.undo.len(),
            decisions: self.plan.decisions.len(),
            trades: self.plan.trades.len(),
            reservations: self.reservations.len(),
        }
    }

    pub fn has_moves_since(&self, savepoint: Savepoint) -> bool {
        self.plan.decisions[savepoint.decisions..]
            .iter()
            .any(|step| matches!(step, Decision::Move(_)))
    }

    /// Takes back every start, lift, put and reservation since `savepoint`.
    pub fn undo_to(&mut self, savepoint: Savepoint) {
        self.reservations.truncate(savepoint.reservations);
        self.plan.decisions.truncate(savepoint.decisions);
        self.plan.trades.truncate(savepoint.trades);
        for undo in self.undo.drain(savepoint.undo..).rev() {
            match undo {
                Undo::Start { queued, next_id } => {
                    self.next_id = next_id;
                    self.state
                        .queued
                        .get_mut(queued)
                        .into_iter()
                        .for_each(|queued| queued.count += 1);
                }
                Undo::Hold(job) => drop(self.state.unassign(job)),
                Undo::Release(assignment) => self.state.assign(assignment),
            }
        }
    }
}
