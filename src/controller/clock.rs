//! The real clock.

use std::time::Instant;

use crate::model::{Millis, Time};

/// The time at start-up, carried forward by the monotonic clock: setting the date neither ends a
/// job early nor breaks a reservation.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Time,
    began: Instant,
}

impl Clock {
    /// Starts from the date, but never reads earlier than `last`.
    pub fn start(last: Time) -> Self {
        Self { origin: last.max(jiff::Timestamp::now().into()), began: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.origin + Millis::from(self.began.elapsed())
    }
}
