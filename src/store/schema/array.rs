//! An array's progress, and a task's place in its array.

use serde::{Deserialize, Serialize};

use crate::model::{self, JobId, TaskSet};

#[derive(Serialize, Deserialize)]
pub struct Array {
    all: TaskSet,
    throttle: Option<u32>,
    pending: TaskSet,
    dropped: TaskSet,
    started: TaskSet,
    succeeded: TaskSet,
    cancelled: TaskSet,
    failed: TaskSet,
}

impl From<&model::Array> for Array {
    fn from(array: &model::Array) -> Self {
        Self {
            all: array.all.clone(),
            throttle: array.throttle,
            pending: array.pending.clone(),
            dropped: array.dropped.clone(),
            started: array.started.clone(),
            succeeded: array.succeeded.clone(),
            cancelled: array.cancelled.clone(),
            failed: array.failed.clone(),
        }
    }
}

impl From<Array> for model::Array {
    fn from(array: Array) -> Self {
        Self {
            all: array.all,
            throttle: array.throttle,
            pending: array.pending,
            dropped: array.dropped,
            started: array.started,
            succeeded: array.succeeded,
            cancelled: array.cancelled,
            failed: array.failed,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct TaskOf {
    array: JobId,
    index: u32,
}

impl From<model::TaskOf> for TaskOf {
    fn from(task: model::TaskOf) -> Self {
        Self { array: task.array, index: task.index }
    }
}

impl From<TaskOf> for model::TaskOf {
    fn from(task: TaskOf) -> Self {
        Self { array: task.array, index: task.index }
    }
}

#[derive(Serialize, Deserialize)]
pub struct JobRef {
    id: JobId,
    task: Option<u32>,
}

impl From<model::JobRef> for JobRef {
    fn from(job: model::JobRef) -> Self {
        Self { id: job.id, task: job.task }
    }
}

impl From<JobRef> for model::JobRef {
    fn from(job: JobRef) -> Self {
        Self { id: job.id, task: job.task }
    }
}
