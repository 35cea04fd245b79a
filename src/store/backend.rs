//! The small interface behind which any ordered, durable key-value store can stand.

use std::collections::BTreeMap;

use super::StoreError;
use super::writes::Write;

/// No value is larger. sled does not sync the files to which it moves large pages.
pub const MAX_VALUE: usize = 4000;

/// Writes by key; `None` deletes.
pub type Batch = BTreeMap<Vec<u8>, Option<Vec<u8>>>;
pub type Pair = (Vec<u8>, Vec<u8>);

pub fn writes_of(batch: &Batch) -> impl Iterator<Item = Write<'_>> {
    batch.iter().map(|(key, value)| (&key[..], value.as_deref()))
}

pub trait Backend: Send {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// Up to `most` pairs in order, with keys from `first` up to but excluding `end`.
    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError>;

    /// Up to `most` pairs of any of the store's tables, from the first or from just `after` a key.
    fn scan_tables(&self, after: Option<&[u8]>, most: usize) -> Result<Vec<Pair>, StoreError> {
        let first = after.map_or(b"a".into(), |key| [key, &[0]].concat());
        self.scan(&first, &[u8::MAX], most)
    }

    /// Applies all of the batch or none, and returns once it would survive a power cut.
    fn commit(&mut self, batch: Batch) -> Result<(), StoreError>;

    fn free_bytes(&self) -> u64 {
        u64::MAX
    }

    /// Does a little of the work of giving back the space of what has been deleted. Returns whether there is more.
    fn reclaim_some_space(&mut self) -> Result<bool, StoreError> {
        Ok(false)
    }
}

/// For a virtual cluster, which has nothing to keep.
#[derive(Default, Clone)]
pub struct InMemory(BTreeMap<Vec<u8>, Vec<u8>>);

impl Backend for InMemory {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        let pairs = self.0.range(first.to_vec()..end.to_vec()).take(most);
        Ok(pairs.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn commit(&mut self, batch: Batch) -> Result<(), StoreError> {
        for (key, value) in batch {
            _ = match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
        Ok(())
    }
}
