//! `ttccd --kubernetes` and `ttccd --beside-slurm`.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Notify, oneshot};

use super::server::Server;
use super::startup::Startup;
use super::{outlive_hangups, told_to_stop};
use crate::config::ClusterFile;
use crate::controller::Controller;
use crate::engine::Engine;
use crate::executor::Executor;
use crate::executor::beside_slurm::BesideSlurm;
use crate::model::{Invalid, Millis, Settings, Time, invalid};
use crate::rpc::Listener;
use crate::sched::PolicyKind;
use crate::store::DirLock;

/// History is kept in memory, so it cannot be kept for ever.
const KEEP_HISTORY: Millis = Millis::hours(7 * 24);
const OTHER_MODES: [&str; 8] =
    ["virtual_clock", "generate", "etcd", "simulate", "no_agent", "leases", "listen", "restore"];

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Other systems")]
pub struct Options {
    /// Schedule the pods of a Kubernetes cluster that have `schedulerName: ttcc`
    #[arg(long, conflicts_with_all = OTHER_MODES, conflicts_with = "beside_slurm")]
    kubernetes: bool,
    /// How to reach that cluster [default: $KUBECONFIG or ~/.kube/config, else the pod's own account]
    #[arg(long, value_name = "FILE", requires = "kubernetes")]
    kubeconfig: Option<PathBuf>,
    /// Order the queue of the real Slurm whose commands are on the PATH, and steer its jobs to GPU types
    #[arg(long, conflicts_with_all = OTHER_MODES)]
    beside_slurm: bool,
    /// Change nothing in Slurm, and log what would be changed
    #[arg(long, requires = "beside_slurm")]
    dry_run: bool,
}

impl Options {
    pub fn is_asked_for(&self) -> bool {
        self.kubernetes || self.beside_slurm
    }

    pub async fn run(&self, startup: Startup<'_>) -> Result<(), Invalid> {
        let Startup { file, policy, state_dir, socket, http, .. } = startup;
        outlive_hangups()?;
        let mut engine = self.new_engine(file, policy)?;
        Listener::prepare(socket)?;
        let dashboard = http.bind().await?;
        let has_news = Arc::new(Notify::new());

        let keeps_ledger = self.beside_slurm && !self.dry_run;
        let _lock = keeps_ledger.then(|| DirLock::acquire(state_dir, "ttccd")).transpose()?;
        let (executor, steering): (Box<dyn Executor>, _) = if self.kubernetes {
            (self.start_kubernetes(has_news.clone(), &mut engine).await?, None)
        } else {
            let state_dir = keeps_ledger.then_some(state_dir);
            let (executor, steering) =
                BesideSlurm::start(state_dir, has_news.clone(), &mut engine).await?;
            (Box::new(executor), Some(steering))
        };

        let stop = told_to_stop()?;
        let server = Server::start(Controller::for_other_system(engine, executor), dashboard);
        let controller = server.controller.clone();
        tokio::spawn(async move {
            while controller.wake().await.is_ok() {
                has_news.notified().await;
            }
        });
        let (stop_steering, steering_stops) = oneshot::channel();
        let steering = steering.map(|steering| tokio::spawn(steering.run(steering_stops)));
        let stop = async {
            stop.await;
            tracing::info!("stopping; running jobs go on");
            Ok(())
        };
        let served = server.listen(socket, stop).await;

        // Slurm's jobs get their old values back even if the controller has failed.
        drop(stop_steering);
        match steering {
            Some(task) => served.and(task.await.map_err(|why| invalid!("steering failed: {why}"))?),
            None => served,
        }
    }

    /// Its clock starts long ago, so that it can be taken through what has happened.
    fn new_engine(&self, file: ClusterFile, policy: PolicyKind) -> Result<Engine, Invalid> {
        let mut settings = file.settings;
        // The others may stop any job, or cannot tell their order.
        if policy != PolicyKind::default() {
            let default = PolicyKind::default();
            return Err(invalid!(
                "only the policy {default:?} works with another system: leave {policy:?} out"
            ));
        }
        if !file.nodes.is_empty() || !settings.partitions.is_empty() || !settings.pools.is_empty() {
            return Err(invalid!(
                "the nodes come from the other system: take the nodes, pools and partitions out of the cluster file"
            ));
        }
        if self.beside_slurm && settings.classes.iter().any(|class| class.preemptible) {
            return Err(invalid!(
                "beside Slurm, ttcc preempts nothing: take preemptible out of the classes"
            ));
        }
        // Other schedulers' pods are of that class too.
        if settings.class(Settings::DEFAULT_CLASS).preemptible {
            return Err(invalid!(
                "a preemptible default class would let ttcc evict any pod: use another class for that"
            ));
        }
        settings.keep_history.get_or_insert(KEEP_HISTORY);
        Ok(Engine::new(settings.into(), policy, Time(0)))
    }

    #[cfg(feature = "kubernetes")]
    async fn start_kubernetes(
        &self,
        has_news: Arc<Notify>,
        engine: &mut Engine,
    ) -> Result<Box<dyn Executor>, Invalid> {
        use crate::executor::kubernetes::Kubernetes;
        Ok(Box::new(Kubernetes::start(self.kubeconfig.as_deref(), has_news, engine).await?))
    }

    #[cfg(not(feature = "kubernetes"))]
    async fn start_kubernetes(
        &self,
        _: Arc<Notify>,
        _: &mut Engine,
    ) -> Result<Box<dyn Executor>, Invalid> {
        Err(invalid!(
            "this ttccd was built without Kubernetes: build it with `--features kubernetes`"
        ))
    }
}
