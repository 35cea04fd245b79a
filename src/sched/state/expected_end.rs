//! When a job will give its leases back, and the order that this puts jobs in.

use crate::model::{JobId, Millis, Time};

/// When a job will be gone at the latest.
///
/// Jobs with no limit sort after all others, oldest first. That order never changes, so the set
/// of jobs that a reservation waits for can only shrink.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExpectedEnd {
    At(Time),
    Unknown { started: Time },
}

impl ExpectedEnd {
    pub fn after(start: Time, length: Option<Millis>) -> Self {
        length.map_or(Self::Unknown { started: start }, |length| Self::At(start + length))
    }

    /// The end, once the time that is left at `now` has been passed through `change`.
    pub fn map_left(self, now: Time, change: impl FnOnce(Millis) -> Millis) -> Self {
        match self {
            Self::At(end) if end > now => Self::At(now + change(end - now)),
            other => other,
        }
    }

    /// The end as a time, which is `Time::MAX` if it is unknown.
    pub fn latest(self) -> Time {
        match self {
            Self::At(time) => time,
            Self::Unknown { .. } => Time::MAX,
        }
    }
}

/// A place in the order in which assignments end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndOrder {
    pub end: ExpectedEnd,
    pub job: JobId,
}

impl EndOrder {
    /// The place after every job that ends by `time`.
    pub fn last_at(time: Time) -> Self {
        Self { end: ExpectedEnd::At(time), job: JobId::MAX }
    }
}
