//! `ttctl`.

mod directives;
mod jobs;
mod json;
mod logs;
mod nodes;
mod options;
mod submit;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::model::{Invalid, JobRef, Span, Time};
use crate::report::{print, print_json, remark};
use crate::rpc::proto::Action;
use crate::rpc::{Client, ClientError, socket_path};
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
  ttctl logs -f 12"
)]
struct Cli {
    /// The controller's socket [default: your own controller's, then the system's]
    #[arg(long, global = true, env = "TTCC_SERVER", value_name = "SOCKET", value_parser = socket_path)]
    server: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Ids {
    /// 12, or 12_3 for a task; an array's id stands for all its tasks
    #[arg(required = true, value_name = "ID")]
    ids: Vec<JobRef>,
}

#[derive(Subcommand)]
enum Command {
    Submit(Box<submit::Submit>),
    /// List the jobs that wait or run
    #[command(after_help = "Examples:\n  ttctl queue\n  ttctl queue --all --json")]
    Queue {
        /// Add the jobs that have ended
        #[arg(long, short)]
        all: bool,
    },
    /// Show one job in full
    #[command(after_help = "Examples:\n  ttctl show 12\n  ttctl show 12_3 --json")]
    Show {
        /// 12, or 12_3 for a task
        id: JobRef,
    },
    /// Wait for jobs to end, and exit 0 only if all completed
    #[command(after_help = "Example:\n  ttctl wait \"$(ttctl submit train.sh)\" && echo done")]
    Wait(Ids),
    Logs(logs::Logs),
    /// List the nodes and what is free on each
    #[command(after_help = "Examples:\n  ttctl nodes\n  ttctl nodes --json")]
    Nodes,
    /// End jobs: TERM, then KILL, to all their processes
    #[command(after_help = "Example:\n  ttctl cancel 12 15_3")]
    Cancel(Ids),
    /// Keep waiting jobs from starting
    #[command(after_help = "Example:\n  ttctl hold 12")]
    Hold(Ids),
    /// Let held jobs start
    #[command(after_help = "Example:\n  ttctl release 12")]
    Release(Ids),
    /// Run jobs again from the start, whether they are running or have ended
    #[command(after_help = "Example:\n  ttctl requeue 12")]
    Requeue(Ids),
    /// Drive a controller started with --virtual-clock --serve
    #[command(subcommand, after_help = "Example:\n  ttctl clock advance 2h")]
    Clock(Clock),
}

#[derive(Subcommand)]
enum Clock {
    /// Run the virtual clock forward, and print the time that it reaches
    #[command(after_help = "Example:\n  ttctl clock advance 2h")]
    Advance {
        /// As in 90s, 30m or 1d; a bare number is minutes
        duration: Span,
    },
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The command line or a script's directives.
    #[error(transparent)]
    Usage(Invalid),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Client(#[from] ClientError),
    /// Each cause has been printed.
    #[error("")]
    Reported,
}

/// The client.
pub fn ttctl() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|why| Failure::Invalid(Invalid(format!("cannot start: {why}"))));
    match runtime.and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => ExitCode::SUCCESS,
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
            let request = submit.request(&std::env::args_os().collect::<Vec<_>>())?;
            let reply = connect().await?.submit(request).await?;
            reply
                .warnings
                .iter()
                .for_each(|warning| remark(format_args!("ttctl: warning: {warning}")));
            match json {
                true => Ok(print_json(&serde_json::json!({ "id": reply.id }))?),
                false => Ok(print(format_args!("{}\n", reply.id))?),
            }
        }
        Command::Queue { all } => jobs::queue(connect().await?, all, json).await,
        Command::Show { id } => jobs::show(connect().await?, id, json).await,
        Command::Wait(Ids { ids }) => jobs::wait(connect().await?, &ids, json).await,
        Command::Logs(logs) => logs.run(connect().await?).await,
        Command::Nodes => Ok(nodes::list(&connect().await?.nodes().await?, json)?),
        Command::Cancel(Ids { ids }) => {
            jobs::control(connect().await?, Action::Cancel, &ids, json).await
        }
        Command::Hold(Ids { ids }) => {
            jobs::control(connect().await?, Action::Hold, &ids, json).await
        }
        Command::Release(Ids { ids }) => {
            jobs::control(connect().await?, Action::Release, &ids, json).await
        }
        Command::Requeue(Ids { ids }) => {
            jobs::control(connect().await?, Action::Requeue, &ids, json).await
        }
        Command::Clock(Clock::Advance { duration }) => {
            let now = Time(connect().await?.advance_clock(duration).await?.now_ms).seconds();
            match json {
                true => Ok(print_json(&serde_json::json!({ "now": now }))?),
                false => Ok(print(format_args!("{now}\n"))?),
            }
        }
    }
}

#[test]
fn the_command_line_is_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
