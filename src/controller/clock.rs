//! Where the controller's time comes from.

use std::time::Instant;

use crate::model::{Millis, Time};

/// What moves the engine's time forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Real,
    /// `ttctl clock advance` does, and has asked for this time.
    Virtual {
        until: Time,
    },
}

/// The time at start-up, carried forward by the monotonic clock: setting the date neither ends a
/// job early nor breaks a reservation.
#[derive(Clone, Copy)]
pub struct RealClock {
    origin: Time,
    began: Instant,
}

impl RealClock {
    /// Starts from the date, but never reads earlier than `last`.
    pub fn start(last: Time) -> Self {
        Self { origin: last.max(jiff::Timestamp::now().into()), began: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.origin + Millis::from(self.began.elapsed())
    }
}
