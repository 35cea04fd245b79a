//! `ttctl run`: a command on the cluster, attached to this terminal or these pipes.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Sender;

use super::Failure;
use super::options::Options;
use super::submit::Submit;
use crate::model::{Invalid, JobRef, invalid, printable};
use crate::report::remark;
use crate::rpc::proto::{self, Action, JobState, frame::Frame, target::What};
use crate::rpc::{Client, ClientError, Tunnel};

/// How long a job may wait before we say why.
const QUIET_TIME: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:
  ttctl run --gpus 1 --time 1h -- bash
  ttctl run --job 12 -- nvidia-smi"
)]
pub struct Run {
    /// Enter this running job, in place of starting one
    #[arg(long, value_name = "ID", conflicts_with = "Options")]
    job: Option<JobRef>,
    #[command(flatten)]
    options: Options,
    /// It runs with no shell [default: $SHELL]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

impl Run {
    pub(super) async fn run(
        self,
        client: impl Future<Output = Result<Client, ClientError>>,
    ) -> Result<(), Failure> {
        let Self { job, options, mut words } = self;
        if words.is_empty() {
            words.push(std::env::var_os("SHELL").unwrap_or("/bin/sh".into()));
        }
        if options.output.is_some() || options.error.is_some() {
            return Err(Failure::Usage(invalid!(
                "the command writes to this terminal: leave out --output and --error"
            )));
        }
        let mut client = client.await?;
        if let Some(id) = job {
            let command = words.into_iter().map(OsString::into_vec).collect();
            return tokio::select! {
                status = attach(&mut client, id, command, None) => exit_with(status?),
                status = interrupted()? => exit_with(status),
            };
        }
        let mut request = Submit::of(options, words, true)?;
        if let Some(program) = &mut request.program {
            program.interactive = true;
        }
        let interrupted = interrupted()?;
        let reply = client.submit(request).await?;
        super::warn(&reply.warnings);
        let id = reply.id.parse()?;
        let mut canceller = client.clone();
        let mut session = std::pin::pin!(see_through(&mut client, id));
        tokio::select! {
            status = &mut session => exit_with(status?),
            status = interrupted => {
                // Staying attached gives the command its TERM and its time, as any job has them.
                canceller.control(id, Action::Cancel).await?;
                tokio::select! {
                    _ = session => {}
                    _ = self::interrupted()? => {}
                }
                exit_with(status)
            }
        }
    }
}

/// Waits for the job's turn, attaches to it, and returns its exit status.
async fn see_through(client: &mut Client, id: JobRef) -> Result<i32, Failure> {
    let status = loop {
        wait_for_start(client, id, "ttctl").await?;
        match attach(client, id, Vec::new(), None).await {
            // The node refused the job. Another may take it; if not, the job ends with a reason.
            Err(Failure::Client(ClientError::Refused(_))) => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            other => break other?,
        }
    };
    if status > 128 {
        let job = client.wait(id).await?.job.unwrap_or_default();
        if job.exit_code.is_none() || job.state() != JobState::Failed {
            remark(format_args!("ttctl: {}", ended(&job)));
        }
    }
    Ok(status)
}

fn ended(job: &proto::Job) -> String {
    format!("job {} ended as {}: {}", job.id, job.state_name(), printable(job.reason()))
}

pub(super) fn exit_with(status: i32) -> Result<(), Failure> {
    if status == 0 { Ok(()) } else { Err(Failure::Status(status as u8)) }
}

fn listen(kind: SignalKind) -> Result<tokio::signal::unix::Signal, Failure> {
    Ok(signal(kind).map_err(|why| invalid!("cannot listen for signals: {why}"))?)
}

/// Starts listening for INT, TERM and HUP. The future gives the exit status that a shell reports
/// for a process killed by the first of them to arrive.
pub fn interrupted() -> Result<impl Future<Output = i32>, Failure> {
    let mut int = listen(SignalKind::interrupt())?;
    let mut term = listen(SignalKind::terminate())?;
    let mut hup = listen(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = int.recv() => 130,
            _ = term.recv() => 143,
            _ = hup.recv() => 129,
        }
    })
}

pub async fn wait_for_start(
    client: &mut Client,
    id: JobRef,
    command: &str,
) -> Result<proto::Job, Failure> {
    let began = Instant::now();
    let mut said = None;
    loop {
        let job = client.job(id).await?.job.unwrap_or_default();
        if job.has_ended() {
            return Err(Invalid(ended(&job)).into());
        } else if job.state() == JobState::Running {
            return Ok(job);
        } else if began.elapsed() > QUIET_TIME && said != job.reason {
            remark(format_args!("{command}: job {id}: {}", printable(job.reason())));
            said = job.reason;
        }
        tokio::time::sleep(
            (began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)),
        )
        .await;
    }
}

/// Describes this terminal. Returns `None` if any of the three standard streams is redirected.
fn terminal() -> Option<proto::Terminal> {
    let size = termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|_| io::stdin().is_terminal() && io::stderr().is_terminal())?;
    let kind = std::env::var("TERM").unwrap_or("dumb".into());
    Some(proto::Terminal { rows: size.ws_row.into(), columns: size.ws_col.into(), kind })
}

/// While it lives, keys go to the job as they are pressed, Ctrl-C among them.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

pub async fn attach(
    client: &mut Client,
    id: JobRef,
    arguments: Vec<Vec<u8>>,
    task: Option<proto::Task>,
) -> Result<i32, Failure> {
    let enter = proto::Enter { arguments, terminal: terminal(), task, outlives_connection: false };
    let mut resized = listen(SignalKind::window_change())?;
    let has_terminal = enter.terminal.is_some();
    let Tunnel { to_job, mut from_job } = client.connect_to(id, What::Enter(enter)).await?;
    // This guard restores the terminal when the function returns.
    let mut _raw = None;
    let (grant, credits) = std::sync::mpsc::channel();
    let mut input = Some((to_job.clone(), credits));
    loop {
        let frame = tokio::select! {
            frame = client.frame(&mut from_job) => frame?,
            _ = resized.recv() => {
                if let Some(size) = terminal() {
                    _ = to_job.try_send(Frame::Resize(size).into());
                }
                continue;
            }
        };
        let written = match frame {
            Frame::Data(bytes) => {
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())
            }
            Frame::ErrorData(bytes) => io::stderr().write_all(&bytes),
            Frame::Credit(count) => {
                if let Some((to_job, credits)) = input.take() {
                    if has_terminal {
                        _raw = RawMode::enter();
                    }
                    // A read of standard input cannot be cancelled, so nobody waits for its thread.
                    std::thread::spawn(move || {
                        send_input(&to_job, credits.into_iter().flat_map(|count| 0..count))
                    });
                }
                // The thread has gone if the input has ended, and then needs no more credit.
                _ = grant.send(count);
                Ok(())
            }
            Frame::Exit(status) => return Ok(status),
            _ => Ok(()),
        };
        written.map_err(|why| match why.kind() {
            // As a shell would report a command whose reader has gone.
            io::ErrorKind::BrokenPipe => Failure::Status(141),
            _ => invalid!("cannot write the output: {why}").into(),
        })?;
    }
}

fn send_input(to_job: &Sender<proto::Frame>, credits: impl Iterator) {
    let mut buffer = vec![0; 64 << 10];
    for _ in credits {
        let count = io::stdin().read(&mut buffer).unwrap_or(0);
        if to_job.blocking_send(Frame::Data(buffer[..count].into()).into()).is_err() || count == 0 {
            return;
        }
    }
}
