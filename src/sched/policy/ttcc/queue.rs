//! The waiting jobs: a rack for each shape, and on it a bucket for each user, account and class.
//!
//! Beside each bucket stands a label with a ceiling on its jobs' urgency, so that a pass can leave
//! most buckets shut.

use rustc_hash::FxHashMap;

use super::bucket::{Age, Bucket, age};
use super::urgency::{Ceiling, Urgency, fair_share};
use crate::model::{Millis, QosId, Time};
use crate::sched::pass::View;
use crate::sched::state::{Amounts, JobInfo, ShapeId, TenantId};

type Payer = (TenantId, Option<TenantId>);

/// A rack, and a bucket on it. It holds throughout a pass, since no bucket empties in one.
pub type Place = (usize, usize);

#[derive(Clone, Default)]
pub struct Queue {
    racks: Vec<Rack>,
    by_shape: FxHashMap<ShapeId, usize>,
    /// Each bucket's place on its rack.
    places: FxHashMap<(ShapeId, Payer, QosId), usize>,
    payers: FxHashMap<Payer, usize>,
    /// By payer: its fair share, and the pass for which that was worked out.
    shares: Vec<(Payer, f64, u64)>,
    pass: u64,
    /// The size of the cluster, on which every ceiling rests.
    size: Amounts,
}

#[derive(Clone)]
pub struct Rack {
    /// A job of its shape.
    pub like: JobInfo,
    pub labels: Vec<Label>,
    buckets: Vec<Bucket>,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub user: TenantId,
    pub has_account: bool,
    pub oldest: Age,
    payer: usize,
    /// Fair share aside.
    ceiling: Ceiling,
    /// No candidate ends sooner after its start.
    shortest: Millis,
    /// The last pass that opened the bucket.
    opened: u64,
}

fn key(info: &JobInfo) -> (ShapeId, Payer, QosId) {
    (info.shape, (info.tenancy.user, info.named_account), info.qos)
}

impl Queue {
    pub fn insert(&mut self, info: &JobInfo) {
        let rack = *self.by_shape.entry(info.shape).or_insert_with(|| {
            self.racks.push(Rack { like: *info, labels: Vec::new(), buckets: Vec::new() });
            self.racks.len() - 1
        });
        let (Rack { labels, buckets, .. }, payer) = (&mut self.racks[rack], key(info).1);
        let at = *self.places.entry(key(info)).or_insert_with(|| {
            let payer = *self.payers.entry(payer).or_insert_with(|| {
                self.shares.push((payer, 0.0, 0));
                self.shares.len() - 1
            });
            let (user, has_account, oldest) =
                (info.tenancy.user, info.tenancy.account.is_some(), age(info));
            let (ceiling, shortest) = (Ceiling::STALE, Millis::ZERO);
            labels.push(Label { user, has_account, oldest, payer, ceiling, shortest, opened: 0 });
            buckets.push(Bucket::Small(Vec::new()));
            buckets.len() - 1
        });
        buckets[at].insert(info);
        (labels[at].oldest, labels[at].ceiling) =
            (labels[at].oldest.min(age(info)), Ceiling::STALE);
    }

    /// Does nothing if the job has been removed already.
    pub fn remove(&mut self, info: &JobInfo) {
        let Some((rack, at)) = self.place_of(info) else { return };
        let Rack { labels, buckets, .. } = &mut self.racks[rack];
        if !buckets[at].remove(info) {
            return;
        } else if let Some(oldest) = buckets[at].oldest() {
            return (labels[at].oldest, labels[at].ceiling) = (age(&oldest), Ceiling::STALE);
        }
        self.places.remove(&key(info));
        labels.swap_remove(at);
        buckets.swap_remove(at);
        self.places.extend(buckets.get(at).and_then(Bucket::oldest).map(|moved| (key(&moved), at)));
        if buckets.is_empty() {
            self.by_shape.remove(&info.shape);
            self.racks.swap_remove(rack);
            self.by_shape.extend(self.racks.get(rack).map(|moved| (moved.like.shape, rack)));
        }
    }

    pub fn racks(&self) -> &[Rack] {
        &self.racks
    }

    pub fn bucket_count(&self) -> usize {
        self.places.len()
    }

    pub fn place_of(&self, info: &JobInfo) -> Option<Place> {
        Some((*self.by_shape.get(&info.shape)?, *self.places.get(&key(info))?))
    }

    pub fn bucket(&self, (rack, at): Place) -> &Bucket {
        &self.racks[rack].buckets[at]
    }

    /// Shuts every bucket.
    pub fn begin_pass(&mut self, view: View) {
        self.pass += 1;
        if std::mem::replace(&mut self.size, view.cluster().size()) != view.cluster().size() {
            let labels = self.racks.iter_mut().flat_map(|rack| &mut rack.labels);
            labels.for_each(|label| label.ceiling = Ceiling::STALE);
        }
    }

    /// Returns whether it was shut.
    pub fn open(&mut self, (rack, at): Place) -> bool {
        std::mem::replace(&mut self.racks[rack].labels[at].opened, self.pass) != self.pass
    }

    /// The urgency of the bucket's jobs in this pass.
    pub fn urgency(&mut self, (rack, at): Place, like: &JobInfo, view: View, now: Time) -> Urgency {
        let share =
            share(&mut self.shares[self.racks[rack].labels[at].payer], self.pass, view, now);
        Urgency::of_jobs_like(like, view, now, share)
    }

    /// Of the rack's shut buckets that have a job no longer than `longest`, the one whose jobs may be
    /// the most urgent, and how urgent at most.
    pub fn best_shut(
        &mut self,
        rack: usize,
        longest: Millis,
        view: View,
        now: Time,
    ) -> Option<(f64, usize)> {
        let Rack { labels, buckets, .. } = &mut self.racks[rack];
        let mut best = None;
        for (at, label) in
            labels.iter_mut().enumerate().filter(|(_, label)| label.opened != self.pass)
        {
            if !label.ceiling.holds_at(now) {
                label.renew(&buckets[at], view, now);
            }
            let most =
                label.ceiling.at(now) * share(&mut self.shares[label.payer], self.pass, view, now);
            if label.shortest <= longest && best.is_none_or(|(other, _)| most > other) {
                best = Some((most, at));
            }
        }
        best
    }

    /// Brings a ceiling that has drifted up back to the truth.
    pub fn tighten(&mut self, (rack, at): Place, view: View, now: Time) {
        let Rack { labels, buckets, .. } = &mut self.racks[rack];
        if labels[at].ceiling.has_drifted(now) {
            labels[at].renew(&buckets[at], view, now);
        }
    }
}

fn share((payer, share, of_pass): &mut (Payer, f64, u64), pass: u64, view: View, now: Time) -> f64 {
    if std::mem::replace(of_pass, pass) != pass {
        *share = fair_share(payer.0, payer.1, view, now);
    }
    *share
}

impl Label {
    fn renew(&mut self, bucket: &Bucket, view: View, now: Time) {
        let Some(oldest) = bucket.oldest() else { return };
        let urgency = Urgency::of_jobs_like(&oldest, view, now, 1.0);
        (self.ceiling, self.shortest) =
            (Ceiling::new(now, bucket.same_until(now)), Millis(i64::MAX));
        bucket.candidates(now, |info| {
            urgency.raise(&mut self.ceiling, info);
            self.shortest = self.shortest.min(info.estimate.unwrap_or(Millis(i64::MAX)));
        });
    }
}
