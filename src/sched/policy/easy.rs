//! `easy`: first come, first served, with backfill around a reservation for the head.

use std::collections::BTreeMap;

use super::{Policy, PolicyKind, ScorerSource};
use crate::model::Time;
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::{Arrival, JobInfo};

inventory::submit!(PolicyKind {
    name: "easy",
    scorer: ScorerSource::Setting,
    build: || Box::<Easy>::default(),
});

#[derive(Clone, Default)]
struct Easy {
    queue: BTreeMap<Arrival, JobInfo>,
}

impl Policy for Easy {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.queue.insert(job.arrival(), *job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queue.remove(&job.arrival());
    }

    fn guarantee(&self, job: &JobInfo, view: View, now: Time) -> Option<Time> {
        let head = self.queue.values().next()?;
        if head.id == job.id { view.earliest_local_start(job, now) } else { None }
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let mut queue = self.queue.values();
        // A head whose nodes are down has no start to protect, and the next job takes its place.
        while let Some(head) = queue.find(|job| txn.start_all(job)) {
            // A reservation takes some working out, and matters only if another job could start.
            let others_fit = queue.clone().any(|job| txn.has_room(job));
            if !others_fit || txn.reserve(head) {
                break;
            }
        }
        backfill(txn, queue);
    }
}

/// Starts, in order, every job that fits and delays no reservation.
pub fn backfill<'a>(txn: &mut PassTxn, queue: impl Iterator<Item = &'a JobInfo>) {
    for job in queue {
        if txn.might_start(job) {
            txn.start_all(job);
        }
    }
}
