//! How an agent reaches the controller, and the certificate that it needs to do so from another machine.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::unistd::Uid;
use tokio::net::UnixStream;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::config::shown;
use crate::model::{Invalid, Name, invalid, printable};
use crate::rpc::proto::{JoinRequest, agents_client::AgentsClient};
use crate::rpc::{self, Credentials, TlsError, Token};

const RENEW_EVERY: Duration = Duration::from_secs(24 * 3600);
/// The pause between tries grows by this much with every fifth failure, up to `MAX_RETRY_PAUSE`.
const RETRY_PAUSE_STEP: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Route {
    /// Within the controller's own process.
    Embedded(Channel),
    Socket(PathBuf),
    Tls(Arc<Remote>),
}

pub struct Remote {
    /// One for each controller.
    addresses: Vec<String>,
    node: Name,
    submit_only: bool,
    file: PathBuf,
    credentials: Mutex<Credentials>,
}

pub fn is_refusal(status: &Status) -> bool {
    use Code::{
        AlreadyExists, FailedPrecondition, InvalidArgument, PermissionDenied, Unauthenticated,
    };
    matches!(
        status.code(),
        InvalidArgument | PermissionDenied | AlreadyExists | FailedPrecondition | Unauthenticated
    )
}

impl Route {
    pub async fn connect(&self) -> Result<Channel, Status> {
        match self {
            Self::Embedded(channel) => Ok(channel.clone()),
            Self::Socket(path) => {
                let unavailable = |why: io::Error| Status::unavailable(why.to_string());
                let stream = UnixStream::connect(path).await.map_err(unavailable)?;
                rpc::dial(stream).await.map_err(unavailable)
            }
            Self::Tls(remote) => remote.connect(&remote.credentials()).await,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Embedded(_) => "this process".into(),
            Self::Socket(path) => shown(path),
            Self::Tls(remote) => remote.describe(),
        }
    }
}

/// Paces the tries to reach a controller that is away, and logs the first failure.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Waits before the next try. Fails at once if `status` is a refusal, which no retry would change.
    pub async fn wait(&mut self, status: &Status, address: &str) -> Result<(), Invalid> {
        let why = printable(status.message());
        if is_refusal(status) {
            return Err(invalid!("cannot join the controller at {address}: {why}"));
        }
        if self.failures == 0 {
            tracing::warn!(
                "no controller at {address} ({why}); jobs keep running, and the agent keeps trying"
            );
        }
        self.failures += 1;
        let pause = RETRY_PAUSE_STEP * self.failures.div_ceil(5);
        tokio::time::sleep(pause.min(MAX_RETRY_PAUSE)).await;
        Ok(())
    }
}

impl Remote {
    /// Joins if there is a token, and otherwise needs the certificate of an earlier join in `dir`.
    /// If there is such a certificate, a token that is refused is ignored, so it may stay in a unit file.
    pub async fn open(
        addresses: Vec<String>,
        node: Name,
        submit_only: bool,
        dir: &Path,
        token: Option<Token>,
    ) -> Result<Self, Invalid> {
        let file = dir.join("credentials");
        let saved = fs::read(&file)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Credentials>(&bytes).ok());
        let joined = saved.as_ref().is_some_and(|saved| !saved.certificate.is_empty());
        let credentials = match (saved, token) {
            (Some(saved), _) if joined || token.is_some() => saved,
            (_, Some(Token { pin, .. })) => {
                let (private_key, public_key) = rpc::new_key()?;
                Credentials { pin, private_key, public_key, certificate: Vec::new() }
            }
            _ => {
                return Err(invalid!(
                    "this node has not joined yet: run `ttctl token` on the controller, and add its --token"
                ));
            }
        };
        let remote = Self {
            addresses,
            node,
            submit_only,
            file,
            credentials: Mutex::new(credentials.clone()),
        };
        let Some(token) = token else { return Ok(remote) };
        // The key is saved first, so that a join whose answer is lost can be repeated with the same key.
        remote.save(credentials.clone()).map_err(|why| Invalid(why.message().into()))?;
        let uncertified = Credentials { pin: token.pin, certificate: Vec::new(), ..credentials };
        let mut backoff = Backoff::default();
        while let Err(status) = remote.obtain(uncertified.clone(), token.to_string()).await {
            match backoff.wait(&status, &remote.describe()).await {
                Err(why) if joined => {
                    tracing::info!("using the saved certificate; {why}");
                    return Ok(remote);
                }
                other => other?,
            }
        }
        Ok(remote)
    }

    /// Renews the certificate now and then daily. Returns only if the controller refuses.
    pub async fn keep_renewed(&self) -> Invalid {
        loop {
            // Starting from one failure skips the warning, which the agent's main loop logs already.
            let mut backoff = Backoff { failures: 1 };
            while let Err(status) = self.obtain(self.credentials(), String::new()).await {
                if let Err(why) = backoff.wait(&status, &self.describe()).await {
                    return why;
                }
            }
            tokio::time::sleep(RENEW_EVERY).await;
        }
    }

    /// With several controllers, a user's call waits for one of them to lead.
    pub async fn connect_for_user(&self) -> Result<Channel, Status> {
        let credentials = self.credentials();
        match self.addresses.len() {
            1 => self.connect(&credentials).await,
            _ => rpc::await_leader(|| self.connect(&credentials)).await,
        }
    }

    fn describe(&self) -> String {
        printable(&self.addresses.join(",")).into()
    }

    fn credentials(&self) -> Credentials {
        self.credentials.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn connect(&self, credentials: &Credentials) -> Result<Channel, Status> {
        rpc::connect_to_any(&self.addresses, credentials).await.map_err(|error| match error {
            TlsError::Unreachable(_) if self.addresses.len() > 1 => Status::unavailable(
                "none of them lets this node in; see `ttctl controllers` on one of their machines",
            ),
            TlsError::Unreachable(why) => Status::unavailable(why.to_string()),
            TlsError::Refused(why) => Status::unauthenticated(format!(
                "{why}; check --controller, or join with a new --token"
            )),
        })
    }

    async fn obtain(&self, credentials: Credentials, token: String) -> Result<(), Status> {
        let only_user = Some(Uid::effective()).filter(|uid| !uid.is_root()).map(rpc::user_name);
        let only_user =
            only_user.transpose().map_err(|down| Status::unavailable(down.to_string()))?;
        let request = JoinRequest {
            token,
            submit_only: self.submit_only,
            node: self.node.as_str().into(),
            public_key: credentials.public_key.clone(),
            only_user: only_user.map(|name| name.as_str().into()),
        };
        let reply = AgentsClient::new(self.connect(&credentials).await?).join(request).await?;
        self.save(Credentials { certificate: reply.into_inner().certificate, ..credentials })
    }

    fn save(&self, credentials: Credentials) -> Result<(), Status> {
        let write = || -> io::Result<()> {
            let temporary = self.file.with_extension("new");
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&temporary)?;
            file.write_all(&serde_json::to_vec_pretty(&credentials)?)?;
            file.sync_all()?;
            fs::rename(temporary, &self.file)
        };
        write().map_err(|why| {
            Status::unavailable(format!(
                "cannot write {}: {why}; check the disk",
                shown(&self.file)
            ))
        })?;
        *self.credentials.lock().unwrap_or_else(PoisonError::into_inner) = credentials;
        Ok(())
    }
}
