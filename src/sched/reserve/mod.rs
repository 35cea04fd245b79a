//! The starts that are protected from other jobs.
//!
//! A backfill reservation is the scheduler's own, for a job that is blocked, and lasts for one pass.
//! An advance reservation is made by a person, for an account and a period.

pub mod advance;
mod backfill;
mod future;

pub use backfill::{BackfillReservation, ReservationTerms};
