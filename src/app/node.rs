//! `ttagent`.

use std::path::PathBuf;

use super::{Leases, told_to_stop};
use crate::agent::{Agent, detect, host_name};
use crate::config::paths;
use crate::model::{Invalid, Name, expand_hosts, invalid};
use crate::rpc::socket_path;

/// The ttcc node agent
///
/// It runs the controller's jobs on this machine. Jobs keep running while it is stopped, and it
/// takes them up again when it comes back.
#[derive(clap::Parser)]
#[command(
    name = "ttagent",
    version,
    after_help = "Example:
  ttccd --no-agent &
  ttagent --controller /run/ttcc/ttccd.sock"
)]
pub struct Ttagent {
    /// The controller's socket
    #[arg(long, value_name = "ADDR", value_parser = socket_path)]
    controller: PathBuf,
    /// The node's name, as the cluster file has it [default: the host name]
    #[arg(long, value_name = "NODE", value_parser = one_node)]
    name: Option<Name>,
    /// Where running jobs are recorded [default: ttagent/NODE in ttccd's default directory]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// How far leases go beyond bookkeeping
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    leases: Leases,
}

fn one_node(text: &str) -> Result<Name, Invalid> {
    let [name] = expand_hosts(text)?
        .try_into()
        .map_err(|_| invalid!("an agent serves one node: name one"))?;
    Ok(name)
}

impl Ttagent {
    pub async fn run(self) -> Result<(), Invalid> {
        let stop = told_to_stop()?;
        self.leases.announce()?;
        let name = self.name.unwrap_or_else(host_name);
        let dir = self.state_dir.unwrap_or_else(|| paths::state_dir().join("ttagent").join(&*name));
        let server = std::path::absolute(&self.controller).unwrap_or(self.controller.clone());
        let agent = Agent::open(name, detect(), &dir, server)?;
        tokio::select! {
            refusal = agent.run(&self.controller) => Err(refusal),
            () = stop => Ok(()),
        }
    }
}
