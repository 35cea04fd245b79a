//! Opening a controller's state directory.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use crate::config::shown;
use crate::controller::RealClock;
use crate::engine::Engine;
use crate::explain;
use crate::model::{Invalid, Settings, invalid};
use crate::sched::PolicyKind;
use crate::store::{self, Store, StoreError};

pub fn unreadable(state_dir: &Path, why: impl Display) -> Invalid {
    invalid!("cannot open the state in {}: {why}", shown(state_dir))
}

pub fn restore(backup: Option<&Path>, store_dir: &Path) -> Result<(), Invalid> {
    if let Some(backup) = backup {
        store::restore(backup, store_dir)?;
        tracing::info!("restored {}; leave --restore out of the next start", shown(backup));
    }
    Ok(())
}

/// sled panics on some damage to its log.
pub fn open_sled<T>(open: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let opened = std::panic::catch_unwind(std::panic::AssertUnwindSafe(open));
    std::panic::set_hook(hook);
    opened.unwrap_or_else(|_| Err(StoreError::Damaged("sled cannot make sense of its log".into())))
}

/// The engine as the store left it.
pub fn load_engine(
    store: &mut Store,
    settings: Settings,
    policy: PolicyKind,
    state_dir: &Path,
) -> Result<Engine, Invalid> {
    let (snapshot, last_stored) = store.load().map_err(|why| unreadable(state_dir, why))?;
    let now = RealClock::start(last_stored).now();
    let jobs = snapshot.jobs.len();
    tracing::info!("policy {policy:?}; {jobs} unfinished jobs in {}", shown(state_dir));
    let restored = snapshot.restore(Arc::new(settings), policy, now);
    restored.map_err(|why| unreadable(state_dir, explain::restore_error(why)))
}
