//! The engine under random events, with a real store behind it.

mod boundary;
mod fairness;
mod future;
mod invariants;
mod lab;
mod large_records;
mod life;
mod listed_order;
mod strategies;

use std::collections::BTreeMap;

use super::{Action, Command, Effect, Engine, Observation, Refusal, Submission};
use crate::explain;
use crate::model::{
    AdvanceReservation, AttemptId, Caller, Exit, ExitStatus, Interruption, JobId, JobSpec, NodeId,
    NodeSpec, Settings, Time,
};
use crate::sched::PolicyKind;
use crate::store::Store;

/// A driver that checks the engine after every batch.
struct Rig {
    engine: Engine,
    policy: PolicyKind,
    store: Store,
    /// The attempts that have not exited.
    running: BTreeMap<AttemptId, Running>,
}

#[derive(Clone, Copy)]
struct Running {
    reaches_limit: Option<Time>,
    told_to_stop: bool,
}

impl Running {
    fn ends(&self, now: Time) -> Option<Time> {
        if self.told_to_stop { Some(now) } else { self.reaches_limit }
    }
}

fn admin(user: &str) -> Caller {
    Caller { admin: true, ..Caller::named(user.into()) }
}

impl Rig {
    fn new(settings: Settings, policy: PolicyKind, nodes: Vec<NodeSpec>) -> Self {
        let mut engine = Engine::new(settings.into(), policy, Time::default());
        for spec in nodes {
            let node = engine.cluster().id_for(&spec.name);
            engine.observe(Observation::NodeDeclared(spec.into()));
            engine.observe(Observation::NodeUp(node));
        }
        Self { engine, policy, store: Store::in_memory(), running: BTreeMap::new() }
    }

    fn command(&mut self, command: Command) -> Result<(), Refusal> {
        self.engine.apply(self.engine.now(), command, &self.store).result
    }

    fn advance(&mut self, now: Time) {
        self.engine.apply(now, Command::Tick, &self.store);
    }

    fn submit(&mut self, spec: JobSpec) -> Result<JobId, Refusal> {
        self.submit_whole(Submission { spec, ..Submission::default() })
    }

    fn submit_whole(&mut self, submission: Submission) -> Result<JobId, Refusal> {
        let id = self.engine.next_job_id();
        let caller = admin(&submission.spec.user);
        self.command(Command::Submit { caller, submission: submission.into() })?;
        Ok(id)
    }

    fn control(&mut self, job: JobId, action: Action) -> Result<(), Refusal> {
        self.command(Command::Control { caller: admin("root"), target: job.into(), action })
    }

    fn reserve(&mut self, reservation: AdvanceReservation, force: bool) -> Result<(), Refusal> {
        let reservation = reservation.into();
        self.command(Command::Reserve { caller: admin("root"), reservation, force })
    }

    fn withhold(&mut self, node: NodeId, cards: &[u16]) {
        self.engine.observe(Observation::CardsWithheld { node, cards: cards.into() });
    }

    /// Ends a batch of events.
    fn step(&mut self) {
        let output = self.engine.apply(self.engine.now(), Command::Schedule, &self.store);
        let engine = output.engine;
        invariants::check(engine);
        for change in output.changes.iter() {
            self.store.record(&change, explain::end_reason);
        }
        self.store.commit(engine.counters(), engine.now()).unwrap();
        let reaches_limit = |attempt: AttemptId| {
            let job = engine.job(attempt.job)?;
            Some(job.running()?.started + job.attempt_limit()?)
        };
        for effect in output.effects {
            match *effect {
                Effect::Launch(attempt) => {
                    let twin = self.running.keys().find(|other| other.job == attempt.job);
                    assert_eq!(twin, None, "a job runs twice at once");
                    let running =
                        Running { reaches_limit: reaches_limit(attempt), told_to_stop: false };
                    self.running.insert(attempt, running);
                }
                Effect::Stop { attempt, .. } => {
                    self.running.entry(attempt).and_modify(|running| running.told_to_stop = true);
                }
                Effect::Amend(attempt) => {
                    if let Some(running) = self.running.get_mut(&attempt) {
                        running.reaches_limit = reaches_limit(attempt);
                    }
                }
                Effect::Traded(_) => {}
            }
        }
    }

    fn exit(&mut self, attempt: AttemptId, status: ExitStatus) {
        let running = self.running.remove(&attempt).unwrap();
        let interruption = running.told_to_stop.then_some(Interruption::Stop);
        let exit = Exit::new(status, interruption, self.engine.now());
        self.engine.observe(Observation::AttemptEnded { attempt, exit });
    }

    /// Runs until `end`. Each attempt stops at once when told, and otherwise takes its whole limit.
    fn run_until(&mut self, end: Time, mut observe: impl FnMut(&Engine)) {
        loop {
            self.step();
            observe(&self.engine);
            let now = self.engine.now();
            let ends = self.running.values().filter_map(|running| running.ends(now));
            let Some(next) = ends.chain(self.engine.next_wake()).min().filter(|&next| next <= end)
            else {
                break;
            };
            self.advance(next);
            let ended = self.running.iter().filter(|(_, running)| running.ends(now) == Some(next));
            for attempt in ended.map(|(&attempt, _)| attempt).collect::<Vec<_>>() {
                self.exit(attempt, ExitStatus::Code(0));
            }
        }
        self.advance(end);
    }

    /// As after a crash: all that is left is the store, and the attempts on the nodes.
    fn restart(&mut self) {
        self.step();
        let (snapshot, stored_at) = self.store.load().unwrap();
        let now = stored_at.max(self.engine.now());
        self.engine = snapshot.restore(self.engine.settings.clone(), self.policy, now).unwrap();
        self.all_up();
    }

    fn all_up(&mut self) {
        for node in self.engine.cluster().members().collect::<Vec<_>>() {
            self.withhold(node, &[]);
            self.engine.observe(Observation::NodeUp(node));
        }
    }

    /// Gives up on every attempt that holds a lease on the node. One whose script runs on another
    /// node is stopped first.
    fn fail_node(&mut self, node: NodeId) {
        let jobs = self.engine.jobs_on(node);
        let attempts: Vec<_> = jobs.map(|job| (job.attempt_id(), job.head_node())).collect();
        for (attempt, head_node) in attempts {
            let why = "its node failed".to_owned();
            if head_node == Some(node) {
                self.running.remove(&attempt);
                let exit = Exit::new(ExitStatus::Lost(why), None, self.engine.now());
                self.engine.observe(Observation::AttemptEnded { attempt, exit });
            } else {
                self.engine.observe(Observation::AttemptLostNode { job: attempt.job, why });
            }
        }
    }
}
