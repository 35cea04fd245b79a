//! Steps and earlier attempts as clients see them.

use std::collections::VecDeque;

use super::PAGE_ROWS;
use crate::controller::Controller;
use crate::engine::query;
use crate::model::{AttemptId, Caller, Job, JobId, PastAttempt, StepId, Time};
use crate::rpc::proto::{self, JobState};
use crate::store::{Spread, Step, StepResult};

/// A page looks up the steps of this many jobs at most, whether they have any or not.
const PAGE_JOBS: usize = 128;

/// Where a listing goes on in each of the jobs that it has yet to finish.
pub struct StepCursor(VecDeque<StepId>);

/// Comes before all of the job's steps, since attempts count from 1.
fn start_of(job: JobId) -> StepId {
    StepId { attempt: AttemptId { job, number: 0 }, number: 0 }
}

impl StepCursor {
    pub fn at_start_of(jobs: impl Iterator<Item = JobId>) -> Self {
        Self(jobs.map(start_of).collect())
    }
}

impl Controller {
    pub(in crate::controller) fn step_page(
        &self,
        caller: &Caller,
        StepCursor(mut to_list): StepCursor,
    ) -> (proto::StepPage, Option<StepCursor>) {
        let mut page = proto::StepPage::default();
        for _ in 0..PAGE_JOBS {
            let has_room = page.steps.len() + page.past_attempts.len() < PAGE_ROWS;
            let Some(first) = to_list.pop_front_if(|_| has_room) else { break };
            let id = first.attempt.job;
            if first == start_of(id) {
                let past = self.store.past_attempts(id);
                page.past_attempts
                    .extend(past.iter().map(|attempt| self.past_attempt_view(attempt)));
            }
            let mut steps = self.store.steps_from(first, PAGE_ROWS + 1);
            if let Some(next) = steps.get(PAGE_ROWS) {
                to_list.push_front(next.id());
                steps.pop();
            }
            if !steps.is_empty()
                && let Some(job) = query::find(&self.engine, id.into(), &self.store)
            {
                page.steps.extend(steps.into_iter().map(|step| self.step_view(caller, &job, step)));
            }
        }
        (page, (!to_list.is_empty()).then_some(StepCursor(to_list)))
    }

    fn past_attempt_view(&self, attempt: &PastAttempt) -> proto::PastAttempt {
        let leases = attempt.allocation.iter();
        proto::PastAttempt {
            attempt: Some(attempt.id.into()),
            state: attempt.state.map(|state| JobState::from(state).into()),
            eligible_ms: attempt.eligible.map(|time| time.0),
            started_ms: attempt.started.0,
            finished_ms: attempt.ended.0,
            exit_code: attempt.status.code(),
            signal: attempt.status.signal(),
            leases: leases
                .map(|lease| proto::Lease::new(lease, self.engine.cluster().name(lease.node)))
                .collect(),
            used_so_far: attempt.used_so_far.map(Into::into),
        }
    }

    fn step_view(&self, caller: &Caller, job: &Job, step: Step) -> proto::Step {
        let attempt = step.id().attempt;
        let finished = match step.result {
            Some(result) => Some(step.started + result.ran),
            None => step.cancelled.or_else(|| self.end_of(job, attempt)),
        };
        let state = match step.result {
            _ if step.cancelled.is_some() => JobState::Cancelled,
            Some(result) => state_after(result),
            None if finished.is_some() => JobState::Cancelled,
            None => JobState::Running,
        };
        let may_see_command = caller.admin || caller.is(&job.spec.user);
        let parts = step.parts.iter().map(|part| proto::StepPart {
            node: part.node.as_str().into(),
            tasks: part.tasks,
            cpus: part.cpus,
            gpus: part.gpus,
        });
        proto::Step {
            attempt: Some(attempt.into()),
            number: step.number,
            spec: Some(proto::StepSpec {
                name: step.name.as_str().into(),
                submit_line: if may_see_command { step.submit_line } else { String::new() },
                host: step.host.as_str().into(),
                pid: step.pid,
                time_limit_ms: step.limit.map(|limit| limit.0),
                parts: parts.collect(),
                cyclic: step.cyclic,
            }),
            state: state.into(),
            started_ms: step.started.0,
            finished_ms: finished.map(|time| time.max(step.started).0),
            result: step.result.map(result_view),
        }
    }

    /// Absent while the attempt runs.
    fn end_of(&self, job: &Job, attempt: AttemptId) -> Option<Time> {
        if attempt == job.attempt_id() {
            return job.last_attempt.as_ref()?.ended;
        }
        Some(self.store.past_attempt(attempt).map_or(Time::MIN, |past| past.ended))
    }
}

fn state_after(result: StepResult) -> JobState {
    if result.timed_out {
        JobState::Timeout
    } else if result.signal != 0 {
        JobState::Cancelled
    } else if result.exit_code != 0 {
        JobState::Failed
    } else {
        JobState::Completed
    }
}

fn result_view(result: StepResult) -> proto::StepResult {
    let spread = |Spread { total, least, least_rank, most, most_rank }| {
        Some(proto::Spread { total, least, least_rank, most, most_rank })
    };
    proto::StepResult {
        exit_code: result.exit_code,
        signal: result.signal,
        timed_out: result.timed_out,
        ran_ms: result.ran.0,
        usage: result.usage.map(|usage| proto::StepUsage {
            cpu_ms: spread(usage.cpu_ms),
            system_cpu_ms: usage.system_cpu_ms,
            resident_bytes: spread(usage.resident_bytes),
            major_faults: spread(usage.major_faults),
            read_bytes: spread(usage.read_bytes),
            written_bytes: spread(usage.written_bytes),
        }),
    }
}
