//! How a job ended.

use super::{Dependency, ExitStatus, JobState, Memory, Millis, Name, Time};

#[derive(Debug, Clone, PartialEq)]
pub struct Termination {
    pub state: JobState,
    pub at: Time,
    /// Absent if the job ended while it was waiting.
    pub status: Option<ExitStatus>,
    /// Absent if the job completed.
    pub reason: Option<EndReason>,
}

/// Why a job did not complete. `explain::end_reason` words it.
#[derive(Debug, Clone, PartialEq)]
pub enum EndReason {
    /// Its program failed, or could not be started.
    Exit(ExitStatus),
    TimeLimit(Millis),
    /// It used more than this, which is what it had on its first node.
    OutOfMemory(Memory),
    CancelledBy(Name),
    /// All its GPUs did nothing for this long.
    IdleGpus(Millis),
    /// It is a task that was cancelled while it was still in its array.
    CancelledInArray,
    DependencyNeverMet(Box<Dependency>),
    DeadlineMissed,
    /// It is interactive, or asked not to be run again.
    Preempted,
    /// It is an array, and not all its tasks completed.
    TasksIncomplete {
        incomplete: u64,
        all: u64,
    },
    /// The executor gave up on one of its nodes, and said this.
    NodeFailed(String),
    /// History keeps a reason as the words that were shown when the job ended.
    Recorded(String),
}
