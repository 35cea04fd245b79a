//! `qos-share`: the class that has used least for its weight goes first.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::ClassQueues;
use crate::model::{Gpus, Lease, Millis, QosId};
use crate::sched::capacity::Amounts;
use crate::sched::job_info::JobInfo;
use crate::sched::policy::Policy;
use crate::sched::txn::PassTxn;

#[derive(Clone, Default)]
pub struct Share {
    queues: ClassQueues,
    /// GPU-hours and core-hours, charged when an attempt ends.
    used: BTreeMap<QosId, (f64, f64)>,
}

impl Policy for Share {
    fn enqueue(&mut self, info: &JobInfo) {
        self.queues.push(info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.queues.remove(info);
    }

    fn released(&mut self, info: &JobInfo, leases: &[Lease], ran: Millis) {
        let (held, used) = (Amounts::of(leases), self.used.entry(info.qos).or_default());
        used.0 += held.gpus.as_f64() * ran.as_hours();
        used.1 += held.cores.as_f64() * ran.as_hours();
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let (settings, by_gpus) = (&txn.state().settings, txn.state().size.gpus > Gpus::ZERO);
        let mut classes: SmallVec<[_; 4]> = settings.class_ids().collect();
        // Ties go by name, as in the paper's simulator.
        classes.sort_by_key(|id| {
            let ((gpus, cores), class) =
                (self.used.get(id).copied().unwrap_or_default(), settings.class(*id));
            ((if by_gpus { gpus } else { cores } / class.weight).to_bits(), &class.name)
        });
        for class in classes {
            self.queues.of(class).any(|head| txn.start_all(head));
        }
    }
}
