//! Keeping the engine in step with another system, which has the last word on its jobs and nodes.
//!
//! An executor says what it sees, and the mirror finds the commands that make the engine agree. An
//! attempt's leases cannot change, so one that turns out to be wrong is *withdrawn*: it is ended, and the
//! true one is recorded in its place.

mod admission;
mod resources;
mod sighting;
#[cfg(test)]
mod tests;
mod wishes;

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{Action, Command, Engine, NoArchive, Observation, Refusal, Update};
use crate::model::{
    Allocation, Exit, ExitStatus, Interruption, Job, JobId, JobSpec, Millis, NodeSpec, Time,
};
use admission::{Admitted, add_accounts, administrator, admit, control};
use resources::are_exactly;
pub use resources::{Holding, Resources};
pub use sighting::{Availability, Outcome, Run, Sighting, Stage};
pub use wishes::Wishes;

pub struct Mirror<Key> {
    /// The other system's name, which stands as that of whoever cancels a job.
    system: &'static str,
    jobs: BTreeMap<Key, Mirrored>,
    keys: BTreeMap<JobId, Key>,
    /// The running jobs whose leases fall short of their holdings, as on a node that the other system has overdrawn.
    short: BTreeSet<Key>,
}

struct Mirrored {
    id: JobId,
    /// As the executor last gave it.
    spec: JobSpec,
    /// Why the engine has only a placeholder for it.
    refusal: Option<String>,
    /// Why the executor says that it is not to start.
    obstacle: Option<String>,
    /// Empty unless the other system runs it. An attempt without any is only the engine's plan.
    holdings: Vec<Holding>,
}

fn tell(engine: &mut Engine, command: Command) -> Result<(), Refusal> {
    engine.apply(engine.now(), command, &NoArchive).result
}

impl<Key: Ord + Clone> Mirror<Key> {
    pub fn new(system: &'static str) -> Self {
        Self { system, jobs: BTreeMap::new(), keys: BTreeMap::new(), short: BTreeSet::new() }
    }

    pub fn key_of(&self, job: JobId) -> Option<&Key> {
        self.keys.get(&job)
    }

    pub fn job<'a>(&self, key: &Key, engine: &'a Engine) -> Option<&'a Job> {
        engine.job(self.jobs.get(key)?.id)
    }

    /// Whether the other system runs the job.
    pub fn is_running(&self, key: &Key) -> bool {
        self.jobs.get(key).is_some_and(|job| !job.holdings.is_empty())
    }

    /// Why the engine is kept from starting a job that waits, if it is.
    pub fn obstacle(&self, key: &Key) -> Option<&str> {
        let job = self.jobs.get(key).filter(|job| job.holdings.is_empty())?;
        job.obstacle.as_deref().or(job.refusal.as_deref())
    }

    /// Adds or changes a node. The next [`Self::take_in`] gives its jobs their leases again.
    pub fn declare_node(
        &mut self,
        spec: NodeSpec,
        availability: &Availability,
        engine: &mut Engine,
    ) {
        let node = engine.cluster().id_for(&spec.name);
        let is_known = node.index() < engine.cluster().len();
        // The engine would wait for the node to be idle, and one that runs daemons never is.
        if is_known && !engine.cluster().node(node).spec.has_same_capacity(&spec) {
            let keys: Vec<_> =
                engine.jobs_on(node).filter_map(|job| self.key_of(job.id)).cloned().collect();
            for key in keys {
                self.withdraw_attempt(&key, engine);
                self.short.insert(key);
            }
        }
        engine.observe(Observation::NodeDeclared(spec.into()));
        let reason = match availability {
            Availability::Drained(reason) => Some(reason.clone()),
            Availability::Up | Availability::Down => None,
        };
        engine.observe(Observation::NodeDrained { node, reason });
        engine.observe(match availability {
            Availability::Down => Observation::NodeDown(node),
            Availability::Up | Availability::Drained(_) => Observation::NodeUp(node),
        });
    }

    pub fn remove_node(&mut self, name: &str, engine: &mut Engine) {
        if let Some(node) = engine.cluster().find(name) {
            engine.observe(Observation::NodeRetired(node));
        }
    }

    /// Takes a new engine through what happened up to `now`, so that jobs get their true times and
    /// accounts their past usage.
    pub fn catch_up(&mut self, mut sightings: Vec<Sighting<Key>>, now: Time, engine: &mut Engine) {
        add_accounts(engine, specs_in(&sightings));
        sightings.sort_by_key(|sighting| (sighting.since, sighting.stage.order()));
        for sighting in sightings {
            engine.apply(sighting.since.min(now), Command::Tick, &NoArchive);
            self.follow(sighting, engine);
        }
        engine.apply(now, Command::Tick, &NoArchive);
        self.make_up_shortfalls(engine);
    }

    /// Makes the engine agree with what has been seen. It is to be called before each pass.
    pub fn take_in(&mut self, mut sightings: Vec<Sighting<Key>>, engine: &mut Engine) {
        add_accounts(engine, specs_in(&sightings));
        sightings.sort_by_key(|sighting| (sighting.stage.order(), sighting.since));
        for sighting in sightings {
            self.follow(sighting, engine);
        }
        self.make_up_shortfalls(engine);
    }

    /// The job is not going to start where the engine launched it, so it waits again.
    pub fn put_back(&mut self, key: &Key, engine: &mut Engine) {
        if let Some(job) = self.jobs.get_mut(key) {
            job.holdings.clear();
        }
        self.withdraw_attempt(key, engine);
        self.hold_or_release(key, engine);
    }

    /// The job has become part of another.
    #[cfg(feature = "kubernetes")]
    pub fn forget(&mut self, key: &Key, engine: &mut Engine) {
        self.has_ended(key, Outcome::Cancelled, engine);
    }

    /// Gives a running job another spec, and takes back any request that it stop.
    #[cfg(feature = "kubernetes")]
    pub fn respecify_running(&mut self, key: &Key, spec: JobSpec, engine: &mut Engine) {
        if self.is_running(key) {
            self.withdraw_attempt(key, engine);
            self.admit(key, spec, engine);
            self.record_holdings(key, engine);
        }
    }

    fn follow(&mut self, Sighting { key, stage, .. }: Sighting<Key>, engine: &mut Engine) {
        match stage {
            Stage::Waiting { spec, obstacle } => self.waits(&key, *spec, obstacle, engine),
            Stage::Running(run) => self.runs(&key, run, engine),
            Stage::Ended(outcome) => self.has_ended(&key, outcome, engine),
        }
    }

    fn waits(&mut self, key: &Key, spec: JobSpec, obstacle: Option<String>, engine: &mut Engine) {
        let is_as_it_was = |job: &Mirrored| {
            job.spec == spec
                && job.obstacle == obstacle
                && job.refusal.is_none()
                && job.holdings.is_empty()
        };
        if self.jobs.get(key).is_some_and(is_as_it_was) {
            return;
        }
        self.withdraw_attempt(key, engine);
        if let Some(job) = self.admit(key, spec, engine) {
            job.obstacle = obstacle;
            job.holdings.clear();
        }
        self.hold_or_release(key, engine);
    }

    fn runs(&mut self, key: &Key, Run { spec, holdings }: Run, engine: &mut Engine) {
        let limit = spec.limit;
        if self.jobs.get(key).is_none_or(|job| job.holdings.is_empty() && job.refusal.is_some()) {
            self.admit(key, *spec, engine);
        }
        let Some(job) = self.jobs.get_mut(key) else { return };
        if std::mem::replace(&mut job.spec.limit, limit) != limit {
            let update = Update { limit: Some(limit), ..Update::default() }.into();
            let caller = administrator(&job.spec.user);
            // A limit that is refused leaves the old one, which is only what the engine plans with.
            _ = tell(engine, Command::Update { caller, target: job.id.into(), update });
        }
        if job.holdings == holdings {
            return;
        }
        let attempt = engine.job(job.id).and_then(Job::running);
        let is_right =
            attempt.is_some_and(|attempt| are_exactly(&attempt.allocation, &holdings, engine));
        if !is_right {
            self.withdraw_attempt(key, engine);
        }
        self.jobs.entry(key.clone()).and_modify(|job| job.holdings = holdings);
        if !is_right {
            self.record_holdings(key, engine);
        }
    }

    fn has_ended(&mut self, key: &Key, outcome: Outcome, engine: &mut Engine) {
        if !self.is_running(key) {
            self.withdraw_attempt(key, engine);
        }
        let Some(Mirrored { id, .. }) = self.jobs.remove(key) else { return };
        self.keys.remove(&id);
        let Some(job) = engine.job(id) else { return };
        let attempt = job.attempt_id();
        let was_told_to_stop = job.stop_cause().is_some();
        if job.running().is_none() || (outcome == Outcome::Cancelled && !was_told_to_stop) {
            control(engine, id, self.system, Action::Cancel);
        }
        let terminated = ExitStatus::Signal(nix::libc::SIGTERM);
        let (status, interruption) = match outcome {
            Outcome::Exited(status) => (status, was_told_to_stop.then_some(Interruption::Stop)),
            Outcome::Cancelled => (terminated, Some(Interruption::Stop)),
            Outcome::TimedOut => (terminated, Some(Interruption::TimeLimit)),
            Outcome::OutOfMemory => (terminated, Some(Interruption::OutOfMemory)),
        };
        let exit = Exit::new(status, interruption, engine.now());
        engine.observe(Observation::AttemptEnded { attempt, exit });
        // The engine may have meant to run it again.
        control(engine, id, self.system, Action::Cancel);
    }

    fn admit(
        &mut self,
        key: &Key,
        mut spec: JobSpec,
        engine: &mut Engine,
    ) -> Option<&mut Mirrored> {
        let known = self.jobs.get(key).map(|job| job.id);
        let Admitted { id, refusal } = admit(engine, known, &spec)
            .inspect_err(|why| tracing::debug!("{} is left out: {why}", spec.name))
            .ok()?;
        // A request may list thousands of nodes, and the engine keeps one copy for all the jobs that make it.
        if let Some(job) = engine.job(id).filter(|job| job.spec.request == spec.request) {
            spec.request = job.spec.request.clone();
        }
        self.keys.insert(id, key.clone());
        let holdings = self.jobs.remove(key).map(|job| job.holdings).unwrap_or_default();
        let job = Mirrored { id, spec, refusal, obstacle: None, holdings };
        Some(self.jobs.entry(key.clone()).or_insert(job))
    }

    fn hold_or_release(&self, key: &Key, engine: &mut Engine) {
        let Some(job) = self.job(key, engine) else { return };
        let must_hold = self.obstacle(key).is_some();
        if job.held != must_hold {
            let action = if must_hold { Action::Hold } else { Action::Release };
            control(engine, job.id, self.system, action);
        }
    }

    /// Ends the job's attempt, if it has one, and leaves the job waiting.
    fn withdraw_attempt(&self, key: &Key, engine: &mut Engine) {
        let Some(job) = self.job(key, engine).filter(|job| job.running().is_some()) else { return };
        let attempt = job.attempt_id();
        let refused = ExitStatus::Refused(format!("{} has it otherwise", self.system));
        let exit = if !self.is_running(key) {
            // It was only a plan, which does not count as a start and takes nothing from a budget.
            Exit { ran: Some(Millis::ZERO), ..Exit::new(refused, None, engine.now()) }
        } else if job.stop_cause().is_some() {
            // Any other end would count as the preemption that was asked for.
            Exit::new(refused, None, engine.now())
        } else {
            control(engine, attempt.job, self.system, Action::Requeue);
            Exit::new(ExitStatus::Code(0), Some(Interruption::Stop), engine.now())
        };
        engine.observe(Observation::AttemptEnded { attempt, exit });
    }

    /// Starts an attempt on as much of the job's holdings as is free. The job has none at present.
    fn record_holdings(&mut self, key: &Key, engine: &mut Engine) {
        let Some(job) = self.jobs.get(key).filter(|job| !job.holdings.is_empty()) else { return };
        let allocation: Allocation =
            job.holdings.iter().filter_map(|holding| holding.lease(engine)).collect();
        if !are_exactly(&allocation, &job.holdings, engine) {
            self.short.insert(key.clone());
        }
        if tell(engine, Command::AttemptStarted { job: job.id, allocation }).is_err() {
            // None of its nodes is known. It runs there all the same, and must not be launched again.
            control(engine, job.id, self.system, Action::Hold);
        }
    }

    /// Room that has come free goes to the jobs that are really using it, before a pass can give it away.
    fn make_up_shortfalls(&mut self, engine: &mut Engine) {
        for key in std::mem::take(&mut self.short) {
            let Some(job) = self.jobs.get(&key) else { continue };
            let attempt = engine.job(job.id).and_then(Job::running);
            let leases = attempt.map_or(&[][..], |attempt| &attempt.allocation);
            if job.holdings.iter().any(|holding| holding.could_grow(leases, engine)) {
                self.withdraw_attempt(&key, engine);
                self.record_holdings(&key, engine);
            } else if !job.holdings.is_empty() && !are_exactly(leases, &job.holdings, engine) {
                self.short.insert(key);
            }
        }
    }
}

fn specs_in<Key>(sightings: &[Sighting<Key>]) -> impl Iterator<Item = &JobSpec> {
    sightings.iter().filter_map(|sighting| match &sighting.stage {
        Stage::Waiting { spec, .. } | Stage::Running(Run { spec, .. }) => Some(&**spec),
        Stage::Ended(_) => None,
    })
}
