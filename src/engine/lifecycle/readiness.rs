//! Deciding which jobs are in the scheduler's queue. Every change to a job ends up here.

use super::{arrays, dependencies, records};
use crate::engine::Engine;
use crate::engine::state::TaskStage;
use crate::model::{Amendment, EndReason, Job, JobId, StopCause, TaskSet, Time};

/// Looks again at every job that something has happened to.
pub fn recheck_marked(engine: &mut Engine) {
    while let Some(id) = engine.jobs.pop_for_recheck() {
        dependencies::check_singleton(engine, id);
        match engine.jobs.get(id) {
            Some(job) if job.array.is_some() => refresh_array(engine, id),
            Some(_) => refresh_job(engine, id),
            None => {}
        }
    }
}

/// Takes a job that has ended out of the queue, and stops its timer.
pub fn withdraw(engine: &mut Engine, id: JobId) {
    update_eligibility(engine, id, false);
    update_queue(engine, id, 0);
}

fn refresh_job(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id) else { return };
    if wants_leases(job) && job.running().is_none() && is_too_late(job, engine.now) {
        return records::cancel(engine, id, EndReason::DeadlineMissed);
    }
    let mut ready = wants_leases(job) && !job.is_deferred(engine.now);
    if let Some(dependency) = &job.dependency
        && wants_leases(job)
    {
        let verdict = job.verdict(engine.now);
        if !verdict.never.is_empty() && job.running().is_none() {
            let reason = EndReason::DependencyNeverMet(dependency.clone());
            return records::cancel(engine, id, reason);
        }
        ready &= !verdict.met.is_empty();
    }
    let stage = if job.nominated.is_some() || job.running().is_some() {
        TaskStage::Placed
    } else if ready {
        TaskStage::Ready
    } else {
        TaskStage::Inactive
    };
    let within_throttle = match job.task {
        Some(task) => arrays::update_slot(engine, task.array, id, stage),
        None => true,
    };
    update_eligibility(engine, id, ready);
    update_queue(engine, id, u64::from(ready && within_throttle));
}

/// An array is in the queue once, with a count of the pending tasks that may start.
fn refresh_array(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id).filter(|job| job.termination.is_none()) else { return };
    let Some(array) = &job.array else { return };
    let verdict = job.verdict(engine.now);
    if !verdict.never.is_empty() {
        return arrays::cancel_pending(engine, id, &TaskSet::clone(&verdict.never));
    }
    if !array.pending.is_empty() && is_too_late(job, engine.now) {
        return arrays::cancel_pending(engine, id, &array.pending.clone());
    }
    if array.is_done() {
        return arrays::finish(engine, id);
    }
    let ready_tasks = if job.is_deferred(engine.now) { 0 } else { verdict.met.len() };
    let throttle = array.throttle.map_or(usize::MAX, |most| most as usize);
    // Tasks that have records of their own go before those that are still in the array.
    while let Some(task) = engine.arrays.admit_next(id, throttle) {
        engine.jobs.mark_for_recheck(task);
    }
    let free_slots = throttle.saturating_sub(engine.arrays.slots_taken(id));
    update_eligibility(engine, id, ready_tasks > 0);
    update_queue(engine, id, ready_tasks.min(free_slots as u64));
}

/// Records whether nothing but the scheduler keeps the job waiting, and when that may next change.
fn update_eligibility(engine: &mut Engine, id: JobId, eligible: bool) {
    let Some(job) = engine.jobs.get(id) else { return };
    engine.timers.set_for_job(id, next_due(job, engine.now));
    let is_waiting = wants_leases(job) && job.running().is_none();
    if is_waiting && eligible != job.eligible.is_some() {
        engine.jobs.amend(id, Amendment::Eligible(eligible.then_some(engine.now)));
    }
}

/// Tells the scheduler how many starts it may give the job: 0 or 1, or more for an array.
fn update_queue(engine: &mut Engine, id: JobId, starts: u64) {
    let starts_before = engine.planned().queued_count(id);
    if starts_before.is_none() {
        if starts == 0 {
            return;
        }
        engine.jobs.refresh_info(id, &engine.settings, engine.now);
    }
    let Some(record) = engine.jobs.record(id) else { return };
    engine.sched.set_queued(&record.info, starts, record.job.array.is_some());
    // Even a job that leaves the queue calls for a pass, since it may have been holding others back.
    if starts_before.unwrap_or(0) != starts {
        engine.timers.request_pass(engine.now);
    }
}

/// Whether the job needs leases and has none coming. A preempted job that is to run again needs
/// them at once, while its old attempt is still exiting.
fn wants_leases(job: &Job) -> bool {
    let between_attempts = job.running().is_none_or(|attempt| {
        attempt.stop == Some(StopCause::Preempt) && job.survives_preemption()
    });
    job.termination.is_none() && job.nominated.is_none() && between_attempts
}

fn is_too_late(job: &Job, now: Time) -> bool {
    job.spec.latest_start().is_some_and(|latest| latest <= now)
}

/// When the mere passing of time may next make the job ready, or too late.
fn next_due(job: &Job, now: Time) -> Option<Time> {
    if job.termination.is_some() {
        return None;
    }
    let begins = job.spec.not_before.filter(|&due| due > now);
    let delay_ends = job.dependency.as_ref().and_then(|dependency| dependency.next_due(now));
    let too_late = job.spec.latest_start().filter(|&due| due > now);
    [begins, delay_ends, too_late].into_iter().flatten().min()
}
