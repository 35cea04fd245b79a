//! Who is calling. The kernel says, or else the agent of the node that they are on.

use std::ffi::CString;

use nix::errno::Errno;
use nix::unistd::{Group, Uid, User, getgrouplist};

use crate::model::{Caller, Name, Settings};

/// The header in which an agent names the user whose call it passes on.
pub const CALLER_HEADER: &str = "ttcc-caller-bin";
const ROOT: &str = "root";

/// The user database has failed, as it does while an LDAP server is down. That says nothing of the user.
#[derive(Debug, thiserror::Error)]
#[error("the user directory does not answer ({})", .0.desc())]
pub struct DirectoryDown(#[from] Errno);

/// A caller, and whether the user database has an entry for them.
pub struct Identified {
    pub caller: Caller,
    pub is_listed: bool,
}

/// Some systems say "no such user" with an error, as getpwnam(3) warns.
fn entry(answer: nix::Result<Option<User>>) -> Result<Option<User>, DirectoryDown> {
    match answer {
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        other => Ok(other?),
    }
}

/// This may block, as may all that follow: the user database may be on the network.
pub fn user_named(name: &str) -> Result<Option<User>, DirectoryDown> {
    entry(User::from_name(name))
}

/// Root is known even while the directory is down, so that an administrator can act.
fn user_of(uid: Uid) -> Result<Option<User>, DirectoryDown> {
    entry(User::from_uid(uid)).or_else(|down| if uid.is_root() { Ok(None) } else { Err(down) })
}

/// A user with no entry in the user database goes by their number.
pub fn user_name(uid: Uid) -> Result<Name, DirectoryDown> {
    Ok(name_of(uid, user_of(uid)?.as_ref()))
}

fn name_of(uid: Uid, user: Option<&User>) -> Name {
    match user {
        Some(user) => user.name.as_str().into(),
        None if uid.is_root() => ROOT.into(),
        None => uid.to_string().as_str().into(),
    }
}

/// The user whom the kernel names.
pub fn local_caller(uid: Uid, settings: &Settings) -> Result<Identified, DirectoryDown> {
    let user = user_of(uid)?;
    let caller = caller(name_of(uid, user.as_ref()), Some(uid), user.as_ref(), settings);
    Ok(Identified {
        caller: Caller { uid: Some(uid.as_raw()), ..caller },
        is_listed: user.is_some() || uid.is_root(),
    })
}

/// The user whom another node names.
pub fn named_caller(name: Name, settings: &Settings) -> Result<Identified, DirectoryDown> {
    let user = user_named(&name)?;
    // A job of user "0" would run as root, and so would one of "root", whatever the directory says now.
    let by_name = if &*name == ROOT { Some(0) } else { name.parse().ok() };
    let uid = user.as_ref().map(|user| user.uid).or(by_name.map(Uid::from_raw));
    Ok(Identified { caller: caller(name, uid, user.as_ref(), settings), is_listed: user.is_some() })
}

fn caller(name: Name, uid: Option<Uid>, user: Option<&User>, settings: &Settings) -> Caller {
    let powerful = uid.is_some_and(|uid| uid.is_root() || uid == Uid::effective());
    let groups = user.filter(|_| settings.names_groups()).map(groups_of).unwrap_or_default();
    Caller { admin: powerful || settings.admins.contains(&name), groups, ..Caller::named(name) }
}

fn groups_of(user: &User) -> Vec<Name> {
    let ids =
        CString::new(user.name.as_str()).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
    let name = |id| Some(Group::from_gid(id).ok()??.name.as_str().into());
    ids.into_iter().flatten().filter_map(name).collect()
}
