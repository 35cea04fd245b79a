//! A small change to a large job's record.

use serde::{Deserialize, Serialize};

use super::dependency::Progress;
use super::termination::JobState;
use crate::model::{self, TaskEvent, TaskOutcome, Time};

#[derive(Serialize, Deserialize)]
pub enum Amendment {
    Split(u32),
    Dropped(u32),
    Started(u32),
    Ended(u32, JobState),
    Revived(u32),
    Condition {
        position: usize,
        progress: Progress,
    },
    /// `succeeded` is absent for a task that has not ended.
    Corresponding {
        position: usize,
        index: u32,
        succeeded: Option<bool>,
    },
    Eligible(Option<Time>),
}

impl From<model::Amendment> for Amendment {
    fn from(amendment: model::Amendment) -> Self {
        match amendment {
            model::Amendment::Task { index, event } => match event {
                TaskEvent::Split => Self::Split(index),
                TaskEvent::Dropped => Self::Dropped(index),
                TaskEvent::Started => Self::Started(index),
                TaskEvent::Ended(state) => Self::Ended(index, state.into()),
                TaskEvent::Revived => Self::Revived(index),
            },
            model::Amendment::Condition { position, progress } => {
                Self::Condition { position, progress: progress.into() }
            }
            model::Amendment::CorrespondingTask { position, index, outcome } => {
                let succeeded = (outcome != TaskOutcome::Unfinished)
                    .then_some(outcome == TaskOutcome::Succeeded);
                Self::Corresponding { position, index, succeeded }
            }
            model::Amendment::Eligible(since) => Self::Eligible(since),
        }
    }
}

impl From<Amendment> for model::Amendment {
    fn from(amendment: Amendment) -> Self {
        match amendment {
            Amendment::Split(index) => Self::Task { index, event: TaskEvent::Split },
            Amendment::Dropped(index) => Self::Task { index, event: TaskEvent::Dropped },
            Amendment::Started(index) => Self::Task { index, event: TaskEvent::Started },
            Amendment::Ended(index, state) => {
                Self::Task { index, event: TaskEvent::Ended(state.into()) }
            }
            Amendment::Revived(index) => Self::Task { index, event: TaskEvent::Revived },
            Amendment::Condition { position, progress } => {
                Self::Condition { position, progress: progress.into() }
            }
            Amendment::Corresponding { position, index, succeeded } => {
                let outcome = match succeeded {
                    None => TaskOutcome::Unfinished,
                    Some(true) => TaskOutcome::Succeeded,
                    Some(false) => TaskOutcome::Unsuccessful,
                };
                Self::CorrespondingTask { position, index, outcome }
            }
            Amendment::Eligible(since) => Self::Eligible(since),
        }
    }
}
