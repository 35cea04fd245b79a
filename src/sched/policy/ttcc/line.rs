//! One pass's candidates, most urgent first.
//!
//! A bucket is opened only when the line comes down to its ceiling, and stays shut while its shape is
//! at a dead end. The order is that of a line for which all were opened at the start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::queue::{Place, Queue};
use super::urgency::Urgency;
use crate::model::{JobId, Millis, Time};
use crate::sched::pass::PassTxn;
use crate::sched::state::JobInfo;

/// Urgency, as bits, which order as the positive number does; then submission; then a place in
/// [`Line::entries`].
type Ticket = (u64, Reverse<(Time, JobId)>, usize);

/// No job is longer.
pub const ANY_LENGTH: Millis = Millis(i64::MAX);

#[derive(Default)]
pub struct Line {
    tickets: BinaryHeap<Ticket>,
    entries: Vec<JobInfo>,
    /// The jobs that large buckets have offered.
    offered: FxHashSet<JobId>,
    /// The jobs that have had their turn.
    passed: Vec<Ticket>,
    /// How far down the line has come. A job above it that is still shut in has had its turn.
    reached: Option<Ticket>,
    /// By rack.
    racks: Vec<RackState>,
    /// For each rack, the ceiling of its best shut bucket; then the rack and that bucket.
    ceilings: BinaryHeap<(u64, Place)>,
}

struct RackState {
    /// If not, no job of its shape can start in this pass. Each bucket sends only its most urgent,
    /// which may take a reservation.
    viable: bool,
    /// Buckets whose jobs are all longer stay shut. Absent once its turn has been ended.
    longest: Option<Millis>,
}

/// What comes next.
pub enum Next {
    Job(JobInfo),
    /// A bucket on this rack, to be [opened](Line::open_or_skip).
    Bucket(Place),
}

impl Line {
    /// Unless it is `lazy`, every bucket is opened now.
    pub fn form(
        queue: &mut Queue,
        txn: &PassTxn,
        lazy: bool,
        viable: impl Fn(&JobInfo) -> bool,
    ) -> Self {
        queue.begin_pass(txn.view());
        let state = |like| RackState { viable: viable(like), longest: lazy.then_some(ANY_LENGTH) };
        let racks = queue.racks().iter().map(|rack| state(&rack.like)).collect();
        let (tickets, entries) = (BinaryHeap::with_capacity(32), Vec::with_capacity(32));
        let mut line = Self { tickets, entries, racks, ..Self::default() };
        // An owner's job may be called out of turn, and a booker's may start where others cannot.
        let owners = txn.view().cluster().has_owners() || txn.view().has_advance_reservations();
        for rack in 0..queue.racks().len() {
            for at in 0..queue.racks()[rack].labels.len() * usize::from(!lazy || owners) {
                if !lazy || queue.racks()[rack].labels[at].has_account {
                    line.open((rack, at), queue, txn);
                }
            }
            line.post(rack, queue, txn);
        }
        line
    }

    fn post(&mut self, rack: usize, queue: &mut Queue, txn: &PassTxn) {
        let longest = self.racks[rack].longest.filter(|&longest| longest >= Millis::ZERO);
        let best =
            longest.and_then(|longest| queue.best_shut(rack, longest, txn.view(), txn.now()));
        self.ceilings.extend(best.map(|(most, at)| (most.to_bits(), (rack, at))));
    }

    /// Does nothing if it is open already.
    pub fn open(&mut self, place: Place, queue: &mut Queue, txn: &PassTxn) {
        let shut = queue.open(place);
        let oldest = queue.bucket(place).oldest().filter(|oldest| shut && txn.is_allowed(oldest));
        let Some(oldest) = oldest else { return };
        let urgency = queue.urgency(place, &oldest, txn.view(), txn.now());
        let (bucket, reached) = (queue.bucket(place), self.reached);
        if self.racks[place.0].viable {
            return bucket.candidates(txn.now(), |info| {
                if !bucket.is_large() || self.offered.insert(info.id) {
                    self.issue(&urgency, info, reached);
                }
            });
        }
        let mut best = None;
        bucket.candidates(txn.now(), |info| {
            let ticket = ticket(&urgency, info, 0);
            if best.is_none_or(|(other, _)| ticket > other) {
                best = Some((ticket, *info));
            }
        });
        best.into_iter().for_each(|(_, info)| self.issue(&urgency, &info, reached));
    }

    fn issue(&mut self, urgency: &Urgency, info: &JobInfo, reached: Option<Ticket>) {
        let ticket = ticket(urgency, info, self.entries.len());
        self.entries.push(*info);
        match reached.is_some_and(|reached| ticket > reached) {
            true => self.passed.push(ticket),
            false => self.tickets.push(ticket),
        }
    }

    /// Opens the bucket, unless it turns out that only jobs up to `longest` are worth a turn.
    pub fn open_or_skip(
        &mut self,
        place: Place,
        longest: Millis,
        queue: &mut Queue,
        txn: &PassTxn,
    ) {
        if Some(longest) < self.racks[place.0].longest {
            self.racks[place.0].longest = Some(longest);
        } else {
            queue.tighten(place, txn.view(), txn.now());
            self.open(place, queue, txn);
        }
        self.post(place.0, queue, txn);
    }

    /// Something has changed, so the buckets that were skipped may be worth opening.
    pub fn reconsider(&mut self, queue: &mut Queue, txn: &PassTxn) {
        let skips = |state: &RackState| state.longest.is_some_and(|longest| longest < ANY_LENGTH);
        if self.racks.iter().any(skips) {
            self.ceilings.retain(|&(_, (rack, _))| !skips(&self.racks[rack]));
            for rack in 0..self.racks.len() {
                if skips(&self.racks[rack]) {
                    self.racks[rack].longest = Some(ANY_LENGTH);
                    self.post(rack, queue, txn);
                }
            }
        }
    }

    /// A job has started: removes it from the queue, and lets its bucket offer another.
    pub fn started(&mut self, info: &JobInfo, queue: &mut Queue, txn: &PassTxn) {
        let Some(place) = queue.place_of(info) else { return };
        if txn.is_waiting(info) {
            return self.issue(&queue.urgency(place, info, txn.view(), txn.now()), info, None);
        } else if !queue.bucket(place).is_large() {
            return;
        }
        queue.remove(info);
        let urgency = queue.urgency(place, info, txn.view(), txn.now());
        let mut offered = std::mem::take(&mut self.offered);
        queue.bucket(place).last_candidates(
            txn.now(),
            |job| offered.insert(job),
            |info| self.issue(&urgency, info, None),
        );
        #[cfg(test)]
        queue.bucket(place).candidates(txn.now(), |info| {
            assert!(offered.contains(&info.id), "a plain scan would offer job {}", info.id);
        });
        self.offered = offered;
    }

    /// Takes the most urgent job that is still ready, or a bucket that may have a more urgent one.
    pub fn pop(&mut self, txn: &PassTxn) -> Option<Next> {
        loop {
            let (shut, open) = (self.ceilings.peek(), self.tickets.peek());
            if shut.is_some_and(|shut| open.is_none_or(|open| shut.0 >= open.0)) {
                return self.ceilings.pop().map(|(_, place)| Next::Bucket(place));
            }
            let Some(ticket) = self.tickets.pop() else {
                self.racks.iter_mut().for_each(|state| state.longest = None);
                return None;
            };
            self.reached = Some(self.reached.map_or(ticket, |reached| reached.min(ticket)));
            if txn.is_ready(&self.entries[ticket.2]) {
                self.passed.push(ticket);
                return Some(Next::Job(self.entries[ticket.2]));
            }
        }
    }

    /// Takes the most urgent job that is ready and `wanted`, ahead of its turn.
    pub fn pop_if(&mut self, txn: &PassTxn, wanted: impl Fn(&JobInfo) -> bool) -> Option<JobInfo> {
        let eligible = |ticket: &&Ticket| {
            let info = &self.entries[ticket.2];
            txn.is_ready(info) && wanted(info)
        };
        let first = *self.tickets.iter().filter(eligible).max()?;
        self.tickets.retain(|ticket| *ticket != first);
        self.passed.push(first);
        Some(self.entries[first.2])
    }

    /// Ends the turn of every job whose shape is not `kept`.
    pub fn keep(&mut self, queue: &Queue, mut kept: impl FnMut(&JobInfo) -> bool) {
        self.tickets.retain(|ticket| {
            let keep = kept(&self.entries[ticket.2]);
            self.passed.extend((!keep).then_some(ticket));
            keep
        });
        for (state, rack) in self.racks.iter_mut().zip(queue.racks()) {
            state.longest.take_if(|_| !kept(&rack.like));
        }
        self.ceilings.retain(|&(_, (rack, _))| self.racks[rack].longest.is_some());
    }

    /// Gives one job its turn back.
    pub fn recall(&mut self, job: JobId) {
        self.tickets.extend(self.passed.extract_if(.., |ticket| self.entries[ticket.2].id == job));
    }

    /// Gives every job another turn.
    pub fn restart(&mut self, queue: &mut Queue, txn: &PassTxn) {
        self.tickets.extend(self.passed.drain(..));
        self.reached = None;
        self.ceilings.clear();
        for rack in 0..self.racks.len() {
            self.racks[rack].longest = Some(ANY_LENGTH);
            self.post(rack, queue, txn);
        }
    }
}

fn ticket(urgency: &Urgency, info: &JobInfo, at: usize) -> Ticket {
    (urgency.of(info).to_bits(), Reverse(info.arrival()), at)
}
