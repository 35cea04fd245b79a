//! `qos-preempt`: the heaviest class goes first, and its head evicts lighter classes' jobs.

use smallvec::SmallVec;

use super::ClassQueues;
use crate::model::{JobId, Memory, NodeId};
use crate::sched::capacity::Amounts;
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;
use crate::sched::policy::Policy;

#[derive(Clone, Default)]
pub struct Preempt(ClassQueues);

impl Policy for Preempt {
    fn enqueue(&mut self, entry: &Entry) {
        self.0.push(entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.0.remove(entry);
    }

    fn plan(&mut self, draft: &mut Draft) {
        let settings = &draft.board().settings;
        let mut classes: SmallVec<[_; 4]> = settings.class_ids().collect();
        classes.sort_by(|&a, &b| settings.class(b).weight.total_cmp(&settings.class(a).weight));
        for class in classes {
            let mut evicted = Vec::new();
            'class: for head in self.0.of(class) {
                while draft.start_all(head) {
                    let victims = victims(draft, head);
                    if victims.is_empty() {
                        break 'class;
                    }
                    evicted.extend(victims.into_iter().filter_map(|victim| draft.evict(victim)));
                }
            }
            evicted.iter().for_each(|victim| self.0.push_front(victim));
        }
    }
}

/// Whom to evict so that `head` fits: the lightest class first, then the smallest job, then the
/// one started first. Nobody, if that would not free enough.
fn victims(draft: &mut Draft, head: &Entry) -> Vec<JobId> {
    let board = draft.board();
    let weight = |entry: &Entry| board.settings.class(entry.qos).weight;
    let mut freeable = board.capacity.total_free();
    let mut lighter: Vec<_> = (board.holders.iter())
        .filter(|holder| weight(&holder.entry) < weight(head))
        .map(|holder| {
            let size = Amounts::of(&holder.allocation);
            freeable = freeable + size;
            (
                weight(&holder.entry).to_bits(),
                size.gpus,
                size.cores,
                holder.since,
                holder.serial,
                holder.entry.id,
            )
        })
        .collect();
    if !freeable.covers(board.shape(head).least_in_all()) {
        return Vec::new();
    }
    lighter.sort_unstable();

    let (mark, mut lifted, mut place) = (draft.mark(), Vec::new(), None);
    for (.., job) in lighter {
        lifted.extend(draft.lift(job));
        place = draft.place(head, draft.board().packing);
        if place.is_some() {
            break;
        }
    }
    draft.undo_to(mark);
    // A job on other nodes is not in the way, unless it holds pooled memory that the head needs.
    let place = place.unwrap_or_default();
    let spills = place.iter().any(|lease| lease.pool_memory > Memory::ZERO);
    let is_used = |node: NodeId| place.iter().any(|lease| lease.node == node);
    lifted.retain(|holder| {
        holder
            .allocation
            .iter()
            .any(|lease| is_used(lease.node) || (spills && lease.pool_memory > Memory::ZERO))
    });
    lifted.iter().map(|holder| holder.entry.id).collect()
}
