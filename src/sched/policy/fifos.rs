//! A queue in lanes. A pass merges them, and leaves a lane at its first job that cannot start.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::model::{JobId, Time};
use crate::sched::job_info::JobInfo;
use crate::sched::shape::ShapeId;
use crate::sched::tenants::TenantId;

/// Jobs that fit, and are within their limits, all or none.
pub type EquivalenceKey = (ShapeId, TenantId, Option<TenantId>);

pub fn equivalence_key(info: &JobInfo) -> EquivalenceKey {
    (info.shape, info.user, info.account)
}

#[derive(Clone)]
pub struct KeyedFifos<Key> {
    key: fn(&JobInfo) -> Key,
    /// Each in order of submission.
    lanes: BTreeMap<Key, BTreeMap<(Time, JobId), JobInfo>>,
    len: usize,
}

impl<Key: Ord> KeyedFifos<Key> {
    pub fn by(key: fn(&JobInfo) -> Key) -> Self {
        Self { key, lanes: BTreeMap::new(), len: 0 }
    }

    /// An array counts once.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn insert(&mut self, info: &JobInfo) {
        let lane = self.lanes.entry((self.key)(info)).or_default();
        self.len += usize::from(lane.insert(info.arrival(), *info).is_none());
    }

    pub fn remove(&mut self, info: &JobInfo) {
        let key = (self.key)(info);
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        self.len -= usize::from(lane.remove(&info.arrival()).is_some());
        if lane.is_empty() {
            self.lanes.remove(&key);
        }
    }

    pub fn heads(&self) -> impl Iterator<Item = &JobInfo> {
        self.lanes.values().filter_map(|lane| lane.values().next())
    }

    /// The next in its lane.
    pub fn behind(&self, info: &JobInfo) -> Option<&JobInfo> {
        let later = (Bound::Excluded(info.arrival()), Bound::Unbounded);
        self.lanes.get(&(self.key)(info))?.range(later).next().map(|(_, next)| next)
    }
}
