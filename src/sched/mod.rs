//! Deciding what runs where.
//!
//! The [`Board`] is the cluster as the scheduler sees it. In a pass, a [`Policy`] works on a
//! [`Draft`] of the board, which refuses any step that would overdraw a resource, and the draft
//! becomes a [`Plan`] for the engine to carry out.

mod board;
mod books;
mod capacity;
mod cluster;
mod draft;
mod footprint;
mod holders;
mod place;
mod policy;
mod reservation;
mod shape;
mod shortage;
mod site;
mod tenants;
mod waste;

pub use board::{Board, Entry};
pub use books::Books;
pub use cluster::Cluster;
pub use draft::{Exchange, Step};
pub use holders::End;
pub use policy::{Policy, PolicyKind};
pub use tenants::{Tenant, Usage};
