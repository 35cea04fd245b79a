//! `qos-preempt`: the heaviest class goes first, and its head evicts lighter classes' jobs.

use smallvec::SmallVec;

use super::ClassQueues;
use crate::model::{JobId, Memory, NodeId};
use crate::sched::capacity::Amounts;
use crate::sched::job_info::JobInfo;
use crate::sched::policy::Policy;
use crate::sched::txn::PassTxn;

#[derive(Clone, Default)]
pub struct Preempt(ClassQueues);

impl Policy for Preempt {
    fn enqueue(&mut self, info: &JobInfo) {
        self.0.push(info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.0.remove(info);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let settings = &txn.state().settings;
        let mut classes: SmallVec<[_; 4]> = settings.class_ids().collect();
        classes.sort_by(|&a, &b| settings.class(b).weight.total_cmp(&settings.class(a).weight));
        for class in classes {
            let mut evicted = Vec::new();
            'class: for head in self.0.of(class) {
                while txn.start_all(head) {
                    let victims = victims(txn, head);
                    if victims.is_empty() {
                        break 'class;
                    }
                    evicted.extend(victims.into_iter().filter_map(|victim| txn.evict(victim)));
                }
            }
            evicted.iter().for_each(|victim| self.0.push_front(victim));
        }
    }
}

/// Whom to evict so that `head` fits: the lightest class first, then the smallest job, then the
/// one started first. Nobody, if that would not free enough.
fn victims(txn: &mut PassTxn, head: &JobInfo) -> Vec<JobId> {
    let state = txn.state();
    let weight = |info: &JobInfo| state.settings.class(info.qos).weight;
    let mut freeable = state.capacity.total_free();
    let mut lighter: Vec<_> = (state.assignments.iter())
        .filter(|assignment| weight(&assignment.info) < weight(head))
        .map(|assignment| {
            let size = Amounts::of(&assignment.allocation);
            freeable = freeable + size;
            (
                weight(&assignment.info).to_bits(),
                size.gpus,
                size.cores,
                assignment.since,
                assignment.serial,
                assignment.info.id,
            )
        })
        .collect();
    if !freeable.covers(state.shape(head).least_in_all()) {
        return Vec::new();
    }
    lighter.sort_unstable();

    let (savepoint, mut lifted, mut place) = (txn.savepoint(), Vec::new(), None);
    for (.., job) in lighter {
        lifted.extend(txn.unassign(job));
        place = txn.place(head, txn.state().scorer);
        if place.is_some() {
            break;
        }
    }
    txn.undo_to(savepoint);
    // A job on other nodes is not in the way, unless it holds pooled memory that the head needs.
    let place = place.unwrap_or_default();
    let spills = place.iter().any(|lease| lease.pool_memory > Memory::ZERO);
    let is_used = |node: NodeId| place.iter().any(|lease| lease.node == node);
    lifted.retain(|assignment| {
        assignment
            .allocation
            .iter()
            .any(|lease| is_used(lease.node) || (spills && lease.pool_memory > Memory::ZERO))
    });
    lifted.iter().map(|assignment| assignment.info.id).collect()
}
