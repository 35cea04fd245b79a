//! Two baselines of the TTCC paper that keep one queue for each QoS class.

mod preempt;
mod share;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{JobId, QosId, Time};
use crate::sched::state::{Arrival, JobInfo};

#[derive(Clone, Default)]
struct ClassQueues {
    jobs: BTreeMap<Position, JobInfo>,
    /// The `front` of each job that has been put at the front.
    at_front: FxHashMap<JobId, i64>,
    /// The `front` of the last job that was.
    last_front: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    class: QosId,
    /// Zero, or less for a job that has been put at the front.
    front: i64,
    arrival: Arrival,
}

impl Position {
    fn of(job: &JobInfo, front: i64) -> Self {
        Self { class: job.qos, front, arrival: job.arrival() }
    }
}

impl ClassQueues {
    fn push(&mut self, job: &JobInfo) {
        self.jobs.insert(Position::of(job, 0), *job);
    }

    fn push_front(&mut self, job: &JobInfo) {
        self.last_front -= 1;
        self.at_front.insert(job.id, self.last_front);
        self.jobs.insert(Position::of(job, self.last_front), *job);
    }

    fn remove(&mut self, job: &JobInfo) {
        let front = self.at_front.remove(&job.id).unwrap_or(0);
        self.jobs.remove(&Position::of(job, front));
    }

    /// The class's jobs, in order.
    fn of(&self, class: QosId) -> impl Iterator<Item = &JobInfo> {
        let first = Position { class, front: i64::MIN, arrival: (Time::MIN, JobId::FIRST) };
        self.jobs.range(first..).map(|(_, job)| job).take_while(move |job| job.qos == class)
    }
}
