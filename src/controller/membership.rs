//! Machines joining over TLS, and the list of those that have.

use std::collections::BTreeMap;

use super::Roster;
use crate::executor::agents::NodeRegistry;
use crate::model::{Millis, Name, Time, one_host};
use crate::rpc::{Authority, CallError, Fingerprint, proto};
use crate::store::{Member, Store};

const MAX_TOKEN_LIFE: Millis = Millis::hours(7 * 24);

/// Where the controller listens for other machines, and the authority that admits them.
pub struct JoinEndpoint {
    pub authority: Authority,
    /// As agents should dial it.
    pub address: String,
    /// The other controllers, if there are any. Agents should dial those too.
    pub roster: Option<Roster>,
}

/// The machines that have joined, by the key in their certificates.
#[derive(Default)]
pub struct Membership {
    join_endpoint: Option<JoinEndpoint>,
    members: BTreeMap<Fingerprint, Member>,
    keys: BTreeMap<Name, Fingerprint>,
}

/// Tokens and certificates go by the date, as the other machine will read them.
fn today() -> Time {
    jiff::Timestamp::now().into()
}

impl JoinEndpoint {
    pub fn token(&self, valid: Millis) -> proto::CreateTokenReply {
        proto::CreateTokenReply {
            token: self.authority.token(today() + valid).to_string(),
            address: self.roster.as_ref().map_or_else(|| self.address.clone(), Roster::addresses),
        }
    }
}

impl Membership {
    pub fn new(join_endpoint: Option<JoinEndpoint>, store: &Store) -> Self {
        let members = store.members();
        Self {
            join_endpoint,
            keys: members.iter().map(|member| (member.node.clone(), member.key)).collect(),
            members: members.into_iter().map(|member| (member.key, member)).collect(),
        }
    }

    fn join_endpoint(&self) -> Result<&JoinEndpoint, CallError> {
        let why = "this controller takes no other machines: start it with --listen, as in --listen 0.0.0.0:7717";
        self.join_endpoint.as_ref().ok_or_else(|| CallError::failed_precondition(why))
    }

    pub fn member(&self, key: Fingerprint) -> Result<Member, CallError> {
        let why = "this node has been removed from the cluster: join again with a new --token";
        self.members.get(&key).cloned().ok_or_else(|| CallError::permission_denied(why))
    }

    /// The node's certificate is refused from now on.
    pub fn remove(&mut self, node: &Name, store: &mut Store) {
        if let Some(key) = self.keys.remove(node) {
            self.members.remove(&key);
        }
        store.remove_member(node);
    }

    pub fn named(&self, node: &Name) -> Option<&Member> {
        self.members.get(self.keys.get(node)?)
    }

    pub fn token(&self, valid: Millis) -> Result<proto::CreateTokenReply, CallError> {
        if valid > MAX_TOKEN_LIFE {
            return Err(CallError::invalid_argument(format!(
                "a token lasts at most {MAX_TOKEN_LIFE}: ask for less"
            )));
        }
        Ok(self.join_endpoint()?.token(valid))
    }

    /// `key` is that of the caller's present certificate, if it has one.
    pub fn join(
        &mut self,
        request: proto::JoinRequest,
        key: Option<Fingerprint>,
        registry: Option<&NodeRegistry>,
        store: &mut Store,
    ) -> Result<proto::JoinReply, CallError> {
        let authority = &self.join_endpoint()?.authority;
        let node = one_host(&request.node)?;
        // A member renews its certificate by showing the old one, and needs no token.
        let renewing = match key.filter(|_| request.token.is_empty()) {
            Some(key) => Some(self.member(key)?),
            None => {
                authority.check(&request.token.parse()?, today())?;
                None
            }
        };
        if let Some(registry) = registry
            && renewing.is_none()
            && !request.submit_only
            && registry.admit(&node).is_none()
        {
            return Err(CallError::failed_precondition(registry.refusal(&node)));
        }
        let (certificate, key) = authority.certify(&node, &request.public_key, today())?;
        let only_user = request.only_user.as_deref().map(str::parse).transpose()?;
        if let Some(earlier) = renewing.as_ref().or(self.members.get(&key))
            && (earlier.node != node || earlier.key != key)
        {
            return Err(CallError::permission_denied(format!(
                "this agent joined as node {}: use that --name, or another --state-dir",
                earlier.node
            )));
        }
        if self.named(&node).is_some_and(|other| other.key != key) {
            return Err(CallError::already_exists(format!(
                "another machine has joined as node {node}: choose another --name, or run \
                 `ttctl remove {node}` first"
            )));
        }
        if renewing.is_none() {
            tracing::info!("node {node} has joined");
            self.keys.insert(node.clone(), key);
            let member = Member { node, key, only_user };
            store.put_member(&member);
            self.members.insert(key, member);
        }
        Ok(proto::JoinReply { certificate })
    }
}
