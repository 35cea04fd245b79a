//! The daemons' command lines and wiring.

mod experiment;
mod generate;
mod live;
mod node;
#[cfg(test)]
mod parsers;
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
use crate::config::{ClusterFile, MAX_SCALE, paths};
use crate::model::{Invalid, Placement, Slowdown, invalid, quoted, scale_decimal};
use crate::report::remark;
use crate::rpc::socket_path;
use crate::sched::PolicyKind;
use crate::trace::load_cluster;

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
  ttccd --virtual-clock --experiment ttcc --seeds 100 --out results
  ttccd --generate azure --jobs 50000 --out azure.csv
  ttccd --virtual-clock --trace azure.csv --pod-size 16 --local-share 0.85 --slowdown mix
  ttccd --virtual-clock --experiment bede --trace azure.csv --out results"
)]
struct Ttccd {
    /// The cluster file, or Alibaba's list of nodes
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
    /// How the policies that are only an order of jobs choose a node: first-fit, local-first,
    /// best-fit, epvm or epvm-far [default: first-fit]
    #[arg(long, value_name = "RULE")]
    placement: Option<Placement>,
    /// What pooled memory does to jobs that do not say: the slowdown when wholly pooled, as in 1.2; a
    /// curve's name; or mix [default: none]
    #[arg(long, value_name = "MODEL")]
    slowdown: Option<Slowdown>,
    /// Multiply every slowdown's excess over 1 by this [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = scale)]
    slowdown_scale: Option<f64>,
    /// For the draws of mix, a generated trace, or an experiment's first run [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Log more: in a replay, every trade
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    live: live::Options,
    #[command(flatten)]
    replay: replay::Options,
    #[command(flatten)]
    experiment: experiment::Options,
    #[command(flatten)]
    generate: generate::Options,
}

fn scale(text: &str) -> Result<f64, Invalid> {
    scale_decimal(text, 1.0, MAX_SCALE as u64)
        .ok_or_else(|| invalid!("{} is not a scale factor: use 0 to {MAX_SCALE}", quoted(text)))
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
        if let Some(why) = options.misuse() {
            Ttccd::command().error(ErrorKind::ArgumentConflict, why).exit();
        }
        run("ttccd", options.verbose, || options.run())
    })
}

impl Ttccd {
    /// Bad usage that clap cannot express.
    fn misuse(&self) -> Option<String> {
        let Self { policy, replay, experiment, generate, .. } = self;
        if policy.len() > 1 && !replay.compares_policies() {
            let why = "a controller runs one policy: name one, or compare them with \
                       --virtual-clock and no --serve";
            return Some(why.into());
        } else if experiment.experiment.is_some() {
            return experiment.misuse(policy, replay);
        }
        let stray_out = experiment.out.is_some() && generate.generate.is_none();
        let stray = [
            (stray_out, "--out is for --experiment and --generate: a replay takes --jobs-out"),
            (experiment.seeds.is_some(), "--seeds is for --experiment: a replay takes --seed"),
        ];
        stray.into_iter().find(|stray| stray.0).map(|stray| stray.1.into())
    }

    /// The cluster file, with what the command line overrides.
    fn cluster_file(&self) -> Result<ClusterFile, Invalid> {
        let mut file = self.config.as_deref().map(load_cluster).transpose()?.unwrap_or_default();
        if self.config.as_ref().is_some_and(|path| {
            path.metadata().is_ok_and(|found| found.is_file() && found.len() == 0)
        }) {
            remark("ttccd: warning: the cluster file is empty");
        }
        let settings = &mut file.settings;
        settings.placement = self.placement.unwrap_or(settings.placement);
        settings.slowdown = self.slowdown.clone().or(settings.slowdown.take());
        settings.slowdown_scale = self.slowdown_scale.unwrap_or(settings.slowdown_scale);
        settings.seed = self.seed.unwrap_or(settings.seed);
        settings.curve(None, 0).map_err(|why| invalid!("--slowdown: {why}"))?;
        Ok(file)
    }

    fn run(self) -> Result<(), Invalid> {
        let file = self.cluster_file()?;
        let Self {
            state_dir,
            socket,
            mut policy,
            placement,
            live,
            replay,
            experiment,
            generate,
            ..
        } = self;
        if let Some((kind, out)) = generate.generate.zip(experiment.out.as_ref()) {
            return generate.run(kind, file.settings.seed, out);
        } else if let Some(name) = experiment.experiment {
            return experiment.run(name, file, policy, &replay);
        }
        policy.extend(policy.is_empty().then(|| file.policy.unwrap_or_default()));
        if placement.is_some() && !policy.iter().any(|policy| policy.takes_placement()) {
            let orders = PolicyKind::all().filter(|policy| policy.takes_placement());
            return Err(invalid!(
                "{:?} chooses its own nodes: leave --placement out, or use it with --policy {}",
                policy[0],
                orders.map(PolicyKind::name).collect::<Vec<_>>().join(", ")
            ));
        }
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
