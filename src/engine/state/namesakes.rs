//! Unfinished jobs by user and name, which is what a `singleton` waits on.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Job, JobId, Name};

/// A user is indexed from their first singleton until they have no job left, so others cost nothing.
#[derive(Clone, Default)]
pub struct Namesakes {
    by_user: BTreeMap<Name, BTreeSet<(Name, JobId)>>,
}

fn key(job: &Job) -> (Name, JobId) {
    (job.spec.name.clone(), job.id)
}

fn oldest(jobs: &BTreeSet<(Name, JobId)>, name: &Name) -> Option<JobId> {
    let (found, id) = jobs.range((name.clone(), JobId::FIRST)..).next()?;
    (found == name).then_some(*id)
}

impl Namesakes {
    /// `users_jobs` is read only for the user's first singleton.
    pub fn add<'a, Jobs: Iterator<Item = &'a Job>>(
        &mut self,
        job: &Job,
        users_jobs: impl FnOnce() -> Jobs,
    ) {
        if let Some(jobs) = self.by_user.get_mut(&job.spec.user) {
            jobs.insert(key(job));
        } else if job.dependency.as_ref().is_some_and(|dependency| dependency.has_singleton()) {
            let unfinished = users_jobs().filter(|other| other.termination.is_none());
            self.by_user.insert(job.spec.user.clone(), unfinished.map(key).collect());
        }
    }

    /// Returns the namesake whose turn it now is, if this job was the oldest.
    pub fn remove(&mut self, job: &Job) -> Option<JobId> {
        let jobs = self.by_user.get_mut(&job.spec.user)?;
        jobs.remove(&key(job));
        let next = oldest(jobs, &job.spec.name).filter(|&next| next > job.id);
        if jobs.is_empty() {
            self.by_user.remove(&job.spec.user);
        }
        next
    }

    /// Whether no earlier job of the same user and name is unfinished. A task goes by its array.
    pub fn is_oldest(&self, job: &Job) -> bool {
        let jobs = self.by_user.get(&job.spec.user);
        jobs.and_then(|jobs| oldest(jobs, &job.spec.name)) == Some(job.reference().id)
    }
}
