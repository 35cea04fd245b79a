//! The daemon's driver of the engine. One thread owns the engine and the store, and works in
//! batches: apply every waiting request, schedule once, commit, and only then answer and launch.

mod agents;
mod clock;
mod launch;
mod mailbox;
mod service;
mod submit;
mod views;
mod waiters;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::engine::{Change, Effect, Engine};
use crate::model::{Job, Span, Time};
use crate::store::{Store, StoreError};
use agents::Agents;
pub use agents::Roster;
pub use clock::Clock;
pub use mailbox::Handle;
use mailbox::Message;
pub use service::serve;
use waiters::Waiters;

/// The most requests in one batch, so that a flood cannot hold back every answer.
const MAX_BATCH: usize = 4096;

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
    Live { clock: Clock, agents: Agents },
    Virtual { world: Box<dyn VirtualWorld>, until: Time },
}

pub struct Controller {
    engine: Engine,
    store: Store,
    world: World,
    waiters: Waiters,
}

impl Controller {
    pub fn live(mut engine: Engine, store: Store, clock: Clock, roster: Roster) -> Self {
        let agents = Agents::new(roster, &mut engine);
        Self { engine, store, world: World::Live { clock, agents }, waiters: Waiters::default() }
    }

    /// Paused at the engine's time.
    pub fn simulated(engine: Engine, store: Store, world: Box<dyn VirtualWorld>) -> Self {
        let world = World::Virtual { world, until: engine.now() };
        Self { engine, store, world, waiters: Waiters::default() }
    }

    /// Serves until told to stop. A storage error ends it at once, with nothing acknowledged that
    /// is not on disk.
    fn run(mut self, mailbox: &Receiver<Message>) -> Result<(), StoreError> {
        let mut first = None;
        loop {
            if let World::Live { clock, .. } = &self.world {
                self.engine.advance(clock.now());
            }
            let (mut replies, mut reads, mut stop) = (Vec::new(), Vec::new(), false);
            for message in first.into_iter().chain(mailbox.try_iter().take(MAX_BATCH)) {
                match message {
                    Message::Change(change) => replies.push(change(&mut self)),
                    Message::Read(read) => reads.push(read),
                    Message::Stop => stop = true,
                }
            }
            self.catch_up()?;
            replies.extend(reads.into_iter().map(|read| read(&mut self)));
            replies.extend(self.answer_waiters());
            // This writes nothing, and fails if one of those reads did.
            self.commit()?;
            replies.into_iter().for_each(|reply| reply());
            first =
                match mailbox.recv_timeout(if stop { Duration::ZERO } else { self.time_to_wake() })
                {
                    _ if stop => return Ok(()),
                    Ok(message) => Some(message),
                    Err(RecvTimeoutError::Timeout) => None,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                };
        }
    }

    fn time_to_wake(&self) -> Duration {
        match (&self.world, self.engine.next_wake()) {
            (World::Live { clock, .. }, Some(wake)) => (wake - clock.now()).into(),
            _ => Span::MAX.into(),
        }
    }

    /// Takes one step and, under a virtual clock, every further one up to the time asked for.
    fn catch_up(&mut self) -> Result<(), StoreError> {
        self.step()?;
        while let World::Virtual { world, until } = &mut self.world {
            let next = world.next_event().into_iter().chain(self.engine.next_wake()).min();
            let Some(next) = next.filter(|next| next <= until) else {
                self.engine.advance(*until);
                world.paused(&self.engine);
                break;
            };
            self.engine.advance(next);
            world.feed(&mut self.engine);
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<(), StoreError> {
        let Self { engine, store, world, waiters } = self;
        engine.schedule();
        engine.take_changes(|change| {
            store.record(&change);
            let Change::Job(job) = change else { return };
            waiters.note(job);
            match world {
                World::Live { .. } => log_end(job),
                World::Virtual { world, .. } => world.observe(job),
            }
        });
        for effect in engine.take_effects().collect::<Vec<_>>() {
            match world {
                World::Live { agents, .. } => agents.carry_out(&effect, engine, store),
                World::Virtual { world, .. } => world.carry_out(&effect, engine),
            }
        }
        self.commit()
    }

    /// Orders for agents wait for this, so none is sent before what it rests on is on disk.
    fn commit(&mut self) -> Result<(), StoreError> {
        self.store.commit(self.engine.counters(), self.engine.now())?;
        if let World::Live { agents, .. } = &mut self.world {
            agents.send_orders();
        }
        Ok(())
    }
}

fn log_end(job: &Job) {
    if let Some(ending) = &job.ending {
        let reason = ending.reason.as_deref().map(crate::model::printable);
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        tracing::info!("job {} ended as {}{reason}", job.reference(), ending.state);
    }
}
