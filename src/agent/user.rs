//! Becoming a job's user.

use std::ffi::CString;
use std::io;
use std::time::{Duration, Instant};

use nix::unistd::{self, Gid, Uid};

use super::sys::Call;
use crate::model::printable;
use crate::rpc::{DirectoryDown, user_name, user_named};

/// The group of a user who has only a number.
const NO_GROUP: Gid = Gid::from_raw(65_534);

/// The user as whom a job runs. It holds `None` if this process is that user already.
pub struct Identity(Option<Ids>);

struct Ids {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    /// No job can start here until the directory is back.
    #[error(transparent)]
    DirectoryDown(#[from] DirectoryDown),
    /// Other users' jobs can.
    #[error("{0}")]
    Unwelcome(String),
}

/// Remembers the last user briefly, so that a run of short jobs does not query the user database for each.
#[derive(Default)]
pub struct IdentityCache(Option<CachedIdentity>);

struct CachedIdentity {
    name: String,
    identity: Identity,
    looked_up: Instant,
}

impl IdentityCache {
    const LIFETIME: Duration = Duration::from_secs(1);

    pub fn identity(&mut self, name: &str) -> Result<&Identity, IdentityError> {
        let cached = match self.0.take() {
            Some(last) if last.name == name && last.looked_up.elapsed() < Self::LIFETIME => last,
            _ => CachedIdentity {
                name: name.into(),
                identity: Identity::of(name)?,
                looked_up: Instant::now(),
            },
        };
        Ok(&self.0.insert(cached).identity)
    }
}

impl Identity {
    pub fn of(name: &str) -> Result<Self, IdentityError> {
        let refuse = |why: String| {
            IdentityError::Unwelcome(format!("cannot run as {}: {why}", printable(name)))
        };
        let own = user_name(Uid::effective())?;
        if name == own.as_str() {
            return Ok(Self(None));
        }
        if !Uid::effective().is_root() {
            return Err(refuse(format!(
                "the node's agent runs as {own}; run it as root to serve other users"
            )));
        }
        let ids = match (user_named(name)?, name.parse()) {
            (Some(user), _) => {
                let name = CString::new(name).unwrap_or_default();
                let groups = unistd::getgrouplist(&name, user.gid).map_err(DirectoryDown::from)?;
                Ids { uid: user.uid, gid: user.gid, groups }
            }
            (None, Ok(uid)) if uid != u32::MAX => {
                Ids { uid: Uid::from_raw(uid), gid: NO_GROUP, groups: Vec::new() }
            }
            (None, _) => return Err(refuse("the node has no such user; add them".into())),
        };
        // The controller knows root by one name, and would not have checked who vouched for another.
        if ids.uid.is_root() {
            return Err(refuse("on this node that is another name for root; rename one".into()));
        }
        Ok(Self(Some(ids)))
    }

    /// The user's uid, or `None` if it is this process's own.
    pub fn uid(&self) -> Option<u32> {
        self.0.as_ref().map(|ids| ids.uid.as_raw())
    }

    pub fn ids(&self) -> (Uid, Gid) {
        match &self.0 {
            Some(ids) => (ids.uid, ids.gid),
            None => (Uid::current(), Gid::current()),
        }
    }

    /// The call by which a new process becomes this user, if it needs one.
    pub fn call(&self) -> Option<Call> {
        let Ids { uid, gid, groups } = self.0.as_ref()?;
        let raw_gid = |gid: &Gid| rustix::process::Gid::from_raw(gid.as_raw());
        Some(Call::SetUser {
            uid: rustix::process::Uid::from_raw(uid.as_raw()),
            gid: raw_gid(gid),
            groups: groups.iter().map(raw_gid).collect(),
        })
    }

    /// Makes the calling process this user.
    pub fn assume(&self) -> io::Result<()> {
        let Some(Ids { uid, gid, groups }) = &self.0 else { return Ok(()) };
        unistd::setgroups(groups)?;
        unistd::setgid(*gid)?;
        Ok(unistd::setuid(*uid)?)
    }
}
