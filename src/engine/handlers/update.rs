//! Changing a job's time limit or QoS class after it has been submitted.

use crate::engine::lifecycle::{arrays, attempts, nominations, readiness, records};
use crate::engine::{Archive, Conflict, Denial, Effect, Engine, Refusal, Update, admission, query};
use crate::model::{Caller, Job, JobId, JobRef, JobSpec, JobState, Millis};

pub fn update(
    engine: &mut Engine,
    caller: &Caller,
    target: JobRef,
    update: &Update,
    archive: &dyn Archive,
) -> Result<(), Refusal> {
    let job = query::find_own(engine, caller, target, archive)?;
    if let Some(termination) = &job.termination {
        return Err(Conflict::UpdateOfEndedJob { job: target, state: termination.state }.into());
    }
    let update = admit(engine, caller, target, &job, update)?;

    let own_record = match job.unsplit_task() {
        Some(task) => arrays::split_task(engine, task),
        None => Some(job.id),
    };
    if let Some(id) = own_record {
        let tasks: Vec<_> = engine.arrays.tasks(id).collect();
        for id in std::iter::once(id).chain(tasks) {
            update_record(engine, id, &update);
        }
    }
    engine.timers.request_pass(engine.now);
    readiness::recheck_marked(engine);
    Ok(())
}

/// Checks the update as a submission would be checked. Returns it with any default filled in.
fn admit(
    engine: &Engine,
    caller: &Caller,
    target: JobRef,
    job: &Job,
    update: &Update,
) -> Result<Update, Refusal> {
    let mut spec = JobSpec::clone(&job.spec);
    if update.qos.is_some() {
        spec.qos.clone_from(&update.qos);
        admission::apply_qos(&engine.settings, caller, &mut spec)?;
    }
    let Some(limit) = update.limit else { return Ok(update.clone()) };
    spec.limit = limit;
    if !caller.admin {
        admission::apply_limits(&engine.settings, &mut spec)?;
        // Other jobs' reservations rest on a running job's limit.
        let is_longer = spec.limit.unwrap_or(Millis::MAX) > job.spec.limit.unwrap_or(Millis::MAX);
        if is_longer && job.state() == JobState::Running {
            return Err(Denial::ExtendsRunningJob(target).into());
        }
    }
    Ok(Update { limit: Some(spec.limit), qos: update.qos.clone() })
}

fn update_record(engine: &mut Engine, id: JobId, update: &Update) {
    nominations::revoke(engine, id);
    records::respecify(engine, id, |spec| {
        if let Some(limit) = update.limit {
            spec.limit = limit;
        }
        if update.qos.is_some() {
            spec.qos.clone_from(&update.qos);
        }
    });
    attempts::update_expected_end(engine, id);
    if update.limit.is_some()
        && let Some(job) = engine.jobs.get(id).filter(|job| job.running().is_some())
    {
        engine.outbox.effects.push(Effect::Amend(job.attempt_id()));
    }
}
