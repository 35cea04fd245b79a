//! `drf`: Dominant Resource Fairness (Ghodsi et al., 2011). The user who holds the smallest share
//! of their scarcest resource goes next. A job that does not fit is passed over.

use std::collections::BTreeMap;

use super::fifos::{EquivalenceKey, KeyedFifos};
use super::{Policy, PolicyKind, ScorerSource};
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::{Arrival, JobInfo};

inventory::submit!(PolicyKind {
    name: "drf",
    scorer: ScorerSource::Setting,
    build: || Box::new(Drf { queue: KeyedFifos::by(EquivalenceKey::of) }),
});

#[derive(Clone)]
struct Drf {
    queue: KeyedFifos<EquivalenceKey>,
}

/// A job's place in a pass. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    /// Its user's dominant share, as bits, which order as the float does.
    share: u64,
    arrival: Arrival,
}

impl Order {
    /// Where all jobs are one user's, their QoS classes share the cluster instead.
    fn of(job: &JobInfo, view: View) -> Self {
        let tenants = view.tenants();
        let held = if tenants.has_only_one_user() {
            tenants.held_by_class(job.qos)
        } else {
            tenants.held(job.tenancy.user)
        };
        Self { share: held.dominant_share(view.cluster().size()).to_bits(), arrival: job.arrival() }
    }
}

impl Policy for Drf {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.queue.insert(job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queue.remove(job);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let mut heads: BTreeMap<_, _> =
            self.queue.heads().map(|head| (Order::of(head, txn.view()), head)).collect();
        while let Some((order, job)) = heads.pop_first() {
            let next = if order != Order::of(job, txn.view()) {
                // Another job of its user has started since, so it takes its new place.
                Some(job)
            } else if !(txn.is_ready(job) && txn.start_one(job)) {
                None
            } else if txn.is_waiting(job) {
                // It is an array with more tasks.
                Some(job)
            } else {
                self.queue.behind(job)
            };
            if let Some(next) = next {
                heads.insert(Order::of(next, txn.view()), next);
            }
        }
    }
}
