//! One condition of a dependency, and how far it has come.

use std::fmt;

use super::{Job, JobRef, JobState, Millis, TaskOutcome, TaskSet, Time};

/// What a condition waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// This long after the job started or was cancelled.
    After(JobRef, Millis),
    AfterOk(JobRef),
    AfterNotOk(JobRef),
    AfterAny(JobRef),
    /// Each task waits for the success of the task with the same index.
    AfterCorr(JobRef),
    /// Every earlier job of the same user and name has ended.
    Singleton,
}

/// How far a condition has come. It is kept with the job that waits, since the job waited for
/// leaves memory when it ends.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Waiting,
    MetFrom(Time),
    Never,
    PerTask { met: TaskSet, never: TaskSet },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Condition {
    pub trigger: Trigger,
    pub progress: Progress,
}

/// What a condition needs to know of the job, array or task that it names.
struct TargetState {
    started: Option<Time>,
    /// Absent until the target has ended.
    succeeded: Option<bool>,
}

impl TargetState {
    /// A target that was cancelled while it waited counts as having started then.
    fn of(target: &Job, task: Option<u32>, now: Time) -> Self {
        let termination = target.termination.as_ref();
        let succeeded = termination.map(|termination| termination.state == JobState::Completed);
        match (&target.array, task) {
            (Some(array), Some(index)) => {
                let outcome = array.outcome_of(index);
                let succeeded = outcome == TaskOutcome::Succeeded;
                let ended = outcome != TaskOutcome::Unfinished;
                let started = ended || array.started.contains(index);
                Self { started: started.then_some(now), succeeded: ended.then_some(succeeded) }
            }
            (Some(array), None) => {
                Self { started: array.have_all_started().then_some(now), succeeded }
            }
            (None, _) => {
                let ended = termination.map(|termination| termination.at);
                Self { started: target.first_start.or(ended), succeeded }
            }
        }
    }
}

impl Trigger {
    /// How far this has come, given the job that it names.
    pub fn progress(self, dependent_has_tasks: bool, target: &Job, now: Time) -> Progress {
        if let Self::AfterCorr(JobRef { task: None, .. }) = self
            && dependent_has_tasks
            && let Some(array) = &target.array
        {
            return Progress::PerTask { met: array.succeeded.clone(), never: array.unsuccessful() };
        }
        let state = TargetState::of(target, self.target().and_then(|named| named.task), now);
        let is_met = match self {
            Self::After(_, delay) => {
                let met_from = state.started.map(|started| started + delay);
                return met_from.map_or(Progress::Waiting, Progress::MetFrom);
            }
            Self::AfterOk(_) | Self::AfterCorr(_) => state.succeeded,
            Self::AfterNotOk(_) => state.succeeded.map(|succeeded| !succeeded),
            Self::AfterAny(_) | Self::Singleton => state.succeeded.map(|_| true),
        };
        match is_met {
            None => Progress::Waiting,
            Some(true) => Progress::MetFrom(now),
            Some(false) => Progress::Never,
        }
    }

    pub fn target(self) -> Option<JobRef> {
        match self {
            Self::After(job, _)
            | Self::AfterOk(job)
            | Self::AfterNotOk(job)
            | Self::AfterAny(job)
            | Self::AfterCorr(job) => Some(job),
            Self::Singleton => None,
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(job, Millis::ZERO) => write!(f, "after:{job}"),
            Self::After(job, delay) => write!(f, "after:{job}+{}s", delay.seconds()),
            Self::AfterOk(job) => write!(f, "afterok:{job}"),
            Self::AfterNotOk(job) => write!(f, "afternotok:{job}"),
            Self::AfterAny(job) => write!(f, "afterany:{job}"),
            Self::AfterCorr(job) => write!(f, "aftercorr:{job}"),
            Self::Singleton => f.write_str("singleton"),
        }
    }
}
