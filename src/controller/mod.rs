//! The daemon's driver of the engine. One thread owns the engine, the store and the executor, and
//! works in batches: apply every waiting request, schedule once, commit, and only then answer and launch.
//! Reads come last, and take only a little of each batch.

mod agent_calls;
mod batch;
mod cancellation;
mod clock;
pub mod consumption;
pub mod dashboard;
mod engine_copy;
mod explanation;
mod forecaster;
mod health;
mod listing;
mod mailbox;
mod membership;
mod node_control;
mod notify;
mod other_system;
mod positions;
mod reservations;
pub mod roster;
mod service;
#[cfg(test)]
mod simulation;
mod steps;
mod submit;
mod update;
mod views;
mod waiters;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;

use crate::engine::{Action, Command, Engine, Refusal, query};
use crate::executor::agents::{Agents, NodeRegistry};
use crate::executor::{Deed, Executor};
use crate::explain;
use crate::model::{Caller, JobRef, Millis, Settings, Time};
use crate::rpc::{CallError, CallErrorKind, SignalScope, proto};
use crate::sched::PolicyKind;
use crate::store::Store;
use clock::Pace;
pub use clock::RealClock;
use consumption::UserTotals;
use dashboard::RecentEvents;
pub use forecaster::Forecaster;
use forecaster::Subject;
pub use health::Health;
pub use mailbox::Handle;
use mailbox::Read;
pub use membership::JoinEndpoint;
use membership::Membership;
use notify::Notifier;
use positions::CachedPositions;
pub use roster::Roster;
pub use service::{serve, spawn_standby};
use waiters::Waiters;

pub struct Controller {
    engine: Engine,
    store: Store,
    executor: Box<dyn Executor>,
    pace: Pace,
    waiters: Waiters,
    /// Those that earlier batches had no time for.
    waiting_reads: VecDeque<Read>,
    positions: RefCell<Option<CachedPositions>>,
    membership: Membership,
    /// Absent for a controller that is alone.
    roster: Option<Roster>,
    /// Absent unless the jobs are real and our own.
    notifier: Option<Notifier>,
    /// When history is next searched for jobs that have expired.
    next_sweep: Time,
    /// Gives the gRPC handlers the current settings.
    settings_watch: watch::Sender<Arc<Settings>>,
    health: Arc<Health>,
    user_totals: UserTotals,
    recent: RecentEvents,
    /// Rises whenever a forecast might come out differently.
    version: u64,
}

impl Controller {
    /// A controller whose jobs are run by agents.
    pub fn on_real_clock(
        mut engine: Engine,
        store: Store,
        registry: NodeRegistry,
        join_endpoint: Option<JoinEndpoint>,
    ) -> Self {
        let agents = Box::new(Agents::new(registry, &mut engine, &store));
        Self {
            roster: join_endpoint.as_ref().and_then(|endpoint| endpoint.roster.clone()),
            membership: Membership::new(join_endpoint, &store),
            notifier: Some(Notifier::new(&engine)),
            ..Self::new(engine, store, agents, Pace::Real)
        }
    }

    /// A controller that is paused at the engine's time, and keeps its history in memory.
    pub fn on_virtual_clock(engine: Engine, executor: Box<dyn Executor>) -> Self {
        let pace = Pace::Virtual { until: engine.now() };
        Self::new(engine, Store::in_memory(), executor, pace)
    }

    /// A controller for the jobs of Kubernetes or Slurm. It can learn them again, so it stores nothing.
    pub fn for_other_system(engine: Engine, executor: Box<dyn Executor>) -> Self {
        Self::new(engine, Store::in_memory(), executor, Pace::Real)
    }

    fn new(engine: Engine, store: Store, executor: Box<dyn Executor>, pace: Pace) -> Self {
        Self {
            next_sweep: engine.now(),
            settings_watch: watch::Sender::new(engine.settings().clone().into()),
            engine,
            store,
            executor,
            pace,
            waiters: Waiters::default(),
            waiting_reads: VecDeque::new(),
            positions: RefCell::default(),
            membership: Membership::default(),
            roster: None,
            notifier: None,
            health: Arc::default(),
            user_totals: UserTotals::default(),
            recent: RecentEvents::default(),
            version: 0,
        }
    }

    /// Gives the engine a command, as part of the current batch.
    fn apply(&mut self, command: Command) -> Result<(), CallError> {
        Ok(self.engine.apply(self.engine.now(), command, &self.store).result?)
    }

    fn reconfigure(
        &mut self,
        settings: Arc<Settings>,
        policy: PolicyKind,
        registry: NodeRegistry,
    ) -> Result<(), CallError> {
        self.apply(Command::Reconfigure { settings: settings.clone(), policy })?;
        self.with_agents(|agents, engine, store| agents.reconfigure(registry, engine, store));
        self.next_sweep = self.engine.now();
        self.settings_watch.send_replace(settings);
        Ok(())
    }

    fn control(&mut self, caller: Caller, target: JobRef, action: Action) -> Result<(), CallError> {
        self.check_is_ours(Deed::ChangeJob)?;
        if action == Action::Suspend && self.pace != Pace::Real {
            return Err(CallError::failed_precondition(
                "jobs on a virtual clock have no processes to suspend: hold or requeue them",
            ));
        }
        self.apply(Command::Control { caller, target, action })
    }

    fn signal(
        &mut self,
        caller: &Caller,
        target: JobRef,
        signal: i32,
        scope: SignalScope,
    ) -> Result<(), CallError> {
        self.check_is_ours(Deed::ChangeJob)?;
        let job = query::find_own(&self.engine, caller, target, &self.store)?;
        if job.running().is_some() && self.executor.signal(&job, signal, scope) {
            return Ok(());
        }
        Err(CallError::failed_precondition(format!(
            "job {target} has no processes: signal a job or a task that is running"
        )))
    }

    /// The clock gets there before the batch ends.
    fn advance_clock(&mut self, by: Millis) -> Result<proto::Clock, CallError> {
        let Pace::Virtual { until } = &mut self.pace else {
            return Err(CallError::failed_precondition(
                "this controller runs on the real clock: for one that can be advanced, start \
                 `ttccd --virtual-clock --trace FILE --serve`",
            ));
        };
        *until = *until + by;
        Ok(proto::Clock { now_ms: until.0, is_virtual: true })
    }
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::UnknownJob(_) => CallErrorKind::NotFound,
            Refusal::Denied(_) => CallErrorKind::PermissionDenied,
            Refusal::BadRequest(_) => CallErrorKind::InvalidArgument,
            Refusal::NeverFits(_) | Refusal::Conflict(_) => CallErrorKind::FailedPrecondition,
        };
        Self::new(kind, explain::refusal(&refusal))
    }
}
