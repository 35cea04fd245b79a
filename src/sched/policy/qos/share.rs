//! `qos-share`: the class that has used least for its weight goes first.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::ClassQueues;
use crate::model::{Gpus, Lease, Millis, QosId};
use crate::sched::pass::{PassTxn, View};
use crate::sched::policy::{Policy, PolicyKind, ScorerSource};
use crate::sched::state::{Amounts, JobInfo};

inventory::submit!(PolicyKind {
    name: "qos-share",
    scorer: ScorerSource::Setting,
    build: || Box::<Share>::default(),
});

#[derive(Clone, Default)]
struct Share {
    queues: ClassQueues,
    /// A class is charged when an attempt ends.
    used: BTreeMap<QosId, Hours>,
}

#[derive(Clone, Copy, Default)]
struct Hours {
    of_gpus: f64,
    of_cores: f64,
}

impl Policy for Share {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        self.queues.push(job);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queues.remove(job);
    }

    fn released(&mut self, job: &JobInfo, leases: &[Lease], elapsed: Millis) {
        let held = Amounts::of(leases);
        let used = self.used.entry(job.qos).or_default();
        used.of_gpus += held.gpus.as_f64() * elapsed.as_hours();
        used.of_cores += held.cores.as_f64() * elapsed.as_hours();
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let settings = txn.view().settings();
        let has_gpus = txn.view().cluster().size().gpus > Gpus::ZERO;
        let mut classes: SmallVec<[_; 4]> = settings.class_ids().collect();
        classes.sort_by_key(|id| {
            let class = settings.class(*id);
            let used = self.used.get(id).copied().unwrap_or_default();
            let hours = if has_gpus { used.of_gpus } else { used.of_cores };
            // Ties go by name, as in the paper's simulator.
            ((hours / class.weight).to_bits(), &class.name)
        });
        for class in classes {
            for head in self.queues.of(class) {
                let is_blocked = txn.start_all(head);
                if is_blocked {
                    break;
                }
            }
        }
    }
}
