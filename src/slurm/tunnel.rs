//! Running a command of our own inside a job, on one of its nodes.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::model::AttemptId;
use crate::rpc::proto::{self, JobState, frame::Frame, target::What};
use crate::rpc::{Client, ClientError, Tunnel};

const MAX_ERROR_BYTES: usize = 4096;
const RETRY_EVERY: Duration = Duration::from_millis(200);

/// One node of a running attempt.
#[derive(Clone)]
pub struct JobNode {
    pub client: Client,
    pub attempt: AttemptId,
    /// Its place among the job's leases.
    pub place: usize,
}

/// How a command ended.
pub struct Ended {
    /// As a shell would report it.
    pub status: i32,
    pub errors: String,
}

impl JobNode {
    /// Starts the command, with none of the user's variables.
    pub async fn enter(&mut self, words: &[&str]) -> Result<Tunnel, ClientError> {
        let enter = proto::Enter {
            arguments: words.iter().map(|word| word.as_bytes().into()).collect(),
            task: Some(proto::Task { directory: "/".into(), ..Default::default() }),
            ..Default::default()
        };
        self.client.connect_on(self.attempt.job.into(), self.place as u32, What::Enter(enter)).await
    }

    /// Runs the command, and joins its standard input and output to ours.
    pub async fn run(
        &mut self,
        words: &[&str],
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> Result<Ended, ClientError> {
        let Tunnel { to_job, mut from_job } = self.enter(words).await?;
        let credit = Semaphore::new(0);
        let send = async {
            while let Ok(permit) = credit.acquire().await {
                permit.forget();
                let mut bytes = Vec::with_capacity(64 << 10);
                let has_ended = input.read_buf(&mut bytes).await.unwrap_or(0) == 0;
                if to_job.send(Frame::Data(bytes).into()).await.is_err() || has_ended {
                    break;
                }
            }
            std::future::pending().await
        };
        let receive = async {
            let mut errors = Vec::new();
            loop {
                match self.client.frame(&mut from_job).await? {
                    Frame::Data(bytes) => _ = output.write_all(&bytes).await,
                    Frame::ErrorData(bytes) if errors.len() < MAX_ERROR_BYTES => {
                        errors.extend(bytes)
                    }
                    Frame::Credit(count) => credit.add_permits(count.min(1024) as usize),
                    Frame::Exit(status) => {
                        return Ok(Ended {
                            status,
                            errors: String::from_utf8_lossy(&errors).trim().into(),
                        });
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            ended = send => ended,
            ended = receive => ended,
        }
    }

    /// Pauses after a tunnel has broken, and returns whether another is worth trying. It is, for however
    /// long the daemons are away, until the controller says that the attempt is over or being stopped.
    pub async fn is_worth_retrying(&mut self) -> bool {
        tokio::time::sleep(RETRY_EVERY).await;
        let Ok(reply) = self.client.find(self.attempt.job.into()).await else { return true };
        reply.and_then(|reply| reply.job).is_some_and(|job| {
            job.state() == JobState::Running && job.attempt_id() == self.attempt && !job.stopping
        })
    }
}
