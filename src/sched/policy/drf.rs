//! `drf`: Dominant Resource Fairness (Ghodsi et al., 2011). The user who holds the smallest share
//! of their scarcest resource goes next. A job that does not fit is passed over.

use std::collections::BTreeMap;

use super::Policy;
use super::fifos::{EquivalenceKey, KeyedFifos, equivalence_key};
use crate::model::QosId;
use crate::sched::job_info::JobInfo;
use crate::sched::state::SchedState;
use crate::sched::txn::PassTxn;

#[derive(Clone)]
pub struct Drf(KeyedFifos<(EquivalenceKey, QosId)>);

impl Default for Drf {
    fn default() -> Self {
        Self(KeyedFifos::by(|info| (equivalence_key(info), info.qos)))
    }
}

/// As bits, which order as it does. Where all jobs are one user's, their classes share instead.
fn share(info: &JobInfo, state: &SchedState) -> u64 {
    let held = match state.tenants.user_count() {
        1 => state.held_by_class[usize::from(info.qos.0)],
        _ => state.tenants.held(info.user),
    };
    held.dominant_share(state.size).to_bits()
}

impl Policy for Drf {
    fn enqueue(&mut self, info: &JobInfo) {
        self.0.insert(info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.0.remove(info);
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let place = |info: &JobInfo, txn: &PassTxn| (share(info, txn.state()), info.arrival());
        let mut line: BTreeMap<_, _> =
            self.0.heads().map(|head| (place(head, txn), head)).collect();
        while let Some((was, info)) = line.pop_first() {
            // Another lane of its user may have raised its share since.
            let next = if was != place(info, txn) {
                Some(info)
            } else if txn.is_ready(info) && txn.start_one(info) {
                Some(info).filter(|info| txn.is_waiting(info)).or(self.0.behind(info))
            } else {
                None
            };
            line.extend(next.map(|next| (place(next, txn), next)));
        }
    }
}
