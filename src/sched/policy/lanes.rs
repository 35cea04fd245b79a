//! A queue in lanes. A pass merges them, and leaves a lane at its first job that cannot start.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::model::{JobId, Time};
use crate::sched::entry::Entry;
use crate::sched::shape::ShapeId;
use crate::sched::tenants::TenantId;

/// Jobs that fit, and are within their limits, all or none.
pub type Alike = (ShapeId, TenantId, Option<TenantId>);

pub fn alike(entry: &Entry) -> Alike {
    (entry.shape, entry.user, entry.account)
}

#[derive(Clone)]
pub struct Lanes<Key> {
    key: fn(&Entry) -> Key,
    /// Each in order of submission.
    lanes: BTreeMap<Key, BTreeMap<(Time, JobId), Entry>>,
    len: usize,
}

impl<Key: Ord> Lanes<Key> {
    pub fn by(key: fn(&Entry) -> Key) -> Self {
        Self { key, lanes: BTreeMap::new(), len: 0 }
    }

    /// An array counts once.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn insert(&mut self, entry: &Entry) {
        let lane = self.lanes.entry((self.key)(entry)).or_default();
        self.len += usize::from(lane.insert(entry.arrival(), *entry).is_none());
    }

    pub fn remove(&mut self, entry: &Entry) {
        let key = (self.key)(entry);
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        self.len -= usize::from(lane.remove(&entry.arrival()).is_some());
        if lane.is_empty() {
            self.lanes.remove(&key);
        }
    }

    pub fn heads(&self) -> impl Iterator<Item = &Entry> {
        self.lanes.values().filter_map(|lane| lane.values().next())
    }

    /// The next in its lane.
    pub fn behind(&self, entry: &Entry) -> Option<&Entry> {
        let later = (Bound::Excluded(entry.arrival()), Bound::Unbounded);
        self.lanes.get(&(self.key)(entry))?.range(later).next().map(|(_, next)| next)
    }
}
