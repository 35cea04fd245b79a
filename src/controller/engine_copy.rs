//! A copy of the engine for another thread to run forward.
//!
//! To clone a long queue would hold up scheduling. That thread then builds its copy from a snapshot of the
//! store, as a restart would, and so without what the policy has learnt.

use super::Controller;
use super::clock::Pace;
use crate::engine::{Engine, Outline};
use crate::explain;
use crate::rpc::CallError;
use crate::store::{Store, StoreSnapshot};

/// Cloning this many jobs takes a few milliseconds.
const MAX_CLONED: usize = 10_000;
/// A copy of more would take too much time and memory.
pub const MAX_COPIED: usize = 250_000;

pub struct EngineCopy {
    source: Source,
    store: StoreSnapshot,
}

enum Source {
    Cloned(Box<Engine>),
    Stored(Outline),
}

impl Controller {
    /// Absent if there are too many jobs.
    pub(super) fn copy_engine(&self) -> Option<EngineCopy> {
        let source = match self.engine.record_count() {
            jobs if jobs > MAX_COPIED => return None,
            // A virtual clock waits for us, and its jobs have estimates that are not stored.
            jobs if jobs > MAX_CLONED && self.pace == Pace::Real => {
                Source::Stored(self.engine.outline())
            }
            _ => Source::Cloned(self.engine.clone().into()),
        };
        Some(EngineCopy { source, store: self.store.snapshot() })
    }
}

impl EngineCopy {
    /// Also returns the history as it was then, which should soon be dropped. It is not for the controller's thread.
    pub fn open(self) -> Result<(Engine, Store), CallError> {
        let failed = |why: String| CallError::aborted(format!("cannot copy the queue: {why}"));
        let mut store = Store::reading(self.store);
        let engine = match self.source {
            Source::Cloned(engine) => *engine,
            Source::Stored(outline) => {
                let (snapshot, _) = store.load().map_err(|why| failed(why.to_string()))?;
                snapshot.restore_with(outline).map_err(|why| failed(explain::restore_error(why)))?
            }
        };
        Ok((engine, store))
    }
}
