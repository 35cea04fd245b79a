//! The daemons' command lines and wiring.

mod check;
mod embedded;
mod experiment;
mod failover;
mod generate;
mod http;
mod join_port;
mod live;
mod logging;
mod manual;
mod node;
mod other_system;
#[cfg(test)]
mod parsers;
mod replay;
mod server;
mod startup;
mod state;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::agent::run_helper;
use crate::config::{ClusterFile, MAX_SCALE, paths, shown};
use crate::model::{Invalid, PlacementSetting, Slowdown, invalid, quoted, scale_decimal};
use crate::report::{counted, print, remark};
use crate::rpc::socket_path;
use crate::sched::PolicyKind;
use crate::trace::load_cluster;
use startup::Startup;

/// The ttcc controller
///
/// With no arguments it schedules this machine's own cores, memory and GPUs, and runs in the
/// foreground. Jobs keep running while it is stopped, and SIGHUP reloads the cluster file. With --virtual-clock it replays a trace
/// through the same scheduler.
#[derive(Parser)]
#[command(
    name = "ttccd",
    version,
    after_help = "Examples:
  ttccd
  ttccd --listen 0.0.0.0:7717
  ttccd --config examples/lab.toml --simulate --http 127.0.0.1:7718
  ttccd --config cluster.toml --check-config
  ttccd --kubernetes
  ttccd --beside-slurm --dry-run
  ttccd --virtual-clock --trace examples/traces/lab-day.csv --config examples/lab.toml --policy ttcc,easy
  ttccd --virtual-clock --trace azure17.csv.gz --jobs-out jobs.csv --report azure.html
  ttccd --virtual-clock --experiment ttcc --seeds 100 --out results
  ttccd --generate azure --jobs 50000 --out azure.csv
  ttccd --virtual-clock --trace azure.csv --pod-size 16 --local-share 0.85 --slowdown mix
  ttccd --virtual-clock --experiment bede --trace azure.csv --out results"
)]
struct Ttccd {
    /// The cluster file, or Alibaba's list of nodes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read the cluster file, say what is wrong with it or what it holds, and exit
    #[arg(long, requires = "config", conflicts_with_all = ["virtual_clock", "generate"])]
    check_config: bool,
    /// Where jobs are stored [default: /var/lib/ttcc for root, else ~/.local/state/ttcc]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The socket to listen on [default: /run/ttcc/ttccd.sock for root, else ~/.local/state/ttcc/ttccd.sock]
    #[arg(long, value_name = "PATH", value_parser = socket_path)]
    socket: Option<PathBuf>,
    #[arg(long, value_name = "NAME", value_delimiter = ',', help = policy_help())]
    policy: Vec<PolicyKind>,
    /// How the policies that are only an order of jobs choose a node: first-fit, local-first,
    /// best-fit, epvm, epvm-far or fastest [default: first-fit]
    #[arg(long, value_name = "RULE")]
    placement: Option<PlacementSetting>,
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
    /// How the log is written
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    log_format: logging::Format,
    /// Write the three programs' man pages and shell completions under this directory, and exit
    #[arg(long, value_name = "DIR", hide = true, exclusive = true)]
    write_manual: Option<PathBuf>,
    #[command(flatten)]
    live: live::Options,
    #[command(flatten)]
    http: http::Options,
    #[command(flatten)]
    failover: failover::Options,
    #[command(flatten)]
    other_system: other_system::Options,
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
        run("ttccd", options.log_format, options.verbose, || options.run())
    })
}

impl Ttccd {
    /// Bad usage that clap cannot express.
    fn misuse(&self) -> Option<String> {
        let Self { policy, replay, experiment, generate, .. } = self;
        if self.http.http.is_some() && (replay.compares_policies() || generate.generate.is_some()) {
            return Some("--http is for a controller that stays up: add --serve, or write a page with --report".into());
        } else if policy.len() > 1 && !replay.compares_policies() {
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

    /// The policies that are asked for, or else the file's.
    fn policies(&self, file: &ClusterFile) -> Result<Vec<PolicyKind>, Invalid> {
        let mut policies = self.policy.clone();
        policies.extend(policies.is_empty().then(|| file.policy.unwrap_or_default()));
        if self.placement.is_some() && !policies.iter().any(|policy| policy.takes_placement()) {
            let orders = PolicyKind::all().filter(|policy| policy.takes_placement());
            return Err(invalid!(
                "{:?} chooses its own nodes: leave --placement out, or use it with --policy {}",
                policies[0],
                orders.map(PolicyKind::name).collect::<Vec<_>>().join(", ")
            ));
        }
        Ok(policies)
    }

    fn reread(&self) -> Result<(ClusterFile, PolicyKind), Invalid> {
        let path = self
            .config
            .as_ref()
            .ok_or_else(|| invalid!("there is no cluster file: start ttccd with --config"))?;
        // An editor may be in the middle of saving it, and a pipe has nothing more to say.
        if path.metadata().is_ok_and(|found| !found.is_file() || found.len() == 0) {
            return Err(invalid!(
                "{} is empty, or is no plain file: put at least a comment in one",
                shown(path)
            ));
        }
        let file = self.cluster_file()?;
        self.policies(&file).map(|policies| (file, policies[0]))
    }

    fn run(self) -> Result<(), Invalid> {
        if let Some(dir) = &self.write_manual {
            let commands = [Self::command(), node::Ttagent::command(), crate::cli::command_line()];
            return manual::write(commands, dir).map_err(|why| {
                invalid!("cannot write to {}: {why}; choose another directory", shown(dir))
            });
        }
        let file = self.cluster_file()?;
        if let Some((kind, out)) = self.generate.generate.zip(self.experiment.out.as_ref()) {
            return self.generate.run(kind, file.settings.seed, out);
        } else if let Some(name) = self.experiment.experiment {
            return self.experiment.run(name, file, self.policy, &self.replay);
        }
        let (policies, socket) = (
            self.policies(&file)?,
            self.socket.clone().unwrap_or_else(|| paths::sockets().remove(0)),
        );
        if self.check_config {
            file.warnings()
                .iter()
                .for_each(|warning| remark(format_args!("ttccd: warning: {warning}")));
            let (nodes, accounts) = (
                counted(file.nodes.len() as u64, "node"),
                counted(file.settings.accounts.len() as u64, "account"),
            );
            return print(format_args!(
                "the cluster file is valid: {nodes}, {accounts}, policy {:?}\n",
                policies[0]
            ));
        } else if self.replay.virtual_clock {
            return self.replay.run(file, &policies, &socket, &self.http);
        }
        let startup = Startup {
            file,
            policy: policies[0],
            reread: &|| self.reread(),
            state_dir: &self.state_dir.clone().unwrap_or_else(paths::state_dir),
            socket: &socket,
            http: &self.http,
        };
        if self.other_system.is_asked_for() {
            block_on(self.other_system.run(startup))
        } else if self.failover.is_asked_for() {
            block_on(self.failover.run(startup, &self.live))
        } else {
            block_on(self.live.run(startup))
        }
    }
}

/// The node agent.
pub fn ttagent() -> ExitCode {
    run_helper().unwrap_or_else(|| {
        let options = node::Ttagent::parse();
        run("ttagent", options.log_format, false, || block_on(options.run()))
    })
}

fn run(
    name: &str,
    format: logging::Format,
    verbose: bool,
    daemon: impl FnOnce() -> Result<(), Invalid>,
) -> ExitCode {
    logging::start(format, verbose);
    let Err(why) = daemon() else { return ExitCode::SUCCESS };
    match format {
        logging::Format::Text => remark(format_args!("{name}: {why}")),
        logging::Format::Json => tracing::error!("{why}"),
    }
    ExitCode::FAILURE
}

fn block_on(daemon: impl Future<Output = Result<(), Invalid>>) -> Result<(), Invalid> {
    raise_limits();
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|why| invalid!("cannot start threads: {why}; check ulimit"))?;
    let outcome = runtime.block_on(daemon);
    runtime.shutdown_background();
    outcome
}

/// Each client and each running job takes a file, and jobs that use RDMA lock much memory.
fn raise_limits() {
    _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK] {
        if let Ok((_, hard)) = getrlimit(resource) {
            _ = setrlimit(resource, hard, hard);
        }
    }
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

fn hangups() -> Result<Signal, Invalid> {
    signal(SignalKind::hangup()).map_err(|why| invalid!("cannot listen for signals: {why}"))
}

/// For a daemon that has no file to read again, and that a SIGHUP meant for one that has would end.
fn outlive_hangups() -> Result<(), Invalid> {
    let mut hangups = hangups()?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            tracing::warn!(
                "only a controller of its own nodes reloads on SIGHUP, so the old settings stay"
            );
        }
    });
    Ok(())
}

#[test]
fn the_command_lines_are_consistent() {
    Ttccd::command().debug_assert();
    node::Ttagent::command().debug_assert();
}
