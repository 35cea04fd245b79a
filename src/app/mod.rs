//! The daemons' command lines and wiring.

mod experiment;
mod live;
mod node;
mod replay;
mod server;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::run_helper;
use crate::config::{ClusterFile, paths};
use crate::model::{Invalid, invalid};
use crate::report::remark;
use crate::rpc::socket_path;
use crate::sched::PolicyKind;

/// The ttcc controller
///
/// With no arguments it schedules this machine's own cores, memory and GPUs, and runs in the
/// foreground. Jobs keep running while it is stopped. With --virtual-clock it replays a trace
/// through the same scheduler.
#[derive(Parser)]
#[command(
    name = "ttccd",
    version,
    after_help = "Examples:
  ttccd
  ttccd --listen 0.0.0.0:7717
  ttccd --config examples/lab.toml --simulate
  ttccd --virtual-clock --trace examples/traces/lab-day.csv --config examples/lab.toml --policy ttcc,easy
  ttccd --virtual-clock --trace azure17.csv.gz --jobs-out jobs.csv
  ttccd --virtual-clock --experiment ttcc --seeds 100 --out results"
)]
struct Ttccd {
    /// The cluster file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where jobs are stored [default: /var/lib/ttcc for root, else ~/.local/state/ttcc]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The socket to listen on [default: /run/ttcc/ttccd.sock for root, else ~/.local/state/ttcc/ttccd.sock]
    #[arg(long, value_name = "PATH", value_parser = socket_path)]
    socket: Option<PathBuf>,
    #[arg(long, value_name = "NAME", value_delimiter = ',', help = policy_help())]
    policy: Vec<PolicyKind>,
    /// Log more: in a replay, every trade
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    live: live::Options,
    #[command(flatten)]
    replay: replay::Options,
    #[command(flatten)]
    experiment: experiment::Options,
}

fn policy_help() -> String {
    let names: Vec<_> = PolicyKind::all().map(PolicyKind::name).collect();
    format!(
        "One of {}; a replay compares several, with commas [default: {}]",
        names.join(", "),
        names[0]
    )
}

/// The controller.
pub fn ttccd() -> ExitCode {
    run_helper().unwrap_or_else(|| {
        let options = Ttccd::parse();
        if options.policy.len() > 1 && !options.replay.compares_policies() {
            let why = "a controller runs one policy: name one, or compare them with \
                       --virtual-clock and no --serve";
            Ttccd::command().error(ErrorKind::TooManyValues, why).exit();
        }
        run("ttccd", options.verbose, || options.run())
    })
}

impl Ttccd {
    fn run(self) -> Result<(), Invalid> {
        let Self { config, state_dir, socket, mut policy, live, replay, experiment, .. } = self;
        let file = config.as_deref().map(ClusterFile::load).transpose()?.unwrap_or_default();
        if experiment.experiment.is_some() {
            return experiment.run(file, policy, replay.json);
        }
        policy.extend(policy.is_empty().then(|| file.policy.unwrap_or_default()));
        let socket = socket.unwrap_or_else(|| paths::sockets().remove(0));
        if replay.virtual_clock {
            return replay.run(file, &policy, &socket);
        }
        block_on(live.run(file, policy[0], &state_dir.unwrap_or_else(paths::state_dir), &socket))
    }
}

/// The node agent.
pub fn ttagent() -> ExitCode {
    run_helper().unwrap_or_else(|| {
        let options = node::Ttagent::parse();
        run("ttagent", false, || block_on(options.run()))
    })
}

fn run(name: &str, verbose: bool, daemon: impl FnOnce() -> Result<(), Invalid>) -> ExitCode {
    use tracing_subscriber::layer::SubscriberExt;
    use tracing_subscriber::util::SubscriberInitExt;

    let level = if verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = lines.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false);
    let ours = tracing_subscriber::filter::Targets::new().with_target("ttcc", level);
    _ = tracing_subscriber::registry().with(lines).with(ours).try_init();
    match daemon() {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            remark(format_args!("{name}: {why}"));
            ExitCode::FAILURE
        }
    }
}

fn block_on(daemon: impl Future<Output = Result<(), Invalid>>) -> Result<(), Invalid> {
    // Each client and each running job takes a file.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|why| invalid!("cannot start threads: {why}; check ulimit"))?;
    let outcome = runtime.block_on(daemon);
    runtime.shutdown_background();
    outcome
}

/// Starts listening for TERM and INT. The future ends at the first.
fn told_to_stop() -> Result<impl Future<Output = ()>, Invalid> {
    let listen = |kind| signal(kind).map_err(|why| invalid!("cannot listen for signals: {why}"));
    let (mut term, mut int) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = int.recv() => {}
        }
    })
}

#[test]
fn the_command_lines_are_consistent() {
    Ttccd::command().debug_assert();
    node::Ttagent::command().debug_assert();
}
