//! Who is calling. The kernel says, or else the agent of the node that they are on.

use std::ffi::CString;

use nix::unistd::{Group, Uid, User, getgrouplist};

use crate::model::{Caller, Name, Settings};

/// The header in which an agent names the user whose call it passes on.
pub const CALLER_HEADER: &str = "ttcc-caller-bin";

/// A user with no entry in the user database goes by their number.
pub fn user_name(uid: Uid) -> Name {
    name_of(uid, User::from_uid(uid).ok().flatten().as_ref())
}

fn name_of(uid: Uid, user: Option<&User>) -> Name {
    user.map_or_else(|| uid.to_string().as_str().into(), |user| user.name.as_str().into())
}

/// The user whom the kernel names. This may block: the user database may be on the network.
pub fn local_caller(uid: Uid, settings: &Settings) -> Caller {
    let user = User::from_uid(uid).ok().flatten();
    caller(name_of(uid, user.as_ref()), Some(uid), user.as_ref(), settings)
}

/// The user whom another node names. This may block too.
pub fn named_caller(name: Name, settings: &Settings) -> Caller {
    let user = User::from_name(&name).ok().flatten();
    // A job of user "0" would run as root.
    let uid = user.as_ref().map(|user| user.uid).or(name.parse().ok().map(Uid::from_raw));
    caller(name, uid, user.as_ref(), settings)
}

fn caller(name: Name, uid: Option<Uid>, user: Option<&User>, settings: &Settings) -> Caller {
    let powerful = uid.is_some_and(|uid| uid.is_root() || uid == Uid::effective());
    let groups = user.filter(|_| settings.names_groups()).map(groups_of).unwrap_or_default();
    Caller { admin: powerful || settings.admins.contains(&name), user: name, groups }
}

fn groups_of(user: &User) -> Vec<Name> {
    let ids =
        CString::new(user.name.as_str()).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
    let name = |id| Some(Group::from_gid(id).ok()??.name.as_str().into());
    ids.into_iter().flatten().filter_map(name).collect()
}
