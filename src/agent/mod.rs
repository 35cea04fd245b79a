//! The node side. [`machine`] decides; this file connects it to the controller and to the
//! supervisors, one for each attempt, which outlive the agent.

mod detect;
mod machine;
mod processes;
mod runner;
mod spool;
pub mod supervisor;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use crate::config::shown;
use crate::model::{AttemptId, Exit, Invalid, Name, Time, invalid, printable};
use crate::rpc::proto::agents_client::AgentsClient;
use crate::rpc::proto::{self, agent_message, controller_message};
use crate::rpc::{self, MAX_MESSAGE_BYTES};
pub use detect::{detect, host_name};
use machine::{Action, Event, Machine};
use runner::Runner;
use spool::Spool;
pub use spool::has_attempts;

const REDIAL_EVERY: Duration = Duration::from_millis(200);

fn now() -> Time {
    jiff::Timestamp::now().into()
}

pub struct Agent {
    node: Name,
    inventory: proto::Inventory,
    machine: Machine,
    runner: Runner,
    exits: UnboundedReceiver<(AttemptId, Exit)>,
}

/// An open stream to the controller.
pub struct Session {
    orders: Streaming<proto::ControllerMessage>,
    reports: UnboundedSender<proto::AgentMessage>,
}

impl Agent {
    /// Takes up the attempts that an earlier agent left in `dir`. Jobs are told to find the
    /// controller at `server`.
    pub fn open(
        node: Name,
        inventory: proto::Inventory,
        dir: &Path,
        server: PathBuf,
    ) -> Result<Self, Invalid> {
        let (ended, exits) = mpsc::unbounded_channel();
        let mut runner = Runner::new(Spool::open(dir)?, server, ended);
        let machine = Machine::new(runner.recover()?);
        Ok(Self { node, inventory, machine, runner, exits })
    }

    /// Returns once the controller has accepted the node.
    pub async fn attach(&mut self, channel: Channel) -> Result<Session, Status> {
        let (reports, outbound) = mpsc::unbounded_channel();
        self.handle(Event::Connected, &reports);
        let mut client = AgentsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let orders = client.attach(UnboundedReceiverStream::new(outbound)).await?.into_inner();
        Ok(Session { orders, reports })
    }

    /// Serves the controller until the stream breaks.
    pub async fn serve(&mut self, Session { mut orders, reports }: Session) {
        loop {
            let event = tokio::select! {
                Some((attempt, exit)) = self.exits.recv() => Event::Ended(attempt, exit),
                order = orders.message() => match order.map(|order| order.map(|order| order.message)) {
                    Ok(Some(Some(order))) => event_of(order),
                    // From a newer controller.
                    Ok(Some(None)) => continue,
                    Ok(None) | Err(_) => return,
                },
            };
            self.handle(event, &reports);
        }
    }

    /// Serves the controller at `socket` through its restarts. Returns only if it refuses the node.
    pub async fn run(mut self, socket: &Path) -> Invalid {
        let mut warned = false;
        loop {
            let channel = async { rpc::dial(UnixStream::connect(socket).await?).await }.await;
            let session = match channel {
                Ok(channel) => self.attach(channel).await,
                Err(why) => Err(Status::unavailable(why.to_string())),
            };
            match session {
                Ok(session) => {
                    tracing::info!("attached to {} as node {}", shown(socket), self.node);
                    self.serve(session).await;
                    warned = false;
                }
                Err(status) if is_refusal(&status) => {
                    return invalid!(
                        "the controller refused this node: {}",
                        printable(status.message())
                    );
                }
                Err(status) if !std::mem::replace(&mut warned, true) => tracing::warn!(
                    "no controller at {} ({}); jobs keep running, and the agent keeps trying",
                    shown(socket),
                    printable(status.message())
                ),
                Err(_) => {}
            }
            tokio::time::sleep(REDIAL_EVERY).await;
        }
    }

    fn handle(&mut self, event: Event, reports: &UnboundedSender<proto::AgentMessage>) {
        // A report that finds the stream closed is sent again on the next one.
        let report = |message| _ = reports.send(proto::AgentMessage { message: Some(message) });
        for action in self.machine.handle(now(), event) {
            match action {
                Action::Greet(attempts) => report(agent_message::Message::Hello(proto::Hello {
                    node: self.node.as_str().into(),
                    identity: self.runner.identity().into(),
                    inventory: Some(self.inventory.clone()),
                    attempts: attempts.into_iter().map(Into::into).collect(),
                })),
                Action::Report(attempt, exit) => {
                    report(agent_message::Message::Exited(rpc::exited(attempt, exit)))
                }
                Action::Start(attempt, launch) => self.runner.start(attempt, *launch),
                Action::Stop(attempt, manner) => self.runner.stop(attempt, manner),
                Action::Remove(attempt) => self.runner.remove(attempt),
            }
        }
    }
}

fn event_of(order: controller_message::Message) -> Event {
    match order {
        controller_message::Message::Launch(launch) => {
            Event::Launch(launch.attempt.into(), Box::new(launch))
        }
        controller_message::Message::Stop(stop) => Event::Stop(stop.attempt.into(), stop.manner()),
        controller_message::Message::Forget(attempt) => Event::Forget(Some(attempt).into()),
    }
}

fn is_refusal(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::InvalidArgument
            | Code::PermissionDenied
            | Code::AlreadyExists
            | Code::FailedPrecondition
    )
}
