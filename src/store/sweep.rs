//! Deleting history that has expired, and whatever only it had a use for. A sweep goes a page at a
//! time, between the controller's batches, and one that a restart interrupts starts again.

use rustc_hash::FxHashSet;

use super::{Store, Table, decode, decode_job, task_key};
use crate::model::{Digest, Job, JobId, Time};

const PAGE: usize = 256;
/// The tables that show which blobs and jobs are left come before those that depend on it.
const ROUTE: [Table; 7] = [
    Table::History,
    Table::Active,
    Table::Blob,
    Table::Submission,
    Table::PastAttempt,
    Table::Step,
    Table::StepNumber,
];

pub struct Sweep {
    ended_before: Time,
    /// A place in [`ROUTE`], and the next key there.
    stage: usize,
    next: Vec<u8>,
    needed: FxHashSet<Digest>,
}

impl Sweep {
    /// Keeps the job's blobs. A job that is written during a sweep may never be met by it.
    pub(super) fn spare(&mut self, job: &Job) {
        let blobs =
            job.spec.program.iter().flat_map(|it| [it.script, it.arguments, Some(it.environment)]);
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
        });
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweep.is_some()
    }

    /// Call it when nothing is left to commit.
    pub fn sweep_a_page(&mut self) {
        let Some(mut sweep) = self.sweep.take() else { return };
        let table = ROUTE[sweep.stage];
        let page = self.note(self.records.scan(&sweep.next, PAGE)).unwrap_or_default();
        for (key, value) in &page {
            let stays = match table {
                Table::Blob => {
                    key[1..].try_into().is_ok_and(|bytes| sweep.needed.contains(&Digest(bytes)))
                }
                Table::Submission => self.note(decode(value)).is_none_or(|id| self.has_job(id)),
                Table::PastAttempt | Table::Step | Table::StepNumber => key[1..]
                    .first_chunk()
                    .is_some_and(|&id| self.has_job(JobId(u64::from_be_bytes(id)))),
                _ => self.note(decode_job(value)).is_none_or(|job| self.visit(&job, &mut sweep)),
            };
            if !stays {
                self.delete(key);
            }
        }
        match (page.last(), ROUTE.get(sweep.stage + 1)) {
            (Some((last, _)), _) => sweep.next = [&last[..], &[0]].concat(),
            (None, Some(table)) => {
                sweep.stage += 1;
                sweep.next = table.key([]);
            }
            (None, None) => return,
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
        } else if let Some(task) = job.task {
            self.delete(&task_key(task.array, task.index));
        }
        stays
    }

    fn has_job(&self, id: JobId) -> bool {
        let has =
            |table: Table| self.note(self.records.contains(&table.job_key(id))) != Some(false);
        has(Table::History) || has(Table::Active)
    }
}
