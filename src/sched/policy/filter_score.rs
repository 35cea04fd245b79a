//! `filter-score`, the scheme of the Kubernetes scheduler: jobs go in order of submission, one that
//! fits nowhere is passed over, and each takes the node with the best score.

use std::collections::BTreeMap;

use super::fifos::{EquivalenceKey, KeyedFifos};
use super::{Placement, Policy, PolicyKind, ScorerSource};
use crate::sched::pass::{PassTxn, View};
use crate::sched::place::NodeScorer;
use crate::sched::state::JobInfo;

inventory::submit!(PolicyKind {
    name: "filter-score",
    scorer: ScorerSource::Fixed(Placement { scorer: NodeScorer::Spread, ..Placement::DEFAULT }),
    build: || Box::new(FilterScore { queue: KeyedFifos::by(EquivalenceKey::of) }),
});

#[derive(Clone)]
struct FilterScore {
    queue: KeyedFifos<EquivalenceKey>,
}

impl Policy for FilterScore {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.queue.insert(job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queue.remove(job);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let mut heads: BTreeMap<_, _> =
            self.queue.heads().map(|head| (head.arrival(), head)).collect();
        while let Some((_, job)) = heads.pop_first() {
            txn.start_all(job);
            // If this job could not start, neither could those behind it.
            if !txn.is_waiting(job)
                && let Some(next) = self.queue.behind(job)
            {
                heads.insert(next.arrival(), next);
            }
        }
    }
}
