//! Two baselines of the TTCC paper that keep one queue for each QoS class.

mod preempt;
mod share;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{JobId, QosId, Time};
use crate::sched::entry::Entry;
pub use preempt::Preempt;
pub use share::Share;

/// The class; then below zero for a job put at the front; then order of submission.
type Place = (QosId, i64, (Time, JobId));

#[derive(Clone, Default)]
struct ClassQueues {
    jobs: BTreeMap<Place, Entry>,
    at_front: FxHashMap<JobId, i64>,
    front: i64,
}

impl ClassQueues {
    fn push(&mut self, entry: &Entry) {
        self.jobs.insert((entry.qos, 0, entry.arrival()), *entry);
    }

    fn push_front(&mut self, entry: &Entry) {
        self.front -= 1;
        self.at_front.insert(entry.id, self.front);
        self.jobs.insert((entry.qos, self.front, entry.arrival()), *entry);
    }

    fn remove(&mut self, entry: &Entry) {
        let front = self.at_front.remove(&entry.id).unwrap_or(0);
        self.jobs.remove(&(entry.qos, front, entry.arrival()));
    }

    fn of(&self, class: QosId) -> impl Iterator<Item = &Entry> {
        let from = self.jobs.range((class, i64::MIN, (Time::MIN, JobId::FIRST))..);
        from.map(|(_, entry)| entry).take_while(move |entry| entry.qos == class)
    }
}
