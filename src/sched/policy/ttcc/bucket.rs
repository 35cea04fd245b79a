//! Waiting jobs that differ only in their times, of which a pass draws a bounded number.
//!
//! Urgency changes with time, so they cannot be kept sorted by it. The most urgent, though, is nearly
//! always among the oldest, the shortest, or those nearest their last moment to start in time.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{JobId, Millis, SlowdownCurve, Time};
use crate::sched::state::JobInfo;

/// How many candidates a large bucket offers in each of its three orders.
const PER_ORDER: usize = 8;
const NO_LIMIT: Millis = Millis(i64::MAX);

pub type Age = (Time, JobId);

#[derive(Clone)]
pub enum Bucket {
    /// By age. It offers them all.
    Small(Vec<JobInfo>),
    Large(Box<Orders>),
}

#[derive(Clone)]
pub struct Orders {
    /// What they have in common.
    like: JobInfo,
    by_age: BTreeMap<Age, Own>,
    /// Jobs with no limit come last, so the first is the likeliest to be backfilled.
    by_length: BTreeSet<(Millis, Age)>,
    by_last_start: BTreeSet<(Time, Age)>,
}

/// The rest of an entry, which is a quarter of it.
#[derive(Clone)]
struct Own {
    submitted: Time,
    length: Millis,
    deadline: Time,
    limited: bool,
    curve: Option<Box<SlowdownCurve>>,
}

pub fn age(info: &JobInfo) -> Age {
    (info.eligible, info.id)
}

fn length(info: &JobInfo) -> (Millis, Age) {
    (info.estimate.unwrap_or(NO_LIMIT), age(info))
}

fn last_start(info: &JobInfo) -> (Time, Age) {
    (info.deadline - info.length, age(info))
}

fn moment(now: Time) -> (Time, Age) {
    (now, (Time::MIN, JobId::FIRST))
}

impl Orders {
    fn insert(&mut self, info: &JobInfo) {
        let JobInfo { submitted, length: own, deadline, estimate, curve, .. } = *info;
        let (limited, curve) = (estimate.is_some(), curve.map(Box::new));
        self.by_age.insert(age(info), Own { submitted, length: own, deadline, limited, curve });
        self.by_length.insert(length(info));
        self.by_last_start.insert(last_start(info));
    }

    fn entry(&self, (&(eligible, id), own): (&Age, &Own)) -> JobInfo {
        let Own { submitted, length, deadline, limited, .. } = *own;
        let (estimate, curve) = (limited.then_some(length), own.curve.as_deref().copied());
        JobInfo { id, submitted, eligible, estimate, length, deadline, curve, ..self.like }
    }

    fn entries(&self) -> impl Iterator<Item = JobInfo> {
        self.by_age.iter().map(|pair| self.entry(pair))
    }
}

impl Bucket {
    pub fn insert(&mut self, info: &JobInfo) {
        match self {
            Self::Large(orders) => orders.insert(info),
            Self::Small(entries) => {
                if let Err(at) = entries.binary_search_by_key(&age(info), age) {
                    entries.insert(at, *info);
                }
                if entries.len() > 3 * PER_ORDER {
                    let (by_age, by_length, by_last_start) = Default::default();
                    let mut orders = Orders { like: *info, by_age, by_length, by_last_start };
                    entries.iter().for_each(|info| orders.insert(info));
                    *self = Self::Large(Box::new(orders));
                }
            }
        }
    }

    /// False if the job has been removed already.
    pub fn remove(&mut self, info: &JobInfo) -> bool {
        match self {
            Self::Small(entries) => {
                let Ok(at) = entries.binary_search_by_key(&age(info), age) else { return false };
                entries.remove(at);
            }
            Self::Large(orders) => {
                if orders.by_age.remove(&age(info)).is_none() {
                    return false;
                }
                orders.by_length.remove(&length(info));
                orders.by_last_start.remove(&last_start(info));
                if orders.by_age.len() == PER_ORDER {
                    *self = Self::Small(orders.entries().collect());
                }
            }
        }
        true
    }

    pub fn oldest(&self) -> Option<JobInfo> {
        match self {
            Self::Small(entries) => entries.first().copied(),
            Self::Large(orders) => orders.entries().next(),
        }
    }

    /// Whether it offers only some of its jobs.
    pub fn is_large(&self) -> bool {
        matches!(self, Self::Large(_))
    }

    /// Visits its candidates. A large bucket may offer a job more than once.
    pub fn candidates(&self, now: Time, mut visit: impl FnMut(&JobInfo)) {
        let orders = match self {
            Self::Small(entries) => return entries.iter().for_each(visit),
            Self::Large(orders) => orders,
        };
        orders.entries().take(PER_ORDER).for_each(|info| visit(&info));
        let shortest = orders.by_length.iter().take(PER_ORDER).map(|(_, age)| age);
        let due = orders.by_last_start.range(moment(now)..).take(PER_ORDER / 2);
        let just_late = orders.by_last_start.range(..moment(now)).rev().take(PER_ORDER / 2);
        let ages = shortest.chain(due.chain(just_late).map(|(_, age)| age));
        ages.filter_map(|age| orders.by_age.get_key_value(age))
            .for_each(|pair| visit(&orders.entry(pair)));
    }

    /// Visits those of its candidates that one job's leaving may have let in, if they are `wanted`.
    pub fn last_candidates(
        &self,
        now: Time,
        mut wanted: impl FnMut(JobId) -> bool,
        mut visit: impl FnMut(&JobInfo),
    ) {
        let orders = match self {
            Self::Small(entries) => {
                return entries.iter().filter(|info| wanted(info.id)).for_each(visit);
            }
            Self::Large(orders) => orders,
        };
        let last = [
            orders.by_age.keys().nth(PER_ORDER - 1),
            orders.by_length.iter().nth(PER_ORDER - 1).map(|at| &at.1),
            orders.by_last_start.range(moment(now)..).nth(PER_ORDER / 2 - 1).map(|at| &at.1),
            orders.by_last_start.range(..moment(now)).nth_back(PER_ORDER / 2 - 1).map(|at| &at.1),
        ];
        let ages = last.into_iter().flatten().filter(|age| wanted(age.1));
        ages.filter_map(|age| orders.by_age.get_key_value(age))
            .for_each(|pair| visit(&orders.entry(pair)));
    }

    /// The last moment at which it still offers the jobs that it does `now`, if none comes or goes.
    pub fn same_until(&self, now: Time) -> Time {
        match self {
            Self::Small(_) => Time::MAX,
            Self::Large(orders) => {
                orders.by_last_start.range(moment(now)..).next().map_or(Time::MAX, |due| due.0)
            }
        }
    }
}
