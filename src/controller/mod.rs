//! The daemon's driver of the engine. One thread owns the engine and the store, and works in
//! batches: apply every waiting request, schedule once, commit, and only then answer and launch.

mod agents;
mod clock;
mod explanation;
mod forecaster;
mod health;
mod launch;
mod mailbox;
mod membership;
mod notify;
pub mod overview;
mod reservations;
mod service;
#[cfg(test)]
mod simulation;
mod submit;
mod views;
mod waiters;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use tokio::sync::watch;

use crate::engine::{Command, Effect, Engine, NoArchive, Refusal};
use crate::model::{Job, Millis, Settings, Time, Trade};
use crate::sched::PolicyKind;
use crate::store::{Store, StoreError};
use agents::Agents;
pub use agents::NodeRegistry;
pub use clock::Clock;
pub use forecaster::{Forecaster, Subject};
pub use health::Health;
pub use mailbox::Handle;
use mailbox::Message;
pub use membership::JoinEndpoint;
use membership::Membership;
use notify::Notifier;
pub use service::serve;
use waiters::Waiters;

/// The most requests in one batch, so that a flood cannot hold back every answer.
const MAX_BATCH: usize = 4096;

const TRADES_KEPT: usize = 20;

/// Stands in for users and agents under a virtual clock.
pub trait VirtualWorld: Send {
    /// When it next has something to tell the engine.
    fn next_event(&self) -> Option<Time>;

    /// Tells the engine what has happened up to the engine's time.
    fn feed(&mut self, engine: &mut Engine);

    /// A job's record has changed.
    fn observe(&mut self, job: &Job);

    fn carry_out(&mut self, effect: &Effect, engine: &Engine);

    /// The clock has stopped until it is next advanced.
    fn paused(&mut self, _engine: &Engine) {}
}

enum World {
    Live(Agents),
    Virtual { world: Box<dyn VirtualWorld>, until: Time },
}

pub struct Controller {
    engine: Engine,
    store: Store,
    world: World,
    waiters: Waiters,
    membership: Membership,
    notifier: Notifier,
    next_sweep: Time,
    /// The settings, for the handlers.
    published: watch::Sender<Arc<Settings>>,
    health: Arc<Health>,
    trades: VecDeque<(Time, Arc<Trade>)>,
    /// It rises whenever a forecast might differ.
    version: u64,
}

impl Controller {
    pub fn live(
        mut engine: Engine,
        store: Store,
        registry: NodeRegistry,
        join_endpoint: Option<JoinEndpoint>,
    ) -> Self {
        let world = World::Live(Agents::new(registry, &mut engine, &store));
        let (membership, notifier) =
            (Membership::new(join_endpoint, &store), Notifier::new(&engine.settings().hooks));
        Self { membership, notifier, ..Self::new(engine, store, world) }
    }

    /// Paused at the engine's time.
    pub fn simulated(engine: Engine, store: Store, world: Box<dyn VirtualWorld>) -> Self {
        let until = engine.now();
        Self::new(engine, store, World::Virtual { world, until })
    }

    fn new(engine: Engine, store: Store, world: World) -> Self {
        let (waiters, membership, notifier, health, trades) = Default::default();
        let (next_sweep, published) =
            (engine.now(), watch::Sender::new(engine.settings().clone().into()));
        Self {
            engine,
            store,
            world,
            waiters,
            membership,
            notifier,
            next_sweep,
            published,
            health,
            trades,
            version: 0,
        }
    }

    fn apply(&mut self, command: Command) -> Result<(), Refusal> {
        self.engine.apply(self.engine.now(), command, &self.store).result
    }

    fn reconfigure(
        &mut self,
        settings: Arc<Settings>,
        policy: PolicyKind,
        registry: NodeRegistry,
    ) -> Result<(), Refusal> {
        self.apply(Command::Reconfigure { settings: settings.clone(), policy })?;
        if let World::Live(agents) = &mut self.world {
            agents.reconfigure(registry, &mut self.engine, &self.store);
        }
        self.notifier.rehook(&settings.hooks);
        self.next_sweep = self.engine.now();
        self.published.send_replace(settings);
        Ok(())
    }

    /// Serves until told to stop. A storage error ends it at once, with nothing acknowledged that
    /// is not on disk.
    fn run(mut self, mailbox: &Receiver<Message>) -> Result<(), StoreError> {
        let (clock, mut first) = (Clock::start(self.engine.now()), None);
        loop {
            let messages = first.into_iter().chain(mailbox.try_iter().take(MAX_BATCH));
            if self.batch(clock.now(), messages)?.is_break() {
                return Ok(());
            }
            let wait = self.next_wake().map_or(Millis::MAX, |wake| wake - clock.now());
            first = match mailbox.recv_timeout(wait.into()) {
                Ok(message) => Some(message),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
        }
    }

    /// A virtual clock ignores `now`.
    fn batch(
        &mut self,
        now: Time,
        messages: impl Iterator<Item = Message>,
    ) -> Result<ControlFlow<()>, StoreError> {
        if let World::Live(_) = self.world {
            self.engine.apply(now, Command::Tick, &NoArchive);
            self.sweep(now);
        }
        let (mut replies, mut reads, mut flow) =
            (Vec::new(), Vec::new(), ControlFlow::Continue(()));
        for message in messages {
            match message {
                Message::Change(change) => replies.push(change(self)),
                Message::Read(read) => reads.push(read),
                Message::Stop => flow = ControlFlow::Break(()),
            }
        }
        if let World::Live(agents) = &mut self.world {
            agents.check(&mut self.engine);
        }
        self.catch_up()?;
        replies.extend(reads.into_iter().map(|read| read(self)));
        replies.extend(self.answer_waiters());
        // This writes nothing, and fails if one of those reads did.
        self.commit()?;
        replies.into_iter().for_each(|reply| reply());
        self.health.batched();
        Ok(flow)
    }

    fn next_wake(&self) -> Option<Time> {
        let World::Live(agents) = &self.world else { return None };
        let sweep = self.store.is_sweeping().then(|| self.engine.now());
        [Some(agents.next_check(&self.engine)), self.engine.next_wake(), sweep]
            .into_iter()
            .flatten()
            .min()
    }

    fn sweep(&mut self, now: Time) {
        let due = now >= self.next_sweep && !self.store.is_sweeping();
        if let Some(keep) = self.engine.settings().keep_history.filter(|_| due) {
            self.store.begin_sweep(now - keep);
            self.next_sweep = now + keep.scaled(0.25).min(Millis::hours(24));
        }
        self.store.sweep_a_page();
    }

    /// Takes one step and, under a virtual clock, every further one up to the time asked for.
    fn catch_up(&mut self) -> Result<(), StoreError> {
        self.step()?;
        while let World::Virtual { world, until } = &mut self.world {
            let next = world.next_event().into_iter().chain(self.engine.next_wake()).min();
            let Some(next) = next.filter(|next| next <= until) else {
                self.engine.apply(*until, Command::Tick, &NoArchive);
                world.paused(&self.engine);
                break;
            };
            self.engine.apply(next, Command::Tick, &NoArchive);
            world.feed(&mut self.engine);
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<(), StoreError> {
        let Self { engine, store, world, waiters, notifier, health, trades, version, .. } = self;
        let began = Instant::now();
        let output = engine.apply(engine.now(), Command::Schedule, store);
        let engine = output.engine;
        if output.ran_pass {
            let took = began.elapsed();
            health.passed(took);
            *version += 1;
            matches!(world, World::Live(_))
                .then(|| tracing::debug!("a pass took {} µs", took.as_micros()));
        }
        for change in output.changes.iter() {
            store.record(&change, crate::explain::end_reason);
            *version += 1;
        }
        for job in output.changes.jobs() {
            waiters.note(job);
            match world {
                World::Live(_) => notifier.note(job),
                World::Virtual { world, .. } => world.observe(job),
            }
        }
        for effect in output.effects {
            if let Effect::Traded(trade) = effect {
                trades.drain(..trades.len().saturating_sub(TRADES_KEPT - 1));
                trades.push_back((engine.now(), trade.clone()));
            }
            match world {
                World::Live(agents) => agents.carry_out(effect, engine, store),
                World::Virtual { world, .. } => world.carry_out(effect, engine),
            }
        }
        self.commit()
    }

    /// Orders for agents wait for this, so none is sent before what it rests on is on disk.
    fn commit(&mut self) -> Result<(), StoreError> {
        self.store.commit(self.engine.counters(), self.engine.now())?;
        if let World::Live(agents) = &mut self.world {
            agents.send_orders();
            self.notifier.send();
        }
        Ok(())
    }
}
