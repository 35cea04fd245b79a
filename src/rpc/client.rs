//! The one client, which every command uses.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Response, Status, Streaming};

use super::dial;
use super::proto::{self, frame::Frame, scheduler_client::SchedulerClient};
use crate::config::{paths, shown};
use crate::model::{JobRef, Millis, printable};

/// How long a request that is safe to repeat waits for a controller that went away under it.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_millis(100);
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "no controller is running at {0}: start one with `ttccd`, or name its socket with \
         --server or TTCC_SERVER"
    )]
    NoController(String),
    #[error(
        "{0} is a network address, and ttctl uses only sockets: run `ttagent --submit-only` on this machine"
    )]
    NotASocket(String),
    #[error(
        "cannot connect to {0}: {1}; check --server and TTCC_SERVER, and the socket's permissions"
    )]
    Unreachable(String, io::Error),
    #[error(
        "the controller behind {0} went away before it answered: see that `ttccd` runs, then check `ttctl queue --all`"
    )]
    Interrupted(String),
    #[error("the connection to the job's node broke: check `ttctl nodes`")]
    Broken,
    #[error("{0}")]
    Refused(String),
}

type Stub = SchedulerClient<Channel>;

#[derive(Clone)]
pub struct Client {
    stub: Stub,
    socket: PathBuf,
}

pub struct Tunnel {
    pub to_job: mpsc::Sender<proto::Frame>,
    pub from_job: Streaming<proto::Frame>,
}

/// Whether the status comes from the connection, and not from the controller.
fn is_interruption(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal)
}

async fn open(socket: &Path) -> io::Result<Stub> {
    let channel = dial(UnixStream::connect(socket).await?).await?;
    Ok(SchedulerClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))
}

impl Client {
    /// Connects to `socket`, or else to the first of the default sockets that answers.
    pub async fn connect(socket: Option<&Path>) -> Result<Self, ClientError> {
        let sockets = socket.map_or_else(paths::sockets, |socket| vec![socket.into()]);
        for socket in &sockets {
            match open(socket).await {
                Ok(stub) => return Ok(Self { stub, socket: socket.clone() }),
                Err(why)
                    if matches!(
                        why.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                    ) => {}
                Err(why) => return Err(ClientError::Unreachable(shown(socket), why)),
            }
        }
        let tried: Vec<_> = sockets.iter().map(|socket| shown(socket)).collect();
        let port = tried[0].rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        if port.is_some() && !tried[0].contains('/') {
            return Err(ClientError::NotASocket(tried[0].clone()));
        }
        Err(ClientError::NoController(tried.join(" or ")))
    }

    pub async fn submit(
        &mut self,
        mut request: proto::SubmitRequest,
    ) -> Result<proto::SubmitReply, ClientError> {
        // Tokens that rise with time are stored side by side.
        request.token = uuid::Uuid::now_v7().into();
        self.repeat(async |stub| stub.submit(request.clone()).await).await
    }

    pub async fn job(&mut self, id: JobRef) -> Result<proto::JobReply, ClientError> {
        self.repeat(async |stub| stub.get_job(proto::GetJobRequest { id: id.to_string() }).await)
            .await
    }

    /// Absent if there is no such job.
    pub async fn find(&mut self, id: JobRef) -> Result<Option<proto::JobReply>, ClientError> {
        let ask = async |stub: &mut Stub| match stub
            .get_job(proto::GetJobRequest { id: id.to_string() })
            .await
        {
            Err(status) if status.code() == Code::NotFound => Ok(Response::new(None)),
            reply => reply.map(|reply| reply.map(Some)),
        };
        self.repeat(ask).await
    }

    pub async fn explain(
        &mut self,
        subject: proto::explain_request::Subject,
    ) -> Result<proto::Explanation, ClientError> {
        let request = proto::ExplainRequest { subject: Some(subject) };
        self.repeat(async |stub| stub.explain(request.clone()).await).await
    }

    pub async fn reserve(
        &mut self,
        request: proto::ReserveRequest,
    ) -> Result<proto::ReserveReply, ClientError> {
        let reply = self.stub.reserve(request).await;
        self.answer(reply)
    }

    pub async fn cancel_reservation(&mut self, name: &str) -> Result<(), ClientError> {
        let reply = self
            .stub
            .cancel_reservation(proto::CancelReservationRequest { name: name.into() })
            .await;
        self.answer(reply).map(drop)
    }

    pub async fn reservations(&mut self) -> Result<proto::Reservations, ClientError> {
        self.repeat(async |stub| stub.list_reservations(proto::ListReservationsRequest {}).await)
            .await
    }

    pub async fn config(&mut self) -> Result<proto::Config, ClientError> {
        self.repeat(async |stub| stub.get_config(proto::GetConfigRequest {}).await).await
    }

    pub async fn shares(&mut self) -> Result<proto::Shares, ClientError> {
        self.repeat(async |stub| stub.get_shares(proto::GetSharesRequest {}).await).await
    }

    pub async fn signal(
        &mut self,
        id: JobRef,
        signal: i32,
        reach: proto::Reach,
    ) -> Result<(), ClientError> {
        let request = proto::SignalJobRequest { id: id.to_string(), signal, reach: reach.into() };
        let reply = self.stub.signal_job(request).await;
        self.answer(reply).map(drop)
    }

    /// The job, once it has ended.
    pub async fn wait(&mut self, id: JobRef) -> Result<proto::JobReply, ClientError> {
        self.repeat(async |stub| stub.wait_job(proto::GetJobRequest { id: id.to_string() }).await)
            .await
    }

    pub async fn control(&mut self, id: JobRef, action: proto::Action) -> Result<(), ClientError> {
        let request = proto::ControlJobRequest { id: id.to_string(), action: action.into() };
        let reply = self.stub.control_job(request).await;
        self.answer(reply).map(drop)
    }

    pub async fn update(&mut self, request: proto::UpdateJobRequest) -> Result<(), ClientError> {
        self.repeat(async |stub| stub.update_job(request.clone()).await).await.map(drop)
    }

    pub async fn control_node(
        &mut self,
        request: proto::ControlNodeRequest,
    ) -> Result<(), ClientError> {
        let reply = self.stub.control_node(request).await;
        self.answer(reply).map(drop)
    }

    pub async fn token(&mut self, valid: Millis) -> Result<proto::CreateTokenReply, ClientError> {
        let reply = self.stub.create_token(proto::CreateTokenRequest { valid_ms: valid.0 }).await;
        self.answer(reply)
    }

    pub async fn backup(&mut self) -> Result<Streaming<proto::Frame>, ClientError> {
        let reply = self.stub.backup(proto::BackupRequest {}).await;
        self.answer(reply)
    }

    /// Opens a connection to a job on its node.
    pub async fn connect_to(
        &mut self,
        id: JobRef,
        what: proto::target::What,
    ) -> Result<Tunnel, ClientError> {
        self.connect_on(id, 0, what).await
    }

    /// The same, on the node at that place among its leases.
    pub async fn connect_on(
        &mut self,
        id: JobRef,
        node: u32,
        what: proto::target::What,
    ) -> Result<Tunnel, ClientError> {
        let target = proto::Target { id: id.to_string(), what: Some(what), node };
        let (to_job, frames) = mpsc::channel(4);
        _ = to_job.try_send(Frame::Target(target).into());
        let reply = self.stub.connect(ReceiverStream::new(frames)).await;
        Ok(Tunnel { to_job, from_job: self.answer(reply)? })
    }

    /// The next frame of a stream that is not over until its exit status has come.
    pub async fn frame(&self, stream: &mut Streaming<proto::Frame>) -> Result<Frame, ClientError> {
        loop {
            match stream.message().await.map_err(|status| self.error(&status))? {
                Some(proto::Frame { frame: Some(Frame::Failure(why)) }) => {
                    return Err(ClientError::Refused(printable(&why).into()));
                }
                Some(proto::Frame { frame: Some(frame) }) => return Ok(frame),
                Some(_) => {}
                None => return Err(ClientError::Broken),
            }
        }
    }

    pub async fn jobs(&mut self, all: bool) -> Result<proto::JobPage, ClientError> {
        self.some_jobs(proto::ListJobsRequest { all, ..Default::default() }).await
    }

    pub async fn some_jobs(
        &mut self,
        which: proto::ListJobsRequest,
    ) -> Result<proto::JobPage, ClientError> {
        let reply = self.stub.list_jobs(which).await;
        let pages = self.collect(reply).await?;
        let clock = pages.last().and_then(|page| page.clock);
        Ok(proto::JobPage { jobs: pages.into_iter().flat_map(|page| page.jobs).collect(), clock })
    }

    pub async fn each_page(
        &mut self,
        which: proto::ListJobsRequest,
        mut visit: impl FnMut(proto::JobPage),
    ) -> Result<(), ClientError> {
        let reply = self.stub.list_jobs(which).await;
        let mut pages = self.answer(reply)?;
        while let Some(page) = pages.message().await.map_err(|status| self.error(&status))? {
            visit(page);
        }
        Ok(())
    }

    pub async fn nodes(&mut self) -> Result<Vec<proto::Node>, ClientError> {
        let reply = self.stub.list_nodes(proto::ListNodesRequest {}).await;
        Ok(self.collect(reply).await?.into_iter().flat_map(|page| page.nodes).collect())
    }

    pub async fn advance_clock(&mut self, by: Millis) -> Result<proto::Clock, ClientError> {
        let reply = self.stub.advance_clock(proto::AdvanceClockRequest { by_ms: by.0 }).await;
        Ok(self.answer(reply)?.clock.unwrap_or_default())
    }

    /// Makes a call that is safe to repeat, across restarts of the controller.
    async fn repeat<T>(
        &mut self,
        mut call: impl AsyncFnMut(&mut Stub) -> Result<Response<T>, Status>,
    ) -> Result<T, ClientError> {
        let mut give_up = None;
        loop {
            let began = Instant::now();
            let reply = call(&mut self.stub).await;
            if !reply.as_ref().is_err_and(is_interruption) {
                return self.answer(reply);
            }
            // A call that stood for a while had a controller, and a new outage gets new patience.
            give_up = give_up.filter(|_| began.elapsed() < Duration::from_secs(1));
            if Instant::now() > *give_up.get_or_insert_with(|| Instant::now() + PATIENCE) {
                return self.answer(reply);
            }
            tokio::time::sleep(RETRY_EVERY).await;
            if let Ok(stub) = open(&self.socket).await {
                self.stub = stub;
            }
        }
    }

    async fn collect<T>(
        &self,
        reply: Result<Response<Streaming<T>>, Status>,
    ) -> Result<Vec<T>, ClientError> {
        let (mut stream, mut pages) = (self.answer(reply)?, Vec::new());
        while let Some(page) = stream.message().await.map_err(|status| self.error(&status))? {
            pages.push(page);
        }
        Ok(pages)
    }

    fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T, ClientError> {
        reply.map(Response::into_inner).map_err(|status| self.error(&status))
    }

    fn error(&self, status: &Status) -> ClientError {
        match is_interruption(status) {
            true => ClientError::Interrupted(shown(&self.socket)),
            false => ClientError::Refused(printable(status.message()).into()),
        }
    }
}
