//! Agents that speak the real protocol, and run no processes.

use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::transport::Channel;

use crate::clients::connect;
use crate::proto;
use crate::proto::agent_message::Message as Report;
use crate::proto::agents_client::AgentsClient;
use crate::proto::controller_message::Message as Order;

/// An attempt that an agent has been given.
pub struct Running {
    pub attempt: proto::Attempt,
    pub limit_ms: i64,
    reports: UnboundedSender<proto::AgentMessage>,
}

impl Running {
    pub fn send_sample(&self) {
        let sample = proto::JobSample { attempt: Some(self.attempt), ..Default::default() };
        let heartbeat =
            Report::Heartbeat(proto::Heartbeat { samples: vec![sample], ..Default::default() });
        _ = self.reports.send(proto::AgentMessage { message: Some(heartbeat) });
    }

    pub fn end(self) {
        let at_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        let (attempt, status) = (Some(self.attempt), Some(proto::exited::Status::Code(0)));
        let exited = Report::Exited(proto::Exited { attempt, status, at_ms, ..Default::default() });
        _ = self.reports.send(proto::AgentMessage { message: Some(exited) });
    }
}

pub enum Event {
    Launched(Running),
    /// An attempt's end is on the controller's disk.
    Stored,
}

/// Attaches that many nodes of 32 cores, 256 GiB and four GPUs, and calls `on` with what they are told.
pub async fn attach(
    socket: &Path,
    nodes: usize,
    to_a_connection: usize,
    on: impl Fn(Event) + Clone + Send + 'static,
) {
    for group in (0..nodes).collect::<Vec<_>>().chunks(to_a_connection) {
        let (channel, mut attaching) = (connect(socket, None).await, tokio::task::JoinSet::new());
        for &node in group {
            attaching.spawn(serve(channel.clone(), node, Vec::new(), on.clone()));
        }
        for attached in attaching.join_all().await {
            attached.unwrap();
        }
    }
}

/// Returns once the node is attached, with a task that ends when its stream does. It has the `attempts` already.
pub async fn serve(
    channel: Channel,
    node: usize,
    attempts: Vec<proto::Attempt>,
    on: impl Fn(Event) + Send + 'static,
) -> Result<JoinHandle<()>, Status> {
    let gpus = vec![
        proto::Card {
            r#type: ["a100", "t4"][node % 2].into(),
            uuid: None,
            ..Default::default()
        };
        4
    ];
    let inventory = Some(proto::Inventory {
        millicores: 32_000,
        memory_mib: 256 << 10,
        gpus,
        ..Default::default()
    });
    let (reports, outbound) = mpsc::unbounded_channel();
    let message = |report| proto::AgentMessage { message: Some(report) };
    let hello = proto::Hello {
        node: format!("n{node}"),
        identity: node.to_string(),
        inventory,
        attempts,
        ..Default::default()
    };
    reports.send(message(Report::Hello(hello))).unwrap();
    let mut client = AgentsClient::new(channel);
    let mut orders = client.attach(UnboundedReceiverStream::new(outbound)).await?.into_inner();
    let Some(Order::Welcome(welcome)) = orders.message().await?.and_then(|order| order.message)
    else {
        return Err(Status::unavailable("no welcome"));
    };
    let mut beats = tokio::time::interval(Duration::from_millis(welcome.heartbeat_ms as u64));
    Ok(tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = beats.tick() => drop(reports.send(message(Report::Heartbeat(Default::default())))),
                order = orders.message() => match order.ok().flatten().map(|order| order.message) {
                    Some(Some(Order::Launch(launch))) => on(Event::Launched(Running {
                        attempt: launch.attempt.unwrap(),
                        limit_ms: launch.time_limit_ms.unwrap(),
                        reports: reports.clone(),
                    })),
                    Some(Some(Order::Forget(_))) => on(Event::Stored),
                    Some(_) => {}
                    None => return,
                },
            }
        }
    }))
}
