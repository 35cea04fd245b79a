//! Deleting history that has expired, and whatever only it had a use for. A sweep goes a page at a
//! time, between the controller's batches, and one that a restart interrupts starts again.

use roaring::RoaringTreemap;
use rustc_hash::FxHashSet;

use super::history::job_of_entry;
use super::{Store, Table, decode, decode_job, task_key};
use crate::model::{Digest, Job, JobId, Time};

const PAGE: usize = 256;
/// The tables that show which blobs and jobs are left come before those that depend on it.
const ROUTE: [Table; 8] = [
    Table::History,
    Table::Active,
    Table::Blob,
    Table::Submission,
    Table::PastAttempt,
    Table::Step,
    Table::StepNumber,
    Table::HistoryIndex,
];

pub struct Sweep {
    ended_before: Time,
    /// A place in [`ROUTE`], and the next key there. After the last, the space is given back.
    stage: usize,
    next: Vec<u8>,
    needed: FxHashSet<Digest>,
    /// The ids of the jobs that stay.
    kept: RoaringTreemap,
}

impl Sweep {
    /// Keeps the job's blobs and its entries in the index. A job that is written during a sweep may never be met by it.
    pub(super) fn spare(&mut self, job: &Job) {
        let blobs =
            job.spec.program.iter().flat_map(|it| [it.script, it.arguments, Some(it.environment)]);
        self.kept.insert(job.id.0);
        self.needed.extend(blobs.flatten());
    }
}

impl Store {
    pub fn begin_sweep(&mut self, ended_before: Time) {
        self.sweep = Some(Sweep {
            ended_before,
            stage: 0,
            next: ROUTE[0].key([]),
            needed: Default::default(),
            kept: RoaringTreemap::new(),
        });
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweep.is_some()
    }

    /// Call it when nothing is left to commit.
    pub fn sweep_a_page(&mut self) {
        let Some(mut sweep) = self.sweep.take() else { return };
        let Some(&table) = ROUTE.get(sweep.stage) else {
            let goes_on = self.records.backend().with(|backend| backend.reclaim_some_space());
            self.sweep = (self.note(goes_on) == Some(true)).then_some(sweep);
            return;
        };
        let page = self.note(self.records.scan(&sweep.next, PAGE)).unwrap_or_default();
        for (key, value) in &page {
            let stays = match table {
                Table::Blob => {
                    key[1..].try_into().is_ok_and(|bytes| sweep.needed.contains(&Digest(bytes)))
                }
                Table::Submission => self.note(decode(value)).is_none_or(|id| self.has_job(id)),
                Table::PastAttempt | Table::Step | Table::StepNumber => {
                    Table::job_in(key).is_some_and(|id| self.has_job(id))
                }
                Table::HistoryIndex => job_of_entry(key).is_none_or(|id| sweep.kept.contains(id.0)),
                _ => self.note(decode_job(value)).is_none_or(|job| self.visit(&job, &mut sweep)),
            };
            if !stays {
                self.delete(key);
            }
        }
        if let Some((last, _)) = page.last() {
            sweep.next = [&last[..], &[0]].concat();
        } else {
            sweep.stage += 1;
            sweep.next = ROUTE.get(sweep.stage).map(|table| table.key([])).unwrap_or_default();
        }
        self.sweep = Some(sweep);
    }

    /// Returns whether the job stays. A task stays for as long as its array, whose id comes first.
    fn visit(&mut self, job: &Job, sweep: &mut Sweep) -> bool {
        let stays = match (&job.termination, job.task) {
            (None, _) => true,
            (Some(_), Some(task)) => self.has_job(task.array),
            (Some(ending), None) => ending.at >= sweep.ended_before,
        };
        if stays {
            sweep.spare(job);
            return true;
        }
        self.changed_jobs.note(job.id);
        if let Some(task) = job.task {
            self.delete(&task_key(task.array, task.index));
        }
        false
    }

    fn has_job(&self, id: JobId) -> bool {
        let has =
            |table: Table| self.note(self.records.contains(&table.job_key(id))) != Some(false);
        has(Table::History) || has(Table::Active)
    }
}
