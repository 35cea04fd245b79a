//! The waiting jobs, in buckets from which a pass draws a bounded number of candidates.
//!
//! Urgency changes with time, so the queue cannot be kept sorted by it. Within a bucket, though,
//! the most urgent job is nearly always among the oldest, the shortest, or those nearest their
//! last moment to start in time.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{JobId, QosId, Span, Time};
use crate::sched::entry::Entry;
use crate::sched::shape::ShapeId;
use crate::sched::tenants::TenantId;

/// How many candidates a large bucket offers in each of its three orders.
const PER_ORDER: usize = 8;

type Age = (Time, JobId);
type Key = (TenantId, Option<TenantId>, ShapeId, QosId);

#[derive(Default)]
pub struct Queue {
    buckets: BTreeMap<Key, Bucket>,
}

/// Jobs that differ only in their times.
#[derive(Default)]
pub struct Bucket {
    by_age: BTreeMap<Age, Entry>,
    /// Kept only while the bucket is too large to offer every job.
    orders: Option<Box<Orders>>,
}

#[derive(Default)]
struct Orders {
    /// Jobs with no limit come last, so the first is the likeliest to be backfilled.
    by_length: BTreeSet<(Span, Age)>,
    by_last_start: BTreeSet<(Time, Age)>,
}

fn key(entry: &Entry) -> Key {
    (entry.user, entry.account, entry.shape, entry.qos)
}

fn age(entry: &Entry) -> Age {
    (entry.eligible, entry.id)
}

fn length(entry: &Entry) -> (Span, Age) {
    (entry.estimate.unwrap_or(Span(i64::MAX)), age(entry))
}

fn last_start(entry: &Entry) -> (Time, Age) {
    (entry.deadline - entry.length, age(entry))
}

impl Orders {
    fn insert(&mut self, entry: &Entry) {
        self.by_length.insert(length(entry));
        self.by_last_start.insert(last_start(entry));
    }
}

impl Queue {
    pub fn insert(&mut self, entry: &Entry) {
        let bucket = self.buckets.entry(key(entry)).or_default();
        bucket.by_age.insert(age(entry), *entry);
        match &mut bucket.orders {
            Some(orders) => orders.insert(entry),
            None if bucket.by_age.len() > 3 * PER_ORDER => {
                let orders = bucket.orders.insert(Box::default());
                bucket.by_age.values().for_each(|entry| orders.insert(entry));
            }
            None => {}
        }
    }

    /// Does nothing if the job has been removed already.
    pub fn remove(&mut self, entry: &Entry) {
        let Some(bucket) = self.buckets.get_mut(&key(entry)) else { return };
        bucket.by_age.remove(&age(entry));
        if let Some(orders) = &mut bucket.orders {
            orders.by_length.remove(&length(entry));
            orders.by_last_start.remove(&last_start(entry));
        }
        match bucket.by_age.len() {
            0 => drop(self.buckets.remove(&key(entry))),
            PER_ORDER => bucket.orders = None,
            _ => {}
        }
    }

    /// Each bucket with its oldest job. Those of one user and account are adjacent.
    pub fn buckets(&self) -> impl Iterator<Item = (&Entry, &Bucket)> {
        self.buckets.values().filter_map(|bucket| Some((bucket.by_age.values().next()?, bucket)))
    }

    pub fn bucket_of(&self, entry: &Entry) -> Option<&Bucket> {
        self.buckets.get(&key(entry))
    }
}

impl Bucket {
    /// Whether it offers only some of its jobs.
    pub fn is_large(&self) -> bool {
        self.orders.is_some()
    }

    /// Visits its candidates. A large bucket may offer a job more than once.
    pub fn candidates(&self, now: Time, mut visit: impl FnMut(&Entry)) {
        let Some(orders) = &self.orders else { return self.by_age.values().for_each(visit) };
        self.by_age.values().take(PER_ORDER).for_each(&mut visit);
        let shortest = orders.by_length.iter().take(PER_ORDER).map(|(_, age)| age);
        let moment = (now, (Time::MIN, JobId::FIRST));
        let due = orders.by_last_start.range(moment..).take(PER_ORDER / 2);
        let just_late = orders.by_last_start.range(..moment).rev().take(PER_ORDER / 2);
        let ages = shortest.chain(due.chain(just_late).map(|(_, age)| age));
        ages.filter_map(|age| self.by_age.get(age)).for_each(visit);
    }
}
