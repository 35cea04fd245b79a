//! Deciding what runs where.
//!
//! The [`Board`] is the cluster as the scheduler sees it. In a pass, a [`Policy`] works on a
//! [`Draft`] of the board, which refuses any step that would overdraw a resource, and the draft
//! becomes a [`Plan`] for the engine to carry out.

mod board;
mod bookings;
mod books;
mod capacity;
mod cards;
mod cluster;
mod draft;
mod entry;
mod footprint;
mod holders;
mod lack;
mod memo;
mod place;
mod policy;
mod reservation;
mod score;
mod shape;
mod shortage;
mod shortfall;
mod site;
mod spill;
mod tenants;
mod waste;

pub use board::Board;
pub use books::Books;
pub use capacity::Amounts;
pub use cluster::Cluster;
pub use draft::{Exchange, Step};
pub use entry::Entry;
pub use holders::End;
pub use lack::Lack;
pub use policy::{Policy, PolicyKind};
pub use shortfall::{Resource, Shortfall};
pub use tenants::{Tenant, Usage};
