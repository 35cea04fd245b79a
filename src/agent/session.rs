//! An agent's dealings with the controller: its stream, its heartbeat, and its health.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use super::gpus::Sample;
use super::machine::{Action, Event, Machine};
use super::route::Backoff;
use super::runner::Runner;
use super::supervisor::ControlMessage;
use super::{Host, Route, Spool, detect, hook, now, tunnel};
use crate::model::{AttemptId, Exit, Invalid, Memory, Millis, Name};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::proto::agents_client::AgentsClient;
use crate::rpc::proto::controller_message::Message as Order;
use crate::rpc::{self, MAX_MESSAGE_BYTES, proto};

pub struct Agent {
    node: Name,
    host: Arc<Host>,
    machine: Machine,
    runner: Runner,
    exits: UnboundedReceiver<(AttemptId, Exit)>,
    /// The cards on which a process that belongs to no job is computing.
    busy_cards: Vec<String>,
    /// GPU samples and health checks run on other threads, so that a stuck driver or a slow hook does
    /// not delay a heartbeat.
    sampling: JoinSet<Vec<Sample>>,
    checking: JoinSet<Result<(), String>>,
    last_sample: Instant,
    last_check: Option<Instant>,
}

/// An open stream to the controller.
pub struct Session {
    channel: Channel,
    orders: Streaming<proto::ControllerMessage>,
    reports: Reports,
}

struct Reports(UnboundedSender<proto::AgentMessage>);

impl Reports {
    /// A report that finds the stream closed is made again on the next one.
    fn send(&self, report: Report) {
        _ = self.0.send(proto::AgentMessage { message: Some(report) });
    }
}

impl Agent {
    /// Takes up the attempts that an earlier agent left in the spool.
    pub fn open(node: Name, host: Arc<Host>, spool: Spool) -> Result<Self, Invalid> {
        let (ended, exits) = mpsc::unbounded_channel();
        let mut runner = Runner::new(spool, host.clone(), ended);
        let machine = Machine::new(runner.recover()?);
        let busy_cards = runner.account(host.gpus.sample(), Millis::ZERO);
        Ok(Self {
            node,
            host,
            machine,
            runner,
            exits,
            busy_cards,
            sampling: JoinSet::new(),
            checking: JoinSet::new(),
            last_sample: Instant::now(),
            last_check: None,
        })
    }

    /// Returns once the controller has accepted the node.
    pub async fn attach(&mut self, route: &Route) -> Result<Session, Status> {
        let channel = route.connect().await?;
        let (reports, outbound) = mpsc::unbounded_channel();
        let reports = Reports(reports);
        self.handle(Event::Connected, &reports);
        let mut client =
            AgentsClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let orders = client.attach(UnboundedReceiverStream::new(outbound)).await?.into_inner();
        if !matches!(route, Route::Embedded(_)) {
            tracing::info!("attached to {} as node {}", route.describe(), self.node);
        }
        Ok(Session { channel, orders, reports })
    }

    /// Serves the controller through its restarts. Returns only if it refuses the node.
    pub async fn run(mut self, route: Route, mut session: Option<Session>) -> Invalid {
        let mut backoff = Backoff::default();
        loop {
            if let Some(session) = session.take() {
                self.serve(session).await;
                backoff = Backoff::default();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            match self.attach(&route).await {
                Ok(attached) => session = Some(attached),
                Err(status) => {
                    if let Err(refusal) = backoff.wait(&status, &route.describe()).await {
                        return refusal;
                    }
                }
            }
        }
    }

    /// Returns when the stream breaks.
    async fn serve(&mut self, Session { channel, mut orders, reports }: Session) {
        let mut welcome = proto::Welcome::default();
        // Heartbeats begin once the controller's welcome has said how often to send them.
        let mut next_beat = None;
        loop {
            tokio::select! {
                Some((attempt, exit)) = self.exits.recv() => {
                    let exit = self.runner.release(attempt, exit);
                    self.handle(Event::Ended(attempt, exit), &reports);
                }
                received = orders.message() => {
                    let Ok(Some(received)) = received else { return };
                    match received.message {
                        Some(Order::Welcome(terms)) => {
                            welcome = terms;
                            next_beat = Some(Instant::now());
                        }
                        Some(order) => self.handle_order(order, &channel, &reports),
                        // A newer controller has sent an order that this agent does not know.
                        None => {}
                    }
                }
                () = tokio::time::sleep_until(next_beat.unwrap_or_else(Instant::now).into()), if next_beat.is_some() => {
                    let interval = Millis(welcome.heartbeat_ms.clamp(10, 60_000));
                    next_beat = Some(Instant::now() + Duration::from(interval));
                    self.send_heartbeat(None, &reports);
                    self.start_probes(&welcome);
                    self.runner.dismiss_idle();
                }
                Some(Ok(samples)) = self.sampling.join_next() => {
                    let period = std::mem::replace(&mut self.last_sample, Instant::now()).elapsed();
                    self.busy_cards = self.runner.account(samples, period.into());
                }
                Some(Ok(health)) = self.checking.join_next() => self.send_heartbeat(health.err(), &reports),
            }
        }
    }

    fn send_heartbeat(&self, fault: Option<String>, reports: &Reports) {
        reports.send(Report::Heartbeat(proto::Heartbeat {
            busy_cards: self.busy_cards.clone(),
            fault,
        }));
    }

    /// Starts sampling the GPUs, and starts the health hook if it is due. Neither starts while its last
    /// run is unfinished.
    fn start_probes(&mut self, welcome: &proto::Welcome) {
        if self.host.gpus.can_sample() && self.sampling.is_empty() {
            let host = self.host.clone();
            self.sampling.spawn_blocking(move || host.gpus.sample());
        }
        let due = self
            .last_check
            .is_none_or(|last| Millis::from(last.elapsed()).0 >= welcome.health_interval_ms);
        if due
            && self.checking.is_empty()
            && let Some(path) = welcome.health_hook.clone()
        {
            let variables = vec![("TTCC_NODE", self.node.to_string())];
            let timeout = Millis(welcome.hook_timeout_ms);
            self.checking.spawn_blocking(move || hook::run("health", &path, variables, timeout));
            self.last_check = Some(Instant::now());
        }
    }

    fn handle_order(&mut self, order: Order, channel: &Channel, reports: &Reports) {
        match order {
            Order::Amend(terms) => {
                let attempt = terms.attempt.into();
                let limit = terms.time_limit_ms.map(Millis);
                self.runner.tell(attempt, ControlMessage::SetTimeLimit(limit));
                if let Some(mib) = terms.pool_memory_mib {
                    self.runner.tell(attempt, ControlMessage::Pooled(Memory(mib)));
                }
            }
            Order::Signal(order) => {
                let message = ControlMessage::Signal(order.signal, order.reach());
                self.runner.tell(order.attempt.into(), message);
            }
            Order::Open(open) => {
                let dir = self.runner.supervisor_dir(open.attempt.into());
                tokio::spawn(tunnel::serve(channel.clone(), open, dir));
            }
            other => {
                if let Some(event) = Event::of(other) {
                    self.handle(event, reports);
                }
            }
        }
    }

    fn handle(&mut self, event: Event, reports: &Reports) {
        for action in self.machine.handle(now(), event) {
            match action {
                Action::Greet(attempts) => reports.send(Report::Hello(proto::Hello {
                    node: self.node.as_str().into(),
                    identity: self.runner.identity().into(),
                    inventory: Some(self.host.inventory.clone()),
                    attempts: attempts.into_iter().map(Into::into).collect(),
                    enforces: self
                        .host
                        .isolation
                        .enforces()
                        .into_iter()
                        .map(String::from)
                        .collect(),
                    busy_cards: self.busy_cards.clone(),
                    boot: detect::boot(),
                })),
                Action::Report(attempt, exit) => {
                    reports.send(Report::Exited(rpc::exited(attempt, exit)))
                }
                Action::Start(attempt, launch) => self.runner.start(attempt, *launch),
                Action::Stop(attempt, mode) => {
                    self.runner.tell(attempt, ControlMessage::Stop(mode))
                }
                Action::Remove(attempt) => self.runner.remove(attempt),
            }
        }
    }
}
