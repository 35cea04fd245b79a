//! The socket of an agent or a standby. It passes each call on to the controller that leads, and vouches for
//! who made it.

use std::convert::Infallible;
use std::sync::Arc;

use nix::unistd::Uid;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::transport::Channel;
use tower::ServiceExt;

use super::Remote;
use crate::rpc::proto::{failover_server, scheduler_server};
use crate::rpc::{CALLER_HEADER, Connection, Listener, Peer, user_name};

/// A call to any other service would be made with the node's authority.
const USERS_SERVICES: [&str; 2] = [scheduler_server::SERVICE_NAME, failover_server::SERVICE_NAME];

/// Serves an agent's socket.
pub async fn serve(listener: Listener, remote: Arc<Remote>) -> Infallible {
    let connections = spawn_server(move |request| {
        let remote = remote.clone();
        async move { forward(request, remote.connect_for_user()).await }
    });
    listener.run(&connections).await
}

/// Has `answer` take every call on the connections that are sent to the result.
pub fn spawn_server<Answering>(
    answer: impl Fn(Request<Body>) -> Answering + Clone + Send + Sync + 'static,
) -> mpsc::Sender<Connection>
where
    Answering: Future<Output = Result<Response<Body>, Status>> + Send + 'static,
{
    let (connections, incoming) = mpsc::channel(64);
    let service = tower::service_fn(move |request| {
        let answering = answer(request);
        async move { Ok::<_, Infallible>(answering.await.unwrap_or_else(Status::into_http)) }
    });
    let incoming = ReceiverStream::new(incoming).map(Ok::<Connection, std::io::Error>);
    tokio::spawn(Connection::server().serve_with_incoming(service, incoming));
    connections
}

/// The gRPC service that is called.
pub fn service_of(request: &Request<Body>) -> &str {
    request.uri().path().split('/').nth(1).unwrap_or_default()
}

pub async fn forward(
    mut request: Request<Body>,
    controller: impl Future<Output = Result<Channel, Status>>,
) -> Result<Response<Body>, Status> {
    let for_users = USERS_SERVICES.contains(&service_of(&request));
    let Some(&Peer::Local(uid)) = request.extensions().get().filter(|_| for_users) else {
        return Err(Status::permission_denied(
            "this is a standby's or an agent's socket, for ttctl: give ttagent the controller's address",
        ));
    };
    let name = tokio::task::spawn_blocking(move || user_name(uid))
        .await
        .map_err(|_| Status::unavailable("stopping"))?
        .map_err(|down| Status::aborted(format!("{down} on this node: try again shortly")))?;
    // A user with no name goes by their uid, which may be someone else's on another machine.
    if name.parse::<u32>().is_ok() && uid != Uid::effective() {
        return Err(Status::permission_denied(format!(
            "user {name} has no name on this node: try again if its user directory is down, or ask an \
             administrator to add one"
        )));
    }
    let mut headers = MetadataMap::from_headers(std::mem::take(request.headers_mut()));
    headers.insert_bin(CALLER_HEADER, MetadataValue::from_bytes(name.as_bytes()));
    *request.headers_mut() = headers.into_headers();
    let channel = controller.await?;
    channel.oneshot(request).await.map_err(|why| Status::unavailable(why.to_string()))
}
