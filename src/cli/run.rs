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
use crate::model::{JobRef, invalid, printable};
use crate::report::remark;
use crate::rpc::proto::{self, Action, JobState, frame::Frame, target::What};
use crate::rpc::{Client, ClientError, Tunnel};

/// How long a job may wait before we say why.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// Run a command on the cluster, attached to this terminal, and exit as it does
///
/// It waits its turn as any job does. It is ended if the connection breaks.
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
        words.extend(
            words.is_empty().then(|| std::env::var_os("SHELL").unwrap_or("/bin/sh".into())),
        );
        if options.output.is_some() || options.error.is_some() {
            return Err(Failure::Usage(invalid!(
                "the command writes to this terminal: leave out --output and --error"
            )));
        }
        let mut client = client.await?;
        if let Some(id) = job {
            let command = words.into_iter().map(OsString::into_vec).collect();
            return or_interrupted(attach(&mut client, id, command)).await.and_then(exit_with);
        }
        let mut request = Submit::of(options, words, true)?;
        request.program.iter_mut().for_each(|program| program.interactive = true);
        let id: JobRef = client.submit(request).await?.id.parse()?;
        let status = or_interrupted(async {
            wait_for_start(&mut client, id).await?;
            attach(&mut client, id, Vec::new()).await
        });
        let status = status.await;
        if status.is_err() {
            _ = client.control(id, Action::Cancel).await;
        }
        if matches!(status, Ok(1..) | Err(Failure::Client(ClientError::Refused(_)))) {
            let job = client.wait(id).await?.job.unwrap_or_default();
            if job.exit_code.is_none() || job.state() != JobState::Failed {
                remark(format_args!(
                    "ttctl: job {id} ended as {}: {}",
                    job.state_name(),
                    printable(job.reason())
                ));
            }
        }
        exit_with(status?)
    }
}

fn exit_with(status: i32) -> Result<(), Failure> {
    if status == 0 { Ok(()) } else { Err(Failure::Status(status as u8)) }
}

fn listen(kind: SignalKind) -> Result<tokio::signal::unix::Signal, Failure> {
    Ok(signal(kind).map_err(|why| invalid!("cannot listen for signals: {why}"))?)
}

async fn or_interrupted(work: impl Future<Output = Result<i32, Failure>>) -> Result<i32, Failure> {
    let [int, term, hup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(listen);
    let (mut int, mut term, mut hup) = (int?, term?, hup?);
    tokio::select! {
        status = work => status,
        _ = int.recv() => Err(Failure::Status(130)),
        _ = term.recv() => Err(Failure::Status(143)),
        _ = hup.recv() => Err(Failure::Status(129)),
    }
}

async fn wait_for_start(client: &mut Client, id: JobRef) -> Result<(), Failure> {
    let (began, mut said) = (Instant::now(), None);
    loop {
        let job = client.job(id).await?.job.unwrap_or_default();
        if job.has_ended() {
            return Err(invalid!(
                "job {id} ended as {}: {}",
                job.state_name(),
                printable(job.reason())
            )
            .into());
        } else if job.state() == JobState::Running {
            return Ok(());
        } else if began.elapsed() > QUIET_TIME && said != job.reason {
            remark(format_args!("ttctl: job {id}: {}", printable(job.reason())));
            said = job.reason;
        }
        tokio::time::sleep(
            (began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)),
        )
        .await;
    }
}

/// Absent unless both input and output are a terminal.
fn terminal() -> Option<proto::Terminal> {
    let size = termios::tcgetwinsize(io::stdout()).ok().filter(|_| io::stdin().is_terminal())?;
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

async fn attach(client: &mut Client, id: JobRef, arguments: Vec<Vec<u8>>) -> Result<i32, Failure> {
    let (enter, mut resized) =
        (proto::Enter { arguments, terminal: terminal() }, listen(SignalKind::window_change())?);
    let has_terminal = enter.terminal.is_some();
    let Tunnel { to_job, mut from_job } = client.connect_to(id, What::Enter(enter)).await?;
    let (_raw, input) = (has_terminal.then(RawMode::enter), to_job.clone());
    // A read of standard input cannot be cancelled, so it gets a thread that nobody waits for.
    std::thread::spawn(move || send_input(&input));
    loop {
        let frame = tokio::select! {
            frame = client.frame(&mut from_job) => frame?,
            _ = resized.recv() => {
                terminal().into_iter().for_each(|size| _ = to_job.try_send(Frame::Resize(size).into()));
                continue;
            }
        };
        let written = match frame {
            Frame::Data(bytes) => {
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())
            }
            Frame::ErrorData(bytes) => io::stderr().write_all(&bytes),
            Frame::Exit(status) => return Ok(status),
            _ => Ok(()),
        };
        // As a shell would report a command whose reader has gone.
        written.map_err(|_| Failure::Status(141))?;
    }
}

fn send_input(to_job: &Sender<proto::Frame>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = io::stdin().read(&mut buffer).unwrap_or(0);
        if to_job.blocking_send(Frame::Data(buffer[..count].into()).into()).is_err() || count == 0 {
            return;
        }
    }
}
