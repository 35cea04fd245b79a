//! `drf`: Dominant Resource Fairness (Ghodsi et al., 2011). The user who holds the smallest share
//! of their scarcest resource goes next. A job that does not fit is passed over.

use std::collections::BTreeMap;

use super::Policy;
use super::lanes::{Alike, Lanes, alike};
use crate::model::QosId;
use crate::sched::board::Board;
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;

#[derive(Clone)]
pub struct Drf(Lanes<(Alike, QosId)>);

impl Default for Drf {
    fn default() -> Self {
        Self(Lanes::by(|entry| (alike(entry), entry.qos)))
    }
}

/// As bits, which order as it does. Where all jobs are one user's, their classes share instead.
fn share(entry: &Entry, board: &Board) -> u64 {
    let held = match board.tenants.user_count() {
        1 => board.held_by_class[usize::from(entry.qos.0)],
        _ => board.tenants.held(entry.user),
    };
    held.dominant_share(board.size).to_bits()
}

impl Policy for Drf {
    fn enqueue(&mut self, entry: &Entry) {
        self.0.insert(entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.0.remove(entry);
    }

    fn plan(&mut self, draft: &mut Draft) {
        let place = |entry: &Entry, draft: &Draft| (share(entry, draft.board()), entry.arrival());
        let mut line: BTreeMap<_, _> =
            self.0.heads().map(|head| (place(head, draft), head)).collect();
        while let Some((was, entry)) = line.pop_first() {
            // Another lane of its user may have raised its share since.
            let next = if was != place(entry, draft) {
                Some(entry)
            } else if draft.is_ready(entry) && draft.start_one(entry) {
                Some(entry).filter(|entry| draft.is_waiting(entry)).or(self.0.behind(entry))
            } else {
                None
            };
            line.extend(next.map(|next| (place(next, draft), next)));
        }
    }
}
