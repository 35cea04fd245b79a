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
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;

/// Urgency, as bits, which order as the positive number does; then submission; then a place in
/// [`Line::entries`].
type Ticket = (u64, Reverse<(Time, JobId)>, usize);

/// No job is longer.
pub const ANY_LENGTH: Millis = Millis(i64::MAX);

#[derive(Default)]
pub struct Line {
    tickets: BinaryHeap<Ticket>,
    entries: Vec<Entry>,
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
    Job(Entry),
    /// A bucket on this rack, to be [opened](Line::open_or_skip).
    Bucket(Place),
}

impl Line {
    /// Unless it is `lazy`, every bucket is opened now.
    pub fn form(
        queue: &mut Queue,
        draft: &Draft,
        lazy: bool,
        viable: impl Fn(&Entry) -> bool,
    ) -> Self {
        queue.begin_pass(draft.board());
        let state = |like| RackState { viable: viable(like), longest: lazy.then_some(ANY_LENGTH) };
        let racks = queue.racks().iter().map(|rack| state(&rack.like)).collect();
        let (tickets, entries) = (BinaryHeap::with_capacity(32), Vec::with_capacity(32));
        let mut line = Self { tickets, entries, racks, ..Self::default() };
        // An owner's job may be called out of turn, and a booker's may start where others cannot.
        let owners = draft.board().has_owners || !draft.board().bookings().is_empty();
        for rack in 0..queue.racks().len() {
            for at in 0..queue.racks()[rack].labels.len() * usize::from(!lazy || owners) {
                if !lazy || queue.racks()[rack].labels[at].has_account {
                    line.open((rack, at), queue, draft);
                }
            }
            line.post(rack, queue, draft);
        }
        line
    }

    fn post(&mut self, rack: usize, queue: &mut Queue, draft: &Draft) {
        let longest = self.racks[rack].longest.filter(|&longest| longest >= Millis::ZERO);
        let best =
            longest.and_then(|longest| queue.best_shut(rack, longest, draft.board(), draft.now()));
        self.ceilings.extend(best.map(|(most, at)| (most.to_bits(), (rack, at))));
    }

    /// Does nothing if it is open already.
    pub fn open(&mut self, place: Place, queue: &mut Queue, draft: &Draft) {
        let shut = queue.open(place);
        let oldest = queue.bucket(place).oldest().filter(|oldest| shut && draft.is_allowed(oldest));
        let Some(oldest) = oldest else { return };
        let urgency = queue.urgency(place, &oldest, draft.board(), draft.now());
        let (bucket, reached) = (queue.bucket(place), self.reached);
        if self.racks[place.0].viable {
            return bucket.candidates(draft.now(), |entry| {
                if !bucket.is_large() || self.offered.insert(entry.id) {
                    self.issue(&urgency, entry, reached);
                }
            });
        }
        let mut best = None;
        bucket.candidates(draft.now(), |entry| {
            let ticket = ticket(&urgency, entry, 0);
            if best.is_none_or(|(other, _)| ticket > other) {
                best = Some((ticket, *entry));
            }
        });
        best.into_iter().for_each(|(_, entry)| self.issue(&urgency, &entry, reached));
    }

    fn issue(&mut self, urgency: &Urgency, entry: &Entry, reached: Option<Ticket>) {
        let ticket = ticket(urgency, entry, self.entries.len());
        self.entries.push(*entry);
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
        draft: &Draft,
    ) {
        if Some(longest) < self.racks[place.0].longest {
            self.racks[place.0].longest = Some(longest);
        } else {
            queue.tighten(place, draft.board(), draft.now());
            self.open(place, queue, draft);
        }
        self.post(place.0, queue, draft);
    }

    /// Something has changed, so the buckets that were skipped may be worth opening.
    pub fn reconsider(&mut self, queue: &mut Queue, draft: &Draft) {
        let skips = |state: &RackState| state.longest.is_some_and(|longest| longest < ANY_LENGTH);
        if self.racks.iter().any(skips) {
            self.ceilings.retain(|&(_, (rack, _))| !skips(&self.racks[rack]));
            for rack in 0..self.racks.len() {
                if skips(&self.racks[rack]) {
                    self.racks[rack].longest = Some(ANY_LENGTH);
                    self.post(rack, queue, draft);
                }
            }
        }
    }

    /// A job has started: removes it from the queue, and lets its bucket offer another.
    pub fn started(&mut self, entry: &Entry, queue: &mut Queue, draft: &Draft) {
        let Some(place) = queue.place_of(entry) else { return };
        if draft.is_waiting(entry) {
            return self.issue(
                &queue.urgency(place, entry, draft.board(), draft.now()),
                entry,
                None,
            );
        } else if !queue.bucket(place).is_large() {
            return;
        }
        queue.remove(entry);
        let urgency = queue.urgency(place, entry, draft.board(), draft.now());
        let mut offered = std::mem::take(&mut self.offered);
        queue.bucket(place).last_candidates(
            draft.now(),
            |job| offered.insert(job),
            |entry| self.issue(&urgency, entry, None),
        );
        #[cfg(test)]
        queue.bucket(place).candidates(draft.now(), |entry| {
            assert!(offered.contains(&entry.id), "a plain scan would offer job {}", entry.id);
        });
        self.offered = offered;
    }

    /// Takes the most urgent job that is still ready, or a bucket that may have a more urgent one.
    pub fn pop(&mut self, draft: &Draft) -> Option<Next> {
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
            if draft.is_ready(&self.entries[ticket.2]) {
                self.passed.push(ticket);
                return Some(Next::Job(self.entries[ticket.2]));
            }
        }
    }

    /// Takes the most urgent job that is ready and `wanted`, ahead of its turn.
    pub fn pop_if(&mut self, draft: &Draft, wanted: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let eligible = |ticket: &&Ticket| {
            let entry = &self.entries[ticket.2];
            draft.is_ready(entry) && wanted(entry)
        };
        let first = *self.tickets.iter().filter(eligible).max()?;
        self.tickets.retain(|ticket| *ticket != first);
        self.passed.push(first);
        Some(self.entries[first.2])
    }

    /// Ends the turn of every job whose shape is not `kept`.
    pub fn keep(&mut self, queue: &Queue, mut kept: impl FnMut(&Entry) -> bool) {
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
    pub fn restart(&mut self, queue: &mut Queue, draft: &Draft) {
        self.tickets.extend(self.passed.drain(..));
        self.reached = None;
        self.ceilings.clear();
        for rack in 0..self.racks.len() {
            self.racks[rack].longest = Some(ANY_LENGTH);
            self.post(rack, queue, draft);
        }
    }
}

fn ticket(urgency: &Urgency, entry: &Entry, at: usize) -> Ticket {
    (urgency.of(entry).to_bits(), Reverse(entry.arrival()), at)
}
