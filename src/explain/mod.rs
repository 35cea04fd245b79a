//! The words for the scheduler's reasons.

mod infeasible;
mod phrases;

pub use infeasible::infeasible;
pub use phrases::limit;
