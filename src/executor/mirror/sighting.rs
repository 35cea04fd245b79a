//! What an executor has seen of the other system's jobs and nodes.

use super::Holding;
use crate::model::{ExitStatus, JobSpec, Time};

/// `Key` is the executor's own name for the job.
pub struct Sighting<Key> {
    pub key: Key,
    /// Since when the job has been at this stage.
    pub since: Time,
    pub stage: Stage,
}

pub enum Stage {
    /// With an `obstacle`, which is a reason in words, the engine is not to start it.
    Waiting {
        spec: Box<JobSpec>,
        obstacle: Option<String>,
    },
    Running(Run),
    Ended(Outcome),
}

pub struct Run {
    pub spec: Box<JobSpec>,
    /// One for each of its nodes.
    pub holdings: Vec<Holding>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Exited(ExitStatus),
    Cancelled,
    TimedOut,
    OutOfMemory,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Availability {
    Up,
    /// It takes no new work, for this reason.
    Drained(String),
    Down,
}

impl<Key: Clone> Sighting<Key> {
    /// The start and the end of a job that is over.
    pub fn of_past_run(key: Key, run: Run, start: Time, end: Time, outcome: Outcome) -> [Self; 2] {
        // An end that had the same time would be taken in before the start.
        let end = end.max(Time(start.0 + 1));
        [
            Self { key: key.clone(), since: start, stage: Stage::Running(run) },
            Self { key, since: end, stage: Stage::Ended(outcome) },
        ]
    }
}

impl Stage {
    /// Ends come first, since they free what the starts take.
    pub(super) fn order(&self) -> u8 {
        match self {
            Self::Ended(_) => 0,
            Self::Running(_) => 1,
            Self::Waiting { .. } => 2,
        }
    }
}
