//! The calls that make sense only when agents run the jobs: attaching, reporting, and opening a tunnel.

use std::any::Any;

use uuid::Uuid;

use super::Controller;
use crate::engine::{Engine, query};
use crate::executor::Deed;
use crate::executor::agents::{AgentLink, Agents, StreamId, job_files};
use crate::model::{Caller, JobRef};
use crate::rpc::proto::controller_message::Message as Order;
use crate::rpc::proto::{open, target};
use crate::rpc::{CallError, Fingerprint, proto};
use crate::store::{Member, Store};

impl Controller {
    /// Does nothing, and returns nothing, if the executor is of another kind.
    pub(super) fn with_agents<T>(
        &mut self,
        work: impl FnOnce(&mut Agents, &mut Engine, &mut Store) -> T,
    ) -> Option<T> {
        let executor: &mut dyn Any = self.executor.as_mut();
        Some(work(executor.downcast_mut()?, &mut self.engine, &mut self.store))
    }

    /// `key` is that of the caller's present certificate, if it has one.
    pub(super) fn join(
        &mut self,
        request: proto::JoinRequest,
        key: Option<Fingerprint>,
    ) -> Result<proto::JoinReply, CallError> {
        let executor: &dyn Any = self.executor.as_ref();
        let registry = executor.downcast_ref().map(Agents::registry);
        self.membership.join(request, key, registry, &mut self.store)
    }

    /// `member` is absent for an agent on the controller's own machine.
    pub(super) fn attach(
        &mut self,
        hello: proto::Hello,
        member: Option<Member>,
        link: AgentLink,
    ) -> Result<StreamId, CallError> {
        self.check_is_ours(Deed::ChangeNode)?;
        // The node may have been removed since its call was let in.
        let member = member.map(|member| self.membership.member(member.key)).transpose()?;
        if let Some(Member { node, .. }) = &member
            && **node != hello.node
        {
            let why = format!("this agent joined as node {node}: use that --name");
            return Err(CallError::permission_denied(why));
        }
        let only_user = member.and_then(|member| member.only_user);
        let attached = self.with_agents(|agents, engine, store| {
            agents.attach(hello, only_user, link, engine, store)
        });
        attached.unwrap_or_else(|| {
            let why = "this controller runs on a virtual clock and takes no agents: use another";
            Err(CallError::failed_precondition(why))
        })
    }

    /// Tells the agent on the job's node at `node_rank` to call back with `ticket`, and serve `what`.
    pub(super) fn invite(
        &mut self,
        caller: &Caller,
        target: JobRef,
        node_rank: u32,
        what: target::What,
        ticket: Uuid,
    ) -> Result<(), CallError> {
        self.check_is_ours(Deed::ReachJob)?;
        let job = query::find_own(&self.engine, caller, target, &self.store)?;
        let refuse = |why: &str| CallError::failed_precondition(format!("job {target} {why}"));
        let executor: &mut dyn Any = self.executor.as_mut();
        let Some((agents, program)) =
            executor.downcast_mut::<Agents>().zip(job.spec.program.as_ref())
        else {
            return Err(refuse("is part of a replay, and has no processes or files"));
        };
        let attempt = job.last_attempt.as_ref();
        let Some(lease) = attempt.and_then(|attempt| attempt.allocation.get(node_rank as usize))
        else {
            return Err(refuse("has not run on a node; for an array, name a task"));
        };
        let what = match what {
            target::What::Log(_) if program.interactive => {
                return Err(refuse("is interactive, and has no output file"));
            }
            target::What::Log(proto::ReadLog { error, offset, wait }) => {
                let files = job_files(&job, program, &self.engine);
                let path = if error { files.error } else { files.output };
                open::What::Read(proto::ReadFile { path, offset, wait })
            }
            target::What::Enter(_) if job.running().is_none() => {
                return Err(refuse("is not running: see `ttctl show`"));
            }
            target::What::Enter(enter) => open::What::Enter(enter),
        };
        if !self.engine.nodes().is_up(lease.node) {
            let name = self.engine.cluster().name(lease.node);
            let why = agents.absence(lease.node);
            return Err(CallError::aborted(format!("node {name} is down: {why}")));
        }
        let open = proto::Open {
            ticket: ticket.into(),
            user: job.spec.user.as_str().into(),
            what: Some(what),
            attempt: Some(job.attempt_id().into()),
        };
        agents.order(lease.node, Order::Open(open));
        Ok(())
    }
}
