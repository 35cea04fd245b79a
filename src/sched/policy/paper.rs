//! `ttcc-paper`: the pass that produced the TTCC row of the paper's Table II. It never trades, can
//! leave GPUs idle beside a job that fits, and can pass over one job for ever. It is here to
//! reproduce that row; the mechanism that the paper's text describes is `ttcc`.

use std::collections::BTreeMap;

use super::Policy;
use super::easy::backfill;
use crate::model::{Allocation, JobId, Time};
use crate::sched::job_info::JobInfo;
use crate::sched::place::NodeScorer;
use crate::sched::txn::PassTxn;

#[derive(Clone, Default)]
pub struct Paper {
    queue: BTreeMap<(Time, JobId), JobInfo>,
}

impl Policy for Paper {
    fn enqueue(&mut self, info: &JobInfo) {
        self.queue.insert(info.arrival(), *info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.queue.remove(&info.arrival());
    }

    fn plans_on_each_release(&self) -> bool {
        true
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let mut behind = self.queue.values();
        let Some(head) = behind.find(|info| txn.is_ready(info)) else { return };
        let mut jumper = None;
        if let Some(leases) = txn.place(head, NodeScorer::FirstFit) {
            if first_choice(txn, head).is_none() {
                jumper = behind.clone().find_map(|info| Some((info, first_choice(txn, info)?)));
            }
            if jumper.is_none() {
                txn.start(head, leases);
                return;
            }
        } else if !txn.has_room_for_any(behind.clone()) {
            return;
        }
        txn.reserve(head);
        if let Some((info, leases)) = jumper {
            txn.start(info, leases);
        }
        backfill(txn, behind);
    }
}

/// Free leases that are wholly of the job's first choice.
fn first_choice(txn: &mut PassTxn, info: &JobInfo) -> Option<Allocation> {
    let (best, end) = (txn.state().shape(info).best_rank(), txn.end_of(info));
    let possible = txn.has_room(info) && txn.is_ready(info);
    possible.then(|| txn.place_if(info, NodeScorer::FirstFit, best, end, |_| true))?
}
