//! A controller behind gRPC, until it is told to stop.

use std::path::Path;

use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::transport::Channel;

use crate::config::shown;
use crate::controller::{self, Controller, Forecaster, Handle};
use crate::model::{Invalid, invalid};
use crate::rpc::{Connection, Listener};
use crate::store::StoreError;
use crate::web::{self, Access};

pub struct Server {
    pub controller: Handle,
    thread: JoinHandle<Result<(), StoreError>>,
    pub connections: mpsc::Sender<Connection>,
}

impl Server {
    pub fn start(controller: Controller, dashboard: Option<(TcpListener, Access)>) -> Self {
        let (controller, thread) = controller.spawn();
        let (connections, incoming) = mpsc::channel(64);
        let forecaster = Forecaster::new(controller.clone());
        if let Some((listener, access)) = dashboard {
            if let Ok(address) = listener.local_addr() {
                tracing::info!("the dashboard is at http://{address}/");
            }
            tokio::spawn(web::serve(listener, access, forecaster.clone()));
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
        mut self,
        socket: &Path,
        stop: impl Future<Output = Result<(), Invalid>>,
    ) -> Result<(), Invalid> {
        let listener = Listener::bind(socket)?;
        let is_default = crate::config::paths::sockets().iter().any(|default| default == socket);
        let hint = if is_default { "" } else { "; point TTCC_SERVER at it" };
        tracing::info!("listening on {}{hint}", shown(socket));
        let (stopped, ended) = tokio::select! {
            never = listener.run(&self.connections) => match never {},
            ended = &mut self.thread => (Ok(()), ended),
            stopped = stop => {
                self.controller.stop();
                (stopped, self.thread.await)
            }
        };
        match ended {
            Ok(stored) => stored
                .map_err(|why| invalid!("stopping, since the state cannot be stored: {why}"))
                .and(stopped),
            Err(why) => {
                Err(invalid!("the scheduler failed ({why}); its state is safe: start ttccd again"))
            }
        }
    }
}
