//! `filter-score`, the scheme of the Kubernetes scheduler: jobs go in order of submission, one that
//! fits nowhere is passed over, and each takes the node with the best score.

use std::collections::BTreeMap;

use super::Policy;
use super::fifos::{EquivalenceKey, KeyedFifos, equivalence_key};
use crate::sched::job_info::JobInfo;
use crate::sched::txn::PassTxn;

#[derive(Clone)]
pub struct FilterScore(KeyedFifos<EquivalenceKey>);

impl Default for FilterScore {
    fn default() -> Self {
        Self(KeyedFifos::by(equivalence_key))
    }
}

impl Policy for FilterScore {
    fn enqueue(&mut self, info: &JobInfo) {
        self.0.insert(info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.0.remove(info);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let mut line: BTreeMap<_, _> = self.0.heads().map(|head| (head.arrival(), head)).collect();
        while let Some((_, info)) = line.pop_first() {
            txn.start_all(info);
            let next = self.0.behind(info).filter(|_| !txn.is_waiting(info));
            line.extend(next.map(|next| (next.arrival(), next)));
        }
    }
}
