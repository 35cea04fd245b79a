//! Nodes joining over TLS, and what administrators do to nodes.

use std::collections::BTreeMap;

use tonic::Status;

use super::agents::set_drained;
use super::{Controller, NodeRegistry, World};
use crate::engine::Observation;
use crate::model::{Caller, Millis, Name, Time, one_host, quoted};
use crate::rpc::proto::{self, NodeAction};
use crate::rpc::{Authority, Fingerprint, short};
use crate::store::{Member, Store};

const MAX_TOKEN_LIFE: Millis = Millis::hours(7 * 24);

/// Where the controller listens for other machines, and the authority that admits them.
pub struct JoinEndpoint {
    pub authority: Authority,
    /// As agents should dial it.
    pub address: String,
}

#[derive(Default)]
pub struct Membership {
    join_endpoint: Option<JoinEndpoint>,
    members: BTreeMap<Fingerprint, Member>,
}

/// Tokens and certificates go by the date, as the other machine will read them.
fn today() -> Time {
    jiff::Timestamp::now().into()
}

impl JoinEndpoint {
    pub fn token(&self, valid: Millis) -> proto::CreateTokenReply {
        proto::CreateTokenReply {
            token: self.authority.token(today() + valid).to_string(),
            address: self.address.clone(),
        }
    }
}

impl Membership {
    pub fn new(join_endpoint: Option<JoinEndpoint>, store: &Store) -> Self {
        Self {
            join_endpoint,
            members: store.members().into_iter().map(|member| (member.key, member)).collect(),
        }
    }

    fn join_endpoint(&self) -> Result<&JoinEndpoint, Status> {
        let why = "this controller takes no other machines: start it with --listen, as in --listen 0.0.0.0:7717";
        self.join_endpoint.as_ref().ok_or_else(|| Status::failed_precondition(why))
    }

    pub fn member(&self, key: Fingerprint) -> Result<Member, Status> {
        let why = "this node has been removed from the cluster: join again with a new --token";
        self.members.get(&key).cloned().ok_or_else(|| Status::permission_denied(why))
    }

    fn named(&self, node: &Name) -> Option<&Member> {
        self.members.values().find(|member| member.node == *node)
    }

    pub fn token(&self, valid: Millis) -> Result<proto::CreateTokenReply, Status> {
        if valid > MAX_TOKEN_LIFE {
            return Err(Status::invalid_argument(format!(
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
    ) -> Result<proto::JoinReply, Status> {
        let (authority, node) = (&self.join_endpoint()?.authority, one_host(&request.node)?);
        let renewing = match key.filter(|_| request.token.is_empty()) {
            Some(key) => Some(self.member(key)?),
            None => authority.check(&request.token.parse()?, today()).map(|()| None)?,
        };
        let must_be_listed = renewing.is_none() && !request.submit_only;
        if let Some(registry) =
            registry.filter(|registry| must_be_listed && registry.admit(&node).is_none())
        {
            return Err(Status::failed_precondition(registry.refusal(&node)));
        }
        let (certificate, key) = authority.certify(&node, &request.public_key, today())?;
        let only_user = request.only_user.as_deref().map(str::parse).transpose()?;
        if let Some(other) = renewing
            .as_ref()
            .or(self.members.get(&key))
            .filter(|old| old.node != node || old.key != key)
        {
            let why = format!(
                "this agent joined as node {}: use that --name, or another --state-dir",
                other.node
            );
            return Err(Status::permission_denied(why));
        } else if self.named(&node).is_some_and(|other| other.key != key) {
            return Err(Status::already_exists(format!(
                "another machine has joined as node {node}: choose another --name, or run `ttctl remove {node}` first"
            )));
        } else if renewing.is_none() {
            tracing::info!("node {node} has joined");
            let member = Member { node, key, only_user };
            store.put_member(&member);
            self.members.insert(key, member);
        }
        Ok(proto::JoinReply { certificate })
    }
}

impl Controller {
    pub(super) fn control_node(
        &mut self,
        admin: &Caller,
        request: &proto::ControlNodeRequest,
    ) -> Result<(), Status> {
        let Self { engine, store, world, membership, .. } = self;
        let name: Name = request.name.parse()?;
        let node =
            engine.cluster().find(&name).filter(|&node| !engine.cluster().node(node).retired);
        let key = membership.named(&name).map(|member| member.key);
        match (request.action(), node, world) {
            (NodeAction::Drain, Some(node), _) => {
                let reason = Some(&*request.reason).filter(|reason| !reason.is_empty());
                let reason = format!("{} (by {})", reason.unwrap_or("drained"), admin.user);
                set_drained(node, Some(short(reason)), engine, store);
            }
            (NodeAction::Resume, Some(node), _) => set_drained(node, None, engine, store),
            (NodeAction::Remove, Some(node), _) if engine.nodes().is_up(node) && key.is_none() => {
                let why = format!(
                    "node {name} has an agent on the controller's machine: stop that first"
                );
                return Err(Status::failed_precondition(why));
            }
            (NodeAction::Remove, Some(node), _)
                if engine.nodes().is_up(node) && engine.jobs_on(node).next().is_some() =>
            {
                let why = format!(
                    "node {name} is running jobs: drain it, and wait for them or cancel them"
                );
                return Err(Status::failed_precondition(why));
            }
            (NodeAction::Remove, _, World::Live(agents)) if node.is_some() || key.is_some() => {
                tracing::info!("node {name} is removed by {}", admin.user);
                key.and_then(|key| membership.members.remove(&key));
                store.remove_member(&name);
                let Some(node) = node else { return Ok(()) };
                if engine.jobs_on(node).next().is_some() {
                    let why =
                        "it was removed with jobs on it, whose processes may live on: end them";
                    set_drained(node, Some(why.into()), engine, store);
                }
                agents.give_up(node, "was removed", engine);
                if agents.registry().declared(&name).is_none() {
                    engine.observe(Observation::NodeRetired(node));
                }
            }
            (NodeAction::Unspecified, ..) => {
                return Err(Status::invalid_argument(
                    "this controller does not know that action: upgrade ttccd",
                ));
            }
            _ => {
                return Err(Status::not_found(format!(
                    "there is no node {}: `ttctl nodes` lists them",
                    quoted(&name)
                )));
            }
        }
        Ok(())
    }
}
