//! `fcfs`, `sjf` and the two `epvm`s: one order, and nobody passes a job that does not fit.

use std::collections::BTreeMap;

use super::Policy;
use crate::model::{JobId, Millis, Time};
use crate::sched::job_info::JobInfo;
use crate::sched::state::SchedState;
use crate::sched::txn::PassTxn;

#[derive(Clone)]
pub struct Strict {
    /// What comes before order of submission.
    rank: fn(&JobInfo) -> Millis,
    queue: BTreeMap<(Millis, (Time, JobId)), JobInfo>,
}

impl Strict {
    pub fn by_arrival() -> Self {
        Self { rank: |_| Millis::ZERO, queue: BTreeMap::new() }
    }

    pub fn by_length() -> Self {
        Self { rank: |info| info.length, queue: BTreeMap::new() }
    }
}

impl Policy for Strict {
    fn enqueue(&mut self, info: &JobInfo) {
        self.queue.insert(((self.rank)(info), info.arrival()), *info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.queue.remove(&((self.rank)(info), info.arrival()));
    }

    fn guarantee(&self, info: &JobInfo, state: &SchedState, now: Time) -> Option<Time> {
        let first = self
            .queue
            .first_key_value()
            .filter(|((rank, _), head)| *rank == Millis::ZERO && head.id == info.id);
        first.and_then(|_| state.earliest_start(info, now))
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        for info in self.queue.values() {
            if txn.start_all(info) {
                break;
            }
        }
    }
}
