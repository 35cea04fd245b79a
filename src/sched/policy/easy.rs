//! `easy`: first come, first served, with backfill around a reservation for the head.

use std::collections::BTreeMap;

use super::Policy;
use crate::model::{JobId, Time};
use crate::sched::job_info::JobInfo;
use crate::sched::state::SchedState;
use crate::sched::txn::PassTxn;

#[derive(Clone, Default)]
pub struct Easy {
    queue: BTreeMap<(Time, JobId), JobInfo>,
}

impl Policy for Easy {
    fn enqueue(&mut self, info: &JobInfo) {
        self.queue.insert(info.arrival(), *info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.queue.remove(&info.arrival());
    }

    fn guarantee(&self, info: &JobInfo, state: &SchedState, now: Time) -> Option<Time> {
        self.queue
            .values()
            .next()
            .filter(|head| head.id == info.id)
            .and_then(|_| state.earliest_start(info, now))
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let mut queue = self.queue.values();
        // A head whose nodes are down has no start to protect, and the next job takes its place.
        while let Some(head) = queue.find(|info| txn.start_all(info)) {
            if !txn.has_room_for_any(queue.clone()) || txn.reserve(head) {
                break;
            }
        }
        backfill(txn, queue);
    }
}

/// Starts, in order, every job that fits and delays no reservation.
pub fn backfill<'a>(txn: &mut PassTxn, queue: impl Iterator<Item = &'a JobInfo>) {
    for info in queue {
        if txn.might_start(info) {
            txn.start_all(info);
        }
    }
}
