//! The end of an attempt, and what becomes of its job.

use std::sync::Arc;

use super::{attempts, nodes, nominations, pass, readiness, records};
use crate::engine::Engine;
use crate::model::{
    AttemptId, EndReason, Exit, ExitStatus, Interruption, Job, JobId, JobState, Lease, Millis,
    StopCause, Suspension, Termination, Time,
};

/// What follows an attempt.
enum Fate {
    AnotherAttempt,
    End(JobState, Option<EndReason>),
}

/// A repeated or stale report changes nothing.
pub fn attempt_ended(engine: &mut Engine, attempt: AttemptId, exit: Exit) {
    let id = attempt.job;
    let current = engine.jobs.get(id).filter(|job| job.attempt_id() == attempt);
    let Some(running) = current.and_then(Job::running) else { return };
    // The node's clock is not ours, so its date is a last resort, and is kept within what is possible.
    let reported = exit.ran.map_or(exit.at, |ran| running.started + ran);
    let ended = reported.min(engine.now).max(running.started);
    let work_done = running.rate.work_in(ended - running.started);

    close(engine, id, ended);
    if let Some(Fate::End(state, reason)) = decide_fate(engine, id, &exit, work_done) {
        if let Some(record) = engine.jobs.record(id)
            && matches!(state, JobState::Completed | JobState::Timeout)
        {
            engine.sched.job_finished(&record.info, record.job.limit_used + work_done);
        }
        let termination = Termination { state, at: ended, status: Some(exit.status), reason };
        records::finish(engine, id, termination);
    }
    engine.jobs.mark_for_recheck(id);
    readiness::recheck_marked(engine);
    nodes::apply_deferred(engine);
    if engine.sched.plans_on_each_release() {
        pass::run(engine);
        engine.timers.request_pass(engine.now);
    }
}

/// Marks the job's attempt as over, and frees its leases.
fn close(engine: &mut Engine, id: JobId, ended: Time) {
    let Some(record) = engine.jobs.edit(id) else { return };
    let job = &mut record.job;
    let Some(attempt) = &mut job.last_attempt else { return };
    let elapsed = ended - attempt.started;
    attempt.ended = Some(ended);
    attempt.suspension = Suspension { since: None, past: attempt.suspension.total(engine.now) };
    job.elapsed += elapsed;
    // A job that goes on from a checkpoint keeps the extra time that it was allowed.
    let extension = std::mem::take(&mut job.limit_extension);
    if attempt.leases_reassigned {
        job.limit_used = job.limit_used - extension;
    }
    engine.leases.release(engine.sched.state().cluster(), id, &attempt.allocation);
    engine.sched.attempt_ended(
        &record.info,
        &attempt.allocation,
        attempt.started..ended,
        engine.now,
    );
    // A job that is moving has been assigned its next leases already.
    if job.nominated.is_none() {
        nominations::unassign(engine, id);
    }
}

/// Decides whether the job ends, and readies it for its next attempt if not.
fn decide_fate(engine: &mut Engine, id: JobId, exit: &Exit, work_done: Millis) -> Option<Fate> {
    let job = &mut engine.jobs.edit(id)?.job;
    if let Some(usage) = exit.usage {
        job.add_usage(usage);
    }
    let may_retry = job.spec.requeue && job.retries < engine.settings.max_retries;
    let past_attempts = &mut engine.outbox.past_attempts;
    let mut keep_as_past = |job: &Job, state| {
        past_attempts.extend(attempts::as_past(job, state, exit.status.clone()));
    };
    let fate = match (effective_stop(job, exit), &exit.status) {
        (Some(StopCause::Cancel { by }), _) => {
            Fate::End(JobState::Cancelled, Some(EndReason::CancelledBy(by)))
        }
        (Some(StopCause::IdleGpus(time)), _) => {
            Fate::End(JobState::Cancelled, Some(EndReason::IdleGpus(time)))
        }
        (_, ExitStatus::Refused(_)) => {
            count_refusal(job);
            Fate::AnotherAttempt
        }
        (_, ExitStatus::UserUnavailable(_)) => {
            count_refusal(job);
            avoid_last_node(engine, id);
            Fate::AnotherAttempt
        }
        (Some(StopCause::Move), _) => {
            keep_as_past(job, None);
            engine.counters.moves += 1;
            job.moves += 1;
            job.limit_used += work_done;
            Fate::AnotherAttempt
        }
        (Some(StopCause::Preempt), _) if !job.survives_preemption() => {
            engine.counters.preemptions += 1;
            Fate::End(JobState::Preempted, Some(EndReason::Preempted))
        }
        (Some(StopCause::Preempt), _) => {
            keep_as_past(job, Some(JobState::Preempted));
            engine.counters.preemptions += 1;
            // Only a job that checkpoints keeps its progress. Any other needs its whole limit again.
            job.limit_used =
                if job.spec.checkpoints() { job.limit_used + work_done } else { Millis::ZERO };
            Fate::AnotherAttempt
        }
        (Some(StopCause::Requeue), _) => {
            keep_as_past(job, None);
            job.limit_used = Millis::ZERO;
            job.eligible = None;
            Fate::AnotherAttempt
        }
        (Some(StopCause::NodeFail(_)), _) | (None, ExitStatus::Lost(_)) if may_retry => {
            keep_as_past(job, Some(JobState::NodeFail));
            job.limit_used = Millis::ZERO;
            job.retries += 1;
            Fate::AnotherAttempt
        }
        (Some(StopCause::NodeFail(why)), _) => {
            Fate::End(JobState::NodeFail, Some(EndReason::NodeFailed(why)))
        }
        (None, _) => unrequested_end(job, exit),
    };
    Some(fate)
}

/// Why the attempt was asked to stop, unless it ended by itself first. A job that did so just before
/// its signal has finished, and has no checkpoint to restart from.
fn effective_stop(job: &Job, exit: &Exit) -> Option<StopCause> {
    let cause = job.last_attempt.as_ref()?.stop.as_ref()?;
    let never_finished = matches!(
        exit.status,
        ExitStatus::Lost(_) | ExitStatus::Refused(_) | ExitStatus::UserUnavailable(_)
    );
    let was_stopped = exit.interruption == Some(Interruption::Stop);
    (was_stopped || never_finished || *cause == StopCause::Requeue).then(|| cause.clone())
}

/// An attempt that its node refused does not count as a start.
fn count_refusal(job: &mut Job) {
    job.refusals += 1;
    if job.refusals == job.attempts {
        job.first_start = None;
    }
}

/// Keeps the job, and the rest of its array, off the first node of its last attempt, which cannot run its
/// user's jobs. If that leaves it no node it waits, since the node's directory may only be down.
fn avoid_last_node(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id) else { return };
    let Some(lease) = job.last_attempt.as_ref().and_then(|attempt| attempt.allocation.first())
    else {
        return;
    };
    let node = lease.node;
    let array = job.task.map(|task| task.array);
    nominations::revoke(engine, id);
    for id in array.into_iter().chain([id]) {
        if engine.jobs.get(id).is_some_and(|job| !job.spec.request.rejected_nodes.contains(&node)) {
            records::respecify(engine, id, |spec| {
                Arc::make_mut(&mut spec.request).rejected_nodes.push(node);
            });
        }
    }
}

/// The fate of a job whose attempt ended without the controller having asked it to.
fn unrequested_end(job: &Job, exit: &Exit) -> Fate {
    match (exit.interruption, &exit.status) {
        (Some(Interruption::TimeLimit), _) => {
            let limit = job.spec.limit.unwrap_or_default();
            Fate::End(JobState::Timeout, Some(EndReason::TimeLimit(limit)))
        }
        (Some(Interruption::OutOfMemory), _) => {
            let lease = job.last_attempt.as_ref().and_then(|attempt| attempt.allocation.first());
            let leased = lease.map(Lease::memory).unwrap_or_default();
            Fate::End(JobState::OutOfMemory, Some(EndReason::OutOfMemory(leased)))
        }
        (_, ExitStatus::Code(0)) => Fate::End(JobState::Completed, None),
        (_, ExitStatus::Lost(why)) => {
            Fate::End(JobState::NodeFail, Some(EndReason::NodeFailed(why.clone())))
        }
        (_, status) => Fate::End(JobState::Failed, Some(EndReason::Exit(status.clone()))),
    }
}
