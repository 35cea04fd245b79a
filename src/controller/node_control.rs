//! What administrators do to nodes: drain, resume and remove.

use super::Controller;
use crate::engine::Observation;
use crate::executor::Deed;
use crate::executor::agents::set_drained;
use crate::model::{Caller, Name, NodeId, quoted};
use crate::rpc::proto::{self, NodeAction};
use crate::rpc::{CallError, short};
use crate::store::NodeStatus;

impl Controller {
    pub(super) fn control_node(
        &mut self,
        admin: &Caller,
        request: &proto::ControlNodeRequest,
    ) -> Result<(), CallError> {
        self.check_is_ours(Deed::ChangeNode)?;
        let name: Name = request.name.parse()?;
        let cluster = self.engine.cluster();
        let node = cluster.find(&name).filter(|&node| !cluster.node(node).retired);
        let drain_reason = match request.action() {
            NodeAction::Drain => {
                let reason = if request.reason.is_empty() { "drained" } else { &request.reason };
                Some(short(format!("{reason} (by {})", admin.user)))
            }
            NodeAction::Resume => None,
            NodeAction::Remove => return self.remove_node(admin, &name, node),
            NodeAction::Unspecified => {
                let why = "this controller does not know that action: upgrade ttccd";
                return Err(CallError::invalid_argument(why));
            }
        };
        let node = node.ok_or_else(|| unknown_node(&name))?;
        let drained_by = drain_reason.is_some().then(|| admin.user.clone());
        set_drained(node, drain_reason, &mut self.engine, &mut self.store);
        self.store
            .put_node_status(node, &NodeStatus { drained_by, ..self.store.node_status(node) });
        Ok(())
    }

    /// `node` is absent for a machine that joined only to submit jobs.
    fn remove_node(
        &mut self,
        admin: &Caller,
        name: &Name,
        node: Option<NodeId>,
    ) -> Result<(), CallError> {
        let has_joined = self.membership.named(name).is_some();
        let has_jobs = node.is_some_and(|node| self.engine.jobs_on(node).next().is_some());
        let is_up = node.is_some_and(|node| self.engine.nodes().is_up(node));
        if node.is_none() && !has_joined {
            return Err(unknown_node(name));
        }
        if is_up && !has_joined {
            return Err(CallError::failed_precondition(format!(
                "node {name} has an agent on the controller's machine: stop that first"
            )));
        }
        if is_up && has_jobs {
            return Err(CallError::failed_precondition(format!(
                "node {name} is running jobs: drain it, and wait for them or cancel them"
            )));
        }

        tracing::info!("node {name} is removed by {}", admin.user);
        self.membership.remove(name, &mut self.store);
        let Some(node) = node else { return Ok(()) };
        self.with_agents(|agents, engine, store| {
            if has_jobs {
                let why = "it was removed with jobs on it, whose processes may live on: end them";
                set_drained(node, Some(why.into()), engine, store);
            }
            agents.give_up(node, "was removed", engine);
            if agents.registry().declared(name).is_none() {
                engine.observe(Observation::NodeRetired(node));
            }
        });
        Ok(())
    }
}

fn unknown_node(name: &Name) -> CallError {
    CallError::not_found(format!("there is no node {}: `ttctl nodes` lists them", quoted(name)))
}
