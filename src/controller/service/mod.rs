//! The gRPC services. Each handler finds out who calls, checks the message, and hands the rest to
//! the controller's thread. No other part of the controller knows tonic.

mod agents;
mod backup;
mod callers;
mod directory;
mod failover;
mod scheduler;
mod tunnels;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Response, Status};

use super::{Forecaster, Handle};
use crate::rpc::proto::agents_server::AgentsServer;
use crate::rpc::proto::failover_server::FailoverServer;
use crate::rpc::proto::scheduler_server::SchedulerServer;
use crate::rpc::{CallError, CallErrorKind, Connection, DESCRIPTORS, MAX_MESSAGE_BYTES};
use failover::FailoverService;
pub use failover::spawn_standby;

type Answer<T> = Result<Response<T>, Status>;
type Pages<T> = ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
struct Service {
    controller: Handle,
    forecaster: Forecaster,
    directory: Arc<directory::Directory>,
    tickets: tunnels::Tickets,
}

fn answer<T>(result: Result<T, CallError>) -> Answer<T> {
    Ok(Response::new(result?))
}

/// Serves each connection that arrives, until there can be no more.
pub async fn serve(
    forecaster: Forecaster,
    connections: mpsc::Receiver<Connection>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let controller = forecaster.controller.clone();
    let directory = directory::Directory::new(controller.settings.clone()).into();
    let failover = FailoverServer::new(FailoverService(controller.roster.clone()));
    let service = Service { controller, forecaster, directory, tickets: Default::default() };

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<SchedulerServer<Service>>().await;
    reporter.set_serving::<AgentsServer<Service>>().await;
    let reflection = || {
        let ours = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS);
        ours.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Connection::server()
        .add_service(
            SchedulerServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(AgentsServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(InterceptedService::new(failover, callers::no_strangers))
        .add_service(InterceptedService::new(health, callers::no_strangers))
        .add_service(InterceptedService::new(reflection().build_v1()?, callers::no_strangers))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, callers::no_strangers))
        .serve_with_incoming(ReceiverStream::new(connections).map(Ok::<_, std::io::Error>))
        .await?;
    Ok(())
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let code = match error.kind {
            CallErrorKind::InvalidArgument => Code::InvalidArgument,
            CallErrorKind::NotFound => Code::NotFound,
            CallErrorKind::AlreadyExists => Code::AlreadyExists,
            CallErrorKind::PermissionDenied => Code::PermissionDenied,
            CallErrorKind::FailedPrecondition => Code::FailedPrecondition,
            CallErrorKind::ResourceExhausted => Code::ResourceExhausted,
            CallErrorKind::Aborted => Code::Aborted,
            CallErrorKind::Unavailable => Code::Unavailable,
        };
        Self::new(code, error.message)
    }
}
