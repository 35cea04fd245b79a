//! The records of the store, as they stand on disk in CBOR.
//!
//! The names of these fields and variants are the stored format, so none may change, and a new field
//! needs `#[serde(default)]`. Of the model, the records use only numbers, texts and lists, which put
//! no names on disk. `store/golden.rs` pins the bytes.

mod amendment;
mod array;
mod attempt;
mod cluster;
mod dependency;
mod job;
mod past_attempt;
mod program;
mod spec;
mod step;
mod termination;
mod totals;
mod trade;

pub use amendment::Amendment;
pub use cluster::{AdvanceReservation, Member, Node, NodeStatus, PassingFault, StoredAuthority};
pub use job::Job;
pub use past_attempt::PastAttempt;
pub use step::{Spread, Step, StepPart, StepResult, StepUsage};
pub use termination::WordReason;
pub use totals::{Meta, Tenant, Usage};

/// A field that has its default value is left out of its record.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
