//! `ttcc-paper`: the pass that produced the TTCC row of the paper's Table II. It never trades, can
//! leave GPUs idle beside a job that fits, and can pass over one job for ever. It is here to
//! reproduce that row; the mechanism that the paper's text describes is `ttcc`.

use std::collections::BTreeMap;

use super::Policy;
use super::easy::backfill;
use crate::model::{Allocation, JobId, Time};
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;
use crate::sched::place::Packing;

#[derive(Clone, Default)]
pub struct Paper {
    queue: BTreeMap<(Time, JobId), Entry>,
}

impl Policy for Paper {
    fn enqueue(&mut self, entry: &Entry) {
        self.queue.insert(entry.arrival(), *entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.queue.remove(&entry.arrival());
    }

    fn plans_on_each_release(&self) -> bool {
        true
    }

    fn plan(&mut self, draft: &mut Draft) {
        let mut behind = self.queue.values();
        let Some(head) = behind.find(|entry| draft.is_ready(entry)) else { return };
        let mut jumper = None;
        if let Some(leases) = draft.place(head, Packing::FirstFit) {
            if first_choice(draft, head).is_none() {
                jumper =
                    behind.clone().find_map(|entry| Some((entry, first_choice(draft, entry)?)));
            }
            if jumper.is_none() {
                draft.start(head, leases);
                return;
            }
        } else if !draft.has_room_for_any(behind.clone()) {
            return;
        }
        draft.reserve(head);
        if let Some((entry, leases)) = jumper {
            draft.start(entry, leases);
        }
        backfill(draft, behind);
    }
}

/// Free leases that are wholly of the job's first choice.
fn first_choice(draft: &mut Draft, entry: &Entry) -> Option<Allocation> {
    let (best, end) = (draft.board().shape(entry).best_rank(), draft.end_of(entry));
    let possible = draft.has_room(entry) && draft.is_ready(entry);
    possible.then(|| draft.place_if(entry, Packing::FirstFit, best, end, |_| true))?
}
