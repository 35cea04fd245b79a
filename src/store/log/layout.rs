//! The keys and values that the log has in etcd. `docs/architecture.md` lists them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::etcd::{Revision, keys_in};
use crate::model::LogId;
use crate::store::backend::{Batch, writes_of};
use crate::store::{StoreError, writes};

/// Its value is the leader's address, and its revision is the leader's epoch.
pub const LEADER: &str = "leader";
pub const SNAPSHOT: &str = "snapshot";
/// A third of what etcd takes in one request.
pub const PART_BYTES: usize = 512 << 10;

/// A place in the log, just after a commit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub log: LogId,
    /// The number of commits so far.
    pub commit: u64,
    /// Their packed size, in all.
    pub logged_bytes: u64,
}

/// One commit. A large one has its earlier parts under keys of their own, which are written first.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub epoch: i64,
    pub earlier_parts: usize,
    #[serde(with = "serde_bytes")]
    pub last_part: Vec<u8>,
}

/// Says which pages hold the whole store as it was at one position.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SnapshotHead {
    /// The store's format, which covers this layout too.
    pub format: u32,
    pub position: Position,
    pub epoch: i64,
    pub pages: usize,
    pub bytes: u64,
}

impl Position {
    pub fn after(self, packed: &[u8]) -> Self {
        let logged_bytes = self.logged_bytes + packed.len() as u64;
        Self { log: self.log, commit: self.commit + 1, logged_bytes }
    }
}

pub fn entry_key(commit: u64) -> String {
    format!("log/{commit:016x}")
}

pub fn entries_after(commit: u64) -> Range<String> {
    entry_key(commit + 1)..keys_in("log").end
}

/// The epoch keeps these apart from the parts that an earlier leader left unfinished.
pub fn part_key(commit: u64, epoch: Revision, part: usize) -> String {
    format!("part/{commit:016x}/{:016x}/{part:08x}", epoch.0)
}

pub fn page_key(commit: u64, epoch: Revision, page: usize) -> String {
    format!("page/{commit:016x}/{:016x}/{page:08x}", epoch.0)
}

/// The entries up to and including that commit's, and their parts.
pub fn log_through(commit: u64) -> [Range<String>; 2] {
    [
        entry_key(0)..entry_key(commit + 1),
        keys_in("part").start..part_key(commit + 1, Revision::ABSENT, 0),
    ]
}

/// The pages of every earlier snapshot, finished or not.
pub fn pages_before(commit: u64, epoch: Revision) -> Range<String> {
    keys_in("page").start..page_key(commit, epoch, 0)
}

/// The pages of the unfinished snapshots that came after the `last` whole one, and before this one.
pub fn pages_between(last: Option<SnapshotHead>, commit: u64, epoch: Revision) -> Range<String> {
    let all = pages_before(commit, epoch);
    let after =
        |head: SnapshotHead| page_key(head.position.commit, Revision(head.epoch), head.pages);
    last.map_or(all.start, after).min(all.end.clone())..all.end
}

pub fn pack(batch: &Batch) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(writes_of(batch).map(writes::size).sum());
    for write in writes_of(batch) {
        writes::encode(write, &mut bytes);
    }
    lz4_flex::compress_prepend_size(&bytes)
}

pub fn unpack(packed: &[u8]) -> Result<Batch, StoreError> {
    let bytes = lz4_flex::decompress_size_prepended(packed)
        .map_err(|why| StoreError::DamagedLog(why.to_string()))?;
    Ok(writes::decode(&bytes).map(|(key, value)| (key.into(), value.map(Vec::from))).collect())
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    minicbor_serde::to_vec(value).expect("numbers and bytes have an encoding")
}

pub fn decode<T: for<'a> Deserialize<'a>>(bytes: &[u8]) -> Result<T, StoreError> {
    minicbor_serde::from_slice(bytes).map_err(|why| StoreError::DamagedLog(why.to_string()))
}
