//! `fcfs`, `sjf` and the two `epvm`s: one order, and nobody passes a job that does not fit.

use std::collections::BTreeMap;

use super::Policy;
use crate::model::{JobId, Millis, Time};
use crate::sched::board::Board;
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;

#[derive(Clone)]
pub struct Strict {
    /// What comes before order of submission.
    rank: fn(&Entry) -> Millis,
    queue: BTreeMap<(Millis, (Time, JobId)), Entry>,
}

impl Strict {
    pub fn by_arrival() -> Self {
        Self { rank: |_| Millis::ZERO, queue: BTreeMap::new() }
    }

    pub fn by_length() -> Self {
        Self { rank: |entry| entry.length, queue: BTreeMap::new() }
    }
}

impl Policy for Strict {
    fn enqueue(&mut self, entry: &Entry) {
        self.queue.insert(((self.rank)(entry), entry.arrival()), *entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.queue.remove(&((self.rank)(entry), entry.arrival()));
    }

    fn guarantee(&self, entry: &Entry, board: &Board, now: Time) -> Option<Time> {
        let first = self
            .queue
            .first_key_value()
            .filter(|((rank, _), head)| *rank == Millis::ZERO && head.id == entry.id);
        first.and_then(|_| board.earliest_start(entry, now))
    }

    fn plan(&mut self, draft: &mut Draft) {
        for entry in self.queue.values() {
            if draft.start_all(entry) {
                break;
            }
        }
    }
}
