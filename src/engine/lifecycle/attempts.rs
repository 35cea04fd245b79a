//! An attempt while it runs: its beginning, its expected end, suspension, and requests that it stop.

use super::{arrays, dependencies};
use crate::engine::state::JobRecord;
use crate::engine::{Effect, Engine};
use crate::model::{
    Attempt, AttemptId, ExitStatus, Job, JobId, JobState, Millis, PastAttempt, StopCause,
    Suspension, WorkRate,
};
use crate::sched::{ExpectedEnd, Preemptible};

/// Turns the job's nomination into a running attempt.
pub fn begin(engine: &mut Engine, id: JobId) -> Option<AttemptId> {
    let planned = engine.sched.state();
    let record = engine.jobs.edit(id)?;
    let job = &mut record.job;
    let allocation = *job.nominated.take()?;
    let rate = WorkRate {
        slowdown: record.info.stretch_on(planned.shape(&record.info), &allocation),
        time_lost: if job.resumes() { engine.settings.move_cost } else { Millis::ZERO },
    };
    job.last_attempt = Some(Box::new(Attempt {
        started: engine.now,
        rank: planned.shape(&record.info).worst_rank(planned.cluster(), &allocation),
        satisfaction: planned.assignments().get(id)?.satisfaction,
        rate,
        allocation,
        stop: None,
        leases_reassigned: false,
        ended: None,
        suspension: Suspension::default(),
    }));
    job.attempts += 1;
    job.first_start.get_or_insert(engine.now);
    let attempt = job.attempt_id();
    let task = job.task;

    account_for_running(engine, id);
    if let Some(task) = task {
        arrays::task_started(engine, task);
    }
    dependencies::job_started(engine, id);
    Some(attempt)
}

/// Counts the job's running attempt in the active leases and in its tenants' usage.
pub fn account_for_running(engine: &mut Engine, id: JobId) {
    let Some(record) = engine.jobs.record(id) else { return };
    let Some(attempt) = record.job.running() else { return };
    let cluster = engine.sched.state().cluster();
    engine.leases.hold(cluster, id, &attempt.allocation);
    engine.sched.attempt_began(&record.info, &attempt.allocation, attempt.started);
    update_expected_end(engine, id);
}

/// Tells the scheduler when the job's running attempt will end, and whether it may be moved or preempted.
pub fn update_expected_end(engine: &mut Engine, id: JobId) {
    let Some(JobRecord { job, info, .. }) = engine.jobs.record(id) else { return };
    let Some(attempt) = job.running().filter(|attempt| attempt.stop.is_none()) else { return };
    let work_left = job.estimate_left().filter(|_| !job.is_suspended());
    let length = work_left.map(|work| attempt.rate.time_for(work));
    let may_move = job.spec.options.movable && engine.settings.migration && !job.is_suspended();
    let rest = if job.moves > 0 { engine.settings.move_interval } else { Millis::ZERO };
    let movable_from = may_move.then(|| attempt.started + rest);
    let preemptible = engine.settings.is_preemptible(&job.spec).then(|| {
        let rest = if job.restarts() > 0 { engine.settings.move_interval } else { Millis::ZERO };
        let suspensions = job.restarts().saturating_sub(job.moves);
        Preemptible {
            fills_gap: job.fills_gap,
            settled_at: attempt.started + rest,
            may_suspend: !job.spec.trades_for_speed()
                || suspensions < engine.settings.max_suspensions,
        }
    });
    if job.spec.checkpoints() {
        engine.sched.set_progress(info, job.limit_used, attempt.started + attempt.rate.time_lost);
    }
    engine.sched.set_running(
        id,
        ExpectedEnd::after(attempt.started, length),
        movable_from,
        preemptible,
    );
}

/// Asks the job's attempt, if it has one, to stop.
pub fn stop(engine: &mut Engine, id: JobId, cause: StopCause) {
    // A suspended job could not act on its warning.
    resume(engine, id);
    let Some(job) = engine.jobs.get(id) else { return };
    let Some(node) = job.head_node() else { return };
    let attempt_id = job.attempt_id();
    let Some(attempt) = engine.jobs.edit(id).and_then(|record| record.job.last_attempt.as_mut())
    else {
        return;
    };
    let by_scheduler = cause.is_by_scheduler();
    // An attempt gets the scheduler's warning once, but a user's request ends it without waiting.
    if attempt.stop.is_none() || !by_scheduler {
        let effect = Effect::Stop { attempt: attempt_id, node, warn: by_scheduler };
        engine.outbox.effects.push(effect);
    }
    attempt.leases_reassigned |= by_scheduler;
    // A move or a preemption must not bring back a job that its user has cancelled.
    if !by_scheduler || attempt.stop.as_ref().is_none_or(StopCause::is_by_scheduler) {
        attempt.stop = Some(cause);
    }
    engine.sched.set_stopping(id);
    engine.jobs.mark_for_recheck(id);
}

/// Stops the processes and the time of the job's attempt, if it has one that is not ending.
pub fn suspend(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id) else { return };
    if job.running().is_none() || job.stop_cause().is_some() || job.is_suspended() {
        return;
    }
    let now = engine.now;
    amend(engine, id, |attempt| attempt.suspension.since = Some(now));
}

/// Lets a suspended job go on. The time that it lost is added to its limit.
pub fn resume(engine: &mut Engine, id: JobId) {
    if !engine.jobs.get(id).is_some_and(Job::is_suspended) {
        return;
    }
    let now = engine.now;
    amend(engine, id, |attempt| {
        let total = attempt.suspension.total(now);
        attempt.rate.time_lost += total - attempt.suspension.past;
        attempt.suspension = Suspension { since: None, past: total };
    });
}

/// Changes the job's running attempt, and tells the scheduler and the executor.
fn amend(engine: &mut Engine, id: JobId, change: impl FnOnce(&mut Attempt)) {
    let Some(record) = engine.jobs.edit(id) else { return };
    let Some(attempt) = &mut record.job.last_attempt else { return };
    change(attempt);
    engine.outbox.effects.push(Effect::Amend(record.job.attempt_id()));
    update_expected_end(engine, id);
    engine.timers.request_pass(engine.now);
}

/// What is kept of the job's last attempt, which has ended, once the job is to have another.
pub fn as_past(job: &Job, state: Option<JobState>, status: ExitStatus) -> Option<PastAttempt> {
    let attempt = job.last_attempt.as_ref()?;
    Some(PastAttempt {
        id: job.attempt_id(),
        state,
        eligible: job.eligible,
        started: attempt.started,
        ended: attempt.ended?,
        status,
        allocation: attempt.allocation.clone(),
        used_so_far: job.usage.as_deref().copied(),
    })
}
