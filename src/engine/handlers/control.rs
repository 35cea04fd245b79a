//! Cancelling, holding, releasing, requeueing and suspending.

use std::borrow::Cow;
use std::sync::Arc;

use super::submit::resolve_dependency;
use crate::engine::lifecycle::{arrays, attempts, dependencies, nominations, readiness, records};
use crate::engine::{Action, Archive, Conflict, Denial, Engine, Refusal, query};
use crate::model::{
    Array, Caller, Dependency, EndReason, Job, JobId, JobRef, JobState, Millis, StopCause,
    TaskEvent, TaskSet,
};

pub fn control(
    engine: &mut Engine,
    caller: &Caller,
    target: JobRef,
    action: Action,
    archive: &dyn Archive,
) -> Result<(), Refusal> {
    let mut job = query::find_own(engine, caller, target, archive)?;
    check_state(&job, action)?;
    // A task expires from history just after its array, and is as good as gone in between.
    if job.task.is_some_and(|task| query::find(engine, task.array.into(), archive).is_none()) {
        return Err(Refusal::UnknownJob(target));
    }
    if action == Action::Release && job.held_by_admin && !caller.admin {
        return Err(Denial::HeldByAdmin(target).into());
    }
    if matches!(action, Action::Suspend | Action::Resume) && !caller.admin {
        return Err(Denial::SuspensionNeedsAdmin.into());
    }

    if let Some(array) = &job.array {
        act_on_array(engine, caller, job.id, array, action, archive);
    } else if let Some(task) = job.unsplit_task() {
        if job.termination.is_some() {
            revive_dropped(engine, task.array, &TaskSet::from([task.index]), archive);
        }
        if action != Action::Requeue
            && let Some(id) = arrays::split_task(engine, task)
        {
            act_on_job(engine, caller, id, action);
        }
    } else if job.termination.is_some() {
        let id = job.id;
        if let Some(array) =
            job.task.and_then(|task| query::find(engine, task.array.into(), archive))
        {
            job.dependency = job.dependency.or_else(|| array.dependency.clone());
        }
        revive(engine, job, archive);
        act_on_job(engine, caller, id, action);
    } else {
        act_on_job(engine, caller, job.id, action);
    }
    readiness::recheck_marked(engine);
    Ok(())
}

/// Refuses an action that the job's state rules out. Repeating an action is harmless.
fn check_state(job: &Job, action: Action) -> Result<(), Conflict> {
    let reference = job.reference();
    let is_cancelling = matches!(job.stop_cause(), Some(StopCause::Cancel { .. }));
    match (action, job.state()) {
        (Action::Requeue | Action::RequeueHeld, state) => {
            if state == JobState::Pending {
                Err(Conflict::RequeueOfWaitingJob(reference))
            } else if is_cancelling {
                Err(Conflict::RequeueWhileCancelling(reference))
            } else if job.is_interactive() {
                Err(Conflict::RequeueOfInteractiveJob(reference))
            } else {
                Ok(())
            }
        }
        (Action::Suspend | Action::Resume, state)
            if state == JobState::Pending || job.stop_cause().is_some() =>
        {
            Err(Conflict::NotRunning(reference))
        }
        (Action::Hold, JobState::Running) if job.array.is_none() => {
            Err(Conflict::HoldOfRunningJob(reference))
        }
        (_, JobState::Pending | JobState::Running) => Ok(()),
        (_, state) => Err(Conflict::ControlOfEndedJob { job: reference, state }),
    }
}

/// Acts on a job or a task that has a record. One that has ended is left as it is.
fn act_on_job(engine: &mut Engine, caller: &Caller, id: JobId, action: Action) {
    let Some(job) = engine.jobs.get(id).filter(|job| job.termination.is_none()) else { return };
    let is_running = job.running().is_some();
    let is_cancelling = matches!(job.stop_cause(), Some(StopCause::Cancel { .. }));
    // A job that saves its work on a warning may ask for the requeue that it is already getting.
    let is_restarting = job.stop_cause().is_some_and(StopCause::is_by_scheduler);
    match action {
        Action::CancelUnstarted => act_on_job(engine, caller, id, Action::Cancel),
        Action::Cancel if !is_running => {
            records::cancel(engine, id, EndReason::CancelledBy(caller.user.clone()));
        }
        Action::Cancel if !is_cancelling => {
            nominations::revoke(engine, id);
            attempts::stop(engine, id, StopCause::Cancel { by: caller.user.clone() });
        }
        Action::Requeue if is_running && !is_cancelling && !is_restarting => {
            nominations::revoke(engine, id);
            attempts::stop(engine, id, StopCause::Requeue);
        }
        Action::Hold if !is_running => {
            nominations::revoke(engine, id);
            set_held(engine, caller, id, true);
        }
        Action::RequeueHeld => {
            act_on_job(engine, caller, id, Action::Requeue);
            nominations::revoke(engine, id);
            set_held(engine, caller, id, true);
        }
        Action::Release => set_held(engine, caller, id, false),
        Action::Suspend => attempts::suspend(engine, id),
        Action::Resume => attempts::resume(engine, id),
        Action::Cancel | Action::Requeue | Action::Hold => {}
    }
}

/// `array` is the array as it was before the action.
fn act_on_array(
    engine: &mut Engine,
    caller: &Caller,
    id: JobId,
    array: &Array,
    action: Action,
    archive: &dyn Archive,
) {
    let tasks: Vec<_> =
        engine.arrays.tasks(id).filter(|_| action != Action::CancelUnstarted).collect();
    for task in tasks {
        act_on_job(engine, caller, task, action);
    }
    match action {
        Action::Cancel | Action::CancelUnstarted => {
            arrays::cancel_pending(engine, id, &array.pending)
        }
        Action::Hold => set_held(engine, caller, id, true),
        Action::Release => set_held(engine, caller, id, false),
        Action::Requeue | Action::RequeueHeld => {
            revive_dropped(engine, id, &array.dropped, archive);
            for index in &array.succeeded | &array.failed | &array.cancelled {
                let task = query::find(engine, JobRef { id, task: Some(index) }, archive);
                if let Some(mut task) = task.map(Cow::into_owned) {
                    let task_id = task.id;
                    task.dependency =
                        task.dependency.or_else(|| unmet_dependency(engine, id, index));
                    revive(engine, task, archive);
                    act_on_job(engine, caller, task_id, action);
                }
            }
            if action == Action::RequeueHeld {
                set_held(engine, caller, id, true);
            }
        }
        Action::Suspend | Action::Resume => {}
    }
}

/// A copy of the array's dependency, if that would keep this task waiting.
fn unmet_dependency(engine: &Engine, array: JobId, index: u32) -> Option<Box<Dependency>> {
    let dependency = engine.jobs.get(array)?.dependency.as_ref()?;
    let verdict = dependency.verdict(Cow::Owned([index].into()), engine.now);
    verdict.met.is_empty().then(|| dependency.clone())
}

fn set_held(engine: &mut Engine, caller: &Caller, id: JobId, held: bool) {
    let Some(record) = engine.jobs.edit(id) else { return };
    let job = &mut record.job;
    if job.held_by_admin && !caller.admin {
        return;
    }
    job.held = held;
    job.held_by_admin = held && !caller.is(&job.spec.user);
    engine.jobs.mark_for_recheck(id);
}

/// Makes tasks that were cancelled before they had a record pending again.
fn revive_dropped(engine: &mut Engine, id: JobId, tasks: &TaskSet, archive: &dyn Archive) {
    revive_array(engine, id, archive);
    if let Some(array) = arrays::edit(engine, id) {
        array.dropped -= tasks;
        array.pending |= tasks;
    }
    dependencies::tasks_changed(engine, id, tasks);
}

/// Brings the array itself back, if it has ended.
fn revive_array(engine: &mut Engine, id: JobId, archive: &dyn Archive) {
    let ended = query::find(engine, id.into(), archive).filter(|job| job.termination.is_some());
    if let Some(array) = ended.map(Cow::into_owned) {
        revive(engine, array, archive);
    }
}

/// Brings a job that has ended back to the queue.
fn revive(engine: &mut Engine, mut job: Job, archive: &dyn Archive) {
    if let Some(task) = job.task {
        revive_array(engine, task.array, archive);
        arrays::note(engine, task, TaskEvent::Revived);
    }
    if let Some(termination) = job.termination.take()
        && let Some(status) = termination.status
    {
        engine.outbox.past_attempts.extend(attempts::as_past(
            &job,
            Some(termination.state),
            status,
        ));
    }
    job.eligible = None;
    job.limit_used = Millis::ZERO;
    job.retries = 0;
    if !job.spec.request.rejected_nodes.is_empty() {
        let spec = Arc::make_mut(&mut job.spec);
        Arc::make_mut(&mut spec.request).rejected_nodes.clear();
    }
    // If a job that it names has expired from history, its dependency stands as it last did.
    let last_dependency = job.dependency.clone();
    if resolve_dependency(engine, &mut job, archive).is_err() {
        job.dependency = last_dependency;
    }
    // A job that ended in this same batch is still in the table.
    if let Some(ended) = engine.jobs.remove(job.id) {
        engine.sched.unregister(&ended.info);
    }
    let info = engine.sched.register(&job);
    records::insert_changed(engine, job, info);
}
