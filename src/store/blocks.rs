//! Pairs in sled, gathered into compressed blocks. sled keeps some memory for every few keys, and
//! thousands of pages whatever the size of its cache, so it is given few keys and few bytes.
//!
//! A block is a run of [`writes`] in order of key, compressed with LZ4. It stands under `B` and its
//! last key.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;

use super::StoreError;
use super::backend::{Batch, MAX_VALUE, Pair, writes_of};
use super::writes::{self, Write};

const PREFIX: &[u8] = b"B";
const END: &[u8] = b"C";
/// Before compression. No pair is larger.
const MAX_BYTES: usize = 8 << 10;
/// A block that shrinks to less than this takes in the next.
const MIN_BYTES: usize = 1 << 10;
/// Enough for the place in each table that a job's life touches.
const KEPT_OPEN: usize = 12;

pub struct Blocks {
    db: sled::Db,
    /// The sum of every block's checksum, by which a lost write shows.
    pub sum: u64,
    /// Their size, compressed.
    pub bytes: u64,
    /// Those last read, the latest first, each with the least key known to belong in it.
    open: RefCell<VecDeque<(Vec<u8>, Arc<Block>)>>,
}

struct Block {
    checksum: u64,
    packed_bytes: u64,
    last: Vec<u8>,
    bytes: Vec<u8>,
}

fn checksum(packed: &[u8]) -> u64 {
    crc32fast::hash(packed).into()
}

impl Block {
    fn unpack(key: &[u8], packed: &[u8]) -> Result<Self, StoreError> {
        let mut bytes = vec![0; MAX_BYTES];
        let length = lz4_flex::decompress_into(packed, &mut bytes)
            .map_err(|why| StoreError::Damaged(why.to_string()))?;
        bytes.truncate(length);
        Ok(Self {
            checksum: checksum(packed),
            packed_bytes: packed.len() as u64,
            last: key[PREFIX.len()..].into(),
            bytes,
        })
    }

    fn pairs(&self) -> impl Iterator<Item = Write<'_>> {
        writes::decode(&self.bytes)
    }
}

impl Blocks {
    /// Reads them all.
    pub fn open(db: sled::Db) -> Result<Self, StoreError> {
        let mut blocks = Self { db, sum: 0, bytes: 0, open: RefCell::default() };
        for packed in blocks.db.scan_prefix(PREFIX).values() {
            blocks.count(&packed?);
        }
        Ok(blocks)
    }

    fn count(&mut self, packed: &[u8]) {
        self.sum += checksum(packed);
        self.bytes += packed.len() as u64;
    }

    /// From the one in which `key` belongs.
    fn from(&self, key: &[u8]) -> impl Iterator<Item = Result<Block, StoreError>> + use<> {
        let stored = self.db.range([PREFIX, key].concat()..END.into());
        stored.map(|pair| pair.map(|(key, packed)| Block::unpack(&key, &packed))?)
    }

    /// The block in which `key` belongs. Absent if that is after the last.
    fn holding(&self, key: &[u8]) -> Result<Option<Arc<Block>>, StoreError> {
        let mut open = self.open.borrow_mut();
        let known = open.iter().position(|(first, block)| **first <= *key && *key <= *block.last);
        let (first, block) = match known.and_then(|at| open.remove(at)) {
            Some(known) => known,
            None => {
                let Some(block) = self.from(key).next().transpose()? else { return Ok(None) };
                open.retain(|(_, other)| other.last != block.last);
                let first = block.pairs().next().map_or(key, |first| first.0.min(key));
                (first.into(), block.into())
            }
        };
        open.truncate(KEPT_OPEN - 1);
        open.push_front((first, block.clone()));
        Ok(Some(block))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(block) = self.holding(key)? else { return Ok(None) };
        Ok(block.pairs().find(|pair| pair.0 == key).and_then(|pair| pair.1.map(Vec::from)))
    }

    /// Up to `most` pairs from `first` up to but excluding `end`, as they are with `newer` written over them.
    pub fn scan(
        &self,
        (first, end): (&[u8], &[u8]),
        most: usize,
        newer: &Batch,
    ) -> Result<Vec<Pair>, StoreError> {
        let newer = newer.range(first.to_vec()..).map(|(key, value)| (&key[..], value.as_deref()));
        let mut newer = newer.take_while(|&(key, _)| key < end).peekable();
        let mut pairs = Vec::new();
        // Most scans are of one job's few keys, and end in the block where the last such scan did.
        let mut block = self.holding(first)?;
        let mut later_blocks = None;
        loop {
            overwrite(block.as_deref(), &mut newer, |(key, value)| {
                if (first..end).contains(&key) && pairs.len() < most {
                    pairs.extend(value.map(|value| (key.into(), value.into())));
                }
            });
            let Some(done) = block.filter(|block| pairs.len() < most && *block.last < *end) else {
                return Ok(pairs);
            };
            let later =
                later_blocks.get_or_insert_with(|| self.from(&[&done.last[..], &[0]].concat()));
            block = later.next().transpose()?.map(Arc::new);
        }
    }

    /// What sled must be told in order to hold `batch`.
    pub fn rewrite(&mut self, batch: &Batch) -> Result<sled::Batch, StoreError> {
        self.open.get_mut().clear();
        let (mut newer, mut changes) = (writes_of(batch).peekable(), sled::Batch::default());
        while let Some(&(key, _)) = newer.peek() {
            let (mut blocks, mut bytes) = (self.from(key), Vec::new());
            while bytes.len() < MIN_BYTES {
                let block = blocks.next().transpose()?;
                overwrite(block.as_ref(), &mut newer, |pair| writes::encode(pair, &mut bytes));
                let Some(block) = block else { break };
                changes.remove([PREFIX, &block.last].concat());
                self.sum -= block.checksum;
                self.bytes -= block.packed_bytes;
            }
            pack(&bytes, &mut |last, packed| {
                self.count(&packed);
                changes.insert([PREFIX, last].concat(), packed);
            });
        }
        Ok(changes)
    }
}

/// Visits the block's pairs in order, with those of the `newer` writes that belong in it. All that are
/// left belong after the last block.
fn overwrite<'a>(
    block: Option<&Block>,
    newer: &mut Peekable<impl Iterator<Item = Write<'a>>>,
    mut visit: impl FnMut(Write),
) {
    let mut older = block.into_iter().flat_map(Block::pairs).peekable();
    while let Some(new) = newer.next_if(|new| block.is_none_or(|block| *new.0 <= *block.last)) {
        while let Some(old) = older.next_if(|old| old.0 <= new.0) {
            (old.0 < new.0).then(|| visit(old));
        }
        new.1.inspect(|_| visit(new));
    }
    older.for_each(visit);
}

/// Makes blocks of a run of pairs, halving it until each is small enough. `add` is given each with its last key.
fn pack(bytes: &[u8], add: &mut impl FnMut(&[u8], Vec<u8>)) {
    let (mut last, mut offset, mut middle) = (None, 0, 0);
    for pair in writes::decode(bytes) {
        if middle == 0 || offset <= bytes.len() / 2 {
            middle = offset;
        }
        (last, offset) = (Some(pair.0), offset + writes::size(pair));
    }
    let Some(last) = last else { return };
    let alone = middle == 0;
    match (alone || bytes.len() <= MAX_BYTES).then(|| lz4_flex::compress(bytes)) {
        Some(packed) if alone || packed.len() <= MAX_VALUE => add(last, packed),
        _ => {
            pack(&bytes[..middle], add);
            pack(&bytes[middle..], add);
        }
    }
}
