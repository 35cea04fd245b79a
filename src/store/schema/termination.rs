//! How a job ended.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{self, Time};

#[derive(Serialize, Deserialize)]
pub struct Ending {
    state: JobState,
    at: Time,
    status: Option<Status>,
    #[serde(default, skip_serializing_if = "is_default")]
    reason: Option<String>,
}

impl From<&model::Ending> for Ending {
    fn from(termination: &model::Ending) -> Self {
        Self {
            state: termination.state.into(),
            at: termination.at,
            status: termination.status.clone().map(Status::from),
            reason: termination.reason.clone(),
        }
    }
}

impl From<Ending> for model::Ending {
    fn from(termination: Ending) -> Self {
        Self {
            state: termination.state.into(),
            at: termination.at,
            status: termination.status.map(Into::into),
            reason: termination.reason,
        }
    }
}

#[derive(Serialize, Deserialize)]
enum JobState {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    NodeFail,
    OutOfMemory,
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
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Status {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    Lost(String),
    Refused(String),
    Unwelcome(String),
}

impl From<model::Status> for Status {
    fn from(status: model::Status) -> Self {
        match status {
            model::Status::Code(code) => Self::Code(code),
            model::Status::Signal(number) => Self::Signal(number),
            model::Status::NotStarted(why) => Self::NotStarted(why),
            model::Status::Lost(why) => Self::Lost(why),
            model::Status::Refused(why) => Self::Refused(why),
            model::Status::Unwelcome(why) => Self::Unwelcome(why),
        }
    }
}

impl From<Status> for model::Status {
    fn from(status: Status) -> Self {
        match status {
            Status::Code(code) => Self::Code(code),
            Status::Signal(number) => Self::Signal(number),
            Status::NotStarted(why) => Self::NotStarted(why),
            Status::Lost(why) => Self::Lost(why),
            Status::Refused(why) => Self::Refused(why),
            Status::Unwelcome(why) => Self::Unwelcome(why),
        }
    }
}
