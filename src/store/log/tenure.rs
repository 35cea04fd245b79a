//! A controller's hold on the lead. Two things keep a deposed leader from doing harm: etcd refuses its
//! writes, and by its own clock it stops trusting its lease before etcd can have let that expire.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::etcd::{Etcd, EtcdError, Guard, LeaseId, Revision, Transaction};
use super::layout::LEADER;
use crate::store::StoreError;

/// Long enough to last through one of etcd's own elections.
const LEASE_LIFE: Duration = Duration::from_secs(5);
/// From when a renewal was asked for. The rest of the lease's life allows for clocks that differ in rate.
const TRUSTED_FOR: Duration = Duration::from_millis(4500);
pub const RENEW_EVERY: Duration = Duration::from_millis(400);
const RETRY_EVERY: Duration = Duration::from_millis(50);
/// A leader that can renew its lease, but not write, gives way after this long.
const RETRY_FOR: Duration = Duration::from_secs(10);

pub struct Tenure {
    etcd: Arc<dyn Etcd>,
    lease: LeaseId,
    epoch: Revision,
    /// By [`Etcd::now`]. Absent once the tenure is over.
    trusted_until: Mutex<Option<Duration>>,
}

impl Tenure {
    /// Takes the lead if nobody has it.
    pub(super) fn seek(etcd: Arc<dyn Etcd>, address: &str) -> Result<Option<Self>, EtcdError> {
        let trusted_until = Mutex::new(Some(etcd.now() + TRUSTED_FOR));
        let lease = etcd.grant(LEASE_LIFE)?;
        let claim = Transaction {
            guards: vec![Guard { key: LEADER.into(), modified: Revision::ABSENT }],
            key: LEADER.into(),
            value: address.into(),
            lease: Some(lease),
            deletions: Vec::new(),
        };
        let outcome = etcd.transact(&claim);
        if let Ok(Some(epoch)) = outcome {
            return Ok(Some(Self { etcd, lease, epoch, trusted_until }));
        }
        // A claim that had no answer may stand, and goes with its lease.
        _ = etcd.revoke(lease);
        outcome.map(|_| None)
    }

    pub fn epoch(&self) -> Revision {
        self.epoch
    }

    /// Fails unless no other controller can have taken the lead yet. It asks nothing of etcd.
    pub fn confirm(&self) -> Result<(), StoreError> {
        match *self.trusted_until() {
            Some(until) if self.etcd.now() < until => Ok(()),
            _ => Err(StoreError::NotLeading),
        }
    }

    /// Whether it has been given up or lost for good. One that is only in doubt may yet be renewed.
    pub fn is_over(&self) -> bool {
        self.trusted_until().is_none()
    }

    /// To be called every [`RENEW_EVERY`].
    pub fn renew(&self) -> Result<(), EtcdError> {
        let asked = self.etcd.now();
        // The key may have been deleted by hand, which leaves its lease alive.
        let is_ours = self.etcd.renew(self.lease)?
            && self.etcd.get(LEADER)?.is_some_and(|leader| leader.modified == self.epoch);
        let mut until = self.trusted_until();
        *until = until.filter(|_| is_ours).map(|_| asked + TRUSTED_FOR);
        Ok(())
    }

    /// Lets another controller lead at once or, if etcd cannot be told, when the lease expires.
    pub fn resign(&self) {
        *self.trusted_until() = None;
        _ = self.etcd.revoke(self.lease);
    }

    /// Writes a key that must not exist yet.
    pub(super) fn create(&self, key: String, value: Vec<u8>) -> Result<(), StoreError> {
        self.replace(Guard { key, modified: Revision::ABSENT }, value, Vec::new())
    }

    /// Writes the guard's key and makes the deletions, if the guard holds and this controller still leads.
    /// No other leader may ever write the same value to that key.
    pub(super) fn replace(
        &self,
        guard: Guard,
        value: Vec<u8>,
        deletions: Vec<Range<String>>,
    ) -> Result<(), StoreError> {
        let fence = Guard { key: LEADER.into(), modified: self.epoch };
        let key = guard.key.clone();
        let write = Transaction { guards: vec![fence, guard], key, value, lease: None, deletions };
        if self.retry(|| self.etcd.transact(&write))?.is_some() {
            return Ok(());
        }
        // An earlier try that had no answer may have been applied, and then the guard fails the later ones.
        match self.retry(|| self.etcd.get(&write.key))? {
            Some(found) if found.value == write.value => Ok(()),
            _ => Err(StoreError::NotLeading),
        }
    }

    fn retry<T>(&self, call: impl Fn() -> Result<T, EtcdError>) -> Result<T, StoreError> {
        let give_up = self.etcd.now() + RETRY_FOR;
        loop {
            self.confirm()?;
            match call() {
                Err(EtcdError::Unavailable(_)) if self.etcd.now() < give_up => {
                    self.etcd.pause(RETRY_EVERY);
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    fn trusted_until(&self) -> MutexGuard<'_, Option<Duration>> {
        self.trusted_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
