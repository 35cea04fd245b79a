//! `ttccd` on the real clock, with its embedded agents.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::server::Server;
use super::{Leases, told_to_stop};
use crate::agent::{Agent, detect, has_attempts, host_name};
use crate::config::{ClusterFile, shown};
use crate::controller::{Clock, Controller, Roster};
use crate::engine::Engine;
use crate::model::{Cores, Invalid, Memory, Name, NodeDecl, invalid};
use crate::rpc::{Listener, proto};
use crate::sched::PolicyKind;
use crate::store::{DirLock, Store};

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
    leases: Option<Leases>,
}

impl Options {
    pub async fn run(
        self,
        file: ClusterFile,
        policy: PolicyKind,
        state_dir: &Path,
        socket: &Path,
    ) -> Result<(), Invalid> {
        let stop = told_to_stop()?;
        if self.simulate && file.nodes.is_empty() {
            return Err(invalid!(
                "--simulate needs nodes: add a [[node]] to the cluster file, as in examples/lab.toml"
            ));
        }
        if !self.no_agent {
            self.leases.unwrap_or_default().announce()?;
        }
        let _lock = DirLock::acquire(state_dir, "ttccd")?;
        Listener::prepare(socket)?;

        let unreadable = |why: &dyn std::fmt::Display| {
            invalid!("cannot open the state in {}: {why}", shown(state_dir))
        };
        let mut store = Store::open(state_dir).map_err(|why| unreadable(&why))?;
        let (snapshot, last_stored) = store.load().map_err(|why| unreadable(&why))?;
        let (settings, clock) = (Arc::new(file.settings), Clock::start(last_stored));
        tracing::info!(
            "policy {policy:?}; {} unfinished jobs in {}",
            snapshot.jobs.len(),
            shown(state_dir)
        );
        let engine = Engine::restore(settings.clone(), policy, clock.now(), snapshot)
            .map_err(|why| unreadable(&why))?;

        let agents_dir = state_dir.join("agents");
        let (roster, embedded) = self.roster(file.nodes, &agents_dir);
        let agents = self.open_agents(embedded, &agents_dir, socket)?;
        let server = Server::start(Controller::live(engine, store, clock, roster), settings);
        let mut running = attach(agents, &server).await?;
        let stop = async {
            tokio::select! {
                () = stop => {
                    tracing::info!("stopping; running jobs go on, and are taken up at the next start");
                    Ok(())
                }
                Some(_) = running.join_next() => Err(invalid!("an embedded agent failed; its jobs go on: start ttccd again")),
            }
        };
        server.listen(socket, stop).await
    }

    /// The cluster's nodes, and those of them whose agents run in this process.
    fn roster(&self, mut declared: Vec<NodeDecl>, agents_dir: &Path) -> (Roster, Vec<Name>) {
        let (open, host) = (declared.is_empty(), host_name());
        if self.no_agent {
            return (Roster { declared, open, leaving: BTreeSet::new() }, Vec::new());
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
        embedded.iter().for_each(|name| _ = leaving.remove(name));
        embedded.extend(
            leaving.iter().filter(|name| has_attempts(&agents_dir.join(name.as_str()))).cloned(),
        );
        (Roster { declared, open, leaving }, embedded)
    }

    fn open_agents(
        &self,
        names: Vec<Name>,
        dir: &Path,
        socket: &Path,
    ) -> Result<Vec<Agent>, Invalid> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let inventory = match detect() {
            here if self.simulate => proto::Inventory { gpus: Vec::new(), ..here },
            here => {
                let (cores, memory, gpus) =
                    (Cores(here.millicores), Memory(here.memory_mib), here.gpus.len());
                tracing::info!("this machine has {cores} cores, {memory} for jobs and {gpus} GPUs");
                here
            }
        };
        let server = std::path::absolute(socket).unwrap_or_else(|_| PathBuf::from(socket));
        let open = |name: Name| {
            Agent::open(name.clone(), inventory.clone(), &dir.join(name.as_str()), server.clone())
        };
        names.into_iter().map(open).collect()
    }
}

/// Returns once every agent is attached, so that the first client finds its nodes up.
async fn attach(agents: Vec<Agent>, server: &Server) -> Result<JoinSet<()>, Invalid> {
    let failed = |why: &dyn std::fmt::Display| invalid!("cannot start an embedded agent: {why}");
    let channel = server.connect().await.map_err(|why| failed(&why))?;
    let mut attaching = JoinSet::new();
    for mut agent in agents {
        let channel = channel.clone();
        attaching.spawn(async move { agent.attach(channel).await.map(|session| (agent, session)) });
    }
    let mut running = JoinSet::new();
    for attached in attaching.join_all().await {
        let (mut agent, session) = attached.map_err(|status| failed(&status.message()))?;
        running.spawn(async move { agent.serve(session).await });
    }
    Ok(running)
}
