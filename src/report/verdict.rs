//! Which policy of a replay did best, and for whom it did worse.
//!
//! The measure is the mean time from submission to end, since that counts waiting and slow hardware alike.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Table, thousands};
use crate::model::{Cores, Gpus, Millis, Time, printable};
use crate::replay::Report;
use crate::stats::Outcome;
use crate::trace::{Trace, TraceJob};

/// Policies whose means are within this factor did equally well.
const TIE: f64 = 1.01;
/// A group did worse if its mean is longer by this factor, and by [`LEAST_LOSS`].
const WORSE: f64 = 1.05;
const LEAST_LOSS: Millis = Millis::minutes(1);
const MAX_NAMED: usize = 3;
const MAX_ROWS: usize = 50;

/// How everyone fared under each policy.
pub struct Verdict {
    /// The best first, and then what really happened if the trace records that.
    contenders: Vec<Contender>,
    is_by_user: bool,
}

struct Contender {
    /// Absent for the record.
    policy: Option<String>,
    all: Mean,
    by_group: BTreeMap<String, Mean>,
    max_wait: Millis,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    jobs: u64,
    seconds: f64,
}

impl Mean {
    fn add(&mut self, time: Millis) {
        self.jobs += 1;
        self.seconds += (time.seconds() - self.seconds) / self.jobs as f64;
    }

    fn time(self) -> Millis {
        Millis::secs(1).scaled(self.seconds)
    }
}

fn is_worse(time: Millis, other: Millis) -> bool {
    time > other.scaled(WORSE) && time - other >= LEAST_LOSS
}

/// Reads as `a`, `a and b` or `a, b and c`.
fn listed(items: impl IntoIterator<Item = String>) -> String {
    match &items.into_iter().collect_vec()[..] {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        few => few.concat(),
    }
}

/// Its user, or for want of users its size, to the next power of two.
fn group_of(job: &TraceJob, is_by_user: bool) -> String {
    let request = &job.request;
    let cores = request.cores.unwrap_or(Cores::ONE) * request.nodes;
    let (size, unit) = match request.total_gpus() {
        _ if is_by_user => return printable(job.user.as_deref().unwrap_or("(no user)")).into(),
        Gpus::ZERO => (cores.as_f64().ceil() as u64, "core"),
        gpus => (gpus.cards(), "GPU"),
    };
    match size.next_power_of_two() {
        1 => format!("jobs of 1 {unit}"),
        2 => format!("jobs of 2 {unit}s"),
        most => format!("jobs of {} to {most} {unit}s", most / 2 + 1),
    }
}

impl Contender {
    /// Each job comes with its start and its end.
    fn new<'a>(
        policy: Option<String>,
        jobs: impl Iterator<Item = (&'a TraceJob, Time, Time)>,
        is_by_user: bool,
    ) -> Self {
        let mut contender = Self {
            policy,
            all: Mean::default(),
            by_group: BTreeMap::new(),
            max_wait: Millis::ZERO,
        };
        for (job, start, end) in jobs {
            contender.all.add(end - job.submit);
            contender.by_group.entry(group_of(job, is_by_user)).or_default().add(end - job.submit);
            contender.max_wait = contender.max_wait.max(start - job.submit);
        }
        contender
    }

    /// Reads as `2h under easy` or `2h as recorded`.
    fn had(&self, time: Millis) -> String {
        match &self.policy {
            Some(policy) => format!("{time} under {policy}"),
            None => format!("{time} as recorded"),
        }
    }
}

impl Verdict {
    /// Absent if no job ran.
    pub fn of(trace: &Trace, reports: &[&Report]) -> Option<Self> {
        let is_by_user = !trace.jobs.iter().map(|job| &job.user).all_equal();
        let ran = |report: &Report| {
            let ran =
                trace.jobs.iter().zip(&report.outcomes).filter_map(
                    |(job, outcome)| match outcome {
                        Outcome::Ended(ended) => Some((job, ended.start?, ended.finish)),
                        _ => None,
                    },
                );
            ran.collect_vec()
        };
        let replayed = |report: &&Report| {
            Contender::new(Some(report.summary.policy.clone()), ran(report).into_iter(), is_by_user)
        };
        let mut contenders = reports.iter().map(replayed).collect_vec();
        contenders.sort_by(|a, b| a.all.seconds.total_cmp(&b.all.seconds));
        let jobs = contenders.first().map(|best| best.all.jobs).filter(|&jobs| jobs > 0)?;
        let on_record = ran(reports[0]).into_iter().filter_map(|(job, ..)| {
            Some((job, job.started?, job.finished.unwrap_or(job.started? + job.runtime)))
        });
        let recorded = Contender::new(None, on_record, is_by_user);
        if recorded.all.jobs == jobs {
            contenders.push(recorded);
        }
        Some(Self { contenders, is_by_user })
    }

    pub fn sentences(&self) -> String {
        let [best, others @ ..] = &self.contenders[..] else { return String::new() };
        let name = best.policy.clone().unwrap_or_default();
        let mean = format!("jobs ended {} after submission on average", best.all.time());
        if others.is_empty() {
            return format!(
                "Under {name}, {mean}, and the longest wait was {}. To compare policies, give several, as in --policy ttcc,easy.",
                best.max_wait
            );
        }
        let is_tied = |other: &&Contender| other.all.seconds <= TIE * best.all.seconds;
        let tied =
            others.iter().filter(is_tied).filter_map(|other| other.policy.clone()).collect_vec();
        let opening = if others[0].policy.is_none() {
            format!("Under {name},")
        } else if tied.is_empty() {
            format!("Of these policies, {name} did best:")
        } else {
            format!(
                "{} did about equally well. Under {name},",
                listed([name.clone()].into_iter().chain(tied))
            )
        };
        let against = listed(others.iter().map(|other| other.had(other.all.time())));
        let shortest = others.iter().min_by_key(|other| other.max_wait);
        let longest_wait =
            shortest.filter(|other| is_worse(best.max_wait, other.max_wait)).map(|other| {
                format!(
                    " Its longest wait was {}, against {}.",
                    best.max_wait,
                    other.had(other.max_wait)
                )
            });
        format!(
            "{opening} {mean}, against {against}. {}{}",
            self.losers(),
            longest_wait.unwrap_or_default()
        )
    }

    /// Names the groups that another contender served better than the best did, with the largest loss first.
    fn losers(&self) -> String {
        let (best, others) = (&self.contenders[0], &self.contenders[1..]);
        let loss = |(group, mean): (&String, &Mean)| {
            let rivals =
                others.iter().filter_map(|other| Some((other.by_group.get(group)?.time(), other)));
            let (least, rival) = rivals.min_by_key(|&(time, _)| time)?;
            let words = format!("{group} ({} against {})", mean.time(), rival.had(least));
            is_worse(mean.time(), least).then(|| (least - mean.time(), words))
        };
        let mut losers = best.by_group.iter().filter_map(loss).sorted().map(|(_, words)| words);
        let mut named = losers.by_ref().take(MAX_NAMED).collect_vec();
        named.extend(
            Some(losers.count()).filter(|&more| more > 0).map(|more| format!("{more} more")),
        );
        match (named.is_empty(), self.is_by_user) {
            (true, true) => "No user did worse under it.".into(),
            (true, false) => "No size of job did worse under it.".into(),
            (false, _) => format!("It did worse for {}.", listed(named)),
        }
    }

    /// Each group's mean under each contender, for the groups with the most jobs.
    pub fn table(&self) -> Table {
        let names = self.contenders.iter().map(|each| each.policy.as_deref().unwrap_or("recorded"));
        let mut table = Table::new(
            [if self.is_by_user { "user" } else { "size" }, "jobs"].into_iter().chain(names),
        );
        for (group, mean) in
            self.contenders[0].by_group.iter().k_largest_by_key(MAX_ROWS, |(_, mean)| mean.jobs)
        {
            let cell = |each: &Contender| {
                each.by_group.get(group).map_or("-".into(), |mean| mean.time().to_string())
            };
            table.row(
                [group.clone(), thousands(mean.jobs)]
                    .into_iter()
                    .chain(self.contenders.iter().map(cell)),
            );
        }
        table
    }
}
