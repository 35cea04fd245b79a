//! Which jobs' records have been written or deleted, for a reader that keeps its own summary of them.

use std::cell::RefCell;
use std::ops::Range;

use roaring::RoaringTreemap;

use super::{Store, StoreError, Table, decode_job};
use crate::model::{Job, JobId};

/// Nothing is noted until someone first asks, so a controller with no such reader pays nothing.
#[derive(Default)]
pub struct ChangedJobs(RefCell<Option<RoaringTreemap>>);

impl ChangedJobs {
    pub(super) fn note(&mut self, job: JobId) {
        if let Some(changed) = self.0.get_mut() {
            changed.insert(job.0);
        }
    }
}

impl Store {
    /// The ids since this was last called. Absent the first time. Call it when nothing is left to commit.
    pub fn take_changed_jobs(&self) -> Option<RoaringTreemap> {
        self.changed_jobs.0.replace(Some(RoaringTreemap::new()))
    }

    /// The jobs with these ids, whether or not they have ended. The amendments of large records are left out.
    pub fn jobs_in(&self, ids: Range<JobId>) -> Result<Vec<Job>, StoreError> {
        let mut jobs = Vec::new();
        let most = (ids.end.0 - ids.start.0) as usize;
        for table in [Table::Active, Table::History] {
            let (first, end) = (table.job_key(ids.start), table.job_key(ids.end));
            for (_, record) in self.records.scan_until(&first, &end, most)? {
                jobs.push(decode_job(&record)?);
            }
        }
        Ok(jobs)
    }
}
