//! Tasks leaving their array, and the array's account of how they fared.

use super::{dependencies, records};
use crate::engine::Engine;
use crate::engine::state::TaskStage;
use crate::model::{
    Amendment, Array, EndReason, Job, JobId, JobState, TaskEvent, TaskOf, TaskSet, Termination,
};

/// The array's sets of tasks, with the array marked as changed and for a recheck.
pub fn edit(engine: &mut Engine, id: JobId) -> Option<&mut Array> {
    engine.jobs.mark_for_recheck(id);
    engine.jobs.edit(id)?.job.array.as_deref_mut()
}

/// Notes the event in the task's array, and passes it on to the jobs that wait for it.
pub fn note(engine: &mut Engine, task: TaskOf, event: TaskEvent) {
    engine.jobs.amend(task.array, Amendment::Task { index: task.index, event });
    engine.jobs.mark_for_recheck(task.array);
    if event != TaskEvent::Split {
        dependencies::task_changed(engine, task.array, task.index);
    }
}

/// Gives a pending task a record and an id of its own. Returns nothing if it is not pending.
pub fn split_task(engine: &mut Engine, task: TaskOf) -> Option<JobId> {
    split(engine, task, Job::as_task)
}

/// The same for a task whose dependency is met.
pub fn split_ready_task(engine: &mut Engine, task: TaskOf) -> Option<JobId> {
    split(engine, task, Job::as_ready_task)
}

fn split(engine: &mut Engine, task: TaskOf, as_task: fn(&Job, u32, JobId) -> Job) -> Option<JobId> {
    let parent = engine.jobs.get(task.array)?;
    if !parent.array.as_ref()?.pending.contains(task.index) {
        return None;
    }
    let id = engine.counters.take_job_id();
    let job = as_task(parent, task.index, id);
    note(engine, task, TaskEvent::Split);
    let info = engine.sched.register(&job);
    records::insert_changed(engine, job, info);
    Some(id)
}

/// Cancels tasks that have no record, without giving them one.
pub fn cancel_pending(engine: &mut Engine, id: JobId, tasks: &TaskSet) {
    if let Some(index) = tasks.min().filter(|_| tasks.len() == 1) {
        return note(engine, TaskOf { array: id, index }, TaskEvent::Dropped);
    }
    if let Some(array) = edit(engine, id) {
        array.pending -= tasks;
        array.dropped |= tasks;
    }
    dependencies::tasks_changed(engine, id, tasks);
}

/// Keeps the throttle's count for a task that has a record. Returns whether the task has a slot.
pub fn update_slot(engine: &mut Engine, array: JobId, task: JobId, stage: TaskStage) -> bool {
    let update = engine.arrays.update_slot(array, task, stage);
    if update.changed {
        engine.jobs.mark_for_recheck(array);
    }
    update.has_slot
}

pub fn task_started(engine: &mut Engine, task: TaskOf) {
    if engine.jobs.get(task.array).is_some_and(|array| array.first_start.is_none())
        && let Some(record) = engine.jobs.edit(task.array)
    {
        record.job.first_start = Some(engine.now);
    }
    note(engine, task, TaskEvent::Started);
}

pub fn task_ended(engine: &mut Engine, task: TaskOf, id: JobId, state: JobState) {
    update_slot(engine, task.array, id, TaskStage::Inactive);
    note(engine, task, TaskEvent::Ended(state));
}

/// Ends an array whose tasks have all ended.
pub fn finish(engine: &mut Engine, id: JobId) {
    let Some(array) = engine.jobs.get(id).and_then(|job| job.array.as_ref()) else { return };
    let all = array.all.len();
    let incomplete = all - array.succeeded.len();
    let state = if incomplete == 0 {
        JobState::Completed
    } else if array.failed.is_empty() {
        JobState::Cancelled
    } else {
        JobState::Failed
    };
    let reason = (incomplete > 0).then_some(EndReason::TasksIncomplete { incomplete, all });
    records::finish(engine, id, Termination { state, at: engine.now, status: None, reason });
}
