//! `ttagent`.

use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::told_to_stop;
use crate::agent::{Agent, Host, IsolationMode, Remote, Route, Spool, host_name, proxy};
use crate::config::{paths, shown};
use crate::model::{Invalid, Name, invalid, one_host};
use crate::rpc::{Listener, Token, socket_path};
use crate::store::STORE_DIR;
use crate::store::log::CACHE_DIR;

/// The ttcc node agent
///
/// It runs the controller's jobs on this machine, and lets ttctl work here. Jobs keep running while
/// it is stopped, and it takes them up again when it comes back.
#[derive(clap::Parser)]
#[command(
    name = "ttagent",
    version,
    args_override_self = true,
    after_help = "Examples:
  ttagent --check                                  # before the first job
  ttagent --controller head:7717 --token TOKEN     # as `ttctl token` prints it
  ttagent --controller head:7717                   # once it has joined
  ttagent --controller head1:7717,head2:7717       # whichever of them leads
  ttagent --controller head:7717 --token TOKEN --submit-only"
)]
pub struct Ttagent {
    /// HOST:PORT, with commas if there are several controllers; or the socket of one on this machine
    #[arg(long, value_name = "ADDR", value_parser = address, required_unless_present = "check")]
    controller: Option<Address>,
    /// Serve nothing, and say what this machine has, what would be enforced, and what is wrong with it
    #[arg(long)]
    check: bool,
    /// Print the findings of --check as JSON
    #[arg(long, requires = "check")]
    json: bool,
    /// From `ttctl token`; needed only to join
    #[arg(long, env = "TTCC_TOKEN", hide_env_values = true)]
    token: Option<Token>,
    /// The node's name, as the cluster file has it [default: the host name]
    #[arg(long, value_name = "NODE", value_parser = one_host)]
    name: Option<Name>,
    /// Where its certificate and running jobs are recorded [default: ttagent/NODE in ttccd's default directory]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The socket for ttctl [default: where ttctl looks; or ttagent.sock in --state-dir, if that is given]
    #[arg(long, value_name = "PATH", value_parser = socket_path)]
    socket: Option<PathBuf>,
    /// How far leases go beyond bookkeeping
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    leases: IsolationMode,
    /// Run no jobs: this is a login node
    #[arg(long, conflicts_with = "leases")]
    submit_only: bool,
    /// How the log is written
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub(super) log_format: super::logging::Format,
}

#[derive(Clone)]
enum Address {
    Socket(PathBuf),
    /// One for each controller.
    Network(Vec<String>),
}

const MAX_CONTROLLERS: usize = 16;

fn host_and_port(text: &str) -> Option<String> {
    let bare = text.strip_prefix("https://").unwrap_or(text);
    let has_port = bare.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    (has_port && !bare.contains('/')).then(|| bare.into())
}

fn address(text: &str) -> Result<Address, Invalid> {
    match text.split(',').map(|one| host_and_port(one.trim())).collect::<Option<Vec<_>>>() {
        Some(all) if all.len() > MAX_CONTROLLERS => {
            Err(invalid!("an agent takes at most {MAX_CONTROLLERS} controllers: name fewer"))
        }
        Some(all) => Ok(Address::Network(all)),
        _ if text.contains('/') || text.ends_with(".sock") || Path::new(text).exists() => {
            socket_path(text).map(Address::Socket)
        }
        _ => Err(invalid!("use HOST:PORT as given to `ttccd --listen`, or a socket's path")),
    }
}

/// Whether a controller keeps its state in the usual place here, and has one of this machine's addresses.
fn is_on_this_machine(controllers: &[String]) -> bool {
    let is_own = |address: SocketAddr| UdpSocket::bind((address.ip(), 0)).is_ok();
    let has_state = [STORE_DIR, CACHE_DIR].iter().any(|dir| paths::state_dir().join(dir).is_dir());
    has_state && controllers.iter().flat_map(|it| it.to_socket_addrs()).flatten().any(is_own)
}

impl Ttagent {
    pub async fn run(self) -> Result<(), Invalid> {
        let Some(controller) = self.controller.clone().filter(|_| !self.check) else {
            return super::check::run(self.leases, &self.state_dir(), self.json);
        };
        let stop = told_to_stop()?;
        super::outlive_hangups()?;
        tokio::select! {
            refusal = self.serve(controller) => refusal,
            () = stop => Ok(()),
        }
    }

    fn name(&self) -> Name {
        self.name.clone().unwrap_or_else(host_name)
    }

    fn state_dir(&self) -> PathBuf {
        self.state_dir
            .clone()
            .unwrap_or_else(|| paths::state_dir().join("ttagent").join(&*self.name()))
    }

    async fn serve(self, controller: Address) -> Result<(), Invalid> {
        let name = self.name();
        let dir = self.state_dir();
        let spool = Spool::open(&dir)?;
        let socket = match &controller {
            Address::Socket(_) if self.submit_only || self.socket.is_some() => {
                return Err(invalid!(
                    "ttctl can use the controller's own socket here: leave out --socket and --submit-only"
                ));
            }
            Address::Socket(socket) => socket.clone(),
            Address::Network(addresses) => self.own_socket(&dir, addresses)?,
        };
        let host = (!self.submit_only).then(|| Host::detect(self.leases, &socket)).transpose()?;
        // A login node has no agent to hold the spool, whose lock covers the certificate too.
        let (agent, _spool) = match host {
            Some(host) => (Some(Agent::open(name.clone(), host.into(), spool)?), None),
            None => (None, Some(spool)),
        };
        let work = async |route| match agent {
            Some(agent) => Err(agent.run(route, None).await),
            None => std::future::pending().await,
        };
        let Address::Network(addresses) = controller else {
            return work(Route::Socket(socket)).await;
        };

        let remote =
            Arc::new(Remote::open(addresses, name, self.submit_only, &dir, self.token).await?);
        let listener = Listener::bind(&socket)?;
        tracing::info!("ttctl can use {}", shown(&socket));
        tokio::select! {
            refusal = work(Route::Tls(remote.clone())) => refusal,
            refusal = remote.keep_renewed() => Err(refusal),
            never = proxy::serve(listener, remote.clone()) => match never {},
        }
    }

    /// Chooses the agent's socket. The usual path may be taken by a controller on this machine, or be needed
    /// by one that is restarting, so the state directory is the fallback.
    fn own_socket(&self, dir: &Path, controllers: &[String]) -> Result<PathBuf, Invalid> {
        let usual = || {
            let path = paths::sockets().into_iter().next()?;
            let may_take = self.state_dir.is_none() && !is_on_this_machine(controllers);
            (may_take && Listener::prepare(&path).is_ok()).then_some(path)
        };
        let socket = self.socket.clone().or_else(usual).unwrap_or_else(|| dir.join("ttagent.sock"));
        Listener::prepare(&socket).map(|()| socket)
    }
}
