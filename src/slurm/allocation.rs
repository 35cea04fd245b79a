//! Leases that last for as long as a client does: `salloc`, and `srun` outside a job.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::getopt::{self, ParsedArgs};
use super::guard::Guard;
use super::ids::Target;
use super::job_options::{GROUPS, SALLOC};
use super::request::SlurmRequest;
use super::tunnel::JobNode;
use super::{Outcome, Quit, command, sbatch, values, variable, warn};
use crate::cli::run::{interrupted, wait_for_start};
use crate::model::{JobRef, printable, quoted};
use crate::report::remark;
use crate::rpc::proto::{self, Action, Job, SubmitRequest, frame::Frame, target::What};
use crate::rpc::{Client, ClientError, Tunnel};

/// The script that runs as the job's own process. It prints its environment, and then exits with the status
/// that it is sent. If its connection breaks, it waits ten minutes for [`REATTACH`] to bring another.
const HOLD_UNTIL_RELEASED: &str = r#"mkdir -p "$TTCC_STEPS"; mkfifo "$TTCC_STEPS/holder"; env -0; printf '\0'
until read -r status; do
    { sleep 600; kill $$; } &
    exec <"$TTCC_STEPS/holder"
    kill $!
done
exit "$status""#;
const REATTACH: &str = r#"exec cat >"$TTCC_STEPS/holder""#;
const HOLD_UNTIL_CANCELLED: &str = r"env -0; printf '\0'; exec sleep infinity";

/// How long an allocation lasts, within its time limit.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    UntilReleased,
    /// `salloc --no-shell`.
    UntilCancelled,
}

/// A running job that does no work itself, and keeps its resources for this client's steps.
pub struct Allocation {
    pub client: Client,
    pub job: Job,
    /// Slurm's variables, as the job's first node has them.
    pub variables: Vec<(String, String)>,
    id: JobRef,
    guard: Guard,
    /// What the holder is to exit with.
    status: watch::Sender<Option<i32>>,
}

async fn build_request(
    args: &ParsedArgs,
    name: &str,
    holder: Holder,
) -> Outcome<(Client, SubmitRequest)> {
    let script =
        if holder == Holder::UntilReleased { HOLD_UNTIL_RELEASED } else { HOLD_UNTIL_CANCELLED };
    let words = ["/bin/sh", "-c", script].map(OsString::from).into();
    let (client, mut request) = SlurmRequest::read(args, Default::default())?
        .connect_and_build(args, None, words, name)
        .await?;
    let program = request.program.get_or_insert_default();
    program.interactive = true;
    program.output = None;
    program.error = None;
    Ok((client, request))
}

pub async fn test_only(args: &ParsedArgs, name: &str) -> Outcome {
    let (mut client, request) = build_request(args, name, Holder::UntilReleased).await?;
    sbatch::test_only(&mut client, request).await
}

impl Allocation {
    pub async fn obtain(args: &ParsedArgs, name: &str, holder: Holder) -> Outcome<Self> {
        let (mut client, request) = build_request(args, name, holder).await?;
        let patience = values::immediate(args)?.unwrap_or(Duration::MAX);
        let interrupted = interrupted()?;
        let reply = client
            .submit(request)
            .await
            .map_err(|why| Quit::error(format!("Unable to allocate resources: {why}")))?;
        for warning in &reply.warnings {
            warn(warning);
        }
        let id = reply.id.parse()?;
        let guard = Guard::over(Target { job: id, step: None })?;
        let granted = tokio::select! {
            granted = tokio::time::timeout(patience, wait_and_hold(&mut client, id)) => match granted {
                Ok(granted) => Ok(granted?),
                Err(_) => Err(Quit::error("Unable to allocate resources: Requested nodes are busy")),
            },
            status = interrupted => Err(Quit::with(status as u8, format!("Job allocation {id} has been revoked"))),
        };
        let (job, tunnel, environment) = match granted {
            Ok(granted) => granted,
            Err(quit) => {
                client.control(id, Action::Cancel).await?;
                guard.dismiss();
                return Err(quit);
            }
        };

        let status = watch::Sender::new(None);
        let head_node = JobNode { client: client.clone(), attempt: job.attempt_id(), place: 0 };
        tokio::task::spawn_local(stay_attached(head_node, tunnel, status.subscribe()));
        let pairs = environment.split('\0').filter_map(|variable| variable.split_once('='));
        let of_job = pairs.filter(|(name, _)| {
            name.starts_with("SLURM_")
                && !["SLURM_PROCID", "SLURM_LOCALID", "SLURM_TASK_PID"].contains(name)
        });
        let variables = of_job.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { client, job, variables, id, guard, status })
    }

    /// Ends the job with `status`, which is returned.
    pub async fn release(mut self, status: i32) -> Outcome {
        self.status.send_replace(Some(status));
        let job = self.client.wait(self.id).await?.job.unwrap_or_default();
        self.guard.dismiss();
        if job.exit_code != Some(status) {
            let why = format!("job {} ended as {}: {}", job.id, job.state_name(), job.reason());
            return Err(Quit::with(status.max(1) as u8, printable(&why)));
        }
        Quit::status(status)
    }
}

/// Waits for the job's turn, and starts its holder. Returns the holder's connection and its environment.
async fn wait_and_hold(client: &mut Client, id: JobRef) -> Outcome<(Job, Tunnel, String)> {
    loop {
        let job = wait_for_start(client, id, command()).await?;
        match hold(client, id).await {
            Ok((tunnel, environment)) => return Ok((job, tunnel, environment)),
            // The node refused the job, or a daemon is restarting. If the job cannot run, it ends with a reason.
            Err(
                ClientError::Refused(_)
                | ClientError::Interrupted(_)
                | ClientError::NoLeader(_)
                | ClientError::Broken,
            ) => {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Err(why) => return Err(why.into()),
        }
    }
}

async fn hold(client: &mut Client, id: JobRef) -> Result<(Tunnel, String), ClientError> {
    let enter = proto::Enter { outlives_connection: true, ..Default::default() };
    let mut tunnel = client.connect_to(id, What::Enter(enter)).await?;
    let mut told = Vec::new();
    while !told.ends_with(b"\0\0") {
        match client.frame(&mut tunnel.from_job).await? {
            Frame::Data(bytes) => told.extend(bytes),
            Frame::Exit(_) => return Err(ClientError::Refused(String::new())),
            _ => {}
        }
    }
    Ok((tunnel, String::from_utf8_lossy(&told).into()))
}

/// Keeps a connection to the holder through restarts of the daemons, and sends it `status` once there is one.
async fn stay_attached(mut node: JobNode, mut first: Tunnel, status: watch::Receiver<Option<i32>>) {
    tokio::select! {
        () = async { while node.client.frame(&mut first.from_job).await.is_ok() {} } => {}
        () = async {
            _ = first.to_job.send(Frame::Data(status_line(status.clone()).await).into()).await;
            std::future::pending().await
        } => {}
    }
    while node.is_worth_retrying().await {
        let (mut ours, input) = tokio::io::duplex(64);
        tokio::select! {
            _ = node.run(&["/bin/sh", "-c", REATTACH], input, tokio::io::sink()) => {}
            () = async {
                _ = ours.write_all(&status_line(status.clone()).await).await;
                std::future::pending().await
            } => {}
        }
    }
}

/// What the holder is sent, once the allocation is released.
async fn status_line(mut status: watch::Receiver<Option<i32>>) -> Vec<u8> {
    let code = status.wait_for(Option::is_some).await.ok().and_then(|code| *code);
    match code {
        Some(code) => format!("{code}\n").into(),
        None => std::future::pending().await,
    }
}

/// Runs `salloc`. Its command runs on this machine, and reaches the job's nodes with `srun`.
pub async fn salloc(words: Vec<OsString>) -> Outcome {
    let (line, mut words) = getopt::parse(words, SALLOC, true)?;
    let args = SALLOC.read_variables(SALLOC.variables)?.overridden_by(line, GROUPS);
    let holder = if args.has("no-shell") { Holder::UntilCancelled } else { Holder::UntilReleased };
    let name = match (words.first(), holder) {
        (Some(_), Holder::UntilCancelled) => {
            return Err(Quit::error("--no-shell runs no command: leave one of them out"));
        }
        (Some(word), Holder::UntilReleased) => super::srun::name_of(word),
        (None, Holder::UntilCancelled) => "no-shell".into(),
        (None, Holder::UntilReleased) => "interactive".into(),
    };
    if words.is_empty() {
        words.push(variable("SHELL").unwrap_or("/bin/sh".into()).into());
    }
    let allocation = Allocation::obtain(&args, &name, holder).await?;
    let tell = |what: &str| {
        if !args.has("quiet") {
            remark(format_args!("salloc: {what} job allocation {}", allocation.id));
        }
    };
    tell("Granted");
    if holder == Holder::UntilCancelled {
        allocation.guard.dismiss();
        return Ok(());
    }

    // Ctrl-C is for the command, which shares our terminal.
    let _ignored = signal(SignalKind::interrupt());
    let steps =
        tempfile::tempdir().map_err(|why| Quit::error(format!("cannot write to TMPDIR: {why}")))?;
    let mut child = tokio::process::Command::new(&words[0]);
    // If salloc was itself called in a job, that job's variables must not reach the command.
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("SLURM") && variable("SLURM_JOB_ID").is_some() {
            child.env_remove(name);
        }
    }
    child.args(&words[1..]).envs(allocation.variables.clone()).env("TTCC_STEPS", steps.path());
    let status = match child.status().await {
        Ok(status) => status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
        Err(why) => {
            remark(format_args!(
                "salloc: error: cannot run {}: {why}",
                quoted(&words[0].to_string_lossy())
            ));
            1
        }
    };
    tell("Relinquishing");
    allocation.release(status).await
}
