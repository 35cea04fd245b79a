//! Writing and loading the records of jobs.
//!
//! A large record is not written again for each small change. Its amendments are stored after it, under its id
//! and a count, until they would take longer to read than the record does.

use std::sync::{Arc, mpsc};

use rustc_hash::FxHashMap;

use super::schema::{self, WordReason};
use super::{Store, StoreError, Table, decode, decode_job, task_key};
use crate::model::{Amendment, Job, JobId};

const LOADED_AT_ONCE: usize = 512;
/// A smaller record is always written whole.
const LARGE_BYTES: usize = 2048;
/// A large record may have one amendment for each so many of its bytes.
const BYTES_PER_AMENDMENT: usize = 128;

/// The unfinished jobs whose records are large.
pub type LargeRecords = FxHashMap<JobId, LargeRecord>;

#[derive(Clone, Copy, Default)]
pub struct LargeRecord {
    bytes: usize,
    amendments: usize,
}

fn amendment_key(job: JobId, number: usize) -> Vec<u8> {
    [&Table::Amendment.job_key(job)[..], &(number as u32).to_be_bytes()].concat()
}

impl Store {
    pub(super) fn put_job(&mut self, job: &Job, word: WordReason) {
        let (from, to) = match job.termination {
            Some(_) => (Table::Active, Table::History),
            None => (Table::History, Table::Active),
        };
        self.changed_jobs.note(job.id);
        if let Some(sweep) = &mut self.sweep {
            sweep.spare(job);
        }
        for number in 0..self.large.remove(&job.id).unwrap_or_default().amendments {
            self.records.delete_small(amendment_key(job.id, number));
        }
        self.delete(&from.job_key(job.id));
        let bytes = self.put(to.job_key(job.id), &schema::Job::new(job, word));
        if let Some(task) = job.task {
            self.put(task_key(task.array, task.index), &job.id);
        }
        if job.termination.is_some() {
            self.index_ended_job(job);
        } else if bytes >= LARGE_BYTES {
            self.large.insert(job.id, LargeRecord { bytes, amendments: 0 });
        }
    }

    /// `job` has the amendments in it already.
    pub(super) fn amend_job(&mut self, job: &Job, amendments: &[Amendment], word: WordReason) {
        let has_room = |record: &&mut LargeRecord| {
            record.amendments + amendments.len() <= record.bytes / BYTES_PER_AMENDMENT
        };
        let Some(record) = self.large.get_mut(&job.id).filter(has_room) else {
            return self.put_job(job, word);
        };
        let first = record.amendments;
        record.amendments += amendments.len();
        for (number, amendment) in (first..).zip(amendments) {
            self.put(amendment_key(job.id, number), &schema::Amendment::from(amendment.clone()));
        }
    }

    /// By id, with their amendments.
    pub(super) fn active_jobs(&mut self) -> Result<Vec<Job>, StoreError> {
        let mut jobs = self.active_records()?;
        for (key, bytes) in self.records.scan(&Table::Amendment.key([]), usize::MAX)? {
            let place = Table::job_in(&key)
                .and_then(|id| jobs.binary_search_by_key(&id, |job| job.id).ok());
            let job =
                &mut jobs[place.ok_or(StoreError::Damaged("a job's record is missing".into()))?];
            job.amend(&decode::<schema::Amendment>(&bytes)?.into());
            self.large.entry(job.id).or_default().amendments += 1;
        }
        Ok(jobs)
    }

    /// One thread reads while another decodes.
    fn active_records(&mut self) -> Result<Vec<Job>, StoreError> {
        let Self { records, sharing, large, .. } = self;
        large.clear();
        let (sender, pages) = mpsc::sync_channel(2);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut next = Some(Table::Active.key([]));
                while let Some(first) = next.take() {
                    let page = records.scan(&first, LOADED_AT_ONCE);
                    let last = page.as_ref().ok().and_then(|page| page.last());
                    let after = last.map(|(key, _)| [&key[..], &[0]].concat());
                    next = sender.send(page).ok().and(after);
                }
            });
            let mut jobs = Vec::new();
            for page in pages {
                for (_, bytes) in page? {
                    let mut job = decode_job(&bytes)?;
                    sharing.apply(Arc::make_mut(&mut job.spec));
                    if bytes.len() >= LARGE_BYTES {
                        large.insert(job.id, LargeRecord { bytes: bytes.len(), amendments: 0 });
                    }
                    jobs.push(job);
                }
            }
            Ok(jobs)
        })
    }
}
