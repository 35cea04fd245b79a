//! The store of several controllers: a log of commits in etcd, of which each keeps a cache in sled.
//!
//! - `etcd` is the little that we ask of etcd, and `layout` is what we keep there.
//! - A [`Replica`] follows the log into its `cache`, and stands for election.
//! - The winner has a [`Tenure`], which fences each of its writes. `appender` makes its commits, and
//!   `snapshots` keeps the log short.

mod appender;
mod cache;
pub mod etcd;
mod layout;
mod replica;
mod snapshots;
mod tenure;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use cache::CACHE_DIR;
pub use replica::{Progress, Replica};
pub use tenure::{RENEW_EVERY, Tenure};
