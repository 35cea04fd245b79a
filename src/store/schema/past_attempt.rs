//! An attempt after which its job went back to the queue.

use serde::{Deserialize, Serialize};

use super::attempt::{Allocation, ResourceUsage};
use super::termination::{ExitStatus, JobState};
use crate::model::{self, AttemptId, JobId, Time};

#[derive(Serialize, Deserialize)]
pub struct PastAttempt {
    job: JobId,
    number: u32,
    state: Option<JobState>,
    eligible: Option<Time>,
    started: Time,
    ended: Time,
    status: ExitStatus,
    allocation: Allocation,
    used_so_far: Option<ResourceUsage>,
}

impl From<&model::PastAttempt> for PastAttempt {
    fn from(attempt: &model::PastAttempt) -> Self {
        Self {
            job: attempt.id.job,
            number: attempt.id.number,
            state: attempt.state.map(Into::into),
            eligible: attempt.eligible,
            started: attempt.started,
            ended: attempt.ended,
            status: attempt.status.clone().into(),
            allocation: (&attempt.allocation).into(),
            used_so_far: attempt.used_so_far.as_ref().map(Into::into),
        }
    }
}

impl From<PastAttempt> for model::PastAttempt {
    fn from(attempt: PastAttempt) -> Self {
        Self {
            id: AttemptId { job: attempt.job, number: attempt.number },
            state: attempt.state.map(Into::into),
            eligible: attempt.eligible,
            started: attempt.started,
            ended: attempt.ended,
            status: attempt.status.into(),
            allocation: attempt.allocation.into(),
            used_so_far: attempt.used_so_far.map(Into::into),
        }
    }
}
