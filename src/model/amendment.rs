//! Small changes to a job's record. The record of a large array, or of a job that waits for many others,
//! changes often and a little at a time, so such a change can be stored without the rest.

use super::{Job, Progress, TaskEvent, TaskOutcome, Time};

#[derive(Debug, Clone, PartialEq)]
pub enum Amendment {
    /// Something has happened to one of the array's tasks.
    Task {
        index: u32,
        event: TaskEvent,
    },
    /// One of its conditions has been decided.
    Condition {
        position: usize,
        progress: Progress,
    },
    /// A task of the array that one of its `aftercorr` conditions names has ended, or is to run again.
    CorrespondingTask {
        position: usize,
        index: u32,
        outcome: TaskOutcome,
    },
    Eligible(Option<Time>),
}

impl Job {
    /// An amendment to something that the job does not have changes nothing.
    pub fn amend(&mut self, amendment: &Amendment) {
        match (amendment, &mut self.array, &mut self.dependency) {
            (&Amendment::Task { index, event }, Some(array), _) => array.record(index, event),
            (Amendment::Condition { position, progress }, _, Some(dependency)) => {
                dependency.set_progress(*position, progress.clone());
            }
            (&Amendment::CorrespondingTask { position, index, outcome }, _, Some(dependency)) => {
                dependency.set_task_outcome(position, index, outcome);
            }
            (&Amendment::Eligible(since), ..) => self.eligible = since,
            _ => {}
        }
    }
}
