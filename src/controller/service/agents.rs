//! What agents call.

use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::callers::peer;
use super::{Answer, Pages, Service};
use crate::controller::Handle;
use crate::executor::agents::{AgentLink, ReportGate, StreamId};
use crate::rpc::CallError;
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::proto::agents_server::Agents;
use crate::rpc::{Peer, proto};

#[tonic::async_trait]
impl Agents for Service {
    type AttachStream = BoxStream<proto::ControllerMessage>;
    type ServeStream = Pages<proto::Frame>;

    async fn join(&self, request: Request<proto::JoinRequest>) -> Answer<proto::JoinReply> {
        let key =
            if let Peer::Certified(key) = peer(request.extensions()) { Some(key) } else { None };
        let request = request.into_inner();
        let reply = self.controller.change(move |controller| controller.join(request, key)).await?;
        Ok(Response::new(reply))
    }

    async fn attach(
        &self,
        request: Request<Streaming<proto::AgentMessage>>,
    ) -> Answer<Self::AttachStream> {
        let (member, mut reports) = self.authenticate_agent(request).await?;
        let Some(Report::Hello(hello)) = reports.message().await?.and_then(|report| report.message)
        else {
            return Err(Status::invalid_argument("an agent's first message is a Hello: send one"));
        };
        let controller = self.controller.clone();
        let (link, gate, to_agent) = AgentLink::new();
        let (accepted, verdict) = oneshot::channel();
        // A task of its own, so that a node is marked down even if its agent goes in mid-call.
        tokio::spawn(async move {
            let stream =
                controller.change(move |controller| controller.attach(hello, member, link)).await;
            _ = accepted.send(stream.clone());
            if let Ok(stream) = stream {
                relay(&controller, stream, reports, gate).await;
            }
        });
        verdict.await.map_err(|_| CallError::stopping())??;
        Ok(Response::new(Box::pin(ReceiverStream::new(to_agent).map(Ok))))
    }

    async fn serve(&self, request: Request<Streaming<proto::Frame>>) -> Answer<Self::ServeStream> {
        let (_, frames) = self.authenticate_agent(request).await?;
        self.answer_ticket(frames).await.map(Response::new)
    }
}

/// Passes reports on until the stream breaks, or the controller no longer listens to it.
async fn relay(
    controller: &Handle,
    stream: StreamId,
    mut reports: Streaming<proto::AgentMessage>,
    gate: ReportGate,
) {
    while let Ok(Some(message)) = reports.message().await
        && let Some(unread) = gate.admit().await
    {
        let Some(report) = message.message else { continue };
        controller.tell(move |controller| {
            controller
                .with_agents(|agents, engine, store| agents.report(stream, report, engine, store));
            drop(unread);
        });
    }
    controller.tell(move |controller| {
        controller.with_agents(|agents, engine, _| agents.detach(stream, engine));
    });
}
