//! One pass's candidates, most urgent first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::queue::{Bucket, Queue};
use super::urgency::{Urgency, fair_share};
use crate::model::{JobId, Time};
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;

/// Urgency, as bits, which order as the positive number does; then submission; then a place in
/// [`Line::entries`].
type Ticket = (u64, Reverse<(Time, JobId)>, usize);

#[derive(Default)]
pub struct Line {
    tickets: BinaryHeap<Ticket>,
    entries: Vec<Entry>,
    /// The jobs that large buckets have offered.
    offered: FxHashSet<JobId>,
    /// The jobs that have had their turn.
    passed: Vec<Ticket>,
}

impl Line {
    /// A bucket that is not `viable` cannot start a job in this pass. It sends only its most
    /// urgent, which may take a reservation.
    pub fn form(
        queue: &Queue,
        draft: &mut Draft,
        viable: impl Fn(&mut Draft, &Entry) -> bool,
    ) -> Self {
        let (mut line, now) = (Self::default(), draft.now());
        let mut tickets = Vec::with_capacity(32);
        line.entries.reserve(32);
        let mut share = None;
        for (oldest, bucket) in queue.buckets() {
            if !draft.is_allowed(oldest) {
                continue;
            }
            let tenants = (oldest.user, oldest.account);
            share.take_if(|&mut (of, _)| of != tenants);
            let (_, share) =
                *share.get_or_insert_with(|| (tenants, fair_share(oldest, draft.board(), now)));
            let urgency = Urgency::of_jobs_like(oldest, draft.board(), now, share);
            if viable(draft, oldest) {
                line.draw(bucket, &urgency, now, |ticket| tickets.push(ticket));
                continue;
            }
            let mut best = (ticket(&urgency, oldest, line.entries.len()), *oldest);
            bucket.candidates(now, |entry| {
                let ticket = ticket(&urgency, entry, line.entries.len());
                if ticket > best.0 {
                    best = (ticket, *entry);
                }
            });
            tickets.push(best.0);
            line.entries.push(best.1);
        }
        line.tickets = tickets.into();
        line
    }

    fn draw(
        &mut self,
        bucket: &Bucket,
        urgency: &Urgency,
        now: Time,
        mut issue: impl FnMut(Ticket),
    ) {
        bucket.candidates(now, |entry| {
            if !bucket.is_large() || self.offered.insert(entry.id) {
                issue(ticket(urgency, entry, self.entries.len()));
                self.entries.push(*entry);
            }
        });
    }

    /// A job has started: removes it from the queue, and lets its bucket offer another.
    pub fn started(&mut self, entry: &Entry, queue: &mut Queue, draft: &Draft) {
        if draft.is_waiting(entry) {
            let urgency = urgency_of(entry, draft);
            self.tickets.push(ticket(&urgency, entry, self.entries.len()));
            return self.entries.push(*entry);
        }
        if !queue.bucket_of(entry).is_some_and(Bucket::is_large) {
            return;
        }
        queue.remove(entry);
        let Some(bucket) = queue.bucket_of(entry) else { return };
        let urgency = urgency_of(entry, draft);
        bucket.candidates(draft.now(), |entry| {
            if self.offered.insert(entry.id) {
                self.tickets.push(ticket(&urgency, entry, self.entries.len()));
                self.entries.push(*entry);
            }
        });
    }

    /// Takes the most urgent job that is still ready.
    pub fn pop(&mut self, draft: &Draft) -> Option<Entry> {
        while let Some(ticket) = self.tickets.pop() {
            if draft.is_ready(&self.entries[ticket.2]) {
                self.passed.push(ticket);
                return Some(self.entries[ticket.2]);
            }
        }
        None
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

    /// Ends the turn of every job that is not `kept`.
    pub fn keep(&mut self, mut kept: impl FnMut(&Entry) -> bool) {
        self.tickets.retain(|ticket| {
            let keep = kept(&self.entries[ticket.2]);
            self.passed.extend((!keep).then_some(ticket));
            keep
        });
    }

    /// Gives one job its turn back.
    pub fn recall(&mut self, job: JobId) {
        self.tickets.extend(self.passed.extract_if(.., |ticket| self.entries[ticket.2].id == job));
    }

    /// Gives every job another turn.
    pub fn restart(&mut self) {
        self.tickets.extend(self.passed.drain(..));
    }
}

fn urgency_of(entry: &Entry, draft: &Draft) -> Urgency {
    let (board, now) = (draft.board(), draft.now());
    Urgency::of_jobs_like(entry, board, now, fair_share(entry, board, now))
}

fn ticket(urgency: &Urgency, entry: &Entry, at: usize) -> Ticket {
    (urgency.of(entry).to_bits(), Reverse(entry.arrival()), at)
}
