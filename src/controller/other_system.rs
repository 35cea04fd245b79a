//! How the controller answers when its jobs and nodes belong to Kubernetes or Slurm.

use itertools::Itertools;

use super::Controller;
use super::explanation::present_state;
use super::views::job_view;
use crate::executor::Deed;
use crate::model::{Caller, Job, JobRef, Millis};
use crate::rpc::CallError;
use crate::rpc::proto::{self, Explanation, JobState};

/// An explanation gives the names of this many of the jobs in the way.
const MAX_NAMED: usize = 10;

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

    /// Hides how the engine is kept in step. A job that the engine has as held, or as launched already, may
    /// be waiting for a reason of the other system's. One run there may be several attempts here.
    pub(super) fn as_other_system_has_it(&self, view: proto::Job, job: &Job) -> proto::Job {
        if self.executor.other_system().is_none() {
            return view;
        }
        let Some(reason) = self.foreign_wait_reason(job) else {
            let started_ms = view.started_ms.map(|started| started - earlier_attempts(job).0);
            return proto::Job { started_ms, restarts: 0, ..view };
        };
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
        let Some(system) = self.executor.other_system() else {
            return present_state(&self.engine, caller, job, self.clock());
        };
        let mut answer = match self.foreign_wait_reason(job) {
            Some(reason) => Explanation {
                clock: Some(self.clock()),
                cause: Some("other_system".into()),
                findings: vec![format!("The reason: {reason}")],
                ..Explanation::default()
            },
            None => present_state(&self.engine, caller, job, self.clock()),
        };
        answer.job = Some(self.as_other_system_has_it(job_view(&self.engine, caller, job), job));
        answer.findings.extend(system.remark(job));
        answer.findings.extend(self.names_of(&answer.holders));
        answer
    }

    /// Someone who took our number for Slurm's could cancel the wrong job.
    fn names_of(&self, ids: &[String]) -> Option<String> {
        let jobs = ids.iter().filter_map(|id| self.engine.job(id.parse::<JobRef>().ok()?.id));
        let names =
            jobs.take(MAX_NAMED).map(|job| format!("{} is {}", job.id, job.spec.name)).join(", ");
        (!names.is_empty()).then(|| format!("The numbers here are ttcc's own: job {names}."))
    }
}

/// How long the job ran before its latest attempt.
fn earlier_attempts(job: &Job) -> Millis {
    let latest =
        job.last_attempt.as_ref().and_then(|attempt| Some(attempt.ended? - attempt.started));
    job.elapsed - latest.unwrap_or_default()
}
