//! What agents call.

use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::callers::peer;
use super::{Answer, Pages, Service};
use crate::controller::agents::{Link, Orders};
use crate::controller::mailbox::stopping;
use crate::controller::{Controller, Handle, World};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::proto::agents_server::Agents;
use crate::rpc::{Peer, proto};
use crate::store::Member;

#[tonic::async_trait]
impl Agents for Service {
    type AttachStream = UnboundedReceiverStream<Result<proto::ControllerMessage, Status>>;
    type ServeStream = Pages<proto::Frame>;

    async fn join(&self, request: Request<proto::JoinRequest>) -> Answer<proto::JoinReply> {
        let key =
            if let Peer::Certified(key) = peer(request.extensions()) { Some(key) } else { None };
        let request = request.into_inner();
        let join = move |Controller { membership, store, world, .. }: &mut Controller| {
            let registry =
                if let World::Live(agents) = world { Some(agents.registry()) } else { None };
            membership.join(request, key, registry, store)
        };
        self.controller.change(join).await.map(Response::new)
    }

    async fn attach(
        &self,
        request: Request<Streaming<proto::AgentMessage>>,
    ) -> Answer<Self::AttachStream> {
        let (member, mut reports) = self.open_as_agent(request).await?;
        let Some(Report::Hello(hello)) = reports.message().await?.and_then(|report| report.message)
        else {
            return Err(Status::invalid_argument("an agent's first message is a Hello: send one"));
        };
        let (controller, (orders, stream)) = (self.controller.clone(), mpsc::unbounded_channel());
        let (accepted, verdict) = oneshot::channel();
        // A task of its own, so that a node is marked down even if its agent goes in mid-call.
        tokio::spawn(async move {
            let weak = orders.downgrade();
            let link =
                controller.change(move |controller| controller.attach(hello, member, orders)).await;
            _ = accepted.send(link.clone());
            if let Ok(link) = link {
                relay(&controller, link, reports, || weak.strong_count() > 0).await;
            }
        });
        verdict.await.map_err(|_| stopping())??;
        Ok(Response::new(UnboundedReceiverStream::new(stream)))
    }

    async fn serve(&self, request: Request<Streaming<proto::Frame>>) -> Answer<Self::ServeStream> {
        let (_, frames) = self.open_as_agent(request).await?;
        self.answer_ticket(frames).await.map(Response::new)
    }
}

/// Passes reports on until the stream breaks, or the controller no longer `listens` to it.
async fn relay(
    controller: &Handle,
    link: Link,
    mut reports: Streaming<proto::AgentMessage>,
    listens: impl Fn() -> bool,
) {
    while let Ok(Some(message)) = reports.message().await
        && listens()
    {
        let Some(report) = message.message else { continue };
        controller.tell(move |Controller { engine, store, world, .. }| {
            if let World::Live(agents) = world {
                agents.report(link, report, engine, store);
            }
        });
    }
    controller.tell(move |Controller { engine, world, .. }| {
        if let World::Live(agents) = world {
            agents.detach(link, engine);
        }
    });
}

impl Controller {
    fn attach(
        &mut self,
        hello: proto::Hello,
        member: Option<Member>,
        orders: Orders,
    ) -> Result<Link, Status> {
        // It may have been removed since it was let in.
        let member = member.map(|member| self.membership.member(member.key)).transpose()?;
        if let Some(Member { node, .. }) =
            member.as_ref().filter(|member| *member.node != hello.node)
        {
            return Err(Status::permission_denied(format!(
                "this agent joined as node {node}: use that --name"
            )));
        }
        let World::Live(agents) = &mut self.world else {
            return Err(Status::failed_precondition(
                "this controller runs on a virtual clock and takes no agents: use another",
            ));
        };
        agents.attach(
            hello,
            member.and_then(|member| member.only_user),
            orders,
            &mut self.engine,
            &mut self.store,
        )
    }
}
