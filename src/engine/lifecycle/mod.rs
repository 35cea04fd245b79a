//! The steps in the life of a job or a node. Each keeps the engine's tables in step with each other.
//!
//! A step that may change whether a job is ready marks the job for a recheck. Whoever began the work
//! calls [`readiness::recheck_marked`] at its end.

pub mod advance_reservations;
pub mod arrays;
pub mod attempts;
pub mod dependencies;
pub mod exits;
pub mod nodes;
pub mod nominations;
pub mod pass;
pub mod readiness;
pub mod records;
