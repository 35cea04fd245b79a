//! How a job ended.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{self, Time};

/// Gives the words for why a job ended. History keeps those, so that it reads the same in any release.
pub type WordReason = fn(&model::EndReason) -> String;

#[derive(Serialize, Deserialize)]
pub struct Termination {
    state: JobState,
    at: Time,
    status: Option<ExitStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    reason: Option<String>,
}

impl Termination {
    pub fn new(termination: &model::Termination, word: WordReason) -> Self {
        Self {
            state: termination.state.into(),
            at: termination.at,
            status: termination.status.clone().map(ExitStatus::from),
            reason: termination.reason.as_ref().map(word),
        }
    }
}

impl From<Termination> for model::Termination {
    fn from(termination: Termination) -> Self {
        Self {
            state: termination.state.into(),
            at: termination.at,
            status: termination.status.map(Into::into),
            reason: termination.reason.map(model::EndReason::Recorded),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum JobState {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    NodeFail,
    OutOfMemory,
    Preempted,
}

impl From<model::JobState> for JobState {
    fn from(state: model::JobState) -> Self {
        match state {
            model::JobState::Pending => Self::Pending,
            model::JobState::Running => Self::Running,
            model::JobState::Completed => Self::Completed,
            model::JobState::Failed => Self::Failed,
            model::JobState::Cancelled => Self::Cancelled,
            model::JobState::Timeout => Self::Timeout,
            model::JobState::NodeFail => Self::NodeFail,
            model::JobState::OutOfMemory => Self::OutOfMemory,
            model::JobState::Preempted => Self::Preempted,
        }
    }
}

impl From<JobState> for model::JobState {
    fn from(state: JobState) -> Self {
        match state {
            JobState::Pending => Self::Pending,
            JobState::Running => Self::Running,
            JobState::Completed => Self::Completed,
            JobState::Failed => Self::Failed,
            JobState::Cancelled => Self::Cancelled,
            JobState::Timeout => Self::Timeout,
            JobState::NodeFail => Self::NodeFail,
            JobState::OutOfMemory => Self::OutOfMemory,
            JobState::Preempted => Self::Preempted,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    Lost(String),
    Refused(String),
    Unwelcome(String),
}

impl From<model::ExitStatus> for ExitStatus {
    fn from(status: model::ExitStatus) -> Self {
        match status {
            model::ExitStatus::Code(code) => Self::Code(code),
            model::ExitStatus::Signal(number) => Self::Signal(number),
            model::ExitStatus::NotStarted(why) => Self::NotStarted(why),
            model::ExitStatus::Lost(why) => Self::Lost(why),
            model::ExitStatus::Refused(why) => Self::Refused(why),
            model::ExitStatus::UserUnavailable(why) => Self::Unwelcome(why),
        }
    }
}

impl From<ExitStatus> for model::ExitStatus {
    fn from(status: ExitStatus) -> Self {
        match status {
            ExitStatus::Code(code) => Self::Code(code),
            ExitStatus::Signal(number) => Self::Signal(number),
            ExitStatus::NotStarted(why) => Self::NotStarted(why),
            ExitStatus::Lost(why) => Self::Lost(why),
            ExitStatus::Refused(why) => Self::Refused(why),
            ExitStatus::Unwelcome(why) => Self::UserUnavailable(why),
        }
    }
}
