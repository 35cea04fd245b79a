//! Leases that last for as long as a client does: `salloc`, and `srun` outside a job.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use tokio::signal::unix::{SignalKind, signal};

use super::getopt::{self, ParsedArgs};
use super::job_options::{GROUPS, SALLOC, from_environment};
use super::request::SlurmRequest;
use super::{Outcome, Quit, command, variable, warn};
use crate::cli::run::{interrupted, wait_for_start};
use crate::model::{JobRef, quoted};
use crate::report::remark;
use crate::rpc::proto::{self, Action, Job, frame::Frame, target::What};
use crate::rpc::{Client, ClientError, Tunnel};

/// The script that runs as the job's own process. It prints its environment, and then exits with
/// the status that it is sent. It is hung up if the client dies.
const HOLDER: &str = r#"env -0; printf '\0'; read -r status; exit "${status:-1}""#;

/// A running job that does no work itself, and keeps its resources for this client's steps.
pub struct Allocation {
    pub client: Client,
    pub job: Job,
    id: JobRef,
    holder: Tunnel,
    /// Slurm's variables, as the job's first node has them.
    pub variables: Vec<(String, String)>,
}

impl Allocation {
    pub async fn obtain(args: &ParsedArgs, name: &str) -> Outcome<Self> {
        let words = ["/bin/sh", "-c", HOLDER].map(OsString::from).into();
        let (mut client, mut request) = SlurmRequest::read(args, Default::default())?
            .connect_and_build(args, None, words, name)
            .await?;
        let program = request.program.get_or_insert_default();
        program.interactive = true;
        program.output = None;
        program.error = None;
        let interrupted = interrupted()?;
        let reply = client
            .submit(request)
            .await
            .map_err(|why| Quit::error(format!("Unable to allocate resources: {why}")))?;
        for warning in &reply.warnings {
            warn(warning);
        }
        let id = reply.id.parse()?;
        let mut canceller = client.clone();
        let (job, (holder, told)) = tokio::select! {
            granted = async {
                loop {
                    let job = wait_for_start(&mut client, id, command()).await?;
                    match hold(&mut client, id).await {
                        // The node refused the job. Another may take it; if not, the job ends with
                        // a reason.
                        Err(ClientError::Refused(_)) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                        held => return Ok::<_, Quit>((job, held?)),
                    }
                }
            } => granted?,
            status = interrupted => {
                canceller.control(id, Action::Cancel).await?;
                return Err(Quit::with(status as u8, format!("Job allocation {id} has been revoked")));
            }
        };
        let pairs = told.split('\0').filter_map(|variable| variable.split_once('='));
        let of_job = pairs.filter(|(name, _)| {
            name.starts_with("SLURM_")
                && !["SLURM_PROCID", "SLURM_LOCALID", "SLURM_TASK_PID"].contains(name)
        });
        let variables = of_job.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { client, job, id, holder, variables })
    }

    /// Ends the job with `status`, which is returned.
    pub async fn release(mut self, status: i32) -> Outcome {
        _ = self.holder.to_job.send(Frame::Data(format!("{status}\n").into()).into()).await;
        let job = self.client.wait(self.id).await?.job.unwrap_or_default();
        if job.exit_code != Some(status) {
            let why = format!("job {} ended as {}: {}", job.id, job.state_name(), job.reason());
            return Err(Quit::with(status.max(1) as u8, crate::model::printable(&why)));
        }
        Quit::status(status)
    }
}

/// Starts the holder, and returns its environment.
async fn hold(client: &mut Client, id: JobRef) -> Result<(Tunnel, String), ClientError> {
    let mut tunnel = client.connect_to(id, What::Enter(proto::Enter::default())).await?;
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

/// Runs `salloc`. Its command runs on this machine, and reaches the job's nodes with `srun`.
pub async fn salloc(words: Vec<OsString>) -> Outcome {
    let (line, mut words) = getopt::parse(words, SALLOC, true)?;
    let args = from_environment("SALLOC_", SALLOC)?.overridden_by(line, GROUPS);
    let name = words.first().map_or("interactive".into(), |word| super::srun::name_of(word));
    if words.is_empty() {
        words.push(variable("SHELL").unwrap_or("/bin/sh".into()).into());
    }
    let allocation = Allocation::obtain(&args, &name).await?;
    let tell = |what: &str| {
        if !args.has("quiet") {
            remark(format_args!("salloc: {what} job allocation {}", allocation.id));
        }
    };
    tell("Granted");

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
