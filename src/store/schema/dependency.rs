//! A job's dependency, with how far each of its conditions has come.

use serde::{Deserialize, Serialize};

use super::array::JobRef;
use crate::model::{self, Millis, TaskSet, Time};

#[derive(Serialize, Deserialize)]
pub struct Dependency {
    conditions: Vec<Condition>,
    any: bool,
}

#[derive(Serialize, Deserialize)]
struct Condition {
    trigger: Trigger,
    progress: Progress,
}

impl From<&model::Dependency> for Dependency {
    fn from(dependency: &model::Dependency) -> Self {
        let conditions = dependency.conditions().iter().map(|condition| Condition {
            trigger: condition.trigger.into(),
            progress: condition.progress.clone().into(),
        });
        Self { conditions: conditions.collect(), any: dependency.is_any() }
    }
}

impl From<Dependency> for model::Dependency {
    fn from(dependency: Dependency) -> Self {
        let conditions = dependency.conditions.into_iter().map(|condition| model::Condition {
            trigger: condition.trigger.into(),
            progress: condition.progress.into(),
        });
        Self::new(conditions.collect(), dependency.any)
    }
}

#[derive(Serialize, Deserialize)]
enum Trigger {
    After(JobRef, Millis),
    AfterOk(JobRef),
    AfterNotOk(JobRef),
    AfterAny(JobRef),
    AfterCorr(JobRef),
    Singleton,
}

impl From<model::Trigger> for Trigger {
    fn from(trigger: model::Trigger) -> Self {
        match trigger {
            model::Trigger::After(job, delay) => Self::After(job.into(), delay),
            model::Trigger::AfterOk(job) => Self::AfterOk(job.into()),
            model::Trigger::AfterNotOk(job) => Self::AfterNotOk(job.into()),
            model::Trigger::AfterAny(job) => Self::AfterAny(job.into()),
            model::Trigger::AfterCorr(job) => Self::AfterCorr(job.into()),
            model::Trigger::Singleton => Self::Singleton,
        }
    }
}

impl From<Trigger> for model::Trigger {
    fn from(trigger: Trigger) -> Self {
        match trigger {
            Trigger::After(job, delay) => Self::After(job.into(), delay),
            Trigger::AfterOk(job) => Self::AfterOk(job.into()),
            Trigger::AfterNotOk(job) => Self::AfterNotOk(job.into()),
            Trigger::AfterAny(job) => Self::AfterAny(job.into()),
            Trigger::AfterCorr(job) => Self::AfterCorr(job.into()),
            Trigger::Singleton => Self::Singleton,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Progress {
    Waiting,
    MetFrom(Time),
    Never,
    PerTask { met: TaskSet, never: TaskSet },
}

impl From<model::Progress> for Progress {
    fn from(progress: model::Progress) -> Self {
        match progress {
            model::Progress::Waiting => Self::Waiting,
            model::Progress::MetFrom(time) => Self::MetFrom(time),
            model::Progress::Never => Self::Never,
            model::Progress::PerTask { met, never } => Self::PerTask { met, never },
        }
    }
}

impl From<Progress> for model::Progress {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Waiting => Self::Waiting,
            Progress::MetFrom(time) => Self::MetFrom(time),
            Progress::Never => Self::Never,
            Progress::PerTask { met, never } => Self::PerTask { met, never },
        }
    }
}
