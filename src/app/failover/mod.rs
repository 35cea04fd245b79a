//! `ttccd --etcd`: one of several controllers. It stands by until it wins the lead, serves one term, and
//! stands by again.

mod options;
mod term;

use std::collections::BTreeSet;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::mpsc;

use super::join_port::JoinPort;
use super::server::open_socket;
use super::startup::{Reread, Startup};
use super::{hangups, live, state, told_to_stop};
use crate::config::{ClusterFile, shown};
use crate::controller::roster::REFRESH_EVERY;
use crate::controller::{Handle, Roster, spawn_standby};
use crate::executor::agents::NodeRegistry;
use crate::model::{Invalid, invalid};
use crate::rpc::{Connection, Listener};
use crate::sched::PolicyKind;
use crate::store::log::{CACHE_DIR, Progress, Replica, Tenure};
use crate::store::{DirLock, STORE_DIR, StoreError};
use crate::web;
pub use options::Options;

/// How often a standby that has caught up looks for new commits, and for a vacancy.
const FOLLOW_EVERY: Duration = Duration::from_millis(100);

/// What lasts from one term to the next.
struct Candidate<'a> {
    state_dir: &'a Path,
    replica: Replica,
    roster: Roster,
    socket: Arc<Listener>,
    join_port: JoinPort,
    dashboard: Option<web::Port>,
}

/// The cluster file, and the signals with which an administrator has it read again or stops us.
struct Orders<'a> {
    file: ClusterFile,
    policy: PolicyKind,
    reread: Reread<'a>,
    hangups: Signal,
    stop: Pin<Box<dyn Future<Output = ()>>>,
    is_stopping: bool,
}

impl Options {
    pub async fn run(&self, startup: Startup<'_>, live: &live::Options) -> Result<(), Invalid> {
        let Startup { file, policy, reread, state_dir, socket, http } = startup;
        let stop = Box::pin(told_to_stop()?);
        let mut orders =
            Orders { file, policy, reread, hangups: hangups()?, stop, is_stopping: false };
        orders.file.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let etcd = Arc::new(self.client()?);
        let _lock = DirLock::acquire(state_dir, "ttccd")?;
        if state_dir.join(STORE_DIR).exists() {
            return Err(invalid!(
                "{} has the store of a controller that was alone: make a backup with that one, move the \
                 store aside, and add --restore",
                shown(&state_dir.join(STORE_DIR))
            ));
        }
        Listener::prepare(socket)?;
        let dashboard = http.bind().await?;
        let join_port = JoinPort::bind(live.listen.as_deref().unwrap_or_default()).await?;
        state::restore(live.restore.as_deref(), &state_dir.join(CACHE_DIR))?;
        let replica = state::open_sled(|| Replica::open(etcd, state_dir))
            .map_err(|why| state::unreadable(state_dir, why))?;

        let roster =
            Roster::new(replica.clone(), &join_port.address, orders.file.checksum, self.etcd_quota);
        roster.refresh();
        let refreshed = roster.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(REFRESH_EVERY);
                refreshed.refresh();
            }
        });

        let socket = open_socket(socket)?.into();
        let candidate = Candidate { state_dir, replica, roster, socket, join_port, dashboard };
        let outcome = candidate.run(&mut orders).await;
        candidate.roster.withdraw();
        outcome
    }
}

impl Candidate<'_> {
    async fn run(&self, orders: &mut Orders<'_>) -> Result<(), Invalid> {
        let standby_server = spawn_standby(self.replica.clone(), self.roster.clone());
        while !orders.is_stopping
            && let Some(tenure) = self.stand_by(&standby_server, orders).await?
        {
            let served = self.serve_term(&tenure, orders).await;
            tenure.resign();
            served?;
        }
        Ok(())
    }

    /// Returns once this controller has won the lead, or `None` if it is told to stop first.
    async fn stand_by(
        &self,
        server: &mpsc::Sender<Connection>,
        orders: &mut Orders<'_>,
    ) -> Result<Option<Arc<Tenure>>, Invalid> {
        tracing::info!("standing by as {}", self.join_port.address);
        let pages = async {
            match self.dashboard.clone() {
                Some(port) => web::serve_standby(port, self.roster.clone()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            won = self.follow_until_won() => won.map(Some),
            () = orders.obey(&self.roster, None) => Ok(None),
            never = self.socket.run(server) => match never {},
            never = self.join_port.hang_up_on_all() => match never {},
            never = pages => match never {},
        }
    }

    async fn follow_until_won(&self) -> Result<Arc<Tenure>, Invalid> {
        loop {
            // The pause comes first, so that a controller which has just lost the lead gives others their turn.
            tokio::time::sleep(FOLLOW_EVERY).await;
            let replica = self.replica.clone();
            let address = self.join_port.address.clone();
            let step = move || -> Result<_, StoreError> {
                while replica.follow()? == Progress::Behind {}
                Ok(replica.campaign(&address)?)
            };
            match tokio::task::spawn_blocking(step).await {
                Ok(Ok(Some(tenure))) => return Ok(tenure),
                Ok(Ok(None)) => {}
                // The roster logs what is wrong with etcd.
                Ok(Err(why)) if why.is_passing() => {}
                Ok(Err(why)) => return Err(state::unreadable(self.state_dir, why)),
                Err(why) => return Err(state::unreadable(self.state_dir, why)),
            }
        }
    }
}

impl Orders<'_> {
    /// Reloads the cluster file at each SIGHUP, and returns when told to stop.
    async fn obey(&mut self, roster: &Roster, leader: Option<&Handle>) {
        loop {
            tokio::select! {
                () = &mut self.stop => break,
                _ = self.hangups.recv() => match self.reload(roster, leader).await {
                    Ok(()) => tracing::info!("the cluster file is reloaded"),
                    Err(why) => tracing::error!("the old settings stay, since the new ones cannot be used: {why}"),
                },
            }
        }
        self.is_stopping = true;
        tracing::info!("stopping; running jobs go on, under whichever controller leads next");
    }

    async fn reload(&mut self, roster: &Roster, leader: Option<&Handle>) -> Result<(), Invalid> {
        let (file, policy) = (self.reread)()?;
        file.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        if let Some(leader) = leader {
            let reconfigured =
                leader.reconfigure(file.settings.clone(), policy, registry_of(&file));
            reconfigured.await.map_err(|why| Invalid(why.message))?;
        }
        roster.set_cluster_file(file.checksum);
        self.file = file;
        self.policy = policy;
        Ok(())
    }
}

fn registry_of(file: &ClusterFile) -> NodeRegistry {
    NodeRegistry::new(file.nodes.clone(), file.nodes.is_empty(), BTreeSet::new())
}
