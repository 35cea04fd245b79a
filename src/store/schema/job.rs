//! A job, an array, or a task that has left its array.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::array::{Array, TaskOf};
use super::attempt::{Allocation, Attempt, ResourceUsage};
use super::dependency::Dependency;
use super::is_default;
use super::spec::JobSpec;
use super::termination::{Termination, WordReason};
use super::trade::Trade;
use crate::model::{self, JobId, Millis, Time};

#[derive(Serialize, Deserialize)]
pub struct Job {
    id: JobId,
    spec: JobSpec,
    submitted: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    task: Option<TaskOf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    array: Option<Array>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dependency: Option<Dependency>,
    #[serde(default, skip_serializing_if = "is_default")]
    held: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    held_by_admin: bool,
    eligible: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    promised: Option<Allocation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<Attempt>,
    #[serde(default, skip_serializing_if = "is_default")]
    attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    first_start: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    ran: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    spent: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    allowed: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    moves: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    refusals: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    retries: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    used: Option<ResourceUsage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trade: Option<Trade>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ending: Option<Termination>,
    #[serde(default, skip_serializing_if = "is_default")]
    fills_gap: bool,
}

impl Job {
    pub fn new(job: &model::Job, word: WordReason) -> Self {
        Self {
            id: job.id,
            spec: job.spec.as_ref().into(),
            submitted: job.submitted,
            task: job.task.map(TaskOf::from),
            array: job.array.as_deref().map(Array::from),
            dependency: job.dependency.as_deref().map(Dependency::from),
            held: job.held,
            held_by_admin: job.held_by_admin,
            eligible: job.eligible,
            promised: job.nominated.as_deref().map(Allocation::from),
            fills_gap: job.fills_gap,
            run: job.last_attempt.as_deref().map(Attempt::from),
            attempts: job.attempts,
            first_start: job.first_start,
            ran: job.elapsed,
            spent: job.limit_used,
            allowed: job.limit_extension,
            moves: job.moves,
            refusals: job.refusals,
            retries: job.retries,
            used: job.usage.as_deref().map(ResourceUsage::from),
            trade: job.trade.as_deref().map(Trade::from),
            ending: job
                .termination
                .as_deref()
                .map(|termination| Termination::new(termination, word)),
        }
    }
}

impl From<Job> for model::Job {
    fn from(job: Job) -> Self {
        Self {
            id: job.id,
            spec: Arc::new(job.spec.into()),
            submitted: job.submitted,
            task: job.task.map(Into::into),
            array: job.array.map(boxed),
            dependency: job.dependency.map(boxed),
            held: job.held,
            held_by_admin: job.held_by_admin,
            eligible: job.eligible,
            nominated: job.promised.map(boxed),
            fills_gap: job.fills_gap,
            last_attempt: job.run.map(boxed),
            attempts: job.attempts,
            first_start: job.first_start,
            elapsed: job.ran,
            limit_used: job.spent,
            limit_extension: job.allowed,
            moves: job.moves,
            refusals: job.refusals,
            retries: job.retries,
            usage: job.used.map(boxed),
            trade: job.trade.map(|trade| Arc::new(trade.into())),
            termination: job.ending.map(boxed),
        }
    }
}

fn boxed<Model>(record: impl Into<Model>) -> Box<Model> {
    Box::new(record.into())
}
