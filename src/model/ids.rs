//! Identifiers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Invalid, invalid, quoted};

/// A job, an array, or a task that has left its array. Never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobId(pub u64);

/// A node's place in the cluster. It keeps that place even when retired, for history's sake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(pub u32);

/// One launch of a job. It names that launch's leases, and no agent runs it twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptId {
    pub job: JobId,
    /// From 1.
    pub number: u32,
}

/// One run of `srun` within an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId {
    pub attempt: AttemptId,
    /// From 0.
    pub number: u32,
}

/// A job as users write it: `12`, or `12_3` for one task of an array.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobRef {
    pub id: JobId,
    pub task: Option<u32>,
}

impl JobId {
    pub const FIRST: Self = Self(1);
    pub const MAX: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, task: None }
    }
}

impl FromStr for JobRef {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (id, task) = match text.trim().split_once('_') {
                Some((id, task)) => (id, Some(task.parse().ok()?)),
                None => (text.trim(), None),
            };
            Some(Self { id: JobId(id.parse().ok()?), task })
        };
        parse().ok_or_else(|| {
            let hint = if text.contains('/') {
                "; a job of Kubernetes or Slurm is changed with kubectl or with Slurm's own commands"
            } else {
                ""
            };
            invalid!("{} is not a job id: use a number, as in 12, or 12_3 for a task{hint}", quoted(text))
        })
    }
}

impl FromStr for AttemptId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (job, number) = text.split_once('.')?;
            Some(Self { job: JobId(job.parse().ok()?), number: number.parse().ok()? })
        };
        parse().ok_or_else(|| invalid!("{} is not an attempt: use JOB.NUMBER", quoted(text)))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.number)
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            Some(task) => write!(f, "{}_{task}", self.id),
            None => write!(f, "{}", self.id),
        }
    }
}
