//! Two baselines of the TTCC paper that keep one queue for each QoS class.

mod preempt;
mod share;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{JobId, QosId, Time};
use crate::sched::job_info::JobInfo;
pub use preempt::Preempt;
pub use share::Share;

/// The class; then below zero for a job put at the front; then order of submission.
type Place = (QosId, i64, (Time, JobId));

#[derive(Clone, Default)]
struct ClassQueues {
    jobs: BTreeMap<Place, JobInfo>,
    at_front: FxHashMap<JobId, i64>,
    front: i64,
}

impl ClassQueues {
    fn push(&mut self, info: &JobInfo) {
        self.jobs.insert((info.qos, 0, info.arrival()), *info);
    }

    fn push_front(&mut self, info: &JobInfo) {
        self.front -= 1;
        self.at_front.insert(info.id, self.front);
        self.jobs.insert((info.qos, self.front, info.arrival()), *info);
    }

    fn remove(&mut self, info: &JobInfo) {
        let front = self.at_front.remove(&info.id).unwrap_or(0);
        self.jobs.remove(&(info.qos, front, info.arrival()));
    }

    fn of(&self, class: QosId) -> impl Iterator<Item = &JobInfo> {
        let from = self.jobs.range((class, i64::MIN, (Time::MIN, JobId::FIRST))..);
        from.map(|(_, info)| info).take_while(move |info| info.qos == class)
    }
}
