//! Seeing when the cause of a refused launch has gone, so that the node's work resumes by itself.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::supervisor::Scratch;
use super::user::{Identity, IdentityError};
use crate::model::ExitStatus;

/// The pause between checks is a quarter of the time since the last refusal, up to this.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_USERS: usize = 1024;
/// More than a supervisor's record takes at first.
const TRIAL_BYTES: usize = 64 << 10;

pub struct Recovery {
    spool_dir: PathBuf,
    /// The user whose launch was last refused, until a check finds that another would start.
    refused: Option<String>,
    /// The users whom this node does not know, or may not become.
    unwelcome: BTreeSet<String>,
    users_changed: bool,
    last_refusal: Instant,
    last_check: Instant,
    /// A check runs on another thread, since the directory and the disk may both hang.
    checking: JoinSet<Findings>,
}

struct Findings {
    can_launch: bool,
    welcome_again: Vec<String>,
}

impl Recovery {
    pub fn new(spool_dir: &Path) -> Self {
        Self {
            spool_dir: spool_dir.into(),
            refused: None,
            unwelcome: BTreeSet::new(),
            users_changed: false,
            last_refusal: Instant::now(),
            last_check: Instant::now(),
            checking: JoinSet::new(),
        }
    }

    /// One of `user`'s attempts has ended.
    pub fn note(&mut self, user: &str, status: &ExitStatus) {
        match status {
            ExitStatus::Refused(_) => self.refused = Some(user.into()),
            ExitStatus::UserUnavailable(_) if self.unwelcome.len() < MAX_USERS => {
                self.unwelcome.insert(user.into());
            }
            _ => return,
        }
        self.last_refusal = Instant::now();
    }

    pub fn is_still_refusing(&self) -> bool {
        self.refused.is_some()
    }

    /// Whether a user who was turned away has been found since this was last asked.
    pub fn take_users_changed(&mut self) -> bool {
        std::mem::take(&mut self.users_changed)
    }

    /// Starts a check, if there is something to check and one is due.
    pub fn start_check(&mut self) {
        let is_needed = self.refused.is_some() || !self.unwelcome.is_empty();
        let is_due = self.last_check.elapsed() >= MAX_PAUSE.min(self.last_refusal.elapsed() / 4);
        if !(is_needed && is_due && self.checking.is_empty()) {
            return;
        }
        self.last_check = Instant::now();
        let refused = self.refused.clone();
        let unwelcome = self.unwelcome.clone();
        let spool_dir = self.spool_dir.clone();
        self.checking.spawn_blocking(move || Findings {
            can_launch: refused.is_some_and(|user| can_launch(&user, &spool_dir)),
            welcome_again: unwelcome
                .into_iter()
                .filter(|user| Identity::of(user).is_ok())
                .collect(),
        });
    }

    /// Waits for the check that is running, if there is one. Returns whether it found good news.
    pub async fn checked(&mut self) -> bool {
        let Some(Ok(findings)) = self.checking.join_next().await else { return false };
        if findings.can_launch {
            self.refused = None;
        }
        for user in &findings.welcome_again {
            self.unwelcome.remove(user);
            self.users_changed = true;
        }
        findings.can_launch || self.users_changed
    }
}

/// Tries what a launch needs of the host: the user directory, and room in two directories.
fn can_launch(user: &str, spool_dir: &Path) -> bool {
    let scratch = match Identity::of(user) {
        Ok(identity) => Scratch::base_for(&identity),
        Err(IdentityError::Unwelcome(_)) => std::env::temp_dir(),
        Err(IdentityError::DirectoryDown(_)) => return false,
    };
    try_writing_in(&scratch).and_then(|()| try_writing_in(spool_dir)).is_ok()
}

/// Writes a file that has no name, and so leaves nothing behind.
pub fn try_writing_in(dir: &Path) -> io::Result<()> {
    tempfile::tempfile_in(dir)?.write_all(&vec![0; TRIAL_BYTES])
}
