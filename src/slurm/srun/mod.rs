//! `srun`: a step of tasks in a job, or outside one a job of its own.
//!
//! Tasks on the node where `srun` runs are its children, and need no daemon. It reaches the others
//! through the controller.

mod layout;
mod slots;
mod streams;
mod task;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::broadcast;
use tokio::task::JoinSet;

use super::allocation::Allocation;
use super::export::exported;
use super::getopt::{self, ParsedArgs, warn_once};
use super::job_options::SRUN;
use super::request::SlurmRequest;
use super::{Outcome, Quit, connect, variable, warn};
use crate::cli::run::attach;
use crate::model::{JobRef, Millis, describes_node, quoted};
use crate::report::remark;
use crate::rpc::proto::{self, Job, JobState};
use crate::rpc::{Client, ClientError};
use layout::StepLayout;
use streams::StepStreams;
use task::Task;

/// How long a step waits for a controller that is being restarted.
const PATIENCE: Duration = Duration::from_secs(300);
/// The options that mean nothing to a step.
const JOB_ONLY_OPTIONS: &str = "account begin constraint dependency hold mail-type mail-user partition prefer propagate qos signal";
const FORWARDED: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

pub fn name_of(command: &OsStr) -> String {
    Path::new(command).file_name().unwrap_or(command).to_string_lossy().into()
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (mut args, words) = getopt::parse(words, SRUN, true)?;
    let Some(name) = words.first().map(|word| name_of(word)) else {
        return Err(Quit::error("No command given to execute"));
    };
    if words.iter().any(|word| word == ":") {
        return Err(Quit::error("ttcc has no heterogeneous jobs: run each side of ':' by itself"));
    } else if let Some(kind) = args.last("mpi").filter(|&kind| kind != "none") {
        return Err(Quit::error(format!(
            "ttcc has no PMI for --mpi={}: start MPI programs with mpirun",
            quoted(kind)
        )));
    } else if args.list("cpu-bind").iter().any(|how| !["q", "quiet", "no", "none"].contains(how)) {
        warn_once("cpu-bind");
    }
    if let Some(count) = variable("SRUN_CPUS_PER_TASK") {
        // The variable goes first, so that the command line overrides it.
        args.0.insert(0, ("cpus-per-task", count));
    }
    let Some(id) = args.last("jobid").map(String::from).or(variable("SLURM_JOB_ID")) else {
        let mut allocation = Allocation::obtain(&args, &name).await?;
        let step = Step {
            args: &args,
            words,
            job: &allocation.job,
            inherited: allocation.variables.clone(),
            dir: None,
        };
        let status =
            step.run(&mut allocation.client).await.unwrap_or_else(|quit| quit.report().into());
        return allocation.release(status).await;
    };
    for option in JOB_ONLY_OPTIONS.split(' ').filter(|option| args.has(option)) {
        warn(format_args!("--{option} is for a job, and this is a step of job {}", quoted(&id)));
    }
    let mut client = connect_patiently().await?;
    let id = id.parse()?;
    let job = client
        .job(id)
        .await?
        .job
        .filter(|job| job.state() == JobState::Running && !job.leases.is_empty());
    let job = job.ok_or_else(|| {
        Quit::error(format!("job {id} is not running: unset SLURM_JOB_ID to start a new one"))
    })?;
    let is_ours = variable("SLURM_JOB_ID") == job.number.map(|number| number.to_string());
    let dir = variable("TTCC_STEPS").filter(|_| is_ours).map(PathBuf::from);
    let step = Step { args: &args, words, job: &job, inherited: Vec::new(), dir };
    Quit::status(step.run(&mut client).await?)
}

async fn connect_patiently() -> Result<Client, ClientError> {
    let began = Instant::now();
    loop {
        match connect().await {
            Err(ClientError::NoController(_))
                if began.elapsed() < PATIENCE && variable("TTCC_JOB_ID").is_some() =>
            {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            other => return other,
        }
    }
}

/// A job step, which is one `srun` command run as one or more tasks within a job.
struct Step<'a> {
    args: &'a ParsedArgs,
    words: Vec<OsString>,
    job: &'a Job,
    /// The job's variables, if this process does not have them.
    inherited: Vec<(String, String)>,
    /// Where the job's steps agree on their numbers and their CPUs.
    dir: Option<PathBuf>,
}

impl Step<'_> {
    /// Returns the highest exit status.
    async fn run(&self, client: &mut Client) -> Outcome<i32> {
        let args = self.args;
        let job = self.job;
        let asked = SlurmRequest::read(args, Default::default())?;
        let shares = args.has("overlap") || args.has("pty") || variable("SLURM_STEP_ID").is_some();
        let mut slots = slots::StepSlots::open(self.dir.as_deref(), shares)?;
        let layout = StepLayout::wait_for(&asked, job, &mut slots, args.has("quiet")).await?;
        let id: JobRef = job.id.parse()?;
        let number = slots.number;

        let directory =
            std::env::current_dir().map_err(Quit::error)?.join(args.last("chdir").unwrap_or("."));
        let own = std::env::vars_os()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let mut environment: Vec<_> = own.collect();
        if let Some(list) = args.last("export") {
            environment = exported(list, environment);
        }
        let added = self.inherited.iter().map(|(name, value)| format!("{name}={value}"));
        environment.extend(added.chain(layout.variables(job, number)).map(String::into_bytes));
        environment.retain(|variable| {
            !describes_node(variable) && !variable.starts_with(b"SLURM_STEP_GPUS=")
        });
        let surroundings = |rank: usize| proto::Task {
            environment: environment
                .iter()
                .cloned()
                .chain(layout.variables_of(job, rank).map(String::into_bytes))
                .collect(),
            directory: directory.components().collect::<PathBuf>().into_os_string().into_vec(),
            gpus: layout.tasks[rank].gpus.clone(),
        };
        let arguments: Vec<_> = self.words.iter().map(|word| word.as_bytes().to_vec()).collect();
        if args.has("pty") {
            if layout.tasks.len() > 1 || layout.tasks[0].node > 0 {
                return Err(Quit::error("--pty is for one task, on the job's first node: add -n1"));
            }
            return Ok(attach(client, id, arguments, Some(surroundings(0))).await?);
        }

        let in_job = variable("TTCC_JOB_ID")
            .is_some_and(|own| job.number.is_some_and(|number| number.to_string() == own));
        let here = variable("TTCC_NODE").filter(|_| in_job);
        let signals = forward_signals()?;
        let mut streams = StepStreams::new(args, job, number, layout.tasks.len(), &directory)?;
        let mut running = JoinSet::new();
        for (rank, place) in layout.tasks.iter().enumerate() {
            let node = &job.leases[place.node].node;
            let task = Task {
                arguments: arguments.clone(),
                surroundings: surroundings(rank),
                streams: streams.of_task(rank, place.node, node)?,
                signals: signals.subscribe(),
            };
            let mut client = client.clone();
            let is_here = here.as_ref() == Some(node);
            let place = place.node as u32;
            running.spawn(async move {
                let status = if is_here {
                    task.run_here().await
                } else {
                    task.run_on(&mut client, id, place).await
                };
                (rank, status)
            });
        }
        streams.start_input();
        // If the job was made for this step, the job's own time limit already covers it.
        if let Some(limit) = asked.limit().filter(|_| self.inherited.is_empty()) {
            let grace = Millis(client.config().await?.kill_wait_ms);
            tokio::spawn(end_after(limit, grace, signals.clone()));
        }
        self.wait_for_tasks(running, &layout, &signals).await
    }

    async fn wait_for_tasks(
        &self,
        mut running: JoinSet<(usize, Outcome<i32>)>,
        layout: &StepLayout,
        signals: &broadcast::Sender<Signal>,
    ) -> Outcome<i32> {
        let kill_on_bad_exit = self.args.last("kill-on-bad-exit").is_some_and(|value| value != "0");
        let grace = self.args.last("wait").filter(|&seconds| seconds != "0");
        let grace = grace.map(|seconds| super::values::count("wait", seconds)).transpose()?;
        let mut worst = 0;
        while let Some(Ok((rank, status))) = running.join_next().await {
            let node = &self.job.leases[layout.tasks[rank].node].node;
            let status = status.unwrap_or_else(|quit| quit.report().into());
            match Signal::try_from(status - 128) {
                _ if status == 0 => {}
                Ok(signal) => {
                    remark(format_args!("srun: error: {node}: task {rank}: Killed by {signal}"))
                }
                Err(_) => remark(format_args!(
                    "srun: error: {node}: task {rank}: Exited with exit code {status}"
                )),
            }
            let kill_after = if kill_on_bad_exit && status != 0 { Some(0) } else { grace };
            if let Some(seconds) = kill_after {
                let signals = signals.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_secs(seconds.into())).await;
                    _ = signals.send(Signal::SIGKILL);
                });
            }
            worst = worst.max(status);
        }
        Ok(worst)
    }
}

async fn end_after(limit: Millis, grace: Millis, signals: broadcast::Sender<Signal>) {
    tokio::time::sleep(limit.into()).await;
    remark(format_args!("srun: error: the step has reached its time limit of {limit}"));
    _ = signals.send(Signal::SIGTERM);
    tokio::time::sleep(grace.into()).await;
    _ = signals.send(Signal::SIGKILL);
}

/// Catches the [`FORWARDED`] signals from now on, so that they go to every task and do not end
/// `srun`.
fn forward_signals() -> Outcome<broadcast::Sender<Signal>> {
    let signals = broadcast::Sender::new(64);
    for each in FORWARDED {
        let mut heard = signal(SignalKind::from_raw(each as i32)).map_err(Quit::error)?;
        let signals = signals.clone();
        tokio::spawn(async move {
            while heard.recv().await.is_some() {
                _ = signals.send(each);
            }
        });
    }
    Ok(signals)
}
