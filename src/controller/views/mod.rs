//! Jobs, nodes and settings as clients see them.

mod config;
mod job;
mod node;
mod shares;
mod steps;

use super::Controller;
use super::clock::Pace;
use crate::engine::Refusal;
use crate::engine::query::{self, Forecast};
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
        let find = |target| query::find(&self.engine, target, &self.store);
        let job = find(target).ok_or(Refusal::UnknownJob(target))?;
        let report = self.executor.job_report(&job, &self.engine);
        let view = with_report(job_view(&self.engine, caller, &job), report);
        let mut view = self.as_other_system_has_it(view, &job);
        // A task that has started has left its dependency with its array.
        if let Some(task) = job.task.filter(|_| job.dependency.is_none() && job.attempts > 0) {
            view.dependency = find(task.array.into())
                .and_then(|array| array.dependency.as_ref().map(ToString::to_string));
        }
        Ok(proto::JobReply { job: Some(view), clock: Some(self.clock()), script: None })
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
            job.queue_position = self.queue_positions().get(&record).copied();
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
        let view = with_report(view, self.executor.job_report(job, &self.engine));
        self.as_other_system_has_it(view, job)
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
