//! Dependencies between jobs, in Slurm's syntax.

use std::fmt;
use std::str::FromStr;

use super::{Invalid, Job, JobRef, JobState, Millis, TaskSet, Time, invalid, quoted, suggestion};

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

/// What a dependency says of some tasks. Those in neither set are still waiting.
#[derive(Debug, Default)]
pub struct Verdict {
    pub met: TaskSet,
    pub never: TaskSet,
}

/// What a condition needs to know of the job, array or task that it names.
struct TargetState {
    started: Option<Time>,
    /// Absent until the target has ended.
    succeeded: Option<bool>,
}

impl TargetState {
    /// A target that was cancelled while it waited counts as having started then.
    fn of(target: &Job, task: Option<u32>, now: Time) -> Self {
        let termination = target.termination.as_ref();
        let succeeded = termination.map(|termination| termination.state == JobState::Completed);
        match (&target.array, task) {
            (Some(array), Some(index)) => {
                let succeeded = array.succeeded.contains(index);
                let ended = succeeded || array.unsuccessful().contains(index);
                let started = ended || array.started.contains(index);
                Self { started: started.then_some(now), succeeded: ended.then_some(succeeded) }
            }
            (Some(array), None) => {
                let all_started = &array.started | array.unsuccessful() == array.all;
                Self { started: all_started.then_some(now), succeeded }
            }
            (None, _) => {
                let ended = termination.map(|termination| termination.at);
                Self { started: target.first_start.or(ended), succeeded }
            }
        }
    }
}

impl Trigger {
    /// How far this has come, given the job that it names.
    pub fn progress(self, dependent_has_tasks: bool, target: &Job, now: Time) -> Progress {
        if let Self::AfterCorr(JobRef { task: None, .. }) = self
            && dependent_has_tasks
            && let Some(array) = &target.array
        {
            return Progress::PerTask { met: array.succeeded.clone(), never: array.unsuccessful() };
        }
        let state = TargetState::of(target, self.target().and_then(|named| named.task), now);
        let is_met = match self {
            Self::After(_, delay) => {
                let met_from = state.started.map(|started| started + delay);
                return met_from.map_or(Progress::Waiting, Progress::MetFrom);
            }
            Self::AfterOk(_) | Self::AfterCorr(_) => state.succeeded,
            Self::AfterNotOk(_) => state.succeeded.map(|succeeded| !succeeded),
            Self::AfterAny(_) | Self::Singleton => state.succeeded.map(|_| true),
        };
        match is_met {
            None => Progress::Waiting,
            Some(true) => Progress::MetFrom(now),
            Some(false) => Progress::Never,
        }
    }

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
    pub fn verdict(&self, tasks: &TaskSet, now: Time) -> Verdict {
        let all_met = || Verdict { met: tasks.clone(), never: TaskSet::new() };
        let judge = |condition: &Condition| match &condition.progress {
            Progress::MetFrom(time) if *time <= now => all_met(),
            Progress::MetFrom(_) | Progress::Waiting => Verdict::default(),
            Progress::Never => Verdict { met: TaskSet::new(), never: tasks.clone() },
            Progress::PerTask { met, never } => Verdict { met: tasks & met, never: tasks & never },
        };
        let join = |a: Verdict, b: Verdict| {
            if self.any {
                Verdict { met: a.met | b.met, never: a.never & b.never }
            } else {
                Verdict { met: a.met & b.met, never: a.never | b.never }
            }
        };
        self.conditions.iter().map(judge).reduce(join).unwrap_or_else(all_met)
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
