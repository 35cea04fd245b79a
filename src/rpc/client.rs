//! The one client, which every command uses.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Response, Status, Streaming};

use super::leader::found_no_leader;
use super::proto::failover_client::FailoverClient;
use super::proto::{self, frame::Frame, scheduler_client::SchedulerClient};
use super::{MAX_JOBS_WITH_STEPS, dial};
use crate::config::{paths, shown};
use crate::model::{Invalid, JobRef, Millis, StepId, printable};

/// How long a request that is safe to repeat waits for a controller that went away under it.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a call waits for its answer, unless `TTCC_TIMEOUT` says otherwise.
const DEADLINE: Duration = Duration::from_secs(30);
/// The same where giving up would cost a job's work, and for the calls that have much to do.
const LONG_DEADLINE: Duration = Duration::from_secs(15 * 60);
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
    #[error(
        "no controller leads the cluster just now: {0}. Running jobs go on. Try again later, and check \
         `ttctl queue` before you repeat a submission"
    )]
    NoLeader(String),
    #[error(
        "the controller behind {0} has not answered in {1}, and may yet do what was asked: see that \
         `ttccd` is not stopped or stuck, or wait longer with TTCC_TIMEOUT=5m"
    )]
    NoAnswer(String, Millis),
    #[error("TTCC_TIMEOUT: {0}")]
    BadTimeout(Invalid),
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
    deadline: Duration,
    long_deadline: Duration,
}

pub struct Tunnel {
    pub to_job: mpsc::Sender<proto::Frame>,
    pub from_job: Streaming<proto::Frame>,
}

/// Whether the status comes from the connection, and not from the controller.
fn is_interruption(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal)
}

fn job_request(id: JobRef) -> proto::GetJobRequest {
    proto::GetJobRequest { id: id.to_string(), ..Default::default() }
}

fn deadline_from_environment() -> Result<Option<Duration>, ClientError> {
    let Ok(text) = std::env::var("TTCC_TIMEOUT") else { return Ok(None) };
    let deadline = Millis::parse_in(&text, Millis::secs(1)).map_err(ClientError::BadTimeout)?;
    Ok(Some(deadline.into()))
}

async fn open(socket: &Path) -> io::Result<Stub> {
    let channel = dial(UnixStream::connect(socket).await?).await?;
    Ok(SchedulerClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))
}

/// A listing that is being received. The controller sends it no faster than it is read.
pub struct JobPages {
    client: Client,
    pages: Streaming<proto::JobPage>,
}

impl JobPages {
    pub async fn next(&mut self) -> Result<Option<proto::JobPage>, ClientError> {
        self.client.next_page(&mut self.pages).await
    }
}

impl Client {
    /// Connects to `socket`, or else to the first of the default sockets that answers.
    pub async fn connect(socket: Option<&Path>) -> Result<Self, ClientError> {
        let sockets = socket.map_or_else(paths::sockets, |socket| vec![socket.into()]);
        let chosen = deadline_from_environment()?;
        let in_job = std::env::var_os("TTCC_JOB_ID").is_some();
        let deadline = chosen.unwrap_or(if in_job { LONG_DEADLINE } else { DEADLINE });
        let long_deadline = chosen.unwrap_or(LONG_DEADLINE);
        for socket in &sockets {
            match open(socket).await {
                Ok(stub) => {
                    return Ok(Self { stub, socket: socket.clone(), deadline, long_deadline });
                }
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
        self.repeat(async |stub| stub.get_job(job_request(id)).await).await
    }

    /// Absent if there is no such job.
    pub async fn find(&mut self, id: JobRef) -> Result<Option<proto::JobReply>, ClientError> {
        self.find_by(job_request(id)).await
    }

    pub async fn find_by(
        &mut self,
        request: proto::GetJobRequest,
    ) -> Result<Option<proto::JobReply>, ClientError> {
        let ask = async |stub: &mut Stub| match stub.get_job(request.clone()).await {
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
        self.once(async |stub| stub.reserve(request).await).await
    }

    pub async fn cancel_reservation(&mut self, name: &str) -> Result<(), ClientError> {
        self.once(async |stub| {
            stub.cancel_reservation(proto::CancelReservationRequest { name: name.into() }).await
        })
        .await
        .map(drop)
    }

    pub async fn reservations(&mut self) -> Result<proto::Reservations, ClientError> {
        self.repeat(async |stub| stub.list_reservations(proto::ListReservationsRequest {}).await)
            .await
    }

    pub async fn config(&mut self) -> Result<proto::Config, ClientError> {
        self.repeat(async |stub| stub.get_config(proto::GetConfigRequest {}).await).await
    }

    pub async fn controllers(&mut self) -> Result<proto::Controllers, ClientError> {
        let socket = self.socket.clone();
        self.once(async |_| {
            let channel = dial(UnixStream::connect(socket).await?).await?;
            FailoverClient::new(channel).list_controllers(proto::ListControllersRequest {}).await
        })
        .await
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
        self.once(async |stub| stub.signal_job(request).await).await.map(drop)
    }

    /// Returns the step's number.
    pub async fn start_step(
        &mut self,
        request: &proto::StartStepRequest,
    ) -> Result<proto::StartStepReply, ClientError> {
        self.repeat(async |stub| stub.start_step(request.clone()).await).await
    }

    pub async fn end_step(
        &mut self,
        step: StepId,
        result: proto::StepResult,
    ) -> Result<(), ClientError> {
        let request = proto::EndStepRequest {
            attempt: Some(step.attempt.into()),
            number: step.number,
            result: Some(result),
        };
        self.repeat(async |stub| stub.end_step(request).await).await.map(drop)
    }

    pub async fn signal_step(
        &mut self,
        id: JobRef,
        number: u32,
        signal: i32,
    ) -> Result<(), ClientError> {
        let request = proto::SignalStepRequest { id: id.to_string(), number, signal };
        self.once(async |stub| stub.signal_step(request).await).await.map(drop)
    }

    /// The steps and the earlier attempts of the jobs with these numbers.
    pub async fn steps(&mut self, jobs: &[u64]) -> Result<proto::StepPage, ClientError> {
        let mut all = proto::StepPage::default();
        for some in jobs.chunks(MAX_JOBS_WITH_STEPS) {
            let request = proto::ListStepsRequest { jobs: some.into() };
            let mut pages = self.once(async |stub| stub.list_steps(request).await).await?;
            while let Some(page) = self.next_page(&mut pages).await? {
                all.steps.extend(page.steps);
                all.past_attempts.extend(page.past_attempts);
            }
        }
        Ok(all)
    }

    /// Dials the controller again, after a connection has broken.
    pub async fn reconnect(&mut self) {
        if let Ok(stub) = open(&self.socket).await {
            self.stub = stub;
        }
    }

    /// The job, once it has ended.
    pub async fn wait(&mut self, id: JobRef) -> Result<proto::JobReply, ClientError> {
        // The wait itself may take days, so it is another call that shows the controller to be alive.
        let mut prober = self.patient();
        let probe = async {
            loop {
                tokio::time::sleep(self.deadline).await;
                if let Err(silence @ ClientError::NoAnswer(..)) = prober.job(id).await {
                    return silence;
                }
            }
        };
        let mut waiter = Self { deadline: Millis::MAX.into(), ..self.clone() };
        let request = job_request(id);
        let reply = tokio::select! {
            reply = waiter.repeat(async |stub| stub.wait_job(request.clone()).await) => reply,
            silence = probe => Err(silence),
        };
        self.stub = waiter.stub;
        reply
    }

    pub async fn cancel_jobs(
        &mut self,
        request: proto::CancelJobsRequest,
    ) -> Result<proto::CancelJobsReply, ClientError> {
        self.patient().once(async |stub| stub.cancel_jobs(request).await).await
    }

    pub async fn control(&mut self, id: JobRef, action: proto::Action) -> Result<(), ClientError> {
        let request = proto::ControlJobRequest { id: id.to_string(), action: action.into() };
        self.once(async |stub| stub.control_job(request).await).await.map(drop)
    }

    pub async fn update(&mut self, request: proto::UpdateJobRequest) -> Result<(), ClientError> {
        self.repeat(async |stub| stub.update_job(request.clone()).await).await.map(drop)
    }

    pub async fn control_node(
        &mut self,
        request: proto::ControlNodeRequest,
    ) -> Result<(), ClientError> {
        self.once(async |stub| stub.control_node(request).await).await.map(drop)
    }

    pub async fn token(&mut self, valid: Millis) -> Result<proto::CreateTokenReply, ClientError> {
        self.once(async |stub| {
            stub.create_token(proto::CreateTokenRequest { valid_ms: valid.0 }).await
        })
        .await
    }

    pub async fn backup(&mut self) -> Result<Streaming<proto::Frame>, ClientError> {
        self.patient().once(async |stub| stub.backup(proto::BackupRequest {}).await).await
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
        let from_job =
            self.once(async |stub| stub.connect(ReceiverStream::new(frames)).await).await?;
        Ok(Tunnel { to_job, from_job })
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

    pub async fn job_pages(
        &mut self,
        which: proto::ListJobsRequest,
    ) -> Result<JobPages, ClientError> {
        let pages = self.once(async |stub| stub.list_jobs(which).await).await?;
        Ok(JobPages { client: self.clone(), pages })
    }

    pub async fn some_jobs(
        &mut self,
        which: proto::ListJobsRequest,
    ) -> Result<proto::JobPage, ClientError> {
        let mut all = proto::JobPage::default();
        self.each_page(which, |page| {
            all.jobs.extend(page.jobs);
            all.clock = page.clock;
        })
        .await?;
        Ok(all)
    }

    pub async fn each_page(
        &mut self,
        which: proto::ListJobsRequest,
        mut visit: impl FnMut(proto::JobPage),
    ) -> Result<(), ClientError> {
        let mut pages = self.job_pages(which).await?;
        while let Some(page) = pages.next().await? {
            visit(page);
        }
        Ok(())
    }

    pub async fn nodes(&mut self) -> Result<Vec<proto::Node>, ClientError> {
        let mut pages =
            self.once(async |stub| stub.list_nodes(proto::ListNodesRequest {}).await).await?;
        let mut nodes = Vec::new();
        while let Some(page) = self.next_page(&mut pages).await? {
            nodes.extend(page.nodes);
        }
        Ok(nodes)
    }

    pub async fn advance_clock(&mut self, by: Millis) -> Result<proto::Clock, ClientError> {
        let request = proto::AdvanceClockRequest { by_ms: by.0 };
        let reply = self.patient().once(async |stub| stub.advance_clock(request).await).await?;
        Ok(reply.clock.unwrap_or_default())
    }

    /// This client, with the deadline for calls that have much to do.
    fn patient(&self) -> Self {
        Self { deadline: self.long_deadline, ..self.clone() }
    }

    /// Makes a call that is not safe to repeat.
    async fn once<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Stub) -> Result<Response<T>, Status>,
    ) -> Result<T, ClientError> {
        let reply = timeout(self.deadline, call(&mut self.stub)).await;
        self.answer(reply.map_err(|_| self.no_answer())?)
    }

    /// Makes a call that is safe to repeat, across restarts of the controller.
    async fn repeat<T>(
        &mut self,
        mut call: impl AsyncFnMut(&mut Stub) -> Result<Response<T>, Status>,
    ) -> Result<T, ClientError> {
        let first_began = Instant::now();
        let mut give_up = None;
        loop {
            let began = Instant::now();
            let reply = timeout(self.deadline, call(&mut self.stub)).await;
            let reply = reply.map_err(|_| self.no_answer())?;
            // A standby waits for a leader before it says that there is none, so that counts against the deadline.
            let is_overdue =
                reply.as_ref().is_err_and(found_no_leader) && first_began.elapsed() > self.deadline;
            if is_overdue || !reply.as_ref().is_err_and(is_interruption) {
                return self.answer(reply);
            }
            // A call that stood for a while had a controller, and a new outage gets new patience.
            give_up = give_up.filter(|_| began.elapsed() < Duration::from_secs(1));
            if Instant::now() > *give_up.get_or_insert_with(|| Instant::now() + PATIENCE) {
                return self.answer(reply);
            }
            tokio::time::sleep(RETRY_EVERY).await;
            self.reconnect().await;
        }
    }

    async fn next_page<T>(&self, pages: &mut Streaming<T>) -> Result<Option<T>, ClientError> {
        let page = timeout(self.deadline, pages.message()).await.map_err(|_| self.no_answer())?;
        page.map_err(|status| self.error(&status))
    }

    fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T, ClientError> {
        reply.map(Response::into_inner).map_err(|status| self.error(&status))
    }

    fn no_answer(&self) -> ClientError {
        ClientError::NoAnswer(shown(&self.socket), self.deadline.into())
    }

    fn error(&self, status: &Status) -> ClientError {
        if found_no_leader(status) {
            ClientError::NoLeader(printable(status.message()).into())
        } else if is_interruption(status) {
            ClientError::Interrupted(shown(&self.socket))
        } else {
            ClientError::Refused(printable(status.message()).into())
        }
    }
}
