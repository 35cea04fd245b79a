//! The gRPC services. Each handler finds out who calls, checks the message, and hands the rest to
//! the controller's thread.

mod agents;
mod callers;
mod directory;
mod scheduler;
mod tunnels;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use super::Handle;
use crate::model::Settings;
use crate::rpc::proto::agents_server::AgentsServer;
use crate::rpc::proto::scheduler_server::SchedulerServer;
use crate::rpc::{Connection, MAX_MESSAGE_BYTES};

type Answer<T> = Result<Response<T>, Status>;
type Pages<T> = ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
struct Service {
    controller: Handle,
    directory: Arc<directory::Directory>,
    tickets: tunnels::Tickets,
}

/// Serves each connection that arrives, until there can be no more.
pub async fn serve(
    controller: Handle,
    settings: Arc<Settings>,
    connections: mpsc::Receiver<Connection>,
) -> Result<(), tonic::transport::Error> {
    let directory = directory::Directory::new(settings).into();
    let service = Service { controller, directory, tickets: Default::default() };
    Connection::server()
        .add_service(
            SchedulerServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(AgentsServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .serve_with_incoming(ReceiverStream::new(connections).map(Ok::<_, std::io::Error>))
        .await
}
