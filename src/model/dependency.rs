//! Dependencies between jobs, in Slurm's syntax.

use std::fmt;
use std::str::FromStr;

use super::{Invalid, JobRef, Millis, TaskSet, Time, invalid, quoted, suggestion};

const MAX_CONDITIONS: usize = 10_000;
const KINDS: [&str; 6] = ["after", "afterok", "afternotok", "afterany", "aftercorr", "singleton"];

/// What a condition waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// This long after the job started or was cancelled.
    After(JobRef, Millis),
    AfterOk(JobRef),
    AfterNotOk(JobRef),
    AfterAny(JobRef),
    /// Each task waits for the success of the task with the same index.
    AfterCorr(JobRef),
    /// Every earlier job of the same user and name has ended.
    Singleton,
}

/// How far a condition has come. It is kept with the job that waits, since the job waited for
/// leaves memory when it ends.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Waiting,
    MetFrom(Time),
    Never,
    PerTask { met: TaskSet, never: TaskSet },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Condition {
    pub trigger: Trigger,
    pub progress: Progress,
}

/// Conditions joined by `,` (all of them) or by `?` (any).
#[derive(Debug, Clone, PartialEq)]
pub struct Dependency {
    pub conditions: Vec<Condition>,
    pub any: bool,
}

impl Trigger {
    pub fn target(self) -> Option<JobRef> {
        match self {
            Self::After(job, _)
            | Self::AfterOk(job)
            | Self::AfterNotOk(job)
            | Self::AfterAny(job)
            | Self::AfterCorr(job) => Some(job),
            Self::Singleton => None,
        }
    }
}

impl Dependency {
    /// Of `tasks`, those that may start and those that never will.
    pub fn verdict(&self, tasks: &TaskSet, now: Time) -> (TaskSet, TaskSet) {
        let judge = |condition: &Condition| match &condition.progress {
            Progress::MetFrom(time) if *time <= now => (tasks.clone(), TaskSet::new()),
            Progress::MetFrom(_) | Progress::Waiting => (TaskSet::new(), TaskSet::new()),
            Progress::Never => (TaskSet::new(), tasks.clone()),
            Progress::PerTask { met, never } => (tasks & met, tasks & never),
        };
        let join = |a: (TaskSet, TaskSet), b: (TaskSet, TaskSet)| {
            if self.any { (a.0 | b.0, a.1 & b.1) } else { (a.0 & b.0, a.1 | b.1) }
        };
        self.conditions.iter().map(judge).reduce(join).unwrap_or((tasks.clone(), TaskSet::new()))
    }

    /// When the next delayed condition comes true.
    pub fn next_due(&self, now: Time) -> Option<Time> {
        let due = |condition: &Condition| match condition.progress {
            Progress::MetFrom(time) if time > now => Some(time),
            _ => None,
        };
        self.conditions.iter().filter_map(due).min()
    }

    pub fn triggers(&self) -> impl Iterator<Item = Trigger> {
        self.conditions.iter().map(|condition| condition.trigger)
    }
}

impl FromStr for Dependency {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |why: &str| invalid!("{} is not a dependency: {why}", quoted(text));
        let any = text.contains('?');
        if any && text.contains(',') {
            return Err(refuse("join conditions with ',' (all) or with '?' (any), not both"));
        }
        if text.matches([':', ',', '?']).count() > 2 * MAX_CONDITIONS {
            return Err(refuse(&format!("name at most {MAX_CONDITIONS} jobs, or use an array")));
        }
        let mut triggers = Vec::new();
        for clause in text.split([',', '?']) {
            parse_clause(clause.trim(), &mut triggers).map_err(|why| refuse(&why.0))?;
        }
        let waiting = |trigger| Condition { trigger, progress: Progress::Waiting };
        Ok(Self { conditions: triggers.into_iter().map(waiting).collect(), any })
    }
}

fn parse_clause(clause: &str, triggers: &mut Vec<Trigger>) -> Result<(), Invalid> {
    let clause = clause.to_ascii_lowercase();
    if clause == "singleton" {
        triggers.push(Trigger::Singleton);
        return Ok(());
    }
    let (kind, jobs) = match clause.split_once(':') {
        Some(parts) => parts,
        None if clause.starts_with(|c: char| c.is_ascii_digit()) => ("afterany", clause.as_str()),
        None => return Err(invalid!("use KIND:ID, as in afterok:12, or singleton")),
    };
    for job in jobs.split(':') {
        triggers.push(match kind {
            "after" => {
                let (job, delay) = job.split_once('+').unwrap_or((job, "0"));
                Trigger::After(job.parse()?, delay.parse()?)
            }
            "afterok" => Trigger::AfterOk(job.parse()?),
            "afternotok" => Trigger::AfterNotOk(job.parse()?),
            "afterany" => Trigger::AfterAny(job.parse()?),
            "aftercorr" => Trigger::AfterCorr(job.parse()?),
            _ => return Err(invalid!("{} is unknown; {}", quoted(kind), suggestion(kind, KINDS))),
        });
    }
    Ok(())
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(job, Millis::ZERO) => write!(f, "after:{job}"),
            Self::After(job, delay) => write!(f, "after:{job}+{}s", delay.seconds()),
            Self::AfterOk(job) => write!(f, "afterok:{job}"),
            Self::AfterNotOk(job) => write!(f, "afternotok:{job}"),
            Self::AfterAny(job) => write!(f, "afterany:{job}"),
            Self::AfterCorr(job) => write!(f, "aftercorr:{job}"),
            Self::Singleton => f.write_str("singleton"),
        }
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.triggers().map(|trigger| trigger.to_string()).collect();
        f.write_str(&parts.join(if self.any { "?" } else { "," }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_jobs_become_one_condition_each() {
        let dependency: Dependency = "afterok:1:2_3,after:4+2,5,singleton".parse().unwrap();
        assert_eq!(
            dependency.to_string(),
            "afterok:1,afterok:2_3,after:4+120s,afterany:5,singleton"
        );
        for bad in ["", "afterok:", "bogus:1", "afterok", "afterok:1,afterok:2?afterok:3"] {
            assert!(bad.parse::<Dependency>().is_err(), "{bad}");
        }
    }
}
