//! What the user database said a moment ago. To ask it takes longer than the rest of a submission.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::Uid;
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
    pub settings: Arc<Settings>,
    known: Mutex<HashMap<Who, (Instant, Caller)>>,
}

impl Directory {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Who, (Instant, Caller)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn look_up(&self, who: Who) -> Result<Caller, Status> {
        if let Some((_, caller)) =
            self.known().get(&who).filter(|known| known.0.elapsed() < FRESH_FOR)
        {
            return Ok(caller.clone());
        }
        let (asked, key, settings) = (Instant::now(), who.clone(), self.settings.clone());
        let find = move || match who {
            Who::Local(uid) => local_caller(uid, &settings),
            Who::Named(name) => named_caller(name, &settings),
        };
        let caller = tokio::task::spawn_blocking(find).await.map_err(|_| stopping())?;
        let mut known = self.known();
        if known.len() == MAX_USERS {
            known.clear();
        }
        known.insert(key, (asked, caller.clone()));
        Ok(caller)
    }
}
