//! Everything that the engine is to do at a certain time.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{JobId, Time};

#[derive(Clone, Default)]
pub struct Timers {
    /// When each job that waits for a time is to be looked at again, soonest first.
    by_time: BTreeSet<(Time, JobId)>,
    by_job: BTreeMap<JobId, Time>,
    next_pass: Option<Time>,
    /// When an advance reservation next opens or closes.
    next_reservation_edge: Option<Time>,
}

impl Timers {
    pub fn next_wake(&self) -> Option<Time> {
        let next_job = self.by_time.first().map(|&(due, _)| due);
        [next_job, self.next_pass, self.next_reservation_edge].into_iter().flatten().min()
    }

    /// Replaces the job's timer. A job has at most one.
    pub fn set_for_job(&mut self, job: JobId, due: Option<Time>) {
        if let Some(old) = self.by_job.remove(&job) {
            self.by_time.remove(&(old, job));
        }
        if let Some(due) = due {
            self.by_job.insert(job, due);
            self.by_time.insert((due, job));
        }
    }

    pub fn pop_job_due_by(&mut self, now: Time) -> Option<JobId> {
        let &(_, job) = self.by_time.first().filter(|&&(due, _)| due <= now)?;
        self.set_for_job(job, None);
        Some(job)
    }

    /// Asks for a pass at `due` or earlier.
    pub fn request_pass(&mut self, due: Time) {
        self.next_pass = Some(self.next_pass.map_or(due, |requested| requested.min(due)));
    }

    pub fn is_pass_due(&self, now: Time) -> bool {
        self.next_pass.is_some_and(|due| due <= now)
    }

    /// A pass answers every request for one, however much later that was due.
    pub fn clear_pass(&mut self) {
        self.next_pass = None;
    }

    pub fn set_reservation_edge(&mut self, due: Option<Time>) {
        self.next_reservation_edge = due;
    }

    pub fn is_reservation_edge_due(&self, now: Time) -> bool {
        self.next_reservation_edge.is_some_and(|due| due <= now)
    }
}
