//! The agent's own socket. It passes each call on to the controller, and vouches for who made it.

use std::convert::Infallible;

use nix::unistd::Uid;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::metadata::{MetadataMap, MetadataValue};
use tower::ServiceExt;

use super::Route;
use crate::rpc::proto::scheduler_server::SERVICE_NAME;
use crate::rpc::{CALLER_HEADER, Connection, Listener, Peer, user_name};

pub async fn serve(listener: Listener, route: Route) -> Infallible {
    let (connections, incoming) = mpsc::channel(64);
    let service = tower::service_fn(move |request| {
        let route = route.clone();
        async move {
            Ok::<_, Infallible>(forward(request, route).await.unwrap_or_else(Status::into_http))
        }
    });
    let incoming = ReceiverStream::new(incoming).map(Ok::<Connection, std::io::Error>);
    tokio::spawn(Connection::server().serve_with_incoming(service, incoming));
    listener.run(&connections).await
}

async fn forward(mut request: Request<Body>, route: Route) -> Result<Response<Body>, Status> {
    // Only the users' service is forwarded. A call to any other would be made with the node's authority.
    let for_users = request.uri().path().split('/').nth(1) == Some(SERVICE_NAME);
    let Some(&Peer::Local(uid)) = request.extensions().get().filter(|_| for_users) else {
        return Err(Status::permission_denied(
            "this is an agent's socket, for ttctl: give ttagent the controller's address",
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
    let channel = route.connect().await?;
    channel.oneshot(request).await.map_err(|why| Status::unavailable(why.to_string()))
}
