//! `filter-score`, the scheme of the Kubernetes scheduler: jobs go in order of submission, one that
//! fits nowhere is passed over, and each takes the node with the best score.

use std::collections::BTreeMap;

use super::Policy;
use super::lanes::{Alike, Lanes, alike};
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;

#[derive(Clone)]
pub struct FilterScore(Lanes<Alike>);

impl Default for FilterScore {
    fn default() -> Self {
        Self(Lanes::by(alike))
    }
}

impl Policy for FilterScore {
    fn enqueue(&mut self, entry: &Entry) {
        self.0.insert(entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.0.remove(entry);
    }

    fn plan(&mut self, draft: &mut Draft) {
        let mut line: BTreeMap<_, _> = self.0.heads().map(|head| (head.arrival(), head)).collect();
        while let Some((_, entry)) = line.pop_first() {
            draft.start_all(entry);
            let next = self.0.behind(entry).filter(|_| !draft.is_waiting(entry));
            line.extend(next.map(|next| (next.arrival(), next)));
        }
    }
}
