//! A job entering the engine, changing what it asks for, ending, and leaving.

use std::sync::Arc;

use super::{arrays, dependencies, nominations, readiness};
use crate::engine::Engine;
use crate::engine::state::JobRecord;
use crate::model::{EndReason, Job, JobId, JobSpec, JobState, Termination};
use crate::sched::JobInfo;

/// Takes a job in and indexes it. It joins the queue at its first recheck.
pub fn insert(engine: &mut Engine, job: Job, info: JobInfo) {
    let id = job.id;
    engine.arrays.add(&job);
    engine.jobs.insert(job, info);
    dependencies::index(engine, id);
    engine.jobs.mark_for_recheck(id);
}

/// Like [`insert`], for a job that is not yet stored as it now is.
pub fn insert_changed(engine: &mut Engine, job: Job, info: JobInfo) {
    let id = job.id;
    insert(engine, job, info);
    engine.jobs.mark_changed(id);
}

/// Changes what a job asks for. It keeps its time of submission, and any leases that it holds.
pub fn respecify(engine: &mut Engine, id: JobId, change: impl FnOnce(&mut JobSpec)) {
    let Some(record) = engine.jobs.edit(id) else { return };
    engine.sched.dequeue(&record.info);
    change(Arc::make_mut(&mut record.job.spec));
    let old_info = std::mem::replace(&mut record.info, engine.sched.register(&record.job));
    engine.sched.unregister(&old_info);
    engine.sched.replace_info(&record.info);
    engine.jobs.mark_for_recheck(id);
}

/// Ends a job that has no running attempt.
pub fn finish(engine: &mut Engine, id: JobId, termination: Termination) {
    nominations::revoke(engine, id);
    let Some(record) = engine.jobs.edit(id) else { return };
    let state = termination.state;
    record.job.termination = Some(Box::new(termination));
    if let Some(task) = record.job.task {
        arrays::task_ended(engine, task, id, state);
    }
    readiness::withdraw(engine, id);
    dependencies::job_ended(engine, id);
    dependencies::forget(engine, id);
}

/// Ends a job that has no running attempt as cancelled, now.
pub fn cancel(engine: &mut Engine, id: JobId, reason: EndReason) {
    let termination = Termination {
        state: JobState::Cancelled,
        at: engine.now,
        status: None,
        reason: Some(reason),
    };
    finish(engine, id, termination);
}

/// Takes a job that has ended out of memory.
pub fn remove(engine: &mut Engine, id: JobId) -> Option<Box<JobRecord>> {
    let record = engine.jobs.remove(id)?;
    engine.arrays.remove(&record.job);
    engine.sched.unregister(&record.info);
    Some(record)
}
