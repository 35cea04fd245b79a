//! Values of any size over a backend that takes only small ones, with writes gathered for one
//! commit.
//!
//! A value's own key holds a count of further chunks and then the first chunk. The others stand
//! under `c`, the key and their number.

use super::StoreError;
use super::backend::{Backend, Batch, MAX_VALUE, Pair};
use super::snapshot::{SharedBackend, StoreSnapshot};

const HEADER: usize = size_of::<u32>();
const CHUNK: usize = MAX_VALUE - HEADER;

pub struct Records {
    backend: SharedBackend,
    pending: Batch,
}

fn chunk_key(key: &[u8], number: u32) -> Vec<u8> {
    [b"c", key, &number.to_be_bytes()].concat()
}

fn split_head(head: &[u8]) -> Result<(u32, &[u8]), StoreError> {
    let (count, first) =
        head.split_first_chunk().ok_or(StoreError::Damaged("a record is cut short".into()))?;
    Ok((u32::from_be_bytes(*count), first))
}

fn assemble(
    key: &[u8],
    head: &[u8],
    get: impl Fn(&[u8]) -> Result<Option<Vec<u8>>, StoreError>,
) -> Result<Vec<u8>, StoreError> {
    let (count, first) = split_head(head)?;
    let mut value = first.to_vec();
    for number in 1..=count {
        let chunk = get(&chunk_key(key, number))?;
        value.extend(chunk.ok_or(StoreError::Damaged("part of a record is missing".into()))?);
    }
    Ok(value)
}

impl StoreSnapshot {
    pub(super) fn record(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.get(key)?.map(|head| assemble(key, &head, |key| self.get(key))).transpose()
    }
}

impl Records {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self { backend: SharedBackend::new(backend), pending: Batch::new() }
    }

    pub fn backend(&self) -> &SharedBackend {
        &self.backend
    }

    fn raw(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.pending
            .get(key)
            .cloned()
            .map_or_else(|| self.backend.with(|backend| backend.get(key)), Ok)
    }

    pub fn contains(&self, key: &[u8]) -> Result<bool, StoreError> {
        Ok(self.raw(key)?.is_some())
    }

    /// Sees writes that are not yet committed.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.raw(key)?.map(|head| self.assemble(key, &head)).transpose()
    }

    fn assemble(&self, key: &[u8], head: &[u8]) -> Result<Vec<u8>, StoreError> {
        assemble(key, head, |key| self.raw(key))
    }

    /// Up to `most` committed keys and values, from `first` on, whose keys share its first byte.
    pub fn scan(&self, first: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        self.scan_until(first, &[first[0] + 1], most)
    }

    /// The same, up to but excluding the key `end`.
    pub fn scan_until(
        &self,
        first: &[u8],
        end: &[u8],
        most: usize,
    ) -> Result<Vec<Pair>, StoreError> {
        let pairs = self.backend.with(|backend| backend.scan(first, end, most))?;
        pairs
            .into_iter()
            .map(|(key, head)| self.assemble(&key, &head).map(|value| (key, value)))
            .collect()
    }

    pub fn put(&mut self, key: Vec<u8>, value: &[u8]) -> Result<(), StoreError> {
        self.delete(&key)?;
        let (first, rest) = value.split_at(value.len().min(CHUNK));
        let mut count = 0u32;
        for chunk in rest.chunks(CHUNK) {
            count += 1;
            self.pending.insert(chunk_key(&key, count), Some(chunk.to_vec()));
        }
        self.pending.insert(key, Some([&count.to_be_bytes(), first].concat()));
        Ok(())
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<(), StoreError> {
        if let Some(head) = self.raw(key)? {
            let chunks = (1..=split_head(&head)?.0).map(|number| chunk_key(key, number));
            self.pending.extend(chunks.chain([key.to_vec()]).map(|key| (key, None)));
        }
        Ok(())
    }

    /// Stores a key whose value is always empty, so that there is no old one to look for.
    pub fn put_empty(&mut self, key: Vec<u8>) {
        self.pending.insert(key, Some(vec![0; HEADER]));
    }

    /// For a value that is known to be there, in one chunk.
    pub fn delete_small(&mut self, key: Vec<u8>) {
        self.pending.insert(key, None);
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn commit(&mut self) -> Result<(), StoreError> {
        self.backend.commit(std::mem::take(&mut self.pending))
    }
}
