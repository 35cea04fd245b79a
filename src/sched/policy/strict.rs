//! `fcfs`, `sjf` and the two `epvm`s: one order, and nobody passes a job that does not fit.

use std::collections::BTreeMap;

use super::{Placement, Policy, PolicyKind, ScorerSource};
use crate::model::{Millis, PlacementSetting, Time};
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::{Arrival, JobInfo};

inventory::submit!(PolicyKind { name: "fcfs", scorer: ScorerSource::Setting, build: by_arrival });
inventory::submit!(PolicyKind { name: "sjf", scorer: ScorerSource::Setting, build: by_length });
inventory::submit!(PolicyKind {
    name: "epvm",
    scorer: ScorerSource::Fixed(Placement::of(PlacementSetting::Epvm)),
    build: by_arrival,
});
inventory::submit!(PolicyKind {
    name: "epvm-far",
    scorer: ScorerSource::Fixed(Placement::of(PlacementSetting::EpvmFar)),
    build: by_arrival,
});

fn by_arrival() -> Box<dyn Policy> {
    Box::new(Strict { rank: |_| Millis::ZERO, queue: BTreeMap::new() })
}

fn by_length() -> Box<dyn Policy> {
    Box::new(Strict { rank: |job| job.length, queue: BTreeMap::new() })
}

#[derive(Clone)]
struct Strict {
    /// The lowest rank goes first, and jobs of one rank go in order of submission.
    rank: fn(&JobInfo) -> Millis,
    queue: BTreeMap<(Millis, Arrival), JobInfo>,
}

impl Policy for Strict {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.queue.insert(((self.rank)(job), job.arrival()), *job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queue.remove(&((self.rank)(job), job.arrival()));
    }

    /// Only the head of the queue has one, and only if no later job could rank before it.
    fn guarantee(&self, job: &JobInfo, view: View, now: Time) -> Option<Time> {
        let (&(rank, _), head) = self.queue.first_key_value()?;
        if head.id == job.id && rank == Millis::ZERO {
            view.earliest_local_start(job, now)
        } else {
            None
        }
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        for job in self.queue.values() {
            let is_blocked = txn.start_all(job);
            if is_blocked {
                break;
            }
        }
    }
}
