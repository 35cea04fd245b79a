//! Writing the whole store to etcd, so that the log can be trimmed, and reading it back.

use super::Tenure;
use super::cache::{Cache, Contents};
use super::etcd::{Etcd, EtcdError, Guard, KeyValue, Revision};
use super::layout::{
    PART_BYTES, Position, SNAPSHOT, SnapshotHead, decode, encode, log_through, pack, page_key,
    pages_before, pages_between, unpack,
};
use crate::store::backend::{Backend, Batch};
use crate::store::{FORMAT, StoreError, StoreSnapshot};

/// A shorter log is not worth trimming.
const MIN_LOGGED_BYTES: u64 = 16 << 20;
/// With the largest values this is half a part, so a page is never more than a part and a half.
const READ_AT_ONCE: usize = 64;
const MAX_TRIES: usize = 5;

/// The snapshot that etcd has now.
#[derive(Clone, Copy, PartialEq)]
pub struct Snapshot {
    pub head: SnapshotHead,
    modified: Revision,
}

impl Snapshot {
    /// Absent until the log has been founded.
    pub fn latest(etcd: &dyn Etcd) -> Result<Option<Self>, StoreError> {
        let Some(found) = etcd.get(SNAPSHOT)? else { return Ok(None) };
        let head: SnapshotHead = decode(&found.value)?;
        if head.format > FORMAT {
            return Err(StoreError::Newer(head.format));
        }
        Ok(Some(Self { head, modified: found.modified }))
    }

    /// Whether the log has outgrown it. Snapshots then never cost much more than the log itself does.
    pub fn is_outgrown_at(&self, position: Position) -> bool {
        let logged_since = position.logged_bytes.saturating_sub(self.head.position.logged_bytes);
        logged_since > self.head.bytes.max(MIN_LOGGED_BYTES)
    }

    /// Replaces all that the cache has. Returns false if a page is missing.
    pub fn load(&self, etcd: &dyn Etcd, cache: &Cache) -> Result<bool, StoreError> {
        let SnapshotHead { position, epoch, pages, .. } = self.head;
        cache.clear(position.log)?;
        for number in 0..pages {
            let key = page_key(position.commit, Revision(epoch), number);
            let Some(page) = read_patiently(etcd, &key)? else { return Ok(false) };
            cache.apply(unpack(&page.value)?, Contents::Loading(position.log))?;
        }
        cache.apply(Batch::new(), Contents::At(position)).map(|()| true)
    }
}

/// One read that fails would have the whole snapshot loaded again, and a large one might then never be.
fn read_patiently(etcd: &dyn Etcd, key: &str) -> Result<Option<KeyValue>, EtcdError> {
    (1..MAX_TRIES).find_map(|_| etcd.get(key).ok()).map_or_else(|| etcd.get(key), Ok)
}

/// Puts `store`, which is at `position`, in the place of the `previous` snapshot. The log is trimmed only up to
/// that previous one, so that a standby which is a little behind can still follow it.
pub fn write(
    store: &StoreSnapshot,
    position: Position,
    previous: Option<Snapshot>,
    tenure: &Tenure,
) -> Result<(), StoreError> {
    let epoch = tenure.epoch();
    let mut head = SnapshotHead { format: FORMAT, position, epoch: epoch.0, pages: 0, bytes: 0 };
    // A snapshot that failed for want of room must not leave less for the next.
    let mut abandoned = Some(pages_between(previous.map(|it| it.head), position.commit, epoch));
    let mut last_key = None;
    loop {
        let page = page_after(last_key.as_deref(), store)?;
        let Some(last) = page.keys().next_back() else { break };
        let packed = pack(&page);
        head.bytes += packed.len() as u64;
        let key = page_key(position.commit, epoch, head.pages);
        let guard = Guard { key, modified: Revision::ABSENT };
        tenure.replace(guard, packed, abandoned.take().into_iter().collect())?;
        head.pages += 1;
        last_key = Some(last.clone());
    }

    let mut deletions = vec![pages_before(position.commit, epoch)];
    deletions
        .extend(previous.iter().flat_map(|previous| log_through(previous.head.position.commit)));
    let modified = previous.map_or(Revision::ABSENT, |previous| previous.modified);
    tenure.replace(Guard { key: SNAPSHOT.into(), modified }, encode(&head), deletions)
}

/// About a part's worth of the pairs that follow `key`, or of the first pairs.
fn page_after(key: Option<&[u8]>, store: &StoreSnapshot) -> Result<Batch, StoreError> {
    let mut page = Batch::new();
    let mut bytes = 0;
    while bytes < PART_BYTES {
        let last = page.keys().next_back().map(Vec::as_slice).or(key);
        let pairs = store.scan_tables(last, READ_AT_ONCE)?;
        if pairs.is_empty() {
            break;
        }
        for (key, value) in pairs {
            bytes += key.len() + value.len();
            page.insert(key, Some(value));
        }
    }
    Ok(page)
}
