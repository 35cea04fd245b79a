//! `ttccd --listen`: the port on which other machines reach a controller.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use crate::agent::host_name;
use crate::controller::{JoinEndpoint, Roster};
use crate::model::{Invalid, Millis, invalid, quoted};
use crate::report::print;
use crate::rpc::{Acceptor, Authority};
use crate::store::{Store, StoreError, StoredAuthority};

pub struct JoinPort {
    pub listener: Arc<TcpListener>,
    /// As other machines should dial it.
    pub address: String,
}

impl JoinPort {
    pub async fn bind(address: &str) -> Result<Self, Invalid> {
        let unusable = |why| {
            invalid!(
                "cannot listen on {}: {why}; give --listen an address of this machine and a free port, as in 0.0.0.0:7717",
                quoted(address)
            )
        };
        let listener = TcpListener::bind(address).await.map_err(unusable)?;
        let bound = listener.local_addr().map_err(unusable)?;
        let address = if bound.ip().is_unspecified() {
            format!("{}:{}", host_name(), bound.port())
        } else {
            bound.to_string()
        };
        Ok(Self { listener: listener.into(), address })
    }

    pub fn endpoint(
        &self,
        authority: &StoredAuthority,
        roster: Option<Roster>,
    ) -> Result<(JoinEndpoint, Acceptor), Invalid> {
        let authority = Authority::open(authority)?;
        let acceptor = Acceptor::new(&authority)?;
        Ok((JoinEndpoint { authority, address: self.address.clone(), roster }, acceptor))
    }

    /// What a standby does, so that agents need not wait to find out that it is not the leader.
    pub async fn hang_up_on_all(&self) -> Infallible {
        loop {
            if self.listener.accept().await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// The cluster's certificate authority, which is made and stored if there is none yet.
pub fn authority_in(store: &mut Store) -> Result<StoredAuthority, StoreError> {
    let made = store.authority().map_or_else(Authority::generate, Ok);
    let authority = made.map_err(|why| std::io::Error::other(why.0))?;
    store.put_authority(&authority).map(|()| authority)
}

pub fn print_invitation(endpoint: &JoinEndpoint) -> Result<(), Invalid> {
    tracing::info!(
        "other machines can join within an hour by running this, and later with `ttctl token`:"
    );
    print(format_args!("{}\n", endpoint.token(Millis::hours(1)).command()))
}
