//! `ttcc-paper`: the pass that produced the TTCC row of the paper's Table II. It never trades, can
//! leave GPUs idle beside a job that fits, and can pass over one job for ever. It is here to
//! reproduce that row; the mechanism that the paper's text describes is `ttcc`.

use std::collections::BTreeMap;

use super::easy::backfill;
use super::{Placement, Policy, PolicyKind, ScorerSource};
use crate::model::Allocation;
use crate::sched::pass::{PassTxn, View};
use crate::sched::place::NodeScorer;
use crate::sched::state::{Arrival, JobInfo};

inventory::submit!(PolicyKind {
    name: "ttcc-paper",
    scorer: ScorerSource::Fixed(Placement::DEFAULT),
    build: || Box::<Paper>::default(),
});

#[derive(Clone, Default)]
struct Paper {
    queue: BTreeMap<Arrival, JobInfo>,
}

impl Policy for Paper {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.queue.insert(job.arrival(), *job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queue.remove(&job.arrival());
    }

    fn plans_on_each_release(&self) -> bool {
        true
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let mut behind = self.queue.values();
        let Some(head) = behind.find(|job| txn.is_ready(job)) else { return };
        // A head that cannot have its first choice lets the next job that can go before it.
        let mut jumper = None;
        if let Some(leases) = txn.place(head, NodeScorer::FirstFit) {
            if first_choice(txn, head).is_none() {
                jumper = behind.clone().find_map(|job| Some((job, first_choice(txn, job)?)));
            }
            if jumper.is_none() {
                txn.start(head, leases);
                return;
            }
        } else if !behind.clone().any(|job| txn.has_room(job)) {
            return;
        }
        txn.reserve(head);
        if let Some((job, leases)) = jumper {
            txn.start(job, leases);
        }
        backfill(txn, behind);
    }
}

/// Free leases that are wholly of the job's first choice.
fn first_choice(txn: &mut PassTxn, job: &JobInfo) -> Option<Allocation> {
    if !(txn.has_room(job) && txn.is_ready(job)) {
        return None;
    }
    let best = txn.view().shape(job).best_rank();
    txn.place_if(job, NodeScorer::FirstFit, best, txn.end_of(job), |_| true)
}
