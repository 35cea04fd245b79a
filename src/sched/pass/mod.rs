//! One scheduling pass. A policy reads a [`View`] and acts through a [`PassTxn`], which checks every
//! step, can undo any, and ends as a [`Plan`] for the engine to apply.

mod placing;
mod plan;
mod reserved_first;
#[cfg(test)]
mod tests;
mod txn;
mod view;

pub use plan::{Decision, HoldOut, Plan, PlannedTrade, ReservedStart};
pub use reserved_first::start_on_advance_reservations;
pub use txn::{PassTxn, Savepoint};
pub use view::View;
