//! `ttccd --http`.

use tokio::net::TcpListener;

use crate::agent::host_name;
use crate::model::{Invalid, invalid, quoted};
use crate::web::{Access, Port};

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Dashboard")]
pub struct Options {
    /// Serve the dashboard, /metrics and /healthz, as in 127.0.0.1:7718
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    /// What visitors must give as a password or bearer token; needed for any address but loopback
    #[arg(long, value_name = "TOKEN", env = "TTCC_HTTP_TOKEN", hide_env_values = true)]
    http_token: Option<String>,
    /// A further name by which the dashboard is reached; may be repeated
    #[arg(long, value_name = "NAME", requires = "http")]
    http_host: Vec<String>,
}

impl Options {
    pub async fn bind(&self) -> Result<Option<Port>, Invalid> {
        let Some(address) = &self.http else { return Ok(None) };
        let token = self.http_token.as_deref().map(str::parse).transpose()?;
        let unusable = |why| {
            invalid!(
                "cannot listen on {}: {why}; give --http an address of this machine and a free port, as in 127.0.0.1:7718",
                quoted(address)
            )
        };
        let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(unusable)?.collect();
        let loopback = addresses.iter().all(|address| address.ip().is_loopback());
        if !loopback && token.is_none() {
            return Err(invalid!(
                "--http {} would show every job to other machines: set TTCC_HTTP_TOKEN or --http-token, or use 127.0.0.1",
                quoted(address)
            ));
        }
        let listener = TcpListener::bind(&addresses[..]).await.map_err(unusable)?;
        let full = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into();
        let own =
            [host_name().to_string(), full, address.rsplit_once(':').unwrap_or_default().0.into()];
        let hosts =
            self.http_host.iter().cloned().chain(own).filter(|name| !name.is_empty()).collect();
        if let Ok(address) = listener.local_addr() {
            tracing::info!("the dashboard is at http://{address}/");
        }
        Ok(Some(Port {
            listener: listener.into(),
            access: Access { token, hosts, loopback }.into(),
        }))
    }
}
