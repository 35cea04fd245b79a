//! `qos-preempt`: the heaviest class goes first, and its head evicts lighter classes' jobs.

use smallvec::SmallVec;

use super::ClassQueues;
use crate::model::{Cores, Gpus, JobId, Lease, Memory, Time};
use crate::sched::pass::{PassTxn, View};
use crate::sched::policy::{Policy, PolicyKind, ScorerSource};
use crate::sched::state::{Amounts, JobInfo};

inventory::submit!(PolicyKind {
    name: "qos-preempt",
    scorer: ScorerSource::Setting,
    build: || Box::<Preempt>::default(),
});

#[derive(Clone, Default)]
struct Preempt {
    queues: ClassQueues,
}

impl Policy for Preempt {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.queues.push(job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queues.remove(job);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let settings = txn.view().settings();
        let mut classes: SmallVec<[_; 4]> = settings.class_ids().collect();
        classes.sort_by(|&a, &b| settings.class(b).weight.total_cmp(&settings.class(a).weight));
        for class in classes {
            let mut evicted = Vec::new();
            'class: for head in self.queues.of(class) {
                while txn.start_all(head) {
                    let victims = victims(txn, head);
                    if victims.is_empty() {
                        break 'class;
                    }
                    evicted.extend(victims.into_iter().filter_map(|victim| txn.evict(victim)));
                }
            }
            for victim in &evicted {
                self.queues.push_front(victim);
            }
        }
    }
}

/// A job that could be evicted. The fields are in the order that decides who goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// Its class's weight, as bits, which order as the float does.
    weight: u64,
    gpus: Gpus,
    cores: Cores,
    since: Time,
    serial: u64,
    job: JobId,
}

/// Whom to evict so that `head` fits. Nobody, if that would not free enough.
fn victims(txn: &mut PassTxn, head: &JobInfo) -> Vec<JobId> {
    let candidates = candidates(txn.view(), head);
    if candidates.is_empty() {
        return Vec::new();
    }
    let before = txn.savepoint();
    let mut unassigned = Vec::new();
    let mut place = None;
    for candidate in candidates {
        unassigned.extend(txn.unassign(candidate.job));
        place = txn.place(head, txn.scorer());
        if place.is_some() {
            break;
        }
    }
    txn.undo_to(before);
    let Some(place) = place else { return Vec::new() };

    // A job on other nodes is not in the way, unless it holds pooled memory that the head needs.
    let uses_pool = |lease: &Lease| lease.pool_memory > Memory::ZERO;
    let head_uses_pool = place.iter().any(uses_pool);
    let is_in_the_way = |lease: &Lease| {
        place.iter().any(|own| own.node == lease.node) || (head_uses_pool && uses_pool(lease))
    };
    let in_the_way = unassigned.iter().filter(|old| old.allocation.iter().any(is_in_the_way));
    in_the_way.map(|old| old.info.id).collect()
}

/// The jobs of lighter classes than `head`'s, in order. None, if all of them together hold too little.
fn candidates(view: View, head: &JobInfo) -> Vec<Candidate> {
    let weight = |job: &JobInfo| view.settings().class(job.qos).weight;
    let mut freeable = view.capacity().total_free();
    let mut candidates = Vec::new();
    for assignment in view.assignments().iter().filter(|other| weight(&other.info) < weight(head)) {
        let size = Amounts::of(&assignment.allocation);
        freeable += size;
        candidates.push(Candidate {
            weight: weight(&assignment.info).to_bits(),
            gpus: size.gpus,
            cores: size.cores,
            since: assignment.since,
            serial: assignment.serial,
            job: assignment.info.id,
        });
    }
    if !freeable.covers(view.shape(head).least_in_all()) {
        return Vec::new();
    }
    candidates.sort_unstable();
    candidates
}
