//! `easy`: first come, first served, with backfill around a reservation for the head.

use std::collections::BTreeMap;

use super::Policy;
use crate::model::{JobId, Time};
use crate::sched::board::Board;
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;

#[derive(Clone, Default)]
pub struct Easy {
    queue: BTreeMap<(Time, JobId), Entry>,
}

impl Policy for Easy {
    fn enqueue(&mut self, entry: &Entry) {
        self.queue.insert(entry.arrival(), *entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.queue.remove(&entry.arrival());
    }

    fn guarantee(&self, entry: &Entry, board: &Board, now: Time) -> Option<Time> {
        self.queue
            .values()
            .next()
            .filter(|head| head.id == entry.id)
            .and_then(|_| board.earliest_start(entry, now))
    }

    fn plan(&mut self, draft: &mut Draft) {
        let mut queue = self.queue.values();
        // A head whose nodes are down has no start to protect, and the next job takes its place.
        while let Some(head) = queue.find(|entry| draft.start_all(entry)) {
            if !draft.has_room_for_any(queue.clone()) || draft.reserve(head) {
                break;
            }
        }
        backfill(draft, queue);
    }
}

/// Starts, in order, every job that fits and delays no reservation.
pub fn backfill<'a>(draft: &mut Draft, queue: impl Iterator<Item = &'a Entry>) {
    for entry in queue {
        if draft.might_start(entry) {
            draft.start_all(entry);
        }
    }
}
