//! Becoming a job's user.

use std::ffi::CString;
use std::io;
use std::time::{Duration, Instant};

use nix::unistd::{self, Gid, Uid, User};

use super::sys::Call;
use crate::model::printable;
use crate::rpc::user_name;

/// The group of a user who has only a number.
const NO_GROUP: Gid = Gid::from_raw(65_534);

/// Empty if we are that user already.
pub struct Identity(Option<(Uid, Gid, Vec<Gid>)>);

/// Spares a run of short jobs a trip to the user database for each.
#[derive(Default)]
pub struct IdentityCache(Option<(String, Identity, Instant)>);

impl IdentityCache {
    const KEPT: Duration = Duration::from_secs(1);

    pub fn identity(&mut self, name: &str) -> io::Result<&Identity> {
        let known = self.0.take().filter(|last| last.0 == name && last.2.elapsed() < Self::KEPT);
        let known = match known {
            Some(known) => known,
            None => (name.into(), Identity::of(name)?, Instant::now()),
        };
        Ok(&self.0.insert(known).1)
    }
}

impl Identity {
    pub fn of(name: &str) -> io::Result<Self> {
        let refuse =
            |why: String| io::Error::other(format!("cannot run as {}: {why}", printable(name)));
        let own = user_name(Uid::effective());
        if name == own.as_str() {
            return Ok(Self(None));
        } else if !Uid::effective().is_root() {
            return Err(refuse(format!(
                "the node's agent runs as {own}; run it as root to serve other users"
            )));
        }
        let (uid, gid, groups) = match (User::from_name(name)?, name.parse()) {
            (Some(user), _) => {
                (user.uid, user.gid, unistd::getgrouplist(&CString::new(name)?, user.gid)?)
            }
            (None, Ok(uid)) if uid != u32::MAX => (Uid::from_raw(uid), NO_GROUP, Vec::new()),
            (None, _) => return Err(refuse("the node has no such user; add them".into())),
        };
        // The controller knows root by one name, and would not have checked who vouched for another.
        if uid.is_root() {
            return Err(refuse("on this node that is another name for root; rename one".into()));
        }
        Ok(Self(Some((uid, gid, groups))))
    }

    /// Absent if it is our own.
    pub fn uid(&self) -> Option<u32> {
        self.0.as_ref().map(|(uid, ..)| uid.as_raw())
    }

    pub fn ids(&self) -> (Uid, Gid) {
        self.0
            .as_ref()
            .map_or_else(|| (Uid::current(), Gid::current()), |(uid, gid, _)| (*uid, *gid))
    }

    /// How a new process assumes it.
    pub fn call(&self) -> Option<Call> {
        let ((uid, gid, groups), raw) =
            (self.0.as_ref()?, |gid: &Gid| rustix::process::Gid::from_raw(gid.as_raw()));
        Some(Call::SetUser(
            rustix::process::Uid::from_raw(uid.as_raw()),
            raw(gid),
            groups.iter().map(raw).collect(),
        ))
    }

    pub fn assume(&self) -> io::Result<()> {
        let Some((uid, gid, groups)) = &self.0 else { return Ok(()) };
        unistd::setgroups(groups)?;
        unistd::setgid(*gid)?;
        Ok(unistd::setuid(*uid)?)
    }
}
