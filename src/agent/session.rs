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
    /// Cards on which something that is no job computes.
    busy_cards: Vec<String>,
    /// Each runs apart, so that a sick driver or a slow hook stops no heartbeat.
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
        let (sampling, checking, last_sample) = (JoinSet::new(), JoinSet::new(), Instant::now());
        Ok(Self {
            node,
            host,
            machine,
            runner,
            exits,
            busy_cards,
            sampling,
            checking,
            last_sample,
            last_check: None,
        })
    }

    /// Returns once the controller has accepted the node.
    pub async fn attach(&mut self, route: &Route) -> Result<Session, Status> {
        let (channel, (reports, outbound)) = (route.connect().await?, mpsc::unbounded_channel());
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
        let (mut welcome, mut next_beat) = (proto::Welcome::default(), None);
        loop {
            tokio::select! {
                Some((attempt, exit)) = self.exits.recv() => {
                    let exit = self.runner.release(attempt, exit);
                    self.handle(Event::Ended(attempt, exit), &reports);
                }
                order = orders.message() => match order.map(|order| order.map(|order| order.message)) {
                    Ok(Some(Some(Order::Welcome(terms)))) => (welcome, next_beat) = (terms, Some(Instant::now())),
                    Ok(Some(Some(order))) => self.handle_order(order, &channel, &reports),
                    // From a newer controller.
                    Ok(Some(None)) => {}
                    Ok(None) | Err(_) => return,
                },
                () = tokio::time::sleep_until(next_beat.unwrap_or_else(Instant::now).into()), if next_beat.is_some() => {
                    next_beat = Some(Instant::now() + Duration::from(Millis(welcome.heartbeat_ms.clamp(10, 60_000))));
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

    /// Starts a look at the GPUs, and the health hook if that is due.
    fn start_probes(&mut self, welcome: &proto::Welcome) {
        if self.host.gpus.can_sample() && self.sampling.is_empty() {
            let host = self.host.clone();
            self.sampling.spawn_blocking(move || host.gpus.sample());
        }
        let due = self
            .last_check
            .is_none_or(|last| Millis::from(last.elapsed()).0 >= welcome.health_interval_ms);
        if let Some(path) = welcome.health_hook.clone().filter(|_| due && self.checking.is_empty())
        {
            let (variables, timeout) =
                (vec![("TTCC_NODE", self.node.to_string())], Millis(welcome.hook_timeout_ms));
            self.checking.spawn_blocking(move || hook::run("health", &path, variables, timeout));
            self.last_check = Some(Instant::now());
        }
    }

    fn handle_order(&mut self, order: Order, channel: &Channel, reports: &Reports) {
        match order {
            Order::Amend(terms) => {
                let tell = |order| self.runner.tell(terms.attempt.into(), order);
                tell(ControlMessage::SetTimeLimit(terms.time_limit_ms.map(Millis)));
                terms
                    .pool_memory_mib
                    .map(Memory)
                    .map(ControlMessage::Pooled)
                    .into_iter()
                    .for_each(tell);
            }
            Order::Signal(order) => self
                .runner
                .tell(order.attempt.into(), ControlMessage::Signal(order.signal, order.reach())),
            Order::Open(open) => {
                let dir = self.runner.supervisor_dir(open.attempt.into());
                tokio::spawn(tunnel::serve(channel.clone(), open, dir));
            }
            other => Event::of(other).into_iter().for_each(|event| self.handle(event, reports)),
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
