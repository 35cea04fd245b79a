//! Dependencies between jobs, in Slurm's syntax.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::{
    Condition, Invalid, Progress, TaskOutcome, TaskSet, Time, Trigger, invalid, quoted, suggestion,
};

const MAX_CONDITIONS: usize = 10_000;
const KINDS: [&str; 6] = ["after", "afterok", "afternotok", "afterany", "aftercorr", "singleton"];

/// Conditions joined by `,` (all of them) or by `?` (any).
#[derive(Debug, Clone, PartialEq)]
pub struct Dependency {
    conditions: Vec<Condition>,
    any: bool,
    tally: Tally,
}

/// The conditions summed up, so that a verdict need not look at each.
#[derive(Debug, Clone, Default, PartialEq)]
struct Tally {
    waiting: usize,
    never: usize,
    first_met: Option<Time>,
    last_met: Option<Time>,
    /// The positions of those that are decided task by task.
    per_task: Vec<usize>,
    /// The positions of those that are `singleton`.
    singletons: Vec<usize>,
}

/// What a dependency says of some tasks. Those in neither set are still waiting.
#[derive(Debug, Default)]
pub struct Verdict<'a> {
    pub met: Cow<'a, TaskSet>,
    pub never: Cow<'a, TaskSet>,
}

impl Tally {
    fn of(conditions: &[Condition]) -> Self {
        let mut tally = Self::default();
        for (position, condition) in conditions.iter().enumerate() {
            tally.add(position, &condition.progress);
            if condition.trigger == Trigger::Singleton {
                tally.singletons.push(position);
            }
        }
        tally
    }

    fn add(&mut self, position: usize, progress: &Progress) {
        match *progress {
            Progress::Waiting => self.waiting += 1,
            Progress::Never => self.never += 1,
            Progress::MetFrom(time) => {
                self.first_met = Some(self.first_met.map_or(time, |first| first.min(time)));
                self.last_met = self.last_met.max(Some(time));
            }
            Progress::PerTask { .. } => {
                self.per_task.insert(self.per_task.partition_point(|&at| at < position), position)
            }
        }
    }
}

impl Dependency {
    pub fn new(conditions: Vec<Condition>, any: bool) -> Self {
        Self { tally: Tally::of(&conditions), conditions, any }
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    /// Whether one condition is enough.
    pub fn is_any(&self) -> bool {
        self.any
    }

    /// Changes any number of the conditions.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut [Condition]) -> T) -> T {
        let result = change(&mut self.conditions);
        self.tally = Tally::of(&self.conditions);
        result
    }

    pub fn set_progress(&mut self, position: usize, progress: Progress) {
        let Some(condition) = self.conditions.get_mut(position) else { return };
        if std::mem::replace(&mut condition.progress, progress) == Progress::Waiting {
            self.tally.waiting -= 1;
            self.tally.add(position, &condition.progress);
        } else {
            self.tally = Tally::of(&self.conditions);
        }
    }

    /// For a condition that is decided task by task.
    pub fn set_task_outcome(&mut self, position: usize, index: u32, outcome: TaskOutcome) {
        let progress = self.conditions.get_mut(position).map(|condition| &mut condition.progress);
        let Some(Progress::PerTask { met, never }) = progress else { return };
        met.remove(index);
        never.remove(index);
        match outcome {
            TaskOutcome::Succeeded => _ = met.insert(index),
            TaskOutcome::Unsuccessful => _ = never.insert(index),
            TaskOutcome::Unfinished => {}
        }
    }

    pub fn verdict<'a>(&self, tasks: Cow<'a, TaskSet>, now: Time) -> Verdict<'a> {
        let all_if = |holds: bool| if holds { tasks.clone() } else { Cow::default() };
        let Tally { waiting, never, first_met, .. } = self.tally;
        let is_hopeless = if self.any { waiting == 0 && first_met.is_none() } else { never > 0 };
        let mut verdict = Verdict {
            met: all_if(self.met_from().is_some_and(|time| time <= now)),
            never: all_if(is_hopeless),
        };
        for &position in &self.tally.per_task {
            let Progress::PerTask { met, never } = &self.conditions[position].progress else {
                continue;
            };
            let (met, never) = if self.any {
                (&*verdict.met | (&*tasks & met), &*verdict.never & never)
            } else {
                (&*verdict.met & met, &*verdict.never | (&*tasks & never))
            };
            verdict = Verdict { met: Cow::Owned(met), never: Cow::Owned(never) };
        }
        verdict
    }

    /// From when the conditions that are the same for every task are met, if that is known yet.
    fn met_from(&self) -> Option<Time> {
        let Tally { waiting, never, first_met, last_met, .. } = self.tally;
        if self.any {
            first_met
        } else {
            (waiting + never == 0).then(|| last_met.unwrap_or(Time::MIN))
        }
    }

    /// When it comes true by the mere passing of time.
    pub fn next_due(&self, now: Time) -> Option<Time> {
        self.met_from().filter(|&time| time > now)
    }

    pub fn has_singleton(&self) -> bool {
        !self.tally.singletons.is_empty()
    }

    /// The position of a `singleton` condition that is not yet met.
    pub fn unmet_singleton(&self) -> Option<usize> {
        let mut positions = self.tally.singletons.iter().copied();
        positions.find(|&position| self.conditions[position].progress == Progress::Waiting)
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
        Ok(Self::new(triggers.into_iter().map(waiting).collect(), any))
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

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.triggers().map(|trigger| trigger.to_string()).collect();
        f.write_str(&parts.join(if self.any { "?" } else { "," }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Whether the task's dependency is met, or absent if that is still open, from a look at every condition.
    fn plain_verdict(dependency: &Dependency, task: u32, now: Time) -> Option<bool> {
        let of_each = dependency.conditions.iter().map(|condition| match &condition.progress {
            Progress::MetFrom(time) if *time <= now => Some(true),
            Progress::PerTask { met, .. } if met.contains(task) => Some(true),
            Progress::PerTask { never, .. } if never.contains(task) => Some(false),
            Progress::Never => Some(false),
            _ => None,
        });
        let of_each: Vec<_> = of_each.collect();
        if of_each.contains(&Some(dependency.any)) {
            Some(dependency.any)
        } else {
            of_each.iter().all(Option::is_some).then_some(!dependency.any)
        }
    }

    fn progress() -> impl Strategy<Value = Progress> {
        prop_oneof![
            Just(Progress::Waiting),
            Just(Progress::Never),
            (0..4i64).prop_map(|time| Progress::MetFrom(Time(time))),
            (0..3u32).prop_map(|task| Progress::PerTask {
                met: [task].into(),
                never: [task + 1].into()
            }),
        ]
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn the_tally_gives_the_verdict_of_a_look_at_every_condition(
            any in any::<bool>(),
            changes in prop::collection::vec((0..3usize, progress()), 0..10),
        ) {
            let mut dependency: Dependency = if any { "1?2?3" } else { "1,2,3" }.parse().unwrap();
            for (position, progress) in changes {
                dependency.set_progress(position, progress);
                let verdict = dependency.verdict(Cow::Owned((0..3).collect()), Time(2));
                for task in 0..3 {
                    let expected = plain_verdict(&dependency, task, Time(2));
                    prop_assert_eq!(verdict.met.contains(task), expected == Some(true));
                    prop_assert_eq!(verdict.never.contains(task), expected == Some(false));
                }
            }
        }
    }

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
