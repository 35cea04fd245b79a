//! A queue that is kept as one FIFO for each key. A pass merges them, and can leave a FIFO at its
//! first job that cannot start.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::model::QosId;
use crate::sched::state::{Arrival, JobInfo, ShapeId, Tenancy, TenantId};

/// Of jobs with the same key, all fit and are within their limits, or none. A budget alone tells them
/// apart, and a job that is over one keeps those behind it waiting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EquivalenceKey {
    shape: ShapeId,
    tenancy: Tenancy,
    named_account: Option<TenantId>,
    qos: QosId,
}

impl EquivalenceKey {
    pub fn of(job: &JobInfo) -> Self {
        Self {
            shape: job.shape,
            tenancy: job.tenancy,
            named_account: job.named_account,
            qos: job.qos,
        }
    }
}

#[derive(Clone)]
pub struct KeyedFifos<Key> {
    key_of: fn(&JobInfo) -> Key,
    fifos: BTreeMap<Key, BTreeMap<Arrival, JobInfo>>,
    len: usize,
}

impl<Key: Ord> KeyedFifos<Key> {
    pub fn by(key_of: fn(&JobInfo) -> Key) -> Self {
        Self { key_of, fifos: BTreeMap::new(), len: 0 }
    }

    /// How many jobs there are in all. An array counts once.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn insert(&mut self, job: &JobInfo) {
        let fifo = self.fifos.entry((self.key_of)(job)).or_default();
        if fifo.insert(job.arrival(), *job).is_none() {
            self.len += 1;
        }
    }

    pub fn remove(&mut self, job: &JobInfo) {
        let key = (self.key_of)(job);
        let Some(fifo) = self.fifos.get_mut(&key) else { return };
        if fifo.remove(&job.arrival()).is_some() {
            self.len -= 1;
        }
        if fifo.is_empty() {
            self.fifos.remove(&key);
        }
    }

    /// The first job of each FIFO.
    pub fn heads(&self) -> impl Iterator<Item = &JobInfo> {
        self.fifos.values().filter_map(|fifo| fifo.values().next())
    }

    /// The job after this one in its FIFO.
    pub fn behind(&self, job: &JobInfo) -> Option<&JobInfo> {
        let later = (Bound::Excluded(job.arrival()), Bound::Unbounded);
        self.fifos.get(&(self.key_of)(job))?.range(later).next().map(|(_, next)| next)
    }
}
