//! Where the engine finds the jobs that have ended and left its memory.

use crate::model::{Job, JobId};

pub trait Archive {
    fn job(&self, id: JobId) -> Option<Job>;

    /// The id of a task that has a record of its own.
    fn task(&self, array: JobId, index: u32) -> Option<JobId>;
}

/// For a driver that keeps no history, and for a command that names no job.
pub struct NoArchive;

impl Archive for NoArchive {
    fn job(&self, _: JobId) -> Option<Job> {
        None
    }

    fn task(&self, _: JobId, _: u32) -> Option<JobId> {
        None
    }
}
