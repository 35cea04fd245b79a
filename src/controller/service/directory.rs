//! What the user database said a moment ago. To ask it takes longer than the rest of a submission.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::Uid;
use tokio::sync::watch;
use tonic::Status;

use crate::controller::mailbox::stopping;
use crate::model::{Caller, Name, Settings};
use crate::rpc::{local_caller, named_caller};

const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_USERS: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Who {
    Local(Uid),
    Named(Name),
}

pub struct Directory {
    settings: watch::Receiver<Arc<Settings>>,
    known: Mutex<HashMap<Who, Known>>,
}

/// When it was asked, and under which settings.
type Known = (Instant, Arc<Settings>, Caller);

impl Directory {
    pub fn new(settings: watch::Receiver<Arc<Settings>>) -> Self {
        Self { settings, known: Mutex::default() }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Who, Known>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn look_up(&self, who: Who) -> Result<Caller, Status> {
        let settings = self.settings();
        let stands =
            |known: &&Known| known.0.elapsed() < FRESH_FOR && Arc::ptr_eq(&known.1, &settings);
        if let Some((.., caller)) = self.known().get(&who).filter(stands) {
            return Ok(caller.clone());
        }
        let (asked, key, under) = (Instant::now(), who.clone(), settings.clone());
        let find = move || match who {
            Who::Local(uid) => local_caller(uid, &settings),
            Who::Named(name) => named_caller(name, &settings),
        };
        let caller = tokio::task::spawn_blocking(find).await.map_err(|_| stopping())?;
        let mut known = self.known();
        if known.len() == MAX_USERS {
            known.clear();
        }
        known.insert(key, (asked, under, caller.clone()));
        Ok(caller)
    }
}
