//! Who is calling. The kernel says, so a request cannot lie about it.

use std::ffi::CString;

use nix::unistd::{Group, Uid, User, getgrouplist};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Extensions, Status};

use crate::model::{Caller, Name, Settings};

/// A user with no entry in the user database goes by their number.
pub fn user_name(uid: Uid) -> Name {
    name_of(uid, User::from_uid(uid).ok().flatten().as_ref())
}

fn name_of(uid: Uid, user: Option<&User>) -> Name {
    user.map_or_else(|| uid.to_string().as_str().into(), |user| user.name.as_str().into())
}

/// The process at the other end of the request's socket.
pub async fn caller(request: &Extensions, settings: &Settings) -> Result<Caller, Status> {
    let peer = request.get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
    let peer = peer.ok_or_else(|| {
        Status::unauthenticated("cannot tell who you are: connect through the controller's socket")
    })?;
    let (uid, with_groups) = (Uid::from_raw(peer.uid()), settings.names_groups());
    // The user database may be on the network.
    let (user, groups) = tokio::task::spawn_blocking(move || {
        let user = User::from_uid(uid).ok().flatten();
        let groups = user.as_ref().filter(|_| with_groups).map(groups_of);
        (name_of(uid, user.as_ref()), groups.unwrap_or_default())
    })
    .await
    .map_err(|_| Status::unavailable("the controller is stopping"))?;
    let admin = uid.is_root() || uid == Uid::effective() || settings.admins.contains(&user);
    Ok(Caller { user, groups, admin })
}

fn groups_of(user: &User) -> Vec<Name> {
    let ids =
        CString::new(user.name.as_str()).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
    let name = |id| Some(Group::from_gid(id).ok()??.name.as_str().into());
    ids.into_iter().flatten().filter_map(name).collect()
}
