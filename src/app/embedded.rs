//! The agents that run in the controller's own process.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::agent::{Agent, Host, IsolationMode, Route, Spool};
use crate::model::{Invalid, Name, invalid};

pub struct Embedded<'a> {
    simulate: bool,
    leases: IsolationMode,
    dir: &'a Path,
    socket: &'a Path,
    /// The host is detected when the first agent needs it.
    host: Option<Arc<Host>>,
    names: BTreeSet<Name>,
    running: JoinSet<Invalid>,
}

impl<'a> Embedded<'a> {
    pub fn new(simulate: bool, leases: IsolationMode, dir: &'a Path, socket: &'a Path) -> Self {
        Self {
            simulate,
            leases,
            dir,
            socket,
            host: None,
            names: BTreeSet::new(),
            running: JoinSet::new(),
        }
    }

    /// Opens an agent for each of the named nodes that has none yet.
    pub fn open(&mut self, names: Vec<Name>) -> Result<Vec<Agent>, Invalid> {
        let mut agents = Vec::new();
        for name in names.iter().filter(|name| !self.names.contains(*name)) {
            let host = match &self.host {
                Some(host) => host.clone(),
                None if self.simulate => Arc::new(Host::simulated(self.socket)),
                None => Arc::new(Host::detect(self.leases, self.socket)?),
            };
            self.host = Some(host.clone());
            agents.push(Agent::open(
                name.clone(),
                host,
                Spool::open(&self.dir.join(name.as_str()))?,
            )?);
        }
        self.names.extend(names);
        Ok(agents)
    }

    /// Returns once every agent is attached, so that the first client finds its nodes up.
    pub async fn attach(&mut self, agents: Vec<Agent>, route: &Route) -> Result<(), Invalid> {
        let mut attaching = JoinSet::new();
        for mut agent in agents {
            let route = route.clone();
            attaching
                .spawn(async move { agent.attach(&route).await.map(|session| (agent, session)) });
        }
        for attached in attaching.join_all().await {
            let (agent, session) = attached
                .map_err(|why| invalid!("cannot start an embedded agent: {}", why.message()))?;
            self.running.spawn(agent.run(route.clone(), Some(session)));
        }
        Ok(())
    }

    pub async fn failure(&mut self) -> Invalid {
        let Some(failed) = self.running.join_next().await else {
            return std::future::pending().await;
        };
        failed.unwrap_or_else(|_| {
            invalid!("an embedded agent failed; its jobs go on: start ttccd again")
        })
    }
}
