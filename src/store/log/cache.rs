//! One controller's copy of the store, which knows its own place in the log.

use serde::{Deserialize, Serialize};

use super::layout::{Position, encode};
use crate::model::LogId;
use crate::store::backend::{Backend, Batch};
use crate::store::snapshot::SharedBackend;
use crate::store::{StoreError, StoreSnapshot, decode};

/// Within the state directory. It is not `store`, so that a controller which is started without `--etcd`
/// by mistake does not take the cache for its own.
pub const CACHE_DIR: &str = "cache";
/// It sorts before every table, so no backup or snapshot has it.
const CONTENTS: &[u8] = b"L";
const DELETED_AT_ONCE: usize = 4096;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Contents {
    /// Nothing, or a restored backup, from which a log may be founded.
    Unlogged,
    /// Some of the pages of a snapshot of this log.
    Loading(LogId),
    At(Position),
}

#[derive(Clone)]
pub struct Cache(pub SharedBackend);

impl Contents {
    pub fn of(backend: &dyn Backend) -> Result<Self, StoreError> {
        backend.get(CONTENTS)?.map_or(Ok(Self::Unlogged), |bytes| decode(&bytes))
    }

    pub fn position(self) -> Option<Position> {
        match self {
            Self::At(position) => Some(position),
            Self::Unlogged | Self::Loading(_) => None,
        }
    }
}

impl Cache {
    pub fn contents(&self) -> Result<Contents, StoreError> {
        self.0.with(|backend| Contents::of(backend))
    }

    pub fn snapshot(&self) -> StoreSnapshot {
        self.0.snapshot()
    }

    /// Makes the writes, and records what the cache holds after them, in one commit.
    pub fn apply(&self, mut batch: Batch, contents: Contents) -> Result<(), StoreError> {
        batch.insert(CONTENTS.into(), Some(encode(&contents)));
        self.0.commit(batch)
    }

    pub fn is_empty(&self) -> Result<bool, StoreError> {
        Ok(self.0.with(|backend| backend.scan_tables(None, 1))?.is_empty())
    }

    /// Empties it, to make room for a snapshot of `log`.
    pub fn clear(&self, log: LogId) -> Result<(), StoreError> {
        let mut last = None;
        loop {
            let pairs =
                self.0.with(|backend| backend.scan_tables(last.as_deref(), DELETED_AT_ONCE))?;
            last = pairs.last().map(|(key, _)| key.clone());
            let deletions = pairs.into_iter().map(|(key, _)| (key, None)).collect();
            self.apply(deletions, Contents::Loading(log))?;
            if last.is_none() {
                return Ok(());
            }
        }
    }
}
