//! A job step, which is one `srun` command run as one or more tasks within a job.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Instant;

use nix::sys::signal::Signal;
use serde_bytes::ByteBuf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use super::layout::StepLayout;
use super::programs::Programs;
use super::running::{RunningStep, RunningTask, Servers, StepNode, StepOutcome, Terms};
use super::slots::StepSlots;
use super::streams::StepStreams;
use super::{mpi_choice, name_of, remote};
use crate::agent::step::{
    self, DirectOutput, MpiChoice, Order, PMIX_LIBRARY, StepLaunch, Stream, TaskEnd, TaskLaunch,
};
use crate::cli::run::attach;
use crate::model::{Millis, StepId, describes_node};
use crate::rpc::proto::{self, Job};
use crate::rpc::{Client, ClientError};
use crate::slurm::export::exported;
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::guard::Guard;
use crate::slurm::ids::{StepName, Target};
use crate::slurm::request::SlurmRequest;
use crate::slurm::steps::usage_over;
use crate::slurm::tunnel::JobNode;
use crate::slurm::{Outcome, PATIENCE, Quit, submit_line, values, variable, warn};

const FORWARDED: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// If `srun` is itself a task, the variables that start with these belong to the outer step.
const OF_OUTER_STEP: [&str; 7] = [
    "SLURM_STEP_GPUS=",
    "PMI_",
    "PMIX_SERVER_",
    "PMIX_NAMESPACE=",
    "PMIX_RANK=",
    "PMIX_DSTORE_",
    "PMIX_HOSTNAME=",
];

pub struct Step<'a> {
    pub args: &'a ParsedArgs,
    pub words: &'a [OsString],
    pub job: &'a Job,
    /// The job's variables, if it was made for this step and so this process does not have them.
    pub inherited: Option<&'a [(String, String)]>,
    /// Where the job's steps agree on their CPUs.
    pub dir: Option<PathBuf>,
}

/// A step that has its place in the job, and its number.
struct Placed {
    layout: StepLayout,
    programs: Programs,
    number: u32,
    /// What the controller was asked, to give it that number.
    request: proto::StartStepRequest,
    directory: PathBuf,
    limit: Option<Millis>,
}

impl Step<'_> {
    /// Returns the status for `srun` to exit with.
    pub async fn run(&self, client: &mut Client) -> Outcome<i32> {
        let args = self.args;
        let asked = SlurmRequest::read(args, Default::default())?;
        let overlaps =
            args.has("overlap") || args.has("pty") || variable("SLURM_STEP_ID").is_some();
        let slots = StepSlots::open(self.dir.as_deref().filter(|_| !overlaps))?;
        let layout = StepLayout::wait_for(&asked, args, self.job, &slots).await?;
        let programs = Programs::read(args, self.words, layout.tasks.len())?;
        if args.has("pty") && (layout.tasks.len() > 1 || layout.nodes[0].place > 0) {
            return Err(Quit::error("--pty is for one task, on the job's first node: add -n1"));
        }
        // A job that was made for this step has taken --chdir and --time for its own.
        let directory =
            std::env::current_dir().map_err(Quit::error)?.join(args.last("chdir").unwrap_or("."));
        let limit = asked.limit().filter(|_| self.inherited.is_none());

        let attempt = self.job.attempt_id();
        let request = proto::StartStepRequest {
            token: uuid::Uuid::new_v4().into(),
            attempt: Some(attempt.into()),
            spec: Some(self.spec(&layout, limit)),
        };
        let number = client.start_step(&request).await?.number;
        let guard =
            Guard::over(Target { job: attempt.job.into(), step: Some(StepName::Number(number)) })?;
        let placed = Placed {
            layout,
            programs,
            number,
            request,
            directory: directory.components().collect(),
            limit,
        };
        let began = Instant::now();
        let ran = if args.has("pty") {
            self.run_on_terminal(&placed, client).await
        } else {
            self.run_tasks(&placed, client).await
        };
        let outcome =
            ran.unwrap_or_else(|quit| StepOutcome::of(TaskEnd::Code(quit.report().into())));
        drop(slots);
        if !outcome.has_lost_tasks {
            record_end(client, StepId { attempt, number }, &outcome, began.elapsed().into()).await;
            guard.dismiss();
        }
        Ok(outcome.end().status())
    }

    fn spec(&self, layout: &StepLayout, limit: Option<Millis>) -> proto::StepSpec {
        let command = self.words.first().map(|word| name_of(word));
        proto::StepSpec {
            name: self.args.last("job-name").map(String::from).or(command).unwrap_or_default(),
            submit_line: submit_line(),
            host: crate::agent::host_name().to_string(),
            pid: std::process::id(),
            time_limit_ms: limit.map(|limit| limit.0),
            parts: layout.parts(self.job),
            cyclic: layout.is_cyclic,
        }
    }

    /// The variables that are the same for every task.
    fn environment(&self, placed: &Placed) -> Vec<Vec<u8>> {
        let own = std::env::vars_os()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let mut environment: Vec<_> = own.collect();
        if variable("SLURM_STEP_ID").is_some() {
            environment.retain(|variable| {
                !OF_OUTER_STEP.iter().any(|start| variable.starts_with(start.as_bytes()))
            });
        }
        if let Some(list) = self.args.last("export") {
            environment = exported(list, environment);
        }
        let inherited =
            self.inherited.into_iter().flatten().map(|(name, value)| format!("{name}={value}"));
        let of_step =
            placed.layout.variables(self.job, placed.number, self.args.has("preserve-env"));
        environment.extend(inherited.chain(of_step).map(String::into_bytes));
        environment.retain(|variable| !describes_node(variable));
        environment
    }

    async fn run_on_terminal(&self, placed: &Placed, client: &mut Client) -> Outcome<StepOutcome> {
        let mut environment = self.environment(placed);
        environment.extend(placed.layout.variables_of(self.job, 0).map(String::into_bytes));
        let task = proto::Task {
            environment,
            directory: placed.directory.clone().into_os_string().into_vec(),
            gpus: placed.layout.tasks[0].gpus.clone(),
        };
        let status =
            attach(client, self.job.id.parse()?, placed.programs.of_rank(0), Some(task)).await?;
        Ok(StepOutcome::of(TaskEnd::Code(status)))
    }

    /// What each node's server is to run, but for its own place and tasks.
    fn launch(&self, placed: &Placed) -> Outcome<StepLaunch> {
        Ok(StepLaunch {
            secret_name: format!("ttcc-{}", uuid::Uuid::new_v4().simple()),
            directory: placed.directory.clone().into_os_string().into_vec().into(),
            environment: self.environment(placed).into_iter().map(ByteBuf::from).collect(),
            nodes: placed.layout.ranks_by_node(self.job),
            node: 0,
            tasks: Vec::new(),
            mpi: mpi_choice(self.args)?,
            pmix_library: variable("TTCC_PMIX").unwrap_or(PMIX_LIBRARY.into()),
        })
    }

    async fn terms(&self, placed: &Placed, client: &mut Client) -> Outcome<Terms> {
        let wait = self.args.last("wait").filter(|&seconds| seconds != "0");
        let wait = wait.map(|seconds| values::count("wait", seconds)).transpose()?;
        Ok(Terms {
            limit: placed.limit,
            kill_wait: Millis(client.config().await?.kill_wait_ms),
            kill_on_bad_exit: self.args.last("kill-on-bad-exit").is_some_and(|value| value != "0"),
            wait_after_first: wait.map(|seconds| Millis::secs(seconds.into())),
            needs_pmix: mpi_choice(self.args)? == MpiChoice::NeedsPmix,
        })
    }

    async fn run_tasks(&self, placed: &Placed, client: &mut Client) -> Outcome<StepOutcome> {
        let Placed { layout, number, .. } = placed;
        let terms = self.terms(placed, client).await?;
        let launch = self.launch(placed)?;
        let in_job = variable("TTCC_JOB_ID") == Some(self.job.number().to_string());
        let this_node = variable("TTCC_NODE").filter(|_| in_job);
        let (to_tasks, signals) = mpsc::channel(16);
        catch_signals(&to_tasks)?;
        let (all_started, on_start) = oneshot::channel();
        let check = kill_if_cancelled(client.clone(), placed.request.clone(), on_start, to_tasks);
        tokio::task::spawn_local(check);
        let mut streams =
            StepStreams::new(self.args, self.job, *number, layout.tasks.len(), &placed.directory)?;
        let (to_srun, reports) = mpsc::channel(64);
        let mut servers = Servers::new();
        let mut nodes = Vec::new();
        let mut tasks = BTreeMap::new();
        // No server runs before the first `await`, so a file that cannot be opened stops the whole step.
        for (node, on_node) in launch.nodes.iter().enumerate() {
            let place = layout.nodes[node].place;
            let is_here = this_node.as_ref() == Some(&on_node.name);
            let (to_node, orders) = mpsc::channel(StepNode::QUEUED_ORDERS);
            let mut own_launch = StepLaunch { node, ..launch.clone() };
            let mut direct = DirectOutput::new();
            for &rank in &on_node.ranks {
                own_launch.tasks.push(TaskLaunch {
                    rank,
                    arguments: placed
                        .programs
                        .of_rank(rank)
                        .into_iter()
                        .map(ByteBuf::from)
                        .collect(),
                    variables: layout.variables_of(self.job, rank as usize).collect(),
                    gpus: layout.tasks[rank as usize].gpus.clone(),
                });
                let own = streams.of_task(rank as usize, place, &on_node.name)?;
                for (stream, sink) in [(Stream::Output, &own.output), (Stream::Errors, &own.errors)]
                {
                    direct.extend(
                        is_here
                            .then(|| sink.for_direct_use())
                            .flatten()
                            .map(|file| ((rank, stream), file)),
                    );
                }
                let input = own.input.feed(rank, to_node.downgrade());
                tasks.insert(
                    rank,
                    RunningTask { node, input, output: own.output, errors: own.errors },
                );
            }
            _ = to_node.try_send(Order::Start(own_launch.into()));
            nodes.push(StepNode {
                name: on_node.name.clone(),
                orders: Some(to_node),
                tasks_left: on_node.ranks.len(),
            });

            let reports = to_srun.clone();
            let job_node =
                JobNode { client: client.clone(), attempt: self.job.attempt_id(), place };
            let number = *number;
            servers.spawn_local(async move {
                if is_here {
                    step::serve(orders, reports, direct).await;
                    return (node, Ok(()));
                }
                (node, remote::keep_linked(job_node, number, orders, reports).await)
            });
        }
        streams.start_input();
        Ok(RunningStep::new(nodes, tasks, terms, all_started).run(reports, servers, signals).await)
    }
}

/// A cancellation kills the processes that it finds, so one that came before the tasks had started is
/// carried out here.
async fn kill_if_cancelled(
    mut client: Client,
    request: proto::StartStepRequest,
    on_start: oneshot::Receiver<()>,
    to_tasks: mpsc::Sender<Signal>,
) {
    if on_start.await.is_ok() && client.start_step(&request).await.is_ok_and(|step| step.cancelled)
    {
        _ = to_tasks.send(Signal::SIGKILL).await;
    }
}

/// Waits for a controller that is away, since the step's status would otherwise be missing from its record.
async fn record_end(client: &mut Client, step: StepId, outcome: &StepOutcome, ran: Millis) {
    let mut result = proto::StepResult {
        timed_out: outcome.timed_out,
        ran_ms: ran.0,
        usage: usage_over(&outcome.usage),
        ..Default::default()
    };
    match outcome.end() {
        TaskEnd::Code(code) => result.exit_code = code,
        TaskEnd::Signal(number) => result.signal = number,
    }
    let began = Instant::now();
    while let Err(why) = client.end_step(step, result).await {
        if began.elapsed() > PATIENCE
            || !matches!(why, ClientError::Interrupted(_) | ClientError::NoLeader(_))
        {
            return warn(format_args!(
                "the end of step {} could not be recorded: {why}",
                step.number
            ));
        }
    }
}

/// Catches the [`FORWARDED`] signals from now on, so that they go to every task and do not end `srun`.
fn catch_signals(to_tasks: &mpsc::Sender<Signal>) -> Outcome {
    for each in FORWARDED {
        let mut heard = signal(SignalKind::from_raw(each as i32)).map_err(Quit::error)?;
        let to_tasks = to_tasks.clone();
        tokio::spawn(async move {
            while heard.recv().await.is_some() && to_tasks.send(each).await.is_ok() {}
        });
    }
    Ok(())
}
