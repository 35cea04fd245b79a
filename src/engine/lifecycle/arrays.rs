//! Tasks leaving their array, and the array's account of how they fared.

use super::{dependencies, records};
use crate::engine::Engine;
use crate::engine::state::TaskStage;
use crate::model::{Array, EndReason, JobId, JobState, TaskOf, TaskSet, Termination};

/// The array's sets of tasks, with the array marked as changed and for a recheck.
pub fn edit(engine: &mut Engine, id: JobId) -> Option<&mut Array> {
    engine.jobs.mark_for_recheck(id);
    engine.jobs.edit(id)?.job.array.as_deref_mut()
}

/// Gives a pending task a record and an id of its own. Returns nothing if it is not pending.
pub fn split_task(engine: &mut Engine, task: TaskOf) -> Option<JobId> {
    if !edit(engine, task.array)?.pending.remove(task.index) {
        return None;
    }
    let id = engine.counters.take_job_id();
    let job = engine.jobs.get(task.array)?.as_task(task.index, id);
    let info = engine.sched.register(&job);
    records::insert_changed(engine, job, info);
    Some(id)
}

/// Cancels tasks that have no record, without giving them one.
pub fn cancel_pending(engine: &mut Engine, id: JobId, tasks: &TaskSet) {
    if let Some(array) = edit(engine, id) {
        array.pending -= tasks;
        array.dropped |= tasks;
    }
    dependencies::notify_dependents(engine, id);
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
    if let Some(array) = edit(engine, task.array) {
        array.started.insert(task.index);
    }
    if let Some(record) = engine.jobs.edit(task.array) {
        record.job.first_start.get_or_insert(engine.now);
    }
    dependencies::notify_dependents(engine, task.array);
}

pub fn task_ended(engine: &mut Engine, task: TaskOf, id: JobId, state: JobState) {
    update_slot(engine, task.array, id, TaskStage::Inactive);
    if let Some(array) = edit(engine, task.array) {
        array.record_end(task.index, state);
    }
    dependencies::notify_dependents(engine, task.array);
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
