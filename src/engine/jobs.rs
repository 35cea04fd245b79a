//! The jobs in memory: found by hash, since every event looks several up, and listed by id.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Record;
use crate::model::JobId;

#[derive(Default)]
pub(super) struct Jobs {
    by_id: FxHashMap<JobId, Box<Record>>,
    ids: BTreeSet<JobId>,
}

impl Jobs {
    pub fn get(&self, id: &JobId) -> Option<&Record> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &JobId) -> Option<&mut Record> {
        self.by_id.get_mut(id).map(Box::as_mut)
    }

    pub fn insert(&mut self, record: Box<Record>) {
        self.ids.insert(record.job.id);
        self.by_id.insert(record.job.id, record);
    }

    pub fn remove(&mut self, id: &JobId) -> Option<Box<Record>> {
        self.ids.remove(id);
        self.by_id.remove(id)
    }

    pub fn from(&self, first: JobId) -> impl Iterator<Item = &Record> {
        self.ids.range(first..).filter_map(|id| self.get(id))
    }
}
