//! A pass in progress: the steps that a policy may take, each checked against capacity.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::board::Board;
use super::books::Books;
use super::entry::{Entry, Queued};
use super::holders::{End, Holder};
use super::place::{Packing, Search};
use super::reservation::Reservation;
use crate::model::{Allocation, Cores, JobId, Lease, Memory, NodeId, Rank, Time, TradeKind};

/// One decision. The leases that go with it are those that the job holds on the board.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// `job` differs from `queued` when it is the next task of that array.
    Start {
        queued: JobId,
        job: JobId,
    },
    Move(JobId),
    Evict(JobId),
    /// A running job gets local memory in place of pooled, with no restart.
    Promote(JobId),
}

/// The jobs of one cycle or chain, each with the leases that it gave up or gave way on.
#[derive(Debug, Clone)]
pub struct Exchange {
    pub kind: TradeKind,
    pub parties: Vec<(JobId, Option<Allocation>)>,
}

/// What a pass decided.
#[derive(Debug, Default)]
pub struct Plan {
    pub steps: SmallVec<[Step; 4]>,
    pub exchanges: Vec<Exchange>,
    /// The jobs that hold a reservation, and when each will start if that is known.
    pub reserved: SmallVec<[(JobId, Option<Time>); 2]>,
    /// When the policy wants a pass even if nothing else happens.
    pub wake: Option<Time>,
}

/// How to take a step back.
enum Undo {
    Start { queued: JobId, next_id: JobId },
    Hold(JobId),
    Release(Box<Holder>),
}

/// A point in a draft to which it can return.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    undo: usize,
    steps: usize,
    exchanges: usize,
    reservations: usize,
}

pub struct Draft<'a> {
    board: &'a mut Board,
    leased: &'a Books,
    /// The local memory that this pass has handed to running jobs, which `leased` does not show.
    handed: BTreeMap<NodeId, Memory>,
    now: Time,
    next_id: JobId,
    reservations: SmallVec<[Reservation; 1]>,
    undo: SmallVec<[Undo; 8]>,
    plan: Plan,
}

impl<'a> Draft<'a> {
    pub(super) fn new(board: &'a mut Board, leased: &'a Books, now: Time, next_id: JobId) -> Self {
        let (handed, reservations, undo, plan) = Default::default();
        Self { board, leased, handed, now, next_id, reservations, undo, plan }
    }

    pub(super) fn finish(mut self) -> Plan {
        if !self.reservations.is_empty() || !self.board.bookings().is_empty() {
            // What was unsafe was so only under this pass's reservations.
            self.board.memo.forget();
        }
        self.plan
            .reserved
            .extend(self.reservations.iter().map(|held| (held.entry.id, held.start())));
        self.plan
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn board(&self) -> &Board {
        self.board
    }

    /// Whether the job, or a task of the array, is still in the queue.
    pub fn is_waiting(&self, entry: &Entry) -> bool {
        self.board.queued.get(entry.id).is_some_and(|queued| queued.count > 0)
    }

    /// Whether its limits, and the cluster's size, let a job like this start. One that they do not
    /// is passed over, and blocks nobody.
    pub fn is_allowed(&self, entry: &Entry) -> bool {
        self.board.shape(entry).possible && self.board.tenant_at_limit(entry).is_none()
    }

    /// Whether only resources keep the job from starting.
    pub fn is_ready(&self, entry: &Entry) -> bool {
        self.is_waiting(entry) && self.is_allowed(entry)
    }

    /// Whether there is room for the job now, reservations aside.
    #[inline]
    pub fn has_room(&mut self, entry: &Entry) -> bool {
        self.has_gpus_for(entry) && self.has_node_for(entry)
    }

    #[inline]
    fn has_gpus_for(&self, entry: &Entry) -> bool {
        self.board.shape(entry).gpus() <= self.board.capacity.total_free().gpus
    }

    fn has_node_for(&mut self, entry: &Entry) -> bool {
        let pooled = self.board.shape(entry).most_pooled(entry.spill);
        if self.board.memo.lacks_room(entry.shape, pooled) {
            return false;
        }
        let room = self.board.fits_now(entry.shape, entry.spill);
        if !room {
            self.board.memo.note_no_room(entry.shape, pooled);
        }
        room
    }

    pub fn has_room_for_any<'e>(&mut self, mut entries: impl Iterator<Item = &'e Entry>) -> bool {
        entries.any(|entry| self.has_room(entry))
    }

    /// When the job would end if it started now and ran at full speed.
    pub fn end_of(&self, entry: &Entry) -> End {
        End::after(self.now, entry.estimate)
    }

    /// When a holder would end if it went on at full speed.
    pub fn unslowed_end(&self, holder: &Holder) -> End {
        holder.end.map_left(self.now, |left| holder.entry.stretch(&holder.allocation).undo(left))
    }

    /// When a job that would `end` at full speed does on `leases`.
    pub fn slowed_end(&self, entry: &Entry, leases: &[Lease], end: End) -> End {
        end.map_left(self.now, |left| entry.stretch(leases).apply(left))
    }

    /// A quick test that is false only if the job certainly cannot start.
    #[inline]
    pub fn might_start(&mut self, entry: &Entry) -> bool {
        self.has_gpus_for(entry) && !self.is_known_unsafe(entry) && self.has_node_for(entry)
    }

    #[inline]
    fn is_known_unsafe(&mut self, entry: &Entry) -> bool {
        let (pooled, end) = (self.board.shape(entry).most_pooled(entry.spill), self.end_of(entry));
        self.board.memo.is_unsafe(entry.shape, pooled, end.latest()) && !self.board.is_booker(entry)
    }

    /// The best free leases, no unit of them worse than `worst`, that `accept` allows and that
    /// delay no reservation, for a job that would `end` at full speed.
    pub fn place_if(
        &self,
        entry: &Entry,
        packing: Packing,
        worst: Rank,
        end: End,
        accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        self.run(&self.search(entry, packing, worst), end, accept)
    }

    /// The same for a job that is granted only `cores`.
    pub fn place_shrunk(
        &self,
        entry: &Entry,
        cores: Cores,
        accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let search =
            Search { cores: Some(cores), ..self.search(entry, self.board.packing, Rank::ANY) };
        self.run(&search, self.end_of(entry), accept)
    }

    fn search<'s>(&'s self, entry: &'s Entry, packing: Packing, worst: Rank) -> Search<'s> {
        let (board, now) = (self.board(), self.now);
        Search {
            board,
            entry,
            shape: board.shape(entry),
            now,
            packing,
            worst,
            every_split: true,
            cores: None,
        }
    }

    fn run(
        &self,
        search: &Search,
        end: End,
        mut accept: impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let Search { board, entry, .. } = *search;
        let binds = |held: &&Reservation| held.entry.id != entry.id && self.is_waiting(&held.entry);
        let others = || self.reservations.iter().filter(binds);
        search.run(|leases| {
            (board.bookings().is_empty()
                || board.is_unbooked(entry, leases, self.now, self.slowed_end(entry, leases, end)))
                && others()
                    .all(|held| held.allows(board, leases, self.slowed_end(entry, leases, end)))
                && accept(leases)
        })
    }

    /// The best free leases on which the job could start now without delaying a reservation.
    pub fn place(&mut self, entry: &Entry, packing: Packing) -> Option<Allocation> {
        if !self.might_start(entry) {
            return None;
        }
        let end = self.end_of(entry);
        // Which types of card the job leaves is all one to a reserved job that takes any mix.
        let every_split =
            self.reservations.iter().any(|held| !self.board.shape(&held.entry).takes_any_card);
        let search = Search { every_split, ..self.search(entry, packing, Rank::ANY) };
        let found = self.run(&search, end, |_| true);
        if found.is_none() && !self.board.is_booker(entry) {
            // Pooled memory may be what would have made it cross a reservation.
            let pooled = self.board.shape(entry).most_pooled(entry.spill);
            let slowest =
                entry.curve.filter(|_| pooled > Memory::ZERO).map(|curve| curve.excess(1.0));
            let latest = end.map_left(self.now, |left| left.scaled(1.0 + slowest.unwrap_or(0.0)));
            if let Some(after) = self.last_crossed(latest) {
                self.board.memo.note_unsafe(entry.shape, pooled, after);
            }
        }
        found
    }

    /// The last reservation or booking to begin before `end`. Jobs that end after it are refused alike.
    pub fn last_crossed(&self, end: End) -> Option<Time> {
        let booked = self.board.bookings().iter().map(|booking| booking.from);
        self.reservations
            .iter()
            .map(|held| held.at)
            .chain(booked)
            .filter(|&at| at < end.latest())
            .max()
    }

    /// Starts the job, or the next task of the array, and returns its id. Does nothing if it is
    /// not ready or the leases are not free.
    pub fn start(&mut self, entry: &Entry, allocation: Allocation) -> Option<JobId> {
        if !self.is_allowed(entry) || !self.board.books().cover(&self.board.cluster, &allocation) {
            return None;
        }
        let queued = self.board.queued.get_mut(entry.id).filter(|queued| queued.count > 0)?;
        queued.count -= 1;
        self.undo.push(Undo::Start { queued: entry.id, next_id: self.next_id });
        let mut job = entry.id;
        if queued.is_array {
            (job, self.next_id) = (self.next_id, self.next_id.next());
        }
        self.plan.steps.push(Step::Start { queued: entry.id, job });
        let started = Entry { id: job, ..*entry };
        let end = self.slowed_end(entry, &allocation, self.end_of(entry));
        let mut holder = self.board.holder_for(started, allocation, self.now, end);
        self.board.starts += 1;
        holder.serial = self.board.starts;
        self.board.hold(holder);
        self.undo.push(Undo::Hold(job));
        Some(job)
    }

    /// Places and starts the job, or one task of the array. Returns whether it did.
    pub fn start_one(&mut self, entry: &Entry) -> bool {
        self.place(entry, self.board.packing).and_then(|leases| self.start(entry, leases)).is_some()
    }

    /// Starts the job, or as many tasks of the array as can be placed. Returns whether it is left
    /// blocked: ready, but without a place.
    pub fn start_all(&mut self, entry: &Entry) -> bool {
        while self.is_ready(entry) {
            if !self.start_one(entry) {
                return true;
            }
        }
        false
    }

    /// Protects the job's earliest start from every later step. Returns whether it has one.
    pub fn reserve(&mut self, entry: &Entry) -> bool {
        let found = Reservation::earliest(self.board, entry, self.now);
        found.map(|reservation| self.reservations.push(reservation)).is_some()
    }

    pub fn unreserve(&mut self, job: JobId) {
        if let Some(at) = self.reservations.iter().position(|held| held.entry.id == job) {
            self.reservations.remove(at);
            self.board.memo.forget();
        }
    }

    pub fn reservations(&self) -> &[Reservation] {
        &self.reservations
    }

    /// Reports a start that the policy protects by its own means.
    pub fn announce(&mut self, job: JobId, start: Option<Time>) {
        self.plan.reserved.push((job, start));
    }

    /// Sends a holder back to the queue and returns its entry, which the policy must enqueue.
    /// This cannot be undone.
    pub fn evict(&mut self, job: JobId) -> Option<Entry> {
        let entry = self.board.release(job)?.entry;
        self.board
            .queued
            .insert(job, Queued { count: 1, is_array: false, evicted: Some(Box::new(entry)) });
        self.plan.steps.push(Step::Evict(job));
        Some(entry)
    }

    /// Takes a holder off the board. The policy must [`put`](Self::put) it back or undo this.
    pub fn lift(&mut self, job: JobId) -> Option<Holder> {
        let holder = self.board.release(job)?;
        let mut copy = (*holder).clone();
        // It must not lose local memory by being reseated.
        copy.entry.spill = copy.entry.spill.within(&copy.allocation);
        self.reservations.iter_mut().for_each(|held| held.widen(self.board, &copy.allocation));
        self.undo.push(Undo::Release(holder));
        Some(copy)
    }

    /// Puts a lifted holder, which would `end` at full speed, on `allocation` if that is free.
    pub fn put(&mut self, lifted: &Holder, allocation: Allocation, end: End) -> bool {
        let free = self.board.books().cover(&self.board.cluster, &allocation);
        if free {
            let end = self.slowed_end(&lifted.entry, &allocation, end);
            self.board.hold(self.board.holder_for(lifted.entry, allocation, lifted.since, end));
            self.undo.push(Undo::Hold(lifted.entry.id));
        }
        free
    }

    /// Puts a lifted holder back as it was, if that is free and delays no reservation.
    pub fn put_back(&mut self, lifted: Holder) -> bool {
        if !self.board.books().cover(&self.board.cluster, &lifted.allocation)
            || !self.board.is_unbooked(&lifted.entry, &lifted.allocation, self.now, lifted.end)
        {
            return false;
        }
        self.undo.push(Undo::Hold(lifted.entry.id));
        self.board.hold(Box::new(lifted));
        self.reservations.iter().all(|held| held.holds(self.board))
    }

    /// The policy has no more use for the node's free local memory, until something ends there.
    pub fn dismiss_eased(&mut self, node: NodeId) {
        self.board.holders.eased.remove(&node);
    }

    /// The local memory on `node` that could be handed to a running job at once.
    fn spare_memory(&self, node: NodeId) -> Memory {
        let unheld =
            self.leased.node(node).memory - self.handed.get(&node).copied().unwrap_or_default();
        unheld.min(self.board.books().node(node).memory)
    }

    /// Turns `amount` of a steady job's pooled memory on `node` into local, if that is spare and
    /// delays no reservation. Neither this nor any earlier step can then be undone.
    pub fn promote(&mut self, job: JobId, node: NodeId, amount: Memory) -> Option<()> {
        let holder = self.board.holder(job).filter(|holder| holder.steady)?;
        let (before, end) = (holder.allocation.clone(), holder.end);
        let at =
            before.iter().position(|lease| lease.node == node && lease.pool_memory >= amount)?;
        let taken = [Lease { local_memory: amount, ..Lease::empty(node) }];
        let mut waiting = self.reservations.iter().filter(|held| self.is_waiting(&held.entry));
        let safe = waiting.all(|held| held.allows(self.board, &taken, end));
        let safe = safe && self.board.is_unbooked(&holder.entry, &taken, self.now, end);
        if !safe || self.spare_memory(node) < amount {
            return None;
        }
        let mut holder = self.board.release(job)?;
        holder.allocation[at].local_memory += amount;
        holder.allocation[at].pool_memory -= amount;
        holder.movable_from = None;
        self.board.hold(holder);
        self.reservations.iter_mut().for_each(|held| held.widen(self.board, &before));
        *self.handed.entry(node).or_default() += amount;
        self.undo.clear();
        self.plan.steps.push(Step::Promote(job));
        Some(())
    }

    /// Records that a running job restarts on the leases that it was put on.
    pub fn note_move(&mut self, job: JobId) {
        self.plan.steps.push(Step::Move(job));
    }

    pub fn note_exchange(&mut self, exchange: Exchange) {
        self.plan.exchanges.push(exchange);
    }

    pub fn wake_at(&mut self, time: Time) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }

    pub fn mark(&self) -> Mark {
        Mark {
            undo: self.undo.len(),
            steps: self.plan.steps.len(),
            exchanges: self.plan.exchanges.len(),
            reservations: self.reservations.len(),
        }
    }

    pub fn has_moves_since(&self, mark: Mark) -> bool {
        self.plan.steps[mark.steps..].iter().any(|step| matches!(step, Step::Move(_)))
    }

    /// Takes back every start, lift, put and reservation since `mark`.
    pub fn undo_to(&mut self, mark: Mark) {
        self.reservations.truncate(mark.reservations);
        self.plan.steps.truncate(mark.steps);
        self.plan.exchanges.truncate(mark.exchanges);
        for undo in self.undo.drain(mark.undo..).rev() {
            match undo {
                Undo::Start { queued, next_id } => {
                    self.next_id = next_id;
                    self.board
                        .queued
                        .get_mut(queued)
                        .into_iter()
                        .for_each(|queued| queued.count += 1);
                }
                Undo::Hold(job) => drop(self.board.release(job)),
                Undo::Release(holder) => self.board.hold(holder),
            }
        }
    }
}
