//! The gRPC services. Each handler finds out who calls, checks the message, and hands the rest to
//! the controller's thread.

use std::sync::Arc;

use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use super::mailbox::stopping;
use super::submit::Checked;
use super::{Controller, Handle, World};
use crate::engine::Action;
use crate::model::{Caller, JobId, JobRef, NodeId, Settings, Span};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::proto::agents_server::{Agents, AgentsServer};
use crate::rpc::proto::scheduler_server::{Scheduler, SchedulerServer};
use crate::rpc::{self, MAX_MESSAGE_BYTES, proto};

type Answer<T> = Result<Response<T>, Status>;
type Pages<T> = ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
struct Service {
    controller: Handle,
    settings: Arc<Settings>,
}

/// Serves each connection that arrives, until there can be no more.
pub async fn serve(
    controller: Handle,
    settings: Arc<Settings>,
    connections: mpsc::Receiver<UnixStream>,
) -> Result<(), tonic::transport::Error> {
    let service = Service { controller, settings };
    tonic::transport::Server::builder()
        .add_service(
            SchedulerServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(AgentsServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .serve_with_incoming(ReceiverStream::new(connections).map(Ok::<_, std::io::Error>))
        .await
}

impl Service {
    async fn open<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let (_, extensions, message) = request.into_parts();
        Ok((rpc::caller(&extensions, &self.settings).await?, message))
    }

    async fn open_as_admin<T>(&self, request: Request<T>, deed: &str) -> Result<T, Status> {
        match self.open(request).await? {
            (Caller { admin: true, .. }, message) => Ok(message),
            (Caller { user, .. }, _) => Err(Status::permission_denied(format!(
                "only an administrator can {deed}: ask one, or to add {user} to scheduler.admins"
            ))),
        }
    }

    /// Streams a listing as fast as the client reads it. Scheduling goes on between pages.
    fn pages<Key: Send + 'static, Page: Send + 'static>(
        &self,
        first: Key,
        page: impl Fn(&Controller, Key) -> (Page, Option<Key>) + Clone + Send + 'static,
    ) -> Pages<Page> {
        let (controller, (sender, receiver)) = (self.controller.clone(), mpsc::channel(2));
        tokio::spawn(async move {
            let mut next = Some(first);
            while let Some(key) = next.take().filter(|_| !sender.is_closed()) {
                let page = page.clone();
                let read = controller.read(move |controller| Ok(page(controller, key))).await;
                let read = read.map(|(page, after)| {
                    next = after;
                    page
                });
                _ = sender.send(read).await;
            }
        });
        ReceiverStream::new(receiver)
    }
}

#[tonic::async_trait]
impl Scheduler for Service {
    type ListJobsStream = Pages<proto::JobPage>;
    type ListNodesStream = Pages<proto::NodePage>;

    async fn submit(&self, request: Request<proto::SubmitRequest>) -> Answer<proto::SubmitReply> {
        let (caller, request) = self.open(request).await?;
        let checked = Checked::try_from(request)?;
        self.controller
            .change(move |controller| controller.submit(&caller, checked))
            .await
            .map(Response::new)
    }

    async fn list_jobs(
        &self,
        request: Request<proto::ListJobsRequest>,
    ) -> Answer<Self::ListJobsStream> {
        let (caller, proto::ListJobsRequest { all }) = self.open(request).await?;
        Ok(Response::new(self.pages(JobId::FIRST, move |controller, first| {
            controller.job_page(&caller, first, all)
        })))
    }

    async fn get_job(&self, request: Request<proto::GetJobRequest>) -> Answer<proto::JobReply> {
        let (caller, request) = self.open(request).await?;
        let target = request.id.parse()?;
        self.controller
            .read(move |controller| controller.job_reply(&caller, target))
            .await
            .map(Response::new)
    }

    async fn wait_job(&self, request: Request<proto::GetJobRequest>) -> Answer<proto::JobReply> {
        let (caller, request) = self.open(request).await?;
        let target: JobRef = request.id.parse()?;
        loop {
            let ended =
                self.controller.read(move |controller| Ok(controller.waiters.add(target))).await?;
            ended.await.map_err(|_| stopping())?;
            let caller = caller.clone();
            let reply = self
                .controller
                .read(move |controller| controller.job_reply(&caller, target))
                .await?;
            // It may have been requeued in between.
            if reply.job.as_ref().is_some_and(proto::Job::has_ended) {
                return Ok(Response::new(reply));
            }
        }
    }

    async fn control_job(
        &self,
        request: Request<proto::ControlJobRequest>,
    ) -> Answer<proto::ControlJobReply> {
        let (caller, request) = self.open(request).await?;
        let (action, target) = (Action::try_from(request.action())?, request.id.parse()?);
        let control = move |Controller { engine, store, .. }: &mut Controller| {
            Ok(engine.control(&caller, action, target, store)?)
        };
        self.controller.change(control).await?;
        Ok(Response::new(proto::ControlJobReply {}))
    }

    async fn list_nodes(
        &self,
        request: Request<proto::ListNodesRequest>,
    ) -> Answer<Self::ListNodesStream> {
        self.open(request).await?;
        Ok(Response::new(self.pages(NodeId(0), Controller::node_page)))
    }

    async fn advance_clock(
        &self,
        request: Request<proto::AdvanceClockRequest>,
    ) -> Answer<proto::AdvanceClockReply> {
        let by = Span::checked(self.open_as_admin(request, "advance the clock").await?.by_ms)?;
        let advance = move |controller: &mut Controller| match &mut controller.world {
            World::Virtual { until, .. } => {
                *until = *until + by;
                Ok(proto::Clock { now_ms: until.0, is_virtual: true })
            }
            World::Live { .. } => Err(Status::failed_precondition(
                "this controller runs on the real clock: for one that can be advanced, start \
                 `ttccd --virtual-clock --trace FILE --serve`",
            )),
        };
        let clock = Some(self.controller.change(advance).await?);
        Ok(Response::new(proto::AdvanceClockReply { clock }))
    }
}

#[tonic::async_trait]
impl Agents for Service {
    type AttachStream = UnboundedReceiverStream<Result<proto::ControllerMessage, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<proto::AgentMessage>>,
    ) -> Answer<Self::AttachStream> {
        let mut reports = self.open_as_admin(request, "run an agent").await?;
        let Some(Report::Hello(hello)) = reports.message().await?.and_then(|report| report.message)
        else {
            return Err(Status::invalid_argument("an agent's first message is a Hello: send one"));
        };
        let (controller, (orders, stream)) = (self.controller.clone(), mpsc::unbounded_channel());
        let (accepted, verdict) = tokio::sync::oneshot::channel();
        // A task of its own, so that a node is marked down even if its agent goes in mid-call.
        tokio::spawn(async move {
            let attach = |Controller { engine, store, world, .. }: &mut Controller| match world {
                World::Live { agents, .. } => agents.attach(hello, orders, engine, store),
                World::Virtual { .. } => Err(Status::failed_precondition(
                    "this controller runs on a virtual clock and takes no agents: use another",
                )),
            };
            let link = controller.change(attach).await;
            _ = accepted.send(link.clone());
            let Ok(link) = link else { return };
            while let Ok(Some(report)) = reports.message().await {
                if let Some(Report::Exited(exited)) = report.message {
                    let (attempt, exit) = rpc::read_exited(exited);
                    tell_agents(&controller, move |agents, engine| {
                        agents.exited(link, attempt, exit, engine)
                    });
                }
            }
            tell_agents(&controller, move |agents, engine| agents.detach(link, engine));
        });
        verdict.await.map_err(|_| stopping())??;
        Ok(Response::new(UnboundedReceiverStream::new(stream)))
    }
}

fn tell_agents(
    controller: &Handle,
    tell: impl FnOnce(&mut super::Agents, &mut crate::engine::Engine) + Send + 'static,
) {
    controller.tell(|Controller { engine, world, .. }| {
        if let World::Live { agents, .. } = world {
            tell(agents, engine);
        }
    });
}
