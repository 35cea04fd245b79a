//! `ttctl`.

mod backup;
mod controllers;
pub mod directives;
mod efficiency;
mod history;
mod id_or_name;
mod import;
mod jobs;
mod json;
mod links;
mod logs;
mod nodes;
pub mod options;
mod queue;
mod reservations;
pub mod run;
mod screen;
mod share;
mod slowdown;
mod speeds;
mod ssh;
pub mod submit;
mod update;
mod usage;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::model::{Invalid, JobRef, Label, Millis, Name, Time};
use crate::report::{print, print_json, remark, write_out};
use crate::rpc::proto::explain_request::Subject;
use crate::rpc::proto::{Action, NodeAction};
use crate::rpc::{Client, ClientError, socket_path, user_name};
use id_or_name::IdOrName;
pub use links::COMMANDS as SLURM_COMMANDS;
pub use submit::submission;

/// Submit and watch jobs on a ttcc cluster
#[derive(Parser)]
#[command(
    name = "ttctl",
    version,
    after_help = "Examples:
  ttctl submit --gpus 1 --prefer h100,a100 --time 2h train.sh
  ttctl submit --array 1-100%10 -- python3 sweep.py
  ttctl queue
  ttctl why 12
  ttctl logs -f 12"
)]
struct Cli {
    /// The controller's socket [default: your own controller's, then the system's]
    #[arg(long, global = true, env = "TTCC_SERVER", value_name = "SOCKET", value_parser = socket_path)]
    server: Option<PathBuf>,
    /// Print results as JSON; a job's own output stays as it is
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct JobIds {
    /// 12, or 12_3 for a task; an array's id stands for all its tasks
    #[arg(required = true, value_name = "ID")]
    ids: Vec<JobRef>,
}

// To build every command's options would take a sixth of a submission's time.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Queue a script or a command, and print its id
    ///
    /// A script may carry these options on #TTCC or #SBATCH lines before its first command; the
    /// command line overrides them. The job runs in this directory and with this environment.
    Submit(Box<submit::Submit>),
    /// Run a command on the cluster, attached to this terminal, and exit as it does
    ///
    /// It waits its turn as any job does. It is hung up if the connection breaks.
    Run(Box<run::Run>),
    /// List the jobs that run, and then those that wait, in the order that they are considered
    ///
    /// START is when a waiting job is expected to start: `by` a time if that is guaranteed, and `~` if it is
    /// an estimate. `ttctl why` explains it.
    Queue(queue::Queue),
    /// List the jobs that have ended, or write the cluster's past as a trace
    #[command(after_help = "Examples:\n  ttctl history\n  ttctl history --export past.csv\n  \
                            ttccd --virtual-clock --trace past.csv --config cluster.toml --policy ttcc,easy")]
    History {
        /// For `ttccd --virtual-clock`; gzipped if it ends in .gz, and - for standard output
        #[arg(long, value_name = "FILE")]
        export: Option<PathBuf>,
    },
    /// Show one job in full
    #[command(after_help = "Examples:\n  ttctl show 12\n  ttctl show 12_3 --json")]
    Show {
        /// 12, or 12_3 for a task; under Kubernetes or beside Slurm also a name, as in team/train-0 or slurm/4711
        id: IdOrName,
    },
    /// Say why a job waits, when it will start, and what would start it sooner
    #[command(after_help = "Examples:\n  ttctl why 12\n  ttctl why 12_3 --json")]
    Why {
        /// 12, or 12_3 for a task; an array's id stands for its next task. It takes a name as `show` does
        id: IdOrName,
    },
    /// Show how much of its cores, memory and GPUs a job has used, while it runs or afterwards
    #[command(after_help = "Examples:\n  ttctl efficiency 12\n  ttctl efficiency 12_3 --json")]
    Efficiency {
        /// 12, or 12_3 for a task; an array's id stands for all its tasks
        id: JobRef,
    },
    /// Wait for jobs to end, and exit 0 only if all completed
    #[command(after_help = "Example:\n  ttctl wait \"$(ttctl submit train.sh)\" && echo done")]
    Wait(JobIds),
    /// Print what a job has written
    Logs(logs::Logs),
    /// Print what to put in ~/.ssh/config, so that ssh and editors reach a shell inside your own jobs
    ///
    /// The host ttcc-12 is then job 12, and ttcc-NAME is your latest job of that name. This also makes the key
    /// ~/.ssh/ttcc_ed25519, which serves nothing else.
    SshConfig(ssh::SshConfig),
    /// Connect ssh to a job; the lines from ssh-config run this
    #[command(hide = true)]
    SshProxy { host: String },
    /// List the nodes and what is free on each
    Nodes(nodes::Nodes),
    /// End jobs: TERM, then KILL, to all their processes
    #[command(after_help = "Example:\n  ttctl cancel 12 15_3")]
    Cancel(JobIds),
    /// Keep waiting jobs from starting
    #[command(after_help = "Example:\n  ttctl hold 12")]
    Hold(JobIds),
    /// Let held jobs start
    #[command(after_help = "Example:\n  ttctl release 12")]
    Release(JobIds),
    /// Run jobs again from the start, whether they are running or have ended
    #[command(after_help = "Example:\n  ttctl requeue 12")]
    Requeue(JobIds),
    /// Change a job
    ///
    /// A waiting job is checked again as if it were new, and keeps its id. Of a running job, only the
    /// name, time limit, class, deadline, nice and priority can change.
    Update(Box<update::Update>),
    /// Show each account's and user's shares, recent usage, standing and budget
    ///
    /// STANDING is recent usage over fair share: 1 is exactly your share, and the higher it is, the later
    /// your jobs go. Accounts are compared with each other, and the users of one account with each other.
    /// What is LEFT of a budget allows for the whole time limits of the jobs that are running.
    #[command(after_help = "Examples:\n  ttctl share\n  ttctl share --json")]
    Share,
    /// Report GPU-hours, waits and how often first choices were met, by user, account or GPU type
    ///
    /// It counts the jobs that ran in the period, and their time within it. A wait is from when nothing but
    /// the scheduler held a job back. FIRST CHOICE is of the jobs that ranked their hardware.
    Usage(usage::Usage),
    /// Suggest a --speed from your own jobs that have completed on different types of GPU
    ///
    /// Jobs with the same name and as many GPUs are taken to do the same work. The fastest type gets speed 1,
    /// so give --time as for that type.
    Speeds(speeds::Suggest),
    /// Keep nodes, or devices on them, for one account's jobs or for maintenance
    ///
    /// That account's jobs go first there, with no further option. Other jobs start there only if they are
    /// sure to have ended by then.
    Reserve(reservations::Reserve),
    /// List the advance reservations that are open or to come
    #[command(after_help = "Example:\n  ttctl reservations")]
    Reservations,
    /// Cancel advance reservations; their jobs go on
    #[command(after_help = "Example:\n  ttctl unreserve demo")]
    Unreserve {
        /// As `ttctl reservations` lists them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Label>,
    },
    /// Give nodes no new work; their jobs go on
    #[command(after_help = "Example:\n  ttctl drain 'gpu[01-04]' --reason 'new drivers'")]
    Drain {
        #[command(flatten)]
        nodes: nodes::NodeNames,
        /// Shown by `ttctl nodes`
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Let drained nodes take work again
    #[command(after_help = "Example:\n  ttctl resume gpu01")]
    Resume(nodes::NodeNames),
    /// Revoke nodes' certificates; a node that is down loses its jobs at once
    #[command(after_help = "Example:\n  ttctl remove gpu01")]
    Remove(nodes::NodeNames),
    /// Print the command with which another machine joins
    #[command(after_help = "Example:\n  ssh gpu01 \"sudo $(ttctl token)\"")]
    Token {
        /// How long it can be used, by any number of machines; up to 7d
        #[arg(long, value_name = "DURATION", default_value = "1h")]
        ttl: Millis,
    },
    /// List the controllers of a cluster that has several, and say which leads
    ///
    /// LAG is how many commits a standby has yet to apply. CLUSTER FILE is a checksum, which should be the
    /// same for all.
    #[command(after_help = "Examples:\n  ttctl controllers\n  ttctl controllers --json")]
    Controllers,
    /// Save the controller's whole state, for `ttccd --restore`
    #[command(after_help = "Example:\n  ttctl backup ttcc.backup")]
    Backup {
        /// It holds every job's script and environment, and the cluster's key
        file: PathBuf,
    },
    /// Fit a slowdown curve to measured runtimes, or show a built-in one
    #[command(
        after_help = "Examples:\n  ttctl slowdown 1=10m,0.75=10m40s,0.5=12m,0.25=15m\n  ttctl slowdown linpack"
    )]
    Slowdown {
        /// Runtimes by the share of memory that was local, a number, a cubic or a built-in name
        model: String,
    },
    /// Stand in for Slurm's commands
    #[command(subcommand, after_help = "Example:\n  ttctl slurm install ~/.local/bin")]
    Slurm(SlurmCommand),
    /// Print a script that completes ttctl's commands
    #[command(after_help = "Example:\n  source <(ttctl completions bash)")]
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Drive a controller started with --virtual-clock --serve
    #[command(subcommand, after_help = "Example:\n  ttctl clock advance 2h")]
    Clock(ClockCommand),
}

#[derive(Subcommand)]
enum SlurmCommand {
    /// Link sbatch, squeue, srun and the rest to this program
    #[command(after_help = "Example:\n  ttctl slurm install ~/.local/bin")]
    Install {
        /// It is made if need be, and should be on every node's PATH
        dir: PathBuf,
    },
    /// Print a cluster file that is made from Slurm's own
    ///
    /// Each setting that could not be carried over is listed at the top of the file, and on standard error.
    Import(import::Import),
}

#[derive(Subcommand)]
enum ClockCommand {
    /// Run the virtual clock forward, and print the time that it reaches
    #[command(after_help = "Example:\n  ttctl clock advance 2h")]
    Advance {
        /// As in 90s, 30m or 1d; a bare number is minutes
        duration: Millis,
    },
}

/// Says why a command failed, which decides its message and its exit status.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The command line or a script's directives are wrong.
    #[error(transparent)]
    Usage(Invalid),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Client(#[from] ClientError),
    /// A command in a job ended with this status, which becomes ours.
    #[error("")]
    Status(u8),
    /// The causes have already been printed, so only the exit status is left to set.
    #[error("")]
    Reported,
}

pub fn command_line() -> clap::Command {
    Cli::command()
}

/// The name of the user who runs this command.
fn own_name() -> Result<Name, Invalid> {
    user_name(nix::unistd::Uid::effective())
        .map_err(|down| Invalid(format!("{down}: try again shortly")))
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        remark(format_args!("ttctl: warning: {warning}"));
    }
}

/// Runs `ttctl` with this process's arguments.
pub fn ttctl() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|why| Failure::Invalid(Invalid(format!("cannot start: {why}"))));
    match runtime.and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure::Status(status)) => status.into(),
        Err(Failure::Reported) => ExitCode::FAILURE,
        Err(failure) => {
            remark(format_args!("ttctl: {failure}"));
            ExitCode::from(if matches!(failure, Failure::Usage(_)) { 2 } else { 1 })
        }
    }
}

async fn run(Cli { server, json, command }: Cli) -> Result<(), Failure> {
    let connect = || Client::connect(server.as_deref());
    match command {
        Command::Submit(submit) => {
            let dry_run = submit.dry_run;
            let request = submit.request(&std::env::args_os().collect::<Vec<_>>())?;
            if dry_run {
                let answer = connect().await?.explain(Subject::DryRun(request)).await?;
                return Ok(why::tell(&answer, true, json)?);
            }
            let reply = connect().await?.submit(request).await?;
            warn(&reply.warnings);
            if json {
                print_json(&serde_json::json!({ "id": reply.id }))?;
            } else {
                print(format_args!("{}\n", reply.id))?;
            }
            Ok(())
        }
        Command::Queue(queue) => queue.run(server.as_deref(), json).await,
        Command::History { export: None } => {
            queue::Queue::of_ended_jobs().run(server.as_deref(), json).await
        }
        Command::History { export: Some(path) } => {
            history::export(connect().await?, &path, json).await
        }
        Command::Why { id } => {
            let mut client = connect().await?;
            let id = id.resolve(&mut client).await?;
            let answer = client.explain(Subject::Id(id.to_string())).await?;
            Ok(why::tell(&answer, false, json)?)
        }
        Command::Share => share::show(connect().await?, json).await,
        Command::Speeds(suggest) => suggest.run(connect().await?, json).await,
        Command::Usage(usage) => usage.run(connect().await?, json).await,
        Command::Reserve(reserve) => reserve.run(connect().await?, json).await,
        Command::Reservations => reservations::list(connect().await?, json).await,
        Command::Unreserve { names } => {
            let mut client = connect().await?;
            jobs::apply_to_each(&names, "name", json, async |name| {
                client.cancel_reservation(name).await
            })
            .await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "ttctl", &mut script);
            Ok(write_out(|out| out.write_all(&script))?)
        }
        Command::Show { id } => {
            let mut client = connect().await?;
            let id = id.resolve(&mut client).await?;
            jobs::show(client, id, json).await
        }
        Command::Efficiency { id } => efficiency::show(connect().await?, id, json).await,
        Command::Wait(JobIds { ids }) => jobs::wait(connect().await?, &ids, json).await,
        Command::SshConfig(config) => config.run(server.as_deref(), json),
        Command::SshProxy { host } => ssh::proxy(connect().await?, &host).await,
        Command::Logs(logs) => logs.run(connect().await?).await,
        Command::Nodes(nodes) => nodes.run(server.as_deref(), json).await,
        Command::Cancel(JobIds { ids }) => {
            jobs::control(connect().await?, Action::Cancel, &ids, json).await
        }
        Command::Hold(JobIds { ids }) => {
            jobs::control(connect().await?, Action::Hold, &ids, json).await
        }
        Command::Release(JobIds { ids }) => {
            jobs::control(connect().await?, Action::Release, &ids, json).await
        }
        Command::Requeue(JobIds { ids }) => {
            jobs::control(connect().await?, Action::Requeue, &ids, json).await
        }
        Command::Run(run) => run.run(connect()).await,
        Command::Update(update) => update.run(connect().await?, json).await,
        Command::Drain { nodes, reason } => {
            nodes.control(connect().await?, NodeAction::Drain, reason, json).await
        }
        Command::Resume(nodes) => {
            nodes.control(connect().await?, NodeAction::Resume, None, json).await
        }
        Command::Remove(nodes) => {
            nodes.control(connect().await?, NodeAction::Remove, None, json).await
        }
        Command::Token { ttl } => {
            let reply = connect().await?.token(ttl).await?;
            if json {
                print_json(&serde_json::json!({ "token": reply.token, "address": reply.address }))?;
            } else {
                print(format_args!("{}\n", reply.command()))?;
            }
            Ok(())
        }
        Command::Controllers => controllers::list(connect().await?, json).await,
        Command::Backup { file } => backup::save(connect().await?, &file).await,
        Command::Slowdown { model } => slowdown::show(&model, json).map_err(Failure::Usage),
        Command::Slurm(SlurmCommand::Install { dir }) => Ok(links::install(&dir, json)?),
        Command::Slurm(SlurmCommand::Import(import)) => Ok(import.run(json)?),
        Command::Clock(ClockCommand::Advance { duration }) => {
            let now = Time(connect().await?.advance_clock(duration).await?.now_ms).seconds();
            if json {
                print_json(&serde_json::json!({ "now": now }))?;
            } else {
                print(format_args!("{now}\n"))?;
            }
            Ok(())
        }
    }
}

#[test]
fn the_command_line_is_consistent() {
    command_line().debug_assert();
}
