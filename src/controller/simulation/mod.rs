//! The real controller, store and agent logic, under every fault that we know how to inflict.
//!
//! A connection keeps its order, as TCP does. It may break with anything in flight, repeat itself,
//! or deliver to the controller long after its agent has moved on to another.

mod backlog;
mod node;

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
use crate::store::backend::{Backend, Batch, InMemory, Pair};
use crate::store::{Store, StoreError};
use crate::trace::Random;
use node::{CORES, Node};

const NODES: usize = 3;

/// With a fuse, the next commit fails, either before or after it takes effect.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<(InMemory, Option<bool>)>>);

impl Backend for Disk {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.lock().unwrap().0.get(key)
    }

    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        self.0.lock().unwrap().0.scan(first, end, most)
    }

    fn commit(&mut self, batch: Batch) -> Result<(), StoreError> {
        let (data, fuse) = &mut *self.0.lock().unwrap();
        if *fuse != Some(false) {
            data.commit(batch)?;
        }
        fuse.take().map_or(Ok(()), |_| Err(std::io::Error::other("crash").into()))
    }
}

struct Wire {
    node: usize,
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
    disk: Disk,
    controller: Option<Controller>,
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
    fn new(seed: u64) -> Self {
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
            disk: Disk::default(),
            controller: None,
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

    fn start_controller(&mut self) {
        if self.controller.is_some() {
            return;
        }
        let mut store = Store::over(Box::new(self.disk.clone())).unwrap();
        let (snapshot, settings) = (store.load().unwrap().0, self.file.settings.clone().into());
        let engine = snapshot.restore(settings, self.policy, self.now).unwrap();
        for &id in self.acknowledged.lock().unwrap().values() {
            assert!(query::find(&engine, id.into(), &store).is_some(), "job {id} is lost");
        }
        let registry = NodeRegistry::new(self.file.nodes.clone(), false, BTreeSet::new());
        self.controller = Some(Controller::on_real_clock(engine, store, registry, None));
    }

    fn kill_controller(&mut self) {
        self.controller = None;
        // What it had sent may still arrive.
        self.wires
            .iter_mut()
            .for_each(|wire| (wire.reports, wire.sender) = (VecDeque::new(), None));
    }

    fn batch(&mut self, messages: Vec<Message>) {
        let Some(controller) = &mut self.controller else { return };
        if controller.batch(self.now, messages.into_iter()).is_err() {
            self.kill_controller();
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
        if self.controller.is_some()
            && !self.wires.iter().any(|wire| wire.node == node && wire.is_open)
        {
            let (sender, _, orders) = AgentLink::new();
            let (reports, link) = Default::default();
            self.wires.push(Wire {
                node,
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
        for _ in 0..most {
            let event = match wire.orders.try_recv() {
                Ok(order) => order.message.and_then(Event::of),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return self.hang_up(node, true),
            };
            event
                .iter()
                .cycle()
                .take(1 + repeats)
                .for_each(|event| self.nodes[node].handle(self.now, event.clone()));
        }
        let beat = Report::Heartbeat(Default::default());
        wire.reports.extend(self.nodes[node].said.drain(..).chain([beat]).map(Some));
    }

    fn deliver(&mut self, at: usize, most: usize, repeat: bool) {
        let Some(wire) = self.wires.get_mut(at).filter(|wire| self.partitioned != Some(wire.node))
        else {
            return;
        };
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
        self.batch(messages);
    }

    fn misbehave(&mut self) {
        let (node, few, coin) = (self.below(NODES), 1 + self.below(4), self.random.chance(0.5));
        let (wire, rarely) =
            (self.wires.len().saturating_sub(1 + self.below(6)), self.random.chance(0.1));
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
            86..88 => self.disk.0.lock().unwrap().1 = Some(coin),
            88 if rarely => self.kill_controller(),
            89..94 => self.start_controller(),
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
        self.batch(Vec::new());
    }

    /// With the faults over, everything must come to an end.
    fn settle(&mut self) {
        (self.partitioned, self.disk.0.lock().unwrap().1) = (None, None);
        self.start_controller();
        (0..self.requests.len()).for_each(|at| self.submit(at));
        for _ in 0..500 {
            for node in 0..NODES {
                self.nodes[node].end_one(self.now, 0);
                self.run_agent(node, usize::MAX, 0);
            }
            (0..self.wires.len()).for_each(|wire| self.deliver(wire, usize::MAX, false));
            self.wires.retain(|wire| wire.is_open);
            self.tick(Millis::secs(1));
            let engine = &self.controller.as_ref().unwrap().engine;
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
        let history =
            self.controller.as_ref().unwrap().store.history_from(JobId::FIRST, usize::MAX);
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
        simulation.start_controller();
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
