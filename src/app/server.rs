//! A controller behind gRPC, until it is told to stop.

use std::path::Path;

use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinHandle};
use tonic::transport::Channel;

use crate::config::shown;
use crate::controller::{self, Controller, Forecaster, Handle};
use crate::model::Invalid;
use crate::rpc::{Connection, Listener};
use crate::store::StoreError;
use crate::web::{self, Port};

pub struct Server {
    pub controller: Handle,
    thread: JoinHandle<Result<(), StoreError>>,
    pub connections: mpsc::Sender<Connection>,
}

impl Server {
    pub fn start(controller: Controller, dashboard: Option<Port>) -> Self {
        let (controller, thread) = controller.spawn();
        let (connections, incoming) = mpsc::channel(64);
        let forecaster = Forecaster::new(controller.clone());
        if let Some(port) = dashboard {
            tokio::spawn(web::serve(port, forecaster.clone()));
        }
        tokio::spawn(controller::serve(forecaster, incoming));
        Self { controller, thread, connections }
    }

    /// A connection from within this process, which works before the socket is open.
    pub async fn connect(&self) -> std::io::Result<Channel> {
        let (connection, channel) = Connection::internal();
        self.connections.send(connection).await.map_err(|_| std::io::ErrorKind::NotConnected)?;
        channel.await
    }

    /// Opens the socket, and serves until `stop`, which may bring an error of its own.
    pub async fn listen(
        self,
        socket: &Path,
        stop: impl Future<Output = Result<(), Invalid>>,
    ) -> Result<(), Invalid> {
        let listener = open_socket(socket)?;
        let connections = self.connections.clone();
        tokio::select! {
            never = listener.run(&connections) => match never {},
            ended = self.run_until(stop) => ended.map_err(|why| Invalid(why.to_string()))?,
        }
    }

    /// Lets the controller run until `stop`, and returns what that gave, unless the controller fails.
    pub async fn run_until<T>(mut self, stop: impl Future<Output = T>) -> Result<T, Failure> {
        let mut stop = std::pin::pin!(stop);
        tokio::select! {
            ended = &mut self.thread => {
                ended??;
                Ok(stop.await)
            }
            stopped = &mut stop => {
                self.controller.stop();
                self.thread.await??;
                Ok(stopped)
            }
        }
    }
}

pub fn open_socket(socket: &Path) -> Result<Listener, Invalid> {
    let listener = Listener::bind(socket)?;
    let is_default = crate::config::paths::sockets().iter().any(|default| default == socket);
    let hint = if is_default { "" } else { "; point TTCC_SERVER at it" };
    tracing::info!("listening on {}{hint}", shown(socket));
    Ok(listener)
}

/// Why a controller's thread has ended by itself.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("stopping, since the state cannot be stored: {0}")]
    Store(#[from] StoreError),
    #[error("the scheduler failed ({0}); its state is safe: start ttccd again")]
    Panic(#[from] JoinError),
}
