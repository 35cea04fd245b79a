//! The latest trades and preemptions. They are not stored.

use std::collections::VecDeque;

use crate::engine::{Effect, Engine, query};
use crate::explain;
use crate::model::Time;

/// Of each kind.
const KEPT: usize = 20;

#[derive(Clone)]
pub struct Event {
    pub at: Time,
    /// What happened, and why.
    pub words: String,
}

/// The latest of each is first.
#[derive(Clone, Default)]
pub struct RecentEvents {
    pub trades: VecDeque<Event>,
    pub preemptions: VecDeque<Event>,
}

impl RecentEvents {
    /// Returns the words for the effect, if it is a trade or a preemption.
    pub fn note(&mut self, effect: &Effect, engine: &Engine) -> Option<&str> {
        let (events, words) = match effect {
            Effect::Traded(trade) => (&mut self.trades, explain::trade(trade)),
            Effect::Stop { attempt, .. } => {
                let preemption = query::preemption(engine, attempt.job)?;
                (&mut self.preemptions, explain::preemption(&preemption))
            }
            Effect::Launch(_) | Effect::Amend(_) => return None,
        };
        events.truncate(KEPT - 1);
        events.push_front(Event { at: engine.now(), words });
        events.front().map(|event| event.words.as_str())
    }
}
