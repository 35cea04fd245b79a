//! The real controller, store and agent logic, under every fault that we know how to inflict.
//!
//! A connection keeps its order, as TCP does. It may break with anything in flight, repeat itself,
//! or deliver to the controller long after its agent has moved on to another.

mod backlog;
mod failover;
mod node;
mod storage;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{Receiver, error::TryRecvError};

use super::Controller;
use super::mailbox::Message;
use super::submit::CheckedSubmission;
use crate::agent::machine::Event;
use crate::config::ClusterFile;
use crate::engine::query;
use crate::engine::{Action, Command};
use crate::executor::agents::{AgentLink, NodeRegistry, StreamId};
use crate::model::{Caller, JobId, JobState, Millis, Time};
use crate::rpc::proto::{self, agent_message::Message as Report};
use crate::sched::PolicyKind;
use crate::trace::Random;
use node::{CORES, Node};
use storage::{Disk, Storage};

const NODES: usize = 3;

/// A controller that takes itself for the leader, rightly or not.
struct Leader {
    controller: Controller,
    term: Term,
}

/// Counts the leaders that there have been. It is the truth against which epochs are checked.
type Term = usize;

struct Wire {
    node: usize,
    seat: usize,
    term: Term,
    /// `None` is the news that it has closed.
    reports: VecDeque<Option<Report>>,
    orders: Receiver<proto::ControllerMessage>,
    /// The controller takes this with the Hello.
    sender: Option<AgentLink>,
    link: Arc<Mutex<Option<StreamId>>>,
    is_open: bool,
}

struct Simulation {
    random: Random,
    now: Time,
    file: ClusterFile,
    policy: PolicyKind,
    storage: Box<dyn Storage>,
    /// By seat.
    leaders: Vec<Option<Leader>>,
    terms: Term,
    agents_see_epochs: bool,
    nodes: Vec<Node>,
    wires: Vec<Wire>,
    /// The node that is cut off, if any.
    partitioned: Option<usize>,
    requests: Vec<proto::SubmitRequest>,
    /// By place in `requests`.
    acknowledged: Arc<Mutex<BTreeMap<usize, JobId>>>,
}

fn root() -> Caller {
    Caller { admin: true, ..Caller::named("root".into()) }
}

fn change(work: impl FnOnce(&mut Controller) + Send + 'static) -> Message {
    Message::Change(Box::new(|controller| {
        work(controller);
        Box::new(|| {})
    }))
}

impl Simulation {
    /// With one controller.
    fn new(seed: u64) -> Self {
        Self::over(Box::<Disk>::default(), seed)
    }

    fn over(storage: Box<dyn Storage>, seed: u64) -> Self {
        let text = format!(
            "[scheduler]\nnode_timeout = '20s'\nmove_interval = '1s'\n\
             [[node]]\nname = 'n[0-{}]'\ncores = {CORES}\nmemory = '4G'\ngpus = {{ a = 1, b = 1 }}",
            NODES - 1
        );
        let nodes = (0..NODES).map(|_| Node::default()).zip(0..).map(|(mut node, at)| {
            node.name = format!("n{at}");
            node
        });
        Self {
            random: Random::new(seed, 0),
            now: Time::default(),
            file: ClusterFile::parse("", &text).unwrap(),
            policy: ["ttcc", "ttcc", "qos-preempt", "conservative"][seed as usize % 4]
                .parse()
                .unwrap(),
            leaders: (0..storage.seats()).map(|_| None).collect(),
            storage,
            terms: 0,
            agents_see_epochs: true,
            nodes: nodes.collect(),
            wires: Vec::new(),
            partitioned: None,
            requests: Vec::new(),
            acknowledged: Arc::default(),
        }
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random.between(0.0, limit as f64) as usize
    }

    /// The latest leader.
    fn controller(&self) -> Option<&Controller> {
        let latest = self.leaders.iter().flatten().max_by_key(|leader| leader.term);
        latest.map(|leader| &leader.controller)
    }

    fn answering_seats(&self) -> Vec<usize> {
        let answers = |&seat: &usize| self.leaders[seat].is_some() && !self.storage.is_frozen(seat);
        (0..self.leaders.len()).filter(answers).collect()
    }

    /// The seat of some controller that would answer, as a client or an agent would find one.
    fn some_leader(&mut self) -> Option<usize> {
        let seats = self.answering_seats();
        seats.get(self.below(seats.len().max(1))).copied()
    }

    fn start_controller(&mut self, seat: usize) {
        if self.leaders[seat].is_some() {
            return;
        }
        let Some(mut store) = self.storage.open(seat) else { return };
        let (snapshot, settings) = (store.load().unwrap().0, self.file.settings.clone().into());
        let engine = snapshot.restore(settings, self.policy, self.now).unwrap();
        for &id in self.acknowledged.lock().unwrap().values() {
            assert!(query::find(&engine, id.into(), &store).is_some(), "job {id} is lost");
        }
        let registry = NodeRegistry::new(self.file.nodes.clone(), false, BTreeSet::new());
        let controller = Controller::on_real_clock(engine, store, registry, None);
        self.terms += 1;
        self.leaders[seat] = Some(Leader { controller, term: self.terms });
    }

    fn end_controller(&mut self, seat: usize, was_killed: bool) {
        self.leaders[seat] = None;
        self.storage.close(seat, was_killed);
        // What it had sent may still arrive.
        for wire in self.wires.iter_mut().filter(|wire| wire.seat == seat) {
            wire.reports.clear();
            wire.sender = None;
        }
    }

    fn batch_on(&mut self, seat: usize, messages: Vec<Message>) {
        if let Some(Leader { controller, .. }) = &mut self.leaders[seat]
            && !self.storage.is_frozen(seat)
            && controller.batch(self.now, messages.into_iter()).is_err()
        {
            self.end_controller(seat, false);
        }
    }

    fn batch(&mut self, messages: Vec<Message>) {
        if let Some(seat) = self.some_leader() {
            self.batch_on(seat, messages);
        }
    }

    fn invent_request(&mut self) {
        let mut number = |limit| self.below(limit) as u64;
        let resources = proto::Resources {
            nodes: 1 + u32::from(number(6) == 0),
            millicores: Some(1000 + 1000 * number(3)),
            gpu_thousandths: 1000 * number(2),
            prefer: ["a,b", "b,a"][number(2) as usize].into(),
            ..Default::default()
        };
        let program = proto::Program {
            arguments: vec![b"true".into()],
            directory: "/".into(),
            ..Default::default()
        };
        let request = proto::SubmitRequest {
            resources: Some(resources),
            program: Some(program),
            qos: Some(["gold", "bronze"][number(2) as usize].into()),
            array: (number(8) == 0).then(|| "1-3".into()),
            requeue: number(2) == 0,
            movable: number(3) == 0,
            token: (self.requests.len() as u128).to_be_bytes().into(),
            ..Default::default()
        };
        self.requests.push(request);
    }

    /// Sends a request, for the first time or again.
    fn submit(&mut self, at: usize) {
        let (checked, acknowledged) = (
            CheckedSubmission::try_from(self.requests[at].clone()).unwrap(),
            self.acknowledged.clone(),
        );
        self.batch(vec![Message::Change(Box::new(move |controller| {
            let id = JobId(controller.submit(&root(), checked).unwrap().id.parse().unwrap());
            Box::new(move || {
                assert_eq!(
                    *acknowledged.lock().unwrap().entry(at).or_insert(id),
                    id,
                    "a retry made a job"
                )
            })
        }))]);
    }

    fn hang_up(&mut self, node: usize, noticed: bool) {
        for wire in self.wires.iter_mut().filter(|wire| wire.node == node && wire.is_open) {
            wire.is_open = false;
            wire.reports.extend(noticed.then_some(None));
        }
    }

    /// The agent dials if it has no connection, hears up to `most` orders, and says what it has to.
    fn run_agent(&mut self, node: usize, most: usize, repeats: usize) {
        if self.partitioned == Some(node) {
            return;
        }
        if !self.wires.iter().any(|wire| wire.node == node && wire.is_open)
            && let Some(seat) = self.some_leader()
        {
            let (sender, _, orders) = AgentLink::new();
            let (reports, link) = Default::default();
            self.wires.push(Wire {
                node,
                seat,
                term: self.leaders[seat].as_ref().unwrap().term,
                reports,
                orders,
                sender: Some(sender),
                link,
                is_open: true,
            });
            self.nodes[node].greet(self.now);
        }
        let Some(wire) = self.wires.iter_mut().find(|wire| wire.node == node && wire.is_open)
        else {
            return;
        };
        // Pings tell an agent that its controller has frozen.
        if self.storage.is_frozen(wire.seat) && self.random.chance(0.5) {
            return self.hang_up(node, true);
        }
        self.nodes[node].heeded_term = wire.term;
        for _ in 0..most {
            let event = match wire.orders.try_recv() {
                Ok(order) => order.message.and_then(Event::of),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return self.hang_up(node, true),
            };
            let event =
                event.filter(|it| self.agents_see_epochs || !matches!(it, Event::Welcomed(_)));
            for event in event.iter().cycle().take(1 + repeats) {
                self.nodes[node].handle(self.now, event.clone());
            }
            if std::mem::take(&mut self.nodes[node].hangs_up) {
                return self.hang_up(node, true);
            }
        }
        let beat = Report::Heartbeat(Default::default());
        wire.reports.extend(self.nodes[node].said.drain(..).chain([beat]).map(Some));
    }

    fn deliver(&mut self, at: usize, most: usize, repeat: bool) {
        let Some(wire) = self.wires.get_mut(at) else { return };
        let seat = wire.seat;
        if self.partitioned == Some(wire.node) || self.storage.is_frozen(seat) {
            return;
        }
        let reports: Vec<_> = wire.reports.drain(..most.min(wire.reports.len())).collect();
        wire.reports.extend(
            reports
                .iter()
                .filter(|report| repeat && matches!(report, Some(Report::Exited(_))))
                .cloned(),
        );
        // A handler whose controller has died passes nothing on to the next.
        let is_live = wire.sender.is_some() || !wire.orders.is_closed();
        let message = |report| {
            let (link, orders) = (wire.link.clone(), wire.sender.take());
            change(move |controller| {
                let stream = &mut *link.lock().unwrap();
                controller.with_agents(|agents, engine, store| match (report, orders, *stream) {
                    (Some(Report::Hello(hello)), Some(orders), _) => {
                        *stream = Some(agents.attach(hello, None, orders, engine, store).unwrap());
                    }
                    (Some(report), _, Some(stream)) => agents.report(stream, report, engine, store),
                    (None, _, Some(stream)) => agents.detach(stream, engine),
                    _ => {}
                });
            })
        };
        let messages = reports.into_iter().filter(|_| is_live).map(message).collect();
        self.batch_on(seat, messages);
    }

    fn misbehave(&mut self) {
        let (node, few, coin) = (self.below(NODES), 1 + self.below(4), self.random.chance(0.5));
        let (wire, rarely) =
            (self.wires.len().saturating_sub(1 + self.below(6)), self.random.chance(0.1));
        let seat = self.below(self.leaders.len());
        match self.below(100) {
            0..8 => {
                self.invent_request();
                self.submit(self.requests.len() - 1);
            }
            8..10 if !self.requests.is_empty() => {
                let again = self.below(self.requests.len());
                self.submit(again);
            }
            10 => {
                let id = JobId(1 + self.below(20) as u64);
                self.batch(vec![change(move |to| {
                    _ = to.apply(Command::Control {
                        caller: root(),
                        target: id.into(),
                        action: Action::Cancel,
                    })
                })]);
            }
            11..35 => self.run_agent(node, few, rarely.into()),
            35..68 => self.deliver(wire, 2 * few, rarely),
            68..75 => self.nodes[node].end_one(self.now, few),
            75..84 => (0..few).for_each(|_| self.tick(Millis::secs(2))),
            84 => self.tick(Millis::hours(few as i64)),
            85 => self.nodes[node].skew = Millis::hours(few as i64 - 2),
            86..88 => self.storage.misbehave(&mut self.random),
            88 if rarely => self.end_controller(seat, true),
            89..94 => self.start_controller(seat),
            94..96 => self.hang_up(node, coin),
            96 | 97 => {
                if rarely {
                    self.nodes[node].reboot(self.now)
                } else {
                    self.nodes[node].kill_agent()
                }
                self.hang_up(node, coin);
            }
            98.. => self.partitioned = coin.then_some(node),
            _ => {}
        }
    }

    fn tick(&mut self, by: Millis) {
        self.now = self.now + by;
        self.storage.pass_time(by);
        (0..self.leaders.len()).for_each(|seat| self.batch_on(seat, Vec::new()));
    }

    /// With the faults over, everything must come to an end.
    fn settle(&mut self) {
        self.partitioned = None;
        self.storage.heal();
        // Deposed leaders find out, and the lease of one that has died runs out.
        (0..6).for_each(|_| self.tick(Millis::secs(1)));
        (0..self.leaders.len()).for_each(|seat| self.start_controller(seat));
        assert_eq!(self.leaders.iter().flatten().count(), 1, "there is not one leader");
        (0..self.requests.len()).for_each(|at| self.submit(at));
        for _ in 0..500 {
            for node in 0..NODES {
                self.nodes[node].end_one(self.now, 0);
                self.run_agent(node, usize::MAX, 0);
            }
            (0..self.wires.len()).for_each(|wire| self.deliver(wire, usize::MAX, false));
            self.wires.retain(|wire| wire.is_open);
            self.tick(Millis::secs(1));
            let engine = &self.controller().unwrap().engine;
            if engine.jobs_from(JobId::FIRST).next().is_none()
                && self.nodes.iter().all(Node::is_idle)
            {
                return;
            }
        }
        panic!("the work never ends");
    }

    /// Returns the state in which each job ended.
    fn audit(&self) -> Vec<JobState> {
        let started: Vec<_> = self.nodes.iter().flat_map(|node| &node.started).collect();
        assert_eq!(
            started.iter().collect::<BTreeSet<_>>().len(),
            started.len(),
            "an attempt started twice"
        );
        let history = self.controller().unwrap().store.history_from(JobId::FIRST, usize::MAX);
        assert_eq!(history.iter().filter(|job| job.task.is_none()).count(), self.requests.len());
        for job in history.iter().filter(|job| job.array.is_none()) {
            let may_restart =
                job.spec.requeue || job.spec.options.movable || self.policy.name() == "qos-preempt";
            assert!(
                may_restart || started.iter().filter(|id| id.job == job.id).count() <= 1,
                "job {} ran twice",
                job.id
            );
            let really_completed =
                self.nodes.iter().any(|node| node.completed.contains(&job.attempt_id()));
            assert!(
                really_completed || job.state() != JobState::Completed,
                "job {} never completed",
                job.id
            );
        }
        history.iter().map(|job| job.state()).collect()
    }
}

#[test]
fn through_any_faults_no_job_is_lost_or_repeated_and_nothing_is_leased_twice() {
    let mut states = Vec::new();
    for seed in 0..crate::testing::seeded(2000).cases {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed.into());
        simulation.start_controller(0);
        (0..400).for_each(|_| simulation.misbehave());
        simulation.settle();
        states.extend(simulation.audit());
    }
    // The faults did bite, and most work got done all the same.
    let count = |state| states.iter().filter(|&&ended| ended == state).count();
    assert!(
        count(JobState::NodeFail) > states.len() / 200
            && count(JobState::Completed) > states.len() / 2
    );
}
