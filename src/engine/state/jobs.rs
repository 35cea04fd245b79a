//! The jobs in memory, and which of them need attention.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::model::{Amendment, Job, JobId, JobMap, Name, Settings, Time};
use crate::sched::JobInfo;

/// A job, with the scheduler's description of it.
#[derive(Clone)]
pub struct JobRecord {
    pub job: Job,
    pub info: JobInfo,
    /// Whether it is in the table's list of changed jobs.
    changed: bool,
}

/// Every job that has not ended, and those that have ended in the current batch.
#[derive(Clone, Default)]
pub struct JobTable {
    records: JobMap<Box<JobRecord>>,
    by_user: FxHashMap<Name, BTreeSet<JobId>>,
    /// Jobs to be stored at the end of the batch, in the order of their first change.
    changed: VecDeque<JobId>,
    /// All that has changed, for those of them that have only been amended.
    amendments: BTreeMap<JobId, Vec<Amendment>>,
    /// Jobs whose readiness is to be worked out again. A queue takes the place of recursion, since one
    /// failure may cascade down a long line of dependents.
    to_recheck: VecDeque<JobId>,
}

impl JobTable {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.records.get(id).map(|record| &record.job)
    }

    pub fn record(&self, id: JobId) -> Option<&JobRecord> {
        self.records.get(id).map(Box::as_ref)
    }

    pub fn records_from(&self, first: JobId) -> impl Iterator<Item = &JobRecord> {
        self.records.from(first).map(Box::as_ref)
    }

    pub fn of_user(&self, user: &Name, first: JobId) -> impl Iterator<Item = &Job> + use<'_> {
        let ids = self.by_user.get(user).into_iter().flat_map(move |ids| ids.range(first..));
        ids.filter_map(|&id| self.get(id))
    }

    /// The job is not marked as changed, since one that is being restored has not changed.
    pub fn insert(&mut self, job: Job, info: JobInfo) {
        self.by_user.entry(job.spec.user.clone()).or_default().insert(job.id);
        self.records.insert(job.id, Box::new(JobRecord { job, info, changed: false }));
    }

    pub fn remove(&mut self, id: JobId) -> Option<Box<JobRecord>> {
        let record = self.records.remove(id)?;
        if let Some(ids) = self.by_user.get_mut(&record.job.spec.user) {
            ids.remove(&id);
        }
        Some(record)
    }

    /// This and [`Self::amend`] are the only ways to change a job, so that no change goes unstored.
    pub fn edit(&mut self, id: JobId) -> Option<&mut JobRecord> {
        let record = self.records.get_mut(id)?;
        self.amendments.remove(&id);
        if !record.changed {
            record.changed = true;
            self.changed.push_back(id);
        }
        Some(record)
    }

    pub fn amend(&mut self, id: JobId, amendment: Amendment) {
        let Some(record) = self.records.get_mut(id) else { return };
        record.job.amend(&amendment);
        if !record.changed {
            record.changed = true;
            self.changed.push_back(id);
            self.amendments.insert(id, vec![amendment]);
        } else if let Some(amendments) = self.amendments.get_mut(&id) {
            amendments.push(amendment);
        }
    }

    pub fn mark_changed(&mut self, id: JobId) {
        self.edit(id);
    }

    pub fn changed(&self) -> impl Iterator<Item = JobId> {
        self.changed.iter().copied()
    }

    /// Takes the next job off the list of changed ones, in the form in which it is stored. It comes with
    /// its amendments, if nothing else has changed.
    pub fn pop_changed(&mut self) -> Option<(&Job, Option<Vec<Amendment>>)> {
        // A job that ended and was requeued in one batch is listed twice, and may have gone by now.
        let id = std::iter::from_fn(|| self.changed.pop_front())
            .find(|&id| self.records.get(id).is_some())?;
        let record = self.records.get_mut(id)?;
        record.changed = false;
        let amendments = self.amendments.remove(&id);
        if let Some(array) = record.job.array.as_mut().filter(|_| amendments.is_none()) {
            array.compact();
        }
        Some((&record.job, amendments))
    }

    /// Brings the scheduler's description up to date, for a job that joins the queue `now`. It is
    /// derived, and not stored.
    pub fn refresh_info(&mut self, id: JobId, settings: &Settings, now: Time) {
        let Some(record) = self.records.get_mut(id) else { return };
        // A preempted job is queued while its last attempt is still exiting.
        let exiting = record.job.running().filter(|_| record.job.resumes());
        let uncounted = exiting.map(|attempt| attempt.rate.work_in(now - attempt.started));
        record.info.refresh(&record.job, uncounted.unwrap_or_default(), settings);
        // A preempted job, or an array that its throttle held back, has not been waiting all along.
        if record.job.first_start.is_some() {
            record.info.eligible = now;
        }
    }

    pub fn mark_for_recheck(&mut self, id: JobId) {
        self.to_recheck.push_back(id);
    }

    pub fn pop_for_recheck(&mut self) -> Option<JobId> {
        self.to_recheck.pop_front()
    }
}
