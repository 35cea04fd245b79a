//! Jobs, nodes and settings as clients see them.

mod config;
mod job;
mod node;
mod shares;
mod steps;

use std::borrow::Cow;

use super::Controller;
use super::clock::Pace;
use crate::engine::Refusal;
use crate::engine::query::{self, Forecast, QueuePositions};
use crate::model::{Caller, Job, JobId, JobRef, NodeId};
use crate::rpc::{CallError, proto};
pub use config::config_view;
pub use job::job_view;
use job::{job_view_with_start, with_report};
pub use node::node_view;
pub use steps::StepCursor;

/// A listing takes the controller's thread for this many rows at a time.
const PAGE_ROWS: usize = 500;

impl Controller {
    pub(super) fn clock(&self) -> proto::Clock {
        proto::Clock { now_ms: self.engine.now().0, is_virtual: self.pace != Pace::Real }
    }

    pub(super) fn job_reply(
        &self,
        caller: &Caller,
        target: JobRef,
    ) -> Result<proto::JobReply, CallError> {
        let job =
            query::find(&self.engine, target, &self.store).ok_or(Refusal::UnknownJob(target))?;
        let report = self.executor.job_report(&job, &self.engine);
        let job = Some(with_report(job_view(&self.engine, caller, &job), report));
        Ok(proto::JobReply { job, clock: Some(self.clock()), script: None })
    }

    /// The same, with whatever else the request asks for.
    pub(super) fn full_job_reply(
        &self,
        caller: &Caller,
        request: &proto::GetJobRequest,
    ) -> Result<proto::JobReply, CallError> {
        let target = request.id.parse()?;
        let mut reply = self.job_reply(caller, target)?;
        if let Some(job) =
            reply.job.as_mut().filter(|job| request.with_position && !job.has_ended())
        {
            let record = job.number.map_or(target.id, JobId);
            job.queue_position = query::queue_positions(&self.engine).get(&record).copied();
        }
        if request.with_script {
            let job = query::find_own(&self.engine, caller, target, &self.store)?;
            reply.script =
                job.spec.program.as_ref().and_then(|program| self.store.blob(program.script?));
        }
        Ok(reply)
    }

    /// The job with its expected start if it waits, and with its activity if it runs.
    pub(super) fn listed_job(&self, caller: &Caller, job: &Job, forecast: &Forecast) -> proto::Job {
        let view = job_view_with_start(&self.engine, caller, job, forecast);
        with_report(view, self.executor.job_report(job, &self.engine))
    }

    /// The jobs from `first` on, and where the next page starts if there is one.
    pub(super) fn job_page(
        &self,
        caller: &Caller,
        first: JobId,
        request: &proto::ListJobsRequest,
        forecast: &Forecast,
        positions: &QueuePositions,
    ) -> (proto::JobPage, Option<JobId>) {
        let mut jobs: Vec<_> =
            self.engine.jobs_from(first).take(PAGE_ROWS + 1).map(Cow::Borrowed).collect();
        if request.all {
            jobs.extend(self.store.history_from(first, PAGE_ROWS + 1).into_iter().map(Cow::Owned));
            jobs.sort_by_key(|job| job.id);
        }
        let next = jobs.get(PAGE_ROWS).map(|job| job.id);
        let jobs = jobs
            .iter()
            .take(PAGE_ROWS)
            .filter(|job| is_selected(job, request))
            .map(|job| proto::Job {
                queue_position: positions.get(&job.id).copied(),
                ..self.listed_job(caller, job, forecast)
            })
            .collect();
        (proto::JobPage { jobs, clock: Some(self.clock()) }, next)
    }

    /// The nodes from `first` on, and where the next page starts if there is one.
    pub(super) fn node_page(&self, first: NodeId) -> (proto::NodePage, Option<NodeId>) {
        let mut members = self.engine.cluster().members().skip_while(|&node| node < first);
        let view = |node| {
            let mut view = node_view(&self.engine, self.executor.as_ref(), node);
            if self.engine.nodes().drain_reason(node).is_some() {
                let status = self.store.node_status(node);
                view.drained_ms = status.drained_at.map(|time| time.0);
                view.drained_by = status.drained_by.as_deref().map(String::from);
            }
            view
        };
        let nodes = members.by_ref().take(PAGE_ROWS).map(view).collect();
        (proto::NodePage { nodes }, members.next())
    }
}

fn is_selected(job: &Job, request: &proto::ListJobsRequest) -> bool {
    let by_user =
        request.users.is_empty() || request.users.iter().any(|user| **user == *job.spec.user);
    let by_array = request.array.is_none_or(|array| job.reference().id.0 == array);
    let by_time = match (&job.termination, request.ended_since_ms) {
        (Some(termination), Some(since)) => termination.at.0 >= since,
        _ => true,
    };
    by_user && by_array && by_time
}
