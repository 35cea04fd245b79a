//! What the user database said a moment ago. To ask it takes longer than the rest of a submission.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::Uid;
use tokio::sync::watch;
use tonic::Status;

use crate::model::{Caller, Name, Settings};
use crate::rpc::{CallError, Identified, local_caller, named_caller};

const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_USERS: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Who {
    Local(Uid),
    Named(Name),
}

/// A short-lived cache of who each caller is.
pub struct Directory {
    settings: watch::Receiver<Arc<Settings>>,
    known: Mutex<HashMap<Who, Known>>,
}

struct Known {
    caller: Caller,
    is_listed: bool,
    asked: Instant,
    /// These decide who is an administrator, so the answer lapses with them.
    settings: Arc<Settings>,
}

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
        let stands = |known: &&Known| {
            known.asked.elapsed() < FRESH_FOR && Arc::ptr_eq(&known.settings, &settings)
        };
        if let Some(known) = self.known().get(&who).filter(stands) {
            return Ok(known.caller.clone());
        }
        let asked = Instant::now();
        let key = who.clone();
        let asked_under = settings.clone();
        let find = move || match who {
            Who::Local(uid) => local_caller(uid, &settings),
            Who::Named(name) => named_caller(name, &settings),
        };
        let found = tokio::task::spawn_blocking(find).await.map_err(|_| CallError::stopping())?;
        let Identified { caller, is_listed } = found.map_err(try_again)?;
        let mut known = self.known();
        // Some modules say "no such user" while their server is down.
        if let Some(earlier) = known.get(&key).filter(|earlier| earlier.is_listed && !is_listed) {
            let user = &earlier.caller.user;
            return Err(try_again(format!("the user directory no longer lists {user}")));
        }
        if known.len() == MAX_USERS {
            known.clear();
        }
        known
            .insert(key, Known { caller: caller.clone(), is_listed, asked, settings: asked_under });
        Ok(caller)
    }
}

fn try_again(why: impl std::fmt::Display) -> Status {
    Status::aborted(format!("{why}, so the controller cannot tell who you are: try again shortly"))
}
