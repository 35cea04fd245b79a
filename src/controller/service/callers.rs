//! Who may make which call.

use tonic::metadata::MetadataMap;
use tonic::{Code, Extensions, Request, Status};

use super::Service;
use super::directory::Who;
use crate::model::{Caller, Name};
use crate::rpc::{CALLER_HEADER, Fingerprint, Peer};
use crate::store::Member;

pub(super) fn peer(extensions: &Extensions) -> Peer {
    extensions.get().copied().unwrap_or(Peer::Stranger)
}

fn stranger() -> Status {
    Status::unauthenticated("this call needs a node's certificate: join with ttagent --token")
}

pub(super) fn no_strangers(request: Request<()>) -> Result<Request<()>, Status> {
    if matches!(peer(request.extensions()), Peer::Stranger) { Err(stranger()) } else { Ok(request) }
}

fn admin(caller: Caller, deed: &str) -> Result<Caller, Status> {
    match caller {
        Caller { admin: true, .. } => Ok(caller),
        Caller { user, .. } => Err(Status::permission_denied(format!(
            "only an administrator can {deed}: ask one to do it, or to add {user} to scheduler.admins"
        ))),
    }
}

impl Service {
    async fn member(&self, key: Fingerprint) -> Result<Member, Status> {
        Ok(self.controller.read(move |controller| controller.membership.member(key)).await?)
    }

    /// Who is said to call, and why that is not believed, if it is not.
    async fn claim(
        &self,
        peer: Peer,
        headers: &MetadataMap,
    ) -> Result<(Caller, Option<Status>), Status> {
        let member = match peer {
            Peer::Local(uid) => {
                return Ok((self.directory.look_up(Who::Local(uid)).await?, None));
            }
            Peer::Certified(key) => Some(self.member(key).await?),
            Peer::Standby => None,
            Peer::Stranger => return Err(stranger()),
        };
        let named = headers
            .get_bin(CALLER_HEADER)
            .and_then(|name| String::from_utf8(name.to_bytes().ok()?.into()).ok());
        let name: Name = named
            .ok_or_else(|| {
                Status::unauthenticated("the call names no user: use the agent's socket")
            })?
            .parse()?;
        let caller = self.directory.look_up(Who::Named(name)).await?;
        // A standby could write the store itself, so it may vouch for anyone.
        let Some(Member { node, only_user, .. }) = member else { return Ok((caller, None)) };
        let user = &caller.user;
        let trusted = self.directory.settings().trusted_nodes.contains(&node);
        let doubt = match only_user {
            Some(only) if only != *user => Some(format!(
                "the agent of {node} is not root, and speaks only for {only}: use another node"
            )),
            _ if caller.admin && !trusted => Some(format!(
                "{user} is an administrator, and node {node} may not vouch for one: use the \
                 controller's machine, or add {node} to scheduler.trusted_nodes"
            )),
            _ => None,
        };
        Ok((caller, doubt.map(Status::permission_denied)))
    }

    /// Returns who is calling, and the message.
    pub(super) async fn authenticate<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let (headers, extensions, message) = request.into_parts();
        match self.claim(peer(&extensions), &headers).await? {
            (caller, None) => Ok((caller, message)),
            (_, Some(doubt)) => Err(doubt),
        }
    }

    /// For what every user may see. Someone who cannot be vouched for, or looked up just now, sees it as
    /// nobody.
    pub(super) async fn authenticate_reader<T>(
        &self,
        request: Request<T>,
    ) -> Result<(Caller, T), Status> {
        let (headers, extensions, message) = request.into_parts();
        match self.claim(peer(&extensions), &headers).await {
            Ok((caller, None)) => Ok((caller, message)),
            Err(refusal) if refusal.code() != Code::Aborted => Err(refusal),
            _ => Ok((Caller::nobody(), message)),
        }
    }

    pub(super) async fn authenticate_admin<T>(
        &self,
        request: Request<T>,
        deed: &str,
    ) -> Result<(Caller, T), Status> {
        let (caller, message) = self.authenticate(request).await?;
        Ok((admin(caller, deed)?, message))
    }

    /// Also returns the node that calls, unless it is an administrator's agent on this machine.
    pub(super) async fn authenticate_agent<T>(
        &self,
        request: Request<T>,
    ) -> Result<(Option<Member>, T), Status> {
        match peer(request.extensions()) {
            Peer::Certified(key) => Ok((Some(self.member(key).await?), request.into_inner())),
            _ => Ok((None, self.authenticate_admin(request, "run an agent").await?.1)),
        }
    }
}
