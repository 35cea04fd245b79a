//! The real clock.

use std::time::Instant;

use crate::model::{Span, Time};

/// Wall time at start-up, carried forward by the monotonic clock: setting the date neither ends
/// a job early nor breaks a reservation.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Time,
    began: Instant,
}

impl Clock {
    /// Never reads earlier than `last_stored`.
    pub fn start(last_stored: Time) -> Self {
        Self { origin: last_stored.max(jiff::Timestamp::now().into()), began: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.origin + Span::from(self.began.elapsed())
    }
}
