//! The engine under random events, with a real store behind it.

mod fairness;
mod future;
mod haste;
mod life;
mod strategies;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Effect, Engine, Refusal, Submission};
use crate::model::{
    AttemptId, Caller, Exit, ExitStatus, Interruption, JobId, JobSpec, NodeSpec, Settings, Time,
};
use crate::sched::PolicyKind;
use crate::store::Store;

/// A driver that checks the engine after every batch.
struct Rig {
    engine: Engine,
    policy: PolicyKind,
    store: Store,
    /// Attempts that have not exited: when each reaches its limit, and whether it was told to stop.
    running: BTreeMap<AttemptId, (Option<Time>, bool)>,
}

fn admin(user: &str) -> Caller {
    Caller { user: user.into(), groups: Vec::new(), admin: true }
}

impl Rig {
    fn new(settings: Settings, policy: PolicyKind, nodes: Vec<NodeSpec>) -> Self {
        let mut engine = Engine::new(Arc::new(settings), policy, Time::default());
        for spec in nodes {
            let node = engine.declare_node(spec);
            engine.set_up(node, true);
        }
        Self { engine, policy, store: Store::in_memory().unwrap(), running: BTreeMap::new() }
    }

    fn submit(&mut self, spec: JobSpec) -> Result<JobId, Refusal> {
        let caller = admin(&spec.user);
        self.engine.submit(&caller, Submission { spec, ..Submission::default() }, &self.store)
    }

    /// Ends a batch of events.
    fn step(&mut self) {
        self.engine.schedule();
        self.engine.check();
        self.engine.take_changes(|change| self.store.record(&change));
        self.store.commit(self.engine.counters(), self.engine.now()).unwrap();
        let now = self.engine.now();
        for effect in self.engine.take_effects().collect::<Vec<_>>() {
            match effect {
                Effect::Launch(attempt) => {
                    let limit = self.engine.job(attempt.job).unwrap().attempt_limit();
                    let twin = self.running.keys().find(|other| other.job == attempt.job);
                    assert_eq!(twin, None, "a job runs twice at once");
                    self.running.insert(attempt, (limit.map(|limit| now + limit), false));
                }
                Effect::Stop { attempt, .. } => {
                    self.running.entry(attempt).and_modify(|(_, stopped)| *stopped = true);
                }
                Effect::Amend(attempt) => {
                    let Some(job) = self.engine.job(attempt.job) else { continue };
                    let limit = job
                        .running()
                        .zip(job.attempt_limit())
                        .map(|(run, limit)| run.started + limit);
                    self.running.entry(attempt).and_modify(|run| run.0 = limit);
                }
                Effect::Traded(_) => {}
            }
        }
    }

    fn exit(&mut self, attempt: AttemptId, status: ExitStatus) {
        let (_, stopped) = self.running.remove(&attempt).unwrap();
        let interruption = stopped.then_some(Interruption::Stop);
        self.engine.exited(attempt, Exit::new(status, interruption, self.engine.now()));
    }

    /// Runs until `end`. Each attempt stops at once when told, and otherwise takes its whole limit.
    fn run_until(&mut self, end: Time, mut observe: impl FnMut(&Engine)) {
        loop {
            self.step();
            observe(&self.engine);
            let now = self.engine.now();
            let due =
                |&(limit, stopped): &(Option<Time>, bool)| if stopped { Some(now) } else { limit };
            let next = self.running.values().filter_map(due).chain(self.engine.next_wake()).min();
            let Some(next) = next.filter(|&next| next <= end) else { break };
            self.engine.advance(next);
            let ended = self.running.iter().filter(|(_, run)| due(run) == Some(next));
            for attempt in ended.map(|(&attempt, _)| attempt).collect::<Vec<_>>() {
                self.exit(attempt, ExitStatus::Code(0));
            }
        }
        self.engine.advance(end);
    }

    /// As after a crash: all that is left is the store, and the attempts on the nodes.
    fn restart(&mut self) {
        self.step();
        let (snapshot, now) = self.store.load().unwrap();
        let (settings, now) = (self.engine.settings.clone(), now.max(self.engine.now()));
        self.engine = Engine::restore(settings, self.policy, now, snapshot).unwrap();
        self.all_up();
    }

    fn all_up(&mut self) {
        for node in self.engine.cluster().members().collect::<Vec<_>>() {
            self.engine.withhold(node, &[]);
            self.engine.set_up(node, true);
        }
    }
}
