//! The calls that we make of etcd. They are the basic ones, which every version since 3.4 has.

use std::ops::Range;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// etcd's count of its changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Revision(pub i64);

impl Revision {
    /// That of a key which does not exist.
    pub const ABSENT: Self = Self(0);
}

/// A key that has one of etcd's leases is deleted when that expires.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseId(pub i64);

#[derive(Clone)]
pub struct KeyValue {
    pub key: String,
    pub value: Vec<u8>,
    pub modified: Revision,
}

/// Holds while the key's last change is the one at this revision.
#[derive(Clone)]
pub struct Guard {
    pub key: String,
    pub modified: Revision,
}

/// A put and some deletions, which are all made if every guard holds.
#[derive(Clone, Default)]
pub struct Transaction {
    pub guards: Vec<Guard>,
    pub key: String,
    pub value: Vec<u8>,
    pub lease: Option<LeaseId>,
    pub deletions: Vec<Range<String>>,
}

/// How much of etcd's quota is taken, by us and by anyone else who uses it.
#[derive(Clone, Copy)]
pub struct Space {
    pub used_bytes: u64,
    /// It has run out, and takes no writes until an administrator has seen to it.
    pub is_exhausted: bool,
}

/// After either, a write may have been made all the same, or may yet be.
#[derive(Debug, Clone, thiserror::Error)]
pub enum EtcdError {
    #[error(
        "etcd cannot be used ({0}); check that most of its members run, and the --etcd options"
    )]
    Unavailable(String),
    #[error(
        "etcd is full; have it compacted and defragmented, and then run `etcdctl alarm disarm`"
    )]
    Full,
}

/// Each call blocks for a few seconds at most. Keys are under the cluster's prefix.
pub trait Etcd: Send + Sync {
    /// Up to `most` of the keys, in order, as they are now.
    fn read(&self, keys: Range<String>, most: usize) -> Result<Vec<KeyValue>, EtcdError>;

    /// Returns the revision that it made, or `None` if a guard did not hold.
    fn transact(&self, transaction: &Transaction) -> Result<Option<Revision>, EtcdError>;

    fn grant(&self, life: Duration) -> Result<LeaseId, EtcdError>;

    /// Gives the lease its whole life again. Returns false if it has expired.
    fn renew(&self, lease: LeaseId) -> Result<bool, EtcdError>;

    fn revoke(&self, lease: LeaseId) -> Result<(), EtcdError>;

    fn space(&self) -> Result<Space, EtcdError>;

    fn get(&self, key: &str) -> Result<Option<KeyValue>, EtcdError> {
        Ok(self.read(key.into()..format!("{key}\0"), 1)?.pop())
    }

    /// The clock by which we judge a lease. Unlike `Instant`, it runs while the machine is suspended.
    fn now(&self) -> Duration {
        clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into()
    }

    fn pause(&self, length: Duration) {
        std::thread::sleep(length);
    }
}

/// Every key of the form `directory/NAME`.
pub fn keys_in(directory: &str) -> Range<String> {
    // `0` is the character after the slash.
    format!("{directory}/")..format!("{directory}0")
}
