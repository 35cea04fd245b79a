//! How the controller answers when its jobs and nodes belong to Kubernetes or Slurm.

use super::Controller;
use super::explanation::present_state;
use super::views::job_view;
use crate::executor::Deed;
use crate::model::{Caller, Job};
use crate::rpc::CallError;
use crate::rpc::proto::{self, Explanation, JobState};

impl Controller {
    /// Refuses the deed if it is another system's to do, and names that system's tool.
    pub(super) fn check_is_ours(&self, deed: Deed) -> Result<(), CallError> {
        let Some(system) = self.executor.other_system() else { return Ok(()) };
        Err(CallError::failed_precondition(format!(
            "the jobs and nodes here belong to {}, and ttcc only schedules them: use {}",
            system.name(),
            system.tool_for(deed)
        )))
    }

    /// Shows the job as waiting, for the other system's reason, if there is one. The engine has such a
    /// job as held, or as launched already.
    pub(super) fn as_other_system_has_it(&self, view: proto::Job, job: &Job) -> proto::Job {
        let Some(reason) = self.foreign_wait_reason(job) else { return view };
        proto::Job {
            state: JobState::Pending.into(),
            reason: Some(reason),
            slurm_reason: None,
            leases: Vec::new(),
            rank: None,
            started_ms: None,
            first_started_ms: None,
            ran_ms: 0,
            ..view
        }
    }

    pub(super) fn foreign_wait_reason(&self, job: &Job) -> Option<String> {
        self.executor.other_system()?.wait_reason(job, &self.engine)
    }

    /// The part of an explanation that needs no look ahead.
    pub(super) fn present_state(&self, caller: &Caller, job: &Job) -> Explanation {
        let Some(reason) = self.foreign_wait_reason(job) else {
            return present_state(&self.engine, caller, job, self.clock());
        };
        Explanation {
            job: Some(self.as_other_system_has_it(job_view(&self.engine, caller, job), job)),
            clock: Some(self.clock()),
            cause: Some("other_system".into()),
            findings: vec![format!("The reason: {reason}.")],
            ..Explanation::default()
        }
    }
}
