//! Jobs' steps and earlier attempts. Every key here starts with the job's id, so they expire with it.

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{Step, Store, Table, decode, schema};
use crate::model::{AttemptId, JobId, PastAttempt, StepId};

fn attempt_key(table: Table, attempt: AttemptId, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [&table.job_key(attempt.job)[..], &attempt.number.to_be_bytes(), rest.as_ref()].concat()
}

fn step_key(id: StepId) -> Vec<u8> {
    attempt_key(Table::Step, id.attempt, id.number.to_be_bytes())
}

impl Store {
    pub fn step(&self, id: StepId) -> Option<Step> {
        self.get(&step_key(id))
    }

    /// How many steps the attempt has started.
    pub fn step_count(&self, attempt: AttemptId) -> u32 {
        self.get(&attempt_key(Table::StepNumber, attempt, [])).unwrap_or(0)
    }

    /// The number of the step that an earlier request with this token started.
    pub fn step_started_by(&self, attempt: AttemptId, token: Uuid) -> Option<u32> {
        self.get(&attempt_key(Table::StepNumber, attempt, token))
    }

    /// The next step gets another number, and a request that repeats `token` gets this one.
    pub fn take_step_number(&mut self, id: StepId, token: Uuid) {
        self.put(attempt_key(Table::StepNumber, id.attempt, []), &(id.number + 1));
        self.put(attempt_key(Table::StepNumber, id.attempt, token), &id.number);
    }

    pub fn put_step(&mut self, step: &Step) {
        self.put(step_key(step.id()), step);
    }

    /// Up to `most` of one job's steps, from `first` on.
    pub fn steps_from(&self, first: StepId, most: usize) -> Vec<Step> {
        self.scan_job(Table::Step, first.attempt.job, &step_key(first), most)
    }

    pub fn past_attempt(&self, id: AttemptId) -> Option<PastAttempt> {
        self.get::<schema::PastAttempt>(&attempt_key(Table::PastAttempt, id, [])).map(Into::into)
    }

    pub fn past_attempts(&self, job: JobId) -> Vec<PastAttempt> {
        let first = Table::PastAttempt.job_key(job);
        let records: Vec<schema::PastAttempt> =
            self.scan_job(Table::PastAttempt, job, &first, usize::MAX);
        records.into_iter().map(Into::into).collect()
    }

    pub(super) fn put_past_attempt(&mut self, attempt: &PastAttempt) {
        self.put(
            attempt_key(Table::PastAttempt, attempt.id, []),
            &schema::PastAttempt::from(attempt),
        );
    }

    fn scan_job<T: DeserializeOwned>(
        &self,
        table: Table,
        job: JobId,
        first: &[u8],
        most: usize,
    ) -> Vec<T> {
        let pairs = self.records.scan_until(first, &table.job_key(job.next()), most);
        let pairs = self.note(pairs).unwrap_or_default();
        pairs.into_iter().filter_map(|(_, bytes)| self.note(decode(&bytes))).collect()
    }
}
