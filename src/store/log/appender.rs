//! The leader's back end. It reads from the cache, and commits to the log first and the cache second.

use std::sync::Arc;

use super::Tenure;
use super::cache::{Cache, Contents};
use super::layout::{Entry, PART_BYTES, Position, encode, entry_key, pack, part_key};
use crate::store::StoreError;
use crate::store::backend::{Backend, Batch, Pair};

pub struct Appender {
    pub tenure: Arc<Tenure>,
    pub cache: Cache,
    /// The end of the log.
    pub position: Position,
}

impl Backend for Appender {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.cache.0.with(|cache| cache.get(key))
    }

    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        self.cache.0.with(|cache| cache.scan(first, end, most))
    }

    /// After an error the commit may or may not be in the log, so the tenure must end. The next leader
    /// finds out by reading the log, once no write of this one's can land.
    fn commit(&mut self, batch: Batch) -> Result<(), StoreError> {
        let packed = pack(&batch);
        let next = self.position.after(&packed);
        let epoch = self.tenure.epoch();

        let mut parts = packed.chunks(PART_BYTES);
        let last_part = parts.next_back().unwrap_or_default().to_vec();
        let entry = Entry { epoch: epoch.0, earlier_parts: parts.len(), last_part };
        for (number, part) in parts.enumerate() {
            self.tenure.create(part_key(next.commit, epoch, number), part.into())?;
        }
        self.tenure.create(entry_key(next.commit), encode(&entry))?;

        self.position = next;
        self.cache.apply(batch, Contents::At(next))
    }

    fn free_bytes(&self) -> u64 {
        self.cache.0.with(|cache| cache.free_bytes())
    }

    fn reclaim_some_space(&mut self) -> Result<bool, StoreError> {
        self.cache.0.with(|cache| cache.reclaim_some_space())
    }
}
