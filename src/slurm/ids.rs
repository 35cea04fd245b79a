//! Jobs and steps as Slurm's commands name them: `12`, `12_3`, `12_[3-5,7]`, `12.0` and `12_3.batch`.

use std::fmt;
use std::str::FromStr;

use super::getopt::ParsedArgs;
use super::{Outcome, Quit};
use crate::model::{ArraySpec, JobRef, quoted, split_host_list};

/// A job, or one of its steps.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Target {
    pub job: JobRef,
    pub step: Option<StepName>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepName {
    /// The job's script.
    Batch,
    /// Slurm's step for what enters a job from outside. No job here has one, but tools ask for it.
    Extern,
    Number(u32),
}

fn invalid(text: &str) -> Quit {
    Quit::error(format!("Invalid job id {}: use a form such as 12, 12_3 or 12.0", quoted(text)))
}

impl FromStr for Target {
    type Err = Quit;

    fn from_str(text: &str) -> Outcome<Self> {
        let (job, step) =
            text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let step = match step {
            None => None,
            Some("batch") => Some(StepName::Batch),
            Some("extern") => Some(StepName::Extern),
            Some(number) => Some(StepName::Number(number.parse().map_err(|_| invalid(text))?)),
        };
        Ok(Self { job: job.parse().map_err(|_| invalid(text))?, step })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.step {
            Some(step) => write!(f, "{}.{step}", self.job),
            None => self.job.fmt(f),
        }
    }
}

impl fmt::Display for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// Reads lists with commas between their items.
pub fn read_targets<'a>(lists: impl IntoIterator<Item = &'a str>) -> Outcome<Vec<Target>> {
    let mut targets = Vec::new();
    for list in lists {
        for text in split_host_list(list).filter(|text| !text.is_empty()) {
            let Some((array, tasks)) = text.split_once("_[") else {
                targets.push(text.strip_suffix("_*").unwrap_or(text).parse()?);
                continue;
            };
            let array: JobRef = array.parse().map_err(|_| invalid(text))?;
            let spec: ArraySpec = tasks.parse().map_err(|_| invalid(text))?;
            let task = |index| Target { job: JobRef { task: Some(index), ..array }, step: None };
            targets.extend(spec.tasks.iter().map(task));
        }
    }
    Ok(targets)
}

/// The same, where a step stands for its job.
pub fn read_jobs<'a>(lists: impl IntoIterator<Item = &'a str>) -> Outcome<Vec<JobRef>> {
    Ok(jobs_of(&read_targets(lists)?))
}

pub fn jobs_of(targets: &[Target]) -> Vec<JobRef> {
    let mut jobs: Vec<_> = targets.iter().map(|target| target.job).collect();
    jobs.dedup();
    jobs
}

impl ParsedArgs {
    /// What every use of the option names.
    pub fn targets(&self, option: &str) -> Outcome<Vec<Target>> {
        read_targets(self.all(option))
    }
}
