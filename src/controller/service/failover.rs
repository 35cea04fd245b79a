//! The list of controllers, and a standby's socket.

use tokio::sync::mpsc;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use tower::ServiceExt;

use super::Answer;
use crate::agent::proxy;
use crate::controller::Roster;
use crate::rpc::proto::failover_server::{Failover, FailoverServer, SERVICE_NAME};
use crate::rpc::{Authority, Connection, Credentials, Pings, await_leader, connect_tls, proto};
use crate::store::log::Replica;

/// It has no roster if the controller is alone.
pub(super) struct FailoverService(pub Option<Roster>);

#[tonic::async_trait]
impl Failover for FailoverService {
    async fn list_controllers(
        &self,
        _: Request<proto::ListControllersRequest>,
    ) -> Answer<proto::Controllers> {
        let alone = "this cluster has one controller: to have several, start each with --etcd";
        let roster = self.0.as_ref().ok_or_else(|| Status::failed_precondition(alone))?;
        Ok(Response::new(roster.latest()))
    }
}

/// Serves the connections that a standby accepts. They outlast its taking the lead, and their calls are then
/// passed on to the same process, so that a call which has waited for a leader is not cut off by one.
pub fn spawn_standby(replica: Replica, roster: Roster) -> mpsc::Sender<Connection> {
    proxy::spawn_server(move |request| {
        let replica = replica.clone();
        let roster = roster.clone();
        async move {
            if proxy::service_of(&request) == SERVICE_NAME {
                let Ok(response) =
                    FailoverServer::new(FailoverService(Some(roster))).oneshot(request).await;
                return Ok(response);
            }
            proxy::forward(request, await_leader(|| connect_to_leader(&replica, &roster))).await
        }
    })
}

async fn connect_to_leader(replica: &Replica, roster: &Roster) -> Result<Channel, Status> {
    let (replica, roster) = (replica.clone(), roster.clone());
    let found = tokio::task::spawn_blocking(move || find_leader(&replica, &roster)).await;
    let (address, credentials) =
        found.map_err(|_| Status::unavailable("stopping"))?.map_err(Status::unavailable)?;
    connect_tls(&address, &credentials, Pings::Quick).await.map_err(|_| {
        Status::unavailable(format!(
            "{address} holds the lead, but this machine cannot reach it; check that address and its port"
        ))
    })
}

/// The leader's address and what to show it, or else why there is none to be had.
fn find_leader(replica: &Replica, roster: &Roster) -> Result<(String, Credentials), String> {
    let Some(leader) = replica.leader().map_err(|why| why.to_string())? else {
        let undecided = || "none has taken the lead; see `ttctl controllers`".into();
        return Err(roster.latest().etcd_fault.unwrap_or_else(undecided));
    };
    let authority = replica.authority().ok_or("this standby is still catching up")?;
    let credentials = Authority::open(&authority).and_then(|it| it.standby_credentials());
    Ok((leader.address, credentials.map_err(|why| why.0)?))
}
