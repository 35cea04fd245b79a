//! One task of a step, from its start to its exit status.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, broadcast};

use super::streams::{OutputSink, TaskStreams};
use crate::model::{JobRef, describes_node, quoted, task_gpu_variables};
use crate::rpc::proto::{self, frame::Frame, target::What};
use crate::rpc::{Client, Tunnel};
use crate::slurm::{Outcome, Quit, variable};

/// A process that a task leaves behind may hold its pipes open. Once the task has ended, reading
/// stops after a silence this long.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// Slurm's exit status for a command that cannot be run.
const NOT_RUN: u8 = 2;

/// Holds all that is needed to run one task of a step, here or on another node.
pub struct Task {
    pub arguments: Vec<Vec<u8>>,
    pub surroundings: proto::Task,
    pub streams: TaskStreams,
    pub signals: broadcast::Receiver<Signal>,
}

/// Copies a task's pipe to its sink. `ended` is closed when the task exits.
async fn carry(from: Option<impl AsyncRead + Unpin>, mut to: OutputSink, ended: &Semaphore) {
    let Some(mut from) = from else { return };
    let mut chunk = vec![0; 64 << 10];
    loop {
        let quiet = async {
            _ = ended.acquire().await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        let count = tokio::select! {
            count = from.read(&mut chunk) => count.unwrap_or(0),
            () = quiet => 0,
        };
        if count == 0 || to.write(&chunk[..count]).is_err() {
            to.finish();
            return;
        }
    }
}

impl Task {
    /// Runs the task as a child of this process.
    pub async fn run_here(self) -> Outcome<i32> {
        let Self {
            arguments,
            surroundings,
            streams: TaskStreams { mut input, output, errors },
            mut signals,
        } = self;
        let mut command = tokio::process::Command::new(OsStr::from_bytes(&arguments[0]));
        command.args(arguments[1..].iter().map(|word| OsStr::from_bytes(word))).env_clear();
        for variable in &surroundings.environment {
            let mut parts = variable.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            if let Some(name) = parts.next()
                && let Some(value) = parts.next()
            {
                command.env(name, value);
            }
        }
        let of_node = std::env::vars_os()
            .filter(|(name, _)| describes_node(&[name.as_bytes(), b"="].concat()));
        command.envs(of_node).envs(task_gpu_variables(variable, &surroundings.gpus));
        let stdio = |sink: &OutputSink| {
            if sink.label.is_some() {
                Ok(Stdio::piped())
            } else {
                sink.file.try_clone().map(Stdio::from)
            }
        };
        command
            .current_dir(OsStr::from_bytes(&surroundings.directory))
            .process_group(0)
            .stdin(Stdio::piped());
        let started =
            stdio(&output).and_then(|out| command.stdout(out).stderr(stdio(&errors)?).spawn());
        let mut child = started.map_err(|why| {
            Quit::with(
                NOT_RUN,
                format!("cannot run {}: {why}", quoted(&String::from_utf8_lossy(&arguments[0]))),
            )
        })?;

        let group = Pid::from_raw(child.id().unwrap_or(0) as i32);
        let mut stdin = child.stdin.take();
        tokio::spawn(async move {
            while let (Some(pipe), chunk) = (&mut stdin, input.next().await)
                && !chunk.is_empty()
                && pipe.write_all(&chunk).await.is_ok()
            {}
        });
        let ended = Semaphore::new(0);
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let wait = async {
            loop {
                tokio::select! {
                    status = child.wait() => {
                        ended.close();
                        return status;
                    }
                    Ok(signal) = signals.recv() => { _ = killpg(group, signal); }
                }
            }
        };
        let (status, ..) =
            tokio::join!(wait, carry(stdout, output, &ended), carry(stderr, errors, &ended));
        status
            .map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
            .map_err(Quit::error)
    }

    /// Runs the task through the controller, on the node at index `place` among the job's leases.
    pub async fn run_on(self, client: &mut Client, job: JobRef, place: u32) -> Outcome<i32> {
        let Self {
            arguments,
            surroundings,
            streams: TaskStreams { input, mut output, mut errors },
            mut signals,
        } = self;
        let enter = proto::Enter { arguments, terminal: None, task: Some(surroundings) };
        let Tunnel { to_job, mut from_job } =
            client.connect_on(job, place, What::Enter(enter)).await?;
        let credit = std::sync::Arc::new(Semaphore::new(0));
        // The first credit shows that the task has started, and its input is then taken from here.
        let mut unfed = Some(input);
        let status = loop {
            let frame = tokio::select! {
                frame = client.frame(&mut from_job) => frame,
                // Until it has started there is nothing to signal.
                Ok(signal) = signals.recv(), if unfed.is_none() => {
                    _ = to_job.send(Frame::Signal(signal as i32).into()).await;
                    continue;
                }
            };
            let written = match frame {
                Ok(Frame::Data(bytes)) => output.write(&bytes),
                Ok(Frame::ErrorData(bytes)) => errors.write(&bytes),
                Ok(Frame::Credit(count)) => {
                    credit.add_permits(count.min(1024) as usize);
                    if let Some(mut input) = unfed.take() {
                        let credit = credit.clone();
                        let to_job = to_job.downgrade();
                        tokio::spawn(async move {
                            while let Ok(permit) = credit.acquire().await {
                                permit.forget();
                                let chunk = input.next().await;
                                let last = chunk.is_empty();
                                let Some(to_job) = to_job.upgrade() else { return };
                                if to_job.send(Frame::Data(chunk).into()).await.is_err() || last {
                                    return;
                                }
                            }
                        });
                    }
                    Ok(())
                }
                Ok(Frame::Exit(status)) => break Ok(status),
                Ok(_) => Ok(()),
                Err(why) => break Err(why.into()),
            };
            if written.is_err() {
                break Ok(128 + Signal::SIGPIPE as i32);
            }
        };
        credit.close();
        output.finish();
        errors.finish();
        status
    }
}
