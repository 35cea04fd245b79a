//! Which jobs may start. Their order is for each policy to keep.

use std::collections::BTreeMap;

use super::job_info::{Arrival, JobInfo};
use crate::model::{JobId, JobMap};

/// A job in the queue. An array is one of these, with a count of the tasks that may start.
#[derive(Debug, Clone, PartialEq)]
pub struct Queued {
    /// How many more times it may start. It is zero only until the engine has applied the plan.
    pub count: u64,
    pub is_array: bool,
    /// The `JobInfo` under which the policy has it, if the policy itself put it back in the queue.
    pub evicted: Option<Box<JobInfo>>,
}

#[derive(Debug, Clone, Default)]
pub struct Queue {
    jobs: JobMap<Queued>,
    /// The waiting jobs of the accounts that have an advance reservation.
    pub with_advance_reservation: BTreeMap<Arrival, JobInfo>,
    /// How many jobs have been started, which gives each its place in the order of starts.
    pub starts: u64,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.jobs.len() == 0
    }

    pub fn get(&self, job: JobId) -> Option<&Queued> {
        self.jobs.get(job)
    }

    pub fn get_mut(&mut self, job: JobId) -> Option<&mut Queued> {
        self.jobs.get_mut(job)
    }

    pub fn insert(&mut self, job: JobId, queued: Queued) {
        self.jobs.insert(job, queued);
    }

    pub fn remove(&mut self, job: JobId) -> Option<Queued> {
        self.jobs.remove(job)
    }
}
