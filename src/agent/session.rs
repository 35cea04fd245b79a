//! An agent's dealings with the controller: its stream, its heartbeat, and its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use super::gpus::{Card, GpuWatch};
use super::machine::{Action, Event, Machine};
use super::recovery::Recovery;
use super::route::Backoff;
use super::runner::Runner;
use super::supervisor::ControlMessage;
use super::{Host, Route, Spool, detect, hook, now, tunnel};
use crate::model::{AttemptId, Cores, Exit, ExitStatus, Invalid, Memory, Millis, Name};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::proto::agents_client::AgentsClient;
use crate::rpc::proto::controller_message::Message as Order;
use crate::rpc::{self, MAX_MESSAGE_BYTES, proto};

/// A sample stands for no longer than this, though the agent may have been away for hours.
const MAX_SAMPLE_PERIOD: Duration = Duration::from_secs(10);
/// A controller that leaves this many reports unread is stuck.
const MAX_UNREAD_REPORTS: usize = 65_536;

pub struct Agent {
    node: Name,
    host: Arc<Host>,
    machine: Machine,
    runner: Runner,
    /// Holds at most one exit of each attempt that runs here.
    exits: UnboundedReceiver<(AttemptId, Exit)>,
    gpus: GpuWatch,
    recovery: Recovery,
    /// The inventory as the controller has it.
    reported: proto::Inventory,
    /// Health checks run on another thread, so that a slow hook does not delay a heartbeat.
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

struct Reports {
    sender: mpsc::Sender<proto::AgentMessage>,
    /// Set once a report has been lost, or the controller has proved to be deposed.
    must_hang_up: AtomicBool,
}

impl Reports {
    /// A report that finds the stream closed or full is made again on the next one.
    fn send(&self, report: Report) {
        if self.sender.try_send(proto::AgentMessage { message: Some(report) }).is_err() {
            self.must_hang_up.store(true, Ordering::Relaxed);
        }
    }
}

impl Agent {
    /// Takes up the attempts that an earlier agent left in the spool.
    pub fn open(node: Name, host: Arc<Host>, spool: Spool) -> Result<Self, Invalid> {
        let (ended, exits) = mpsc::unbounded_channel();
        let recovery = Recovery::new(spool.dir());
        let mut runner = Runner::new(spool, host.clone(), ended);
        let machine = Machine::new(runner.recover()?, runner.spool().epoch());
        let gpus = GpuWatch::new(host.is_simulated);
        let inventory = host.inventory(gpus.latest());
        if !host.is_simulated {
            let cores = Cores(inventory.millicores);
            let memory = Memory(inventory.memory_mib);
            let gpus = inventory.gpus.len();
            tracing::info!("this machine has {cores} cores, {memory} for jobs and {gpus} GPUs");
        }
        Ok(Self {
            node,
            host,
            machine,
            runner,
            exits,
            gpus,
            recovery,
            reported: inventory,
            checking: JoinSet::new(),
            last_sample: Instant::now(),
            last_check: None,
        })
    }

    /// Returns once the controller has accepted the node.
    pub async fn attach(&mut self, route: &Route) -> Result<Session, Status> {
        let channel = route.connect().await?;
        let (sender, outbound) = mpsc::channel(MAX_UNREAD_REPORTS);
        let reports = Reports { sender, must_hang_up: AtomicBool::new(false) };
        self.handle(Event::Connected, &reports);
        let mut client =
            AgentsClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let orders = client.attach(ReceiverStream::new(outbound)).await?.into_inner();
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
        while !reports.must_hang_up.load(Ordering::Relaxed) {
            tokio::select! {
                Some((attempt, exit)) = self.exits.recv() => self.attempt_ended(attempt, exit, &reports).await,
                received = orders.message() => {
                    let Ok(Some(received)) = received else { return };
                    match received.message {
                        Some(Order::Welcome(terms)) => {
                            if let Some(epoch) = terms.epoch {
                                self.handle(Event::Welcomed(epoch.into()), &reports);
                            }
                            welcome = terms;
                            next_beat = Some(Instant::now());
                        }
                        Some(order) => self.handle_order(order, &channel, &reports).await,
                        // A newer controller has sent an order that this agent does not know.
                        None => {}
                    }
                }
                () = tokio::time::sleep_until(next_beat.unwrap_or_else(Instant::now).into()), if next_beat.is_some() => {
                    let interval = Millis(welcome.heartbeat_ms.clamp(10, 60_000));
                    next_beat = Some(Instant::now() + Duration::from(interval));
                    self.send_heartbeat(None, &reports);
                    self.start_probes(&welcome);
                    self.runner.check_supervisors();
                    self.runner.dismiss_idle();
                }
                true = self.gpus.finished() => self.take_in_survey(&reports),
                Some(Ok(health)) = self.checking.join_next() => self.send_heartbeat(Some(health), &reports),
                true = self.recovery.checked() => self.send_heartbeat(None, &reports),
            }
        }
    }

    /// `health` is what the health hook said, if it has just run.
    fn send_heartbeat(&mut self, health: Option<Result<(), String>>, reports: &Reports) {
        let inventory = self.host.inventory(self.gpus.latest());
        let changed = (inventory != self.reported).then(|| inventory.clone());
        self.reported = inventory;
        let foreign_processes = self.foreign_processes();
        reports.send(Report::Heartbeat(proto::Heartbeat {
            busy_cards: self.busy_cards(&foreign_processes),
            foreign_processes,
            inventory: changed,
            healthy: health == Some(Ok(())),
            fault: health.and_then(Result::err),
            still_refusing: self.recovery.is_still_refusing(),
            users_changed: self.recovery.take_users_changed(),
            samples: self.runner.due_samples(),
            load: detect::load(),
        }));
    }

    /// The processes that compute on cards which no attempt holds.
    fn foreign_processes(&self) -> Vec<proto::ForeignProcess> {
        let mut foreign = Vec::new();
        for sample in &self.gpus.latest().samples {
            if self.runner.leased_cards().any(|uuid| *uuid == sample.uuid) {
                continue;
            }
            foreign.extend(sample.processes.iter().map(|process| proto::ForeignProcess {
                card: sample.uuid.clone(),
                pid: process.pid,
                name: process.name.clone(),
                memory_mib: process.memory.map(|memory| memory.0),
            }));
        }
        foreign
    }

    /// A controller of an earlier release knows nothing of faults, so a faulty card is called busy too.
    fn busy_cards(&self, foreign: &[proto::ForeignProcess]) -> Vec<String> {
        let is_busy = |card: &&Card| {
            card.fault.is_some() || foreign.iter().any(|process| process.card == card.uuid)
        };
        self.gpus.latest().cards.iter().filter(is_busy).map(|card| card.uuid.clone()).collect()
    }

    /// Credits the jobs with what their cards have done, and reports at once if a card has changed.
    fn take_in_survey(&mut self, reports: &Reports) {
        let period = std::mem::replace(&mut self.last_sample, Instant::now()).elapsed();
        self.runner.account(&self.gpus.latest().samples, period.min(MAX_SAMPLE_PERIOD).into());
        if self.host.inventory(self.gpus.latest()) != self.reported {
            self.send_heartbeat(None, reports);
        }
    }

    /// The cards are checked before each job that uses them, and after each that fails. Otherwise a card
    /// that had just failed would fail every job that it was given until the next survey.
    async fn check_cards(&mut self, reports: &Reports) {
        self.gpus.survey_now().await;
        self.take_in_survey(reports);
    }

    async fn attempt_ended(&mut self, attempt: AttemptId, mut exit: Exit, reports: &Reports) {
        let cards = self.runner.cards_of(attempt).to_vec();
        if exit.is_failure_of_program() && !cards.is_empty() {
            self.check_cards(reports).await;
            let fault_of = |uuid: &String| self.gpus.latest().card(uuid)?.fault.as_ref();
            if let Some(fault) = cards.iter().find_map(fault_of) {
                exit.status = ExitStatus::Lost(format!("its GPU {fault}"));
            }
        }
        if let Some(user) = self.runner.user_of(attempt) {
            self.recovery.note(user, &exit.status);
        }
        self.gpus.forget_processes(&cards);
        let exit = self.runner.release(attempt, exit);
        self.handle(Event::Ended(attempt, exit), reports);
    }

    /// Starts a survey of the GPUs, and starts the health hook if it is due. Neither starts while its last
    /// run is unfinished.
    fn start_probes(&mut self, welcome: &proto::Welcome) {
        if welcome.drained && self.runner.leased_cards().next().is_none() {
            self.gpus.release();
        } else {
            self.gpus.start_survey();
        }
        self.recovery.start_check();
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

    async fn handle_order(&mut self, order: Order, channel: &Channel, reports: &Reports) {
        if matches!(&order, Order::Launch(launch) if !launch.card_uuids.is_empty()) {
            self.check_cards(reports).await;
        }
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
            Order::StepSignal(proto::StepSignal { attempt, step, signal }) => {
                self.runner.tell(attempt.into(), ControlMessage::StepSignal { step, signal });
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

    fn hello(&mut self, attempts: Vec<AttemptId>) -> proto::Hello {
        self.reported = self.host.inventory(self.gpus.latest());
        let foreign_processes = self.foreign_processes();
        proto::Hello {
            node: self.node.as_str().into(),
            identity: self.runner.spool().identity().into(),
            inventory: Some(self.reported.clone()),
            attempts: attempts.into_iter().map(Into::into).collect(),
            enforces: self.host.isolation.enforces().into_iter().map(String::from).collect(),
            busy_cards: self.busy_cards(&foreign_processes),
            foreign_processes,
            boot: detect::boot(),
            host: self.host.description.clone(),
        }
    }

    fn handle(&mut self, event: Event, reports: &Reports) {
        for action in self.machine.handle(now(), event) {
            match action {
                Action::Greet(attempts) => reports.send(Report::Hello(self.hello(attempts))),
                Action::Report(attempt, exit) => {
                    reports.send(Report::Exited(rpc::exited(attempt, exit)))
                }
                Action::Start(attempt, launch) => {
                    self.runner.start(attempt, *launch, self.gpus.latest())
                }
                Action::Stop(attempt, mode) => {
                    self.runner.tell(attempt, ControlMessage::Stop(mode))
                }
                Action::Remove(attempt) => self.runner.remove(attempt),
                Action::RecordEpoch(epoch) => {
                    if let Err(why) = self.runner.spool().write_epoch(epoch) {
                        tracing::warn!("cannot record the leader's epoch: {why}; check the disk");
                    }
                }
                Action::HangUp => {
                    tracing::warn!("refusing a controller from which another has taken over");
                    reports.must_hang_up.store(true, Ordering::Relaxed);
                }
            }
        }
    }
}
