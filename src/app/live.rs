//! `ttccd` on the real clock, with its embedded agents.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::embedded::Embedded;
use super::join_port::{JoinPort, authority_in, print_invitation};
use super::server::Server;
use super::startup::{Reread, Startup};
use super::{hangups, state, told_to_stop};
use crate::agent::{IsolationMode, Route, has_attempts, host_name};
use crate::config::{ClusterFile, shown};
use crate::controller::{Controller, Handle};
use crate::executor::agents::NodeRegistry;
use crate::model::{Invalid, Name, NodeDecl, invalid};
use crate::rpc::Listener;
use crate::store::log::CACHE_DIR;
use crate::store::{DirLock, STORE_DIR, Store};

#[derive(clap::Args)]
#[group(id = "live", conflicts_with = "virtual_clock")]
pub struct Options {
    /// Run an agent for every node of the cluster file, here; commands really run
    #[arg(long, requires = "config", conflicts_with = "no_agent")]
    simulate: bool,
    /// Run no jobs here, and leave that to ttagent
    #[arg(long)]
    no_agent: bool,
    /// How far leases go beyond bookkeeping [default: auto]
    #[arg(long, value_name = "MODE", value_enum)]
    leases: Option<IsolationMode>,
    /// Let other machines join over TLS, as in 0.0.0.0:7717, and print the command for each
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Fill an empty state directory from a file that `ttctl backup` wrote, and start
    #[arg(long, value_name = "FILE")]
    pub restore: Option<PathBuf>,
}

impl Options {
    pub async fn run(&self, startup: Startup<'_>) -> Result<(), Invalid> {
        let Startup { file, policy, reread, state_dir, socket, http } = startup;
        let stop = told_to_stop()?;
        let mut hangups = hangups()?;
        self.check(&file)?;
        if self.simulate && self.leases == Some(IsolationMode::Enforce) {
            return Err(invalid!(
                "simulated nodes cannot enforce leases: leave out --simulate or --leases"
            ));
        }
        let _lock = DirLock::acquire(state_dir, "ttccd")?;
        Listener::prepare(socket)?;
        let dashboard = http.bind().await?;
        let store_dir = state_dir.join(STORE_DIR);
        if state_dir.join(CACHE_DIR).exists() && !store_dir.exists() && self.restore.is_none() {
            return Err(invalid!(
                "{} belongs to one of several controllers: add --etcd, or to go on alone, add --restore with a backup",
                shown(state_dir)
            ));
        }
        state::restore(self.restore.as_deref(), &store_dir)?;
        let mut store = state::open_sled(|| Store::open(state_dir))
            .map_err(|why| state::unreadable(state_dir, why))?;
        let engine = state::load_engine(&mut store, file.settings, policy, state_dir)?;

        let agents_dir = state_dir.join("agents");
        let (registry, embedded) = self.registry(file.nodes, &agents_dir);
        let mut own =
            Embedded::new(self.simulate, self.leases.unwrap_or_default(), &agents_dir, socket);
        let agents = own.open(embedded)?;
        let mut join_endpoint = None;
        let mut tls = None;
        if let Some(address) = &self.listen {
            let port = JoinPort::bind(address).await?;
            let authority = authority_in(&mut store)
                .map_err(|why| invalid!("cannot store the certificate authority: {why}"))?;
            let (endpoint, acceptor) = port.endpoint(&authority, None)?;
            print_invitation(&endpoint)?;
            join_endpoint = Some(endpoint);
            tls = Some((acceptor, port.listener));
        }
        let controller = Controller::on_real_clock(engine, store, registry, join_endpoint);
        let server = Server::start(controller, dashboard);
        if let Some((acceptor, listener)) = tls {
            tokio::spawn(acceptor.run(listener, server.connections.clone()));
        }
        let route = Route::Embedded(
            server
                .connect()
                .await
                .map_err(|why| invalid!("cannot start an embedded agent: {why}"))?,
        );
        own.attach(agents, &route).await?;
        let controller = server.controller.clone();
        let mut stop = std::pin::pin!(stop);
        let stop = async {
            loop {
                tokio::select! {
                    () = &mut stop => break tracing::info!("stopping; running jobs go on, and are taken up at the next start"),
                    failure = own.failure() => return Err(failure),
                    _ = hangups.recv() => match self.reload(reread, &controller, &agents_dir).await {
                        Ok(names) => {
                            let started = async { let agents = own.open(names)?; own.attach(agents, &route).await };
                            started.await.unwrap_or_else(|why| tracing::error!("{why}"));
                            tracing::info!("the cluster file is reloaded");
                        }
                        Err(why) => tracing::error!("the old settings stay, since the new ones cannot be used: {why}"),
                    },
                }
            }
            Ok(())
        };
        server.listen(socket, stop).await
    }

    fn check(&self, file: &ClusterFile) -> Result<(), Invalid> {
        if self.simulate && file.nodes.is_empty() {
            return Err(invalid!(
                "--simulate needs nodes: add a [[node]] to the cluster file, as in examples/lab.toml"
            ));
        }
        file.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(())
    }

    /// Returns the nodes whose agents are now to run in this process.
    async fn reload(
        &self,
        reread: Reread<'_>,
        controller: &Handle,
        agents_dir: &Path,
    ) -> Result<Vec<Name>, Invalid> {
        let (file, policy) = reread()?;
        self.check(&file)?;
        let (registry, embedded) = self.registry(file.nodes, agents_dir);
        controller
            .reconfigure(file.settings, policy, registry)
            .await
            .map_err(|why| Invalid(why.message))?;
        Ok(embedded)
    }

    /// The cluster's nodes, and those of them whose agents run in this process.
    fn registry(
        &self,
        mut declared: Vec<NodeDecl>,
        agents_dir: &Path,
    ) -> (NodeRegistry, Vec<Name>) {
        let open = declared.is_empty();
        let host = host_name();
        if self.no_agent {
            return (NodeRegistry::new(declared, open, BTreeSet::new()), Vec::new());
        }
        if !self.simulate && !declared.iter().any(|node| node.name == host) {
            if !open {
                tracing::warn!(
                    "the cluster file has no node {host}, so this machine joins as one more, and \
                     the declared nodes wait for their ttagent; to run those here, use --simulate"
                );
            }
            declared.push(NodeDecl { name: host.clone(), ..NodeDecl::default() });
        }
        let mut embedded: Vec<_> = declared.iter().map(|node| node.name.clone()).collect();
        embedded.retain(|name| self.simulate || *name == host);

        // A node that ran here last time and no longer does still has its jobs seen to their end.
        let entries = std::fs::read_dir(agents_dir).into_iter().flatten().flatten();
        let mut leaving: BTreeSet<Name> =
            entries.filter_map(|entry| entry.file_name().to_str().map(Name::from)).collect();
        leaving.retain(|name| !embedded.contains(name));
        embedded.extend(
            leaving.iter().filter(|name| has_attempts(&agents_dir.join(name.as_str()))).cloned(),
        );
        (NodeRegistry::new(declared, open, leaving), embedded)
    }
}
