//! One controller's part in the log: following it, and taking the lead.

use std::path::Path;
use std::sync::Arc;

use super::Tenure;
use super::appender::Appender;
use super::cache::{CACHE_DIR, Cache, Contents};
use super::etcd::{Etcd, EtcdError, KeyValue, Revision};
use super::layout::{Entry, LEADER, Position, decode, entries_after, entry_key, part_key, unpack};
use super::snapshots::{self, Snapshot};
use crate::model::{Epoch, LogId};
use crate::store::backend::{Backend, Batch};
use crate::store::disk::Sled;
use crate::store::snapshot::SharedBackend;
use crate::store::{Store, StoreError, StoredAuthority};

/// Each may be as large as a part.
const ENTRIES_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct Replica {
    etcd: Arc<dyn Etcd>,
    cache: Cache,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Behind,
    CaughtUp,
}

pub struct Leader {
    pub address: String,
    pub epoch: Revision,
}

impl Replica {
    /// The caller holds the lock on `state_dir`.
    pub fn open(etcd: Arc<dyn Etcd>, state_dir: &Path) -> Result<Self, StoreError> {
        Ok(Self::over(etcd, Box::new(Sled::open(&state_dir.join(CACHE_DIR))?)))
    }

    pub fn over(etcd: Arc<dyn Etcd>, cache: Box<dyn Backend>) -> Self {
        Self { etcd, cache: Cache(SharedBackend::new(cache)) }
    }

    pub fn etcd(&self) -> &dyn Etcd {
        &*self.etcd
    }

    pub fn leader(&self) -> Result<Option<Leader>, EtcdError> {
        Ok(self.etcd.get(LEADER)?.map(|found| Leader {
            address: String::from_utf8_lossy(&found.value).into(),
            epoch: found.modified,
        }))
    }

    /// How many of the log's commits the cache has.
    pub fn commits(&self) -> Result<u64, StoreError> {
        Ok(self.cache.contents()?.position().map_or(0, |position| position.commit))
    }

    /// Absent until the first leader has made it, and the cache has that commit.
    pub fn authority(&self) -> Option<StoredAuthority> {
        Store::reading(self.cache.snapshot()).authority()
    }

    /// Brings the cache a step nearer to the end of the log. It never discards what the log does not have.
    pub fn follow(&self) -> Result<Progress, StoreError> {
        let contents = self.cache.contents()?;
        let Some(snapshot) = Snapshot::latest(self.etcd())? else {
            return match contents {
                Contents::Unlogged => Ok(Progress::CaughtUp),
                _ => Err(StoreError::ForeignCache("etcd has no cluster under this prefix")),
            };
        };
        let log = snapshot.head.position.log;
        match contents {
            Contents::At(position) if position.log == log => self.follow_from(position, snapshot),
            Contents::Loading(loading) if loading == log => self.load(snapshot),
            Contents::Unlogged if self.cache.is_empty()? => self.load(snapshot),
            _ => Err(StoreError::ForeignCache("etcd has another cluster under this prefix")),
        }
    }

    /// Takes the lead if nobody has it. The tenure must be renewed from then on.
    pub fn campaign(&self, address: &str) -> Result<Option<Arc<Tenure>>, EtcdError> {
        if self.leader()?.is_some() {
            return Ok(None);
        }
        Ok(Tenure::seek(self.etcd.clone(), address)?.map(Arc::new))
    }

    /// The store of the controller that has won. No earlier leader's write can land any more, so the log's
    /// end is found once and for all.
    pub fn take_office(&self, tenure: Arc<Tenure>) -> Result<Store, StoreError> {
        while self.follow()? == Progress::Behind {
            tenure.confirm()?;
        }
        let position = match self.cache.contents()?.position() {
            Some(position) => self.check_not_ahead(position)?,
            None => self.found_log(&tenure)?,
        };
        let epoch = Epoch { log: position.log, number: tenure.epoch().0 };
        let appender = Appender { tenure: tenure.clone(), cache: self.cache.clone(), position };
        Ok(Store::over(Box::new(appender))?.led_under(tenure, epoch))
    }

    pub fn needs_snapshot(&self) -> Result<bool, StoreError> {
        let position = self.cache.contents()?.position();
        let latest = Snapshot::latest(self.etcd())?;
        Ok(latest.zip(position).is_some_and(|(latest, position)| latest.is_outgrown_at(position)))
    }

    /// Commits may go on meanwhile.
    pub fn write_snapshot(&self, tenure: &Tenure) -> Result<(), StoreError> {
        let previous = Snapshot::latest(self.etcd())?;
        let store = self.cache.snapshot();
        let position = Contents::of(&store)?.position().ok_or(StoreError::NotLeading)?;
        snapshots::write(&store, position, previous, tenure)
    }

    fn follow_from(&self, start: Position, snapshot: Snapshot) -> Result<Progress, StoreError> {
        let read =
            |most| self.etcd.read(entries_after(start.commit), most).map(|found| (found, most));
        // Over a slow link, many large entries may never arrive in time.
        let (entries, asked_for) = read(ENTRIES_AT_ONCE).or_else(|_| read(1))?;
        let mut position = start;
        let mut writes = Batch::new();
        for entry in &entries {
            let Some(packed) = self.read_commit(position.commit + 1, entry)? else { break };
            writes.extend(unpack(&packed)?);
            position = position.after(&packed);
        }
        let applied = (position.commit - start.commit) as usize;
        let is_before_snapshot = position.commit < snapshot.head.position.commit;
        if applied > 0 {
            self.cache.apply(writes, Contents::At(position))?;
        } else if is_before_snapshot {
            return self.load(snapshot);
        } else if !entries.is_empty() {
            return self.blame_trimming(snapshot);
        }
        let has_more = is_before_snapshot || applied < entries.len() || applied == asked_for;
        Ok(if has_more { Progress::Behind } else { Progress::CaughtUp })
    }

    /// The packed writes of that commit. Absent if `found` is a later entry, or a part is missing.
    fn read_commit(&self, commit: u64, found: &KeyValue) -> Result<Option<Vec<u8>>, StoreError> {
        if found.key != entry_key(commit) {
            return Ok(None);
        }
        let entry: Entry = decode(&found.value)?;
        let mut packed = Vec::new();
        for number in 0..entry.earlier_parts {
            let key = part_key(commit, Revision(entry.epoch), number);
            let Some(part) = self.etcd.get(&key)? else { return Ok(None) };
            packed.extend(part.value);
        }
        packed.extend(entry.last_part);
        Ok(Some(packed))
    }

    fn load(&self, snapshot: Snapshot) -> Result<Progress, StoreError> {
        if snapshot.load(self.etcd(), &self.cache)? {
            Ok(Progress::Behind)
        } else {
            self.blame_trimming(snapshot)
        }
    }

    /// A key is missing. That is in order only if a newer snapshot has replaced the one that was `seen`.
    fn blame_trimming(&self, seen: Snapshot) -> Result<Progress, StoreError> {
        if Snapshot::latest(self.etcd())? == Some(seen) {
            return Err(StoreError::DamagedLog("some of its keys are missing".into()));
        }
        Ok(Progress::Behind)
    }

    /// The cache is ahead of a log that has been put back to an earlier time.
    fn check_not_ahead(&self, position: Position) -> Result<Position, StoreError> {
        let is_snapshot = |latest: Snapshot| latest.head.position == position;
        if Snapshot::latest(self.etcd())?.is_some_and(is_snapshot)
            || self.etcd.get(&entry_key(position.commit))?.is_some()
        {
            return Ok(position);
        }
        Err(StoreError::ForeignCache("etcd has lost commits that this controller has seen"))
    }

    /// Starts a new log, with whatever the cache has as its first snapshot.
    fn found_log(&self, tenure: &Tenure) -> Result<Position, StoreError> {
        let log = LogId(getrandom::u64().map_err(std::io::Error::from)?);
        let position = Position { log, commit: 0, logged_bytes: 0 };
        snapshots::write(&self.cache.snapshot(), position, None, tenure)?;
        self.cache.apply(Batch::new(), Contents::At(position)).map(|()| position)
    }
}
