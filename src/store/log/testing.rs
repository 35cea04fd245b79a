//! A model of etcd, with a clock of its own, whose clients can each be cut off or misled.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::etcd::{Etcd, EtcdError, KeyValue, LeaseId, Revision, Space, Transaction};

const MAX_REQUEST_BYTES: usize = 1536 << 10;
/// What a call that has no answer costs its caller.
const TIME_OUT: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct ModelEtcd(Arc<Mutex<Server>>);

#[derive(Default)]
pub struct Server {
    pub now: Duration,
    pub is_full: bool,
    /// Takes the fencing out, to show that a test would notice.
    pub ignores_guards: bool,
    pub keys: BTreeMap<String, Kept>,
    /// Transactions whose callers have given up on them, and that may still land.
    pub in_flight: Vec<Transaction>,
    revision: Revision,
    leases: BTreeMap<LeaseId, Lease>,
    leases_granted: i64,
}

pub struct Kept {
    pub value: Vec<u8>,
    modified: Revision,
    lease: Option<LeaseId>,
}

struct Lease {
    life: Duration,
    expires: Duration,
}

/// What becomes of a transaction whose caller gets no answer.
#[derive(Clone, Copy)]
pub enum Fate {
    Lost,
    Applied,
    InFlight,
}

/// One controller's way to the server.
#[derive(Default)]
pub struct Link {
    pub is_cut: bool,
    /// A read of more than this times out.
    pub most_bytes_read: Option<usize>,
    /// Whether each of the next reads times out.
    pub read_failures: VecDeque<bool>,
    /// For the next transactions.
    pub fates: VecDeque<Fate>,
    /// How long the controller's clock has stood still, as that of a paused virtual machine may.
    pub clock_lost: Duration,
}

pub struct ModelClient {
    etcd: ModelEtcd,
    link: Mutex<Link>,
}

fn no_answer() -> EtcdError {
    EtcdError::Unavailable("no answer".into())
}

impl ModelEtcd {
    pub fn client(&self) -> Arc<ModelClient> {
        Arc::new(ModelClient { etcd: self.clone(), link: Mutex::default() })
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap()
    }
}

impl Server {
    pub fn pass_time(&mut self, length: Duration) {
        self.now += length;
        let expired = self.leases.iter().filter(|(_, lease)| lease.expires <= self.now);
        for lease in expired.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.revoke(lease);
        }
    }

    /// Lets every transaction that is in flight arrive.
    pub fn land_late_writes(&mut self) {
        for transaction in std::mem::take(&mut self.in_flight) {
            _ = self.apply(&transaction);
        }
    }

    fn revoke(&mut self, lease: LeaseId) {
        self.leases.remove(&lease);
        self.keys.retain(|_, kept| kept.lease != Some(lease));
    }

    fn apply(&mut self, transaction: &Transaction) -> Result<Option<Revision>, EtcdError> {
        let Transaction { guards, key, value, lease, deletions } = transaction.clone();
        assert!(value.len() < MAX_REQUEST_BYTES, "etcd would refuse {} bytes", value.len());
        if self.is_full {
            return Err(EtcdError::Full);
        }
        if lease.is_some_and(|lease| !self.leases.contains_key(&lease)) {
            return Err(EtcdError::Unavailable("no such lease".into()));
        }
        let modified = |key| self.keys.get(key).map_or(Revision::ABSENT, |kept| kept.modified);
        let guards_hold = guards.iter().all(|guard| modified(&guard.key) == guard.modified);
        let is_election = lease.is_some();
        if !guards_hold && (is_election || !self.ignores_guards) {
            return Ok(None);
        }
        self.revision.0 += 1;
        self.keys.retain(|key, _| !deletions.iter().any(|range| range.contains(key)));
        self.keys.insert(key, Kept { value, modified: self.revision, lease });
        Ok(Some(self.revision))
    }
}

impl ModelClient {
    pub fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap()
    }

    fn reach(&self) -> Result<MutexGuard<'_, Server>, EtcdError> {
        if self.link().is_cut { Err(no_answer()) } else { Ok(self.etcd.server()) }
    }
}

impl Etcd for ModelClient {
    fn read(&self, keys: Range<String>, most: usize) -> Result<Vec<KeyValue>, EtcdError> {
        let server = self.reach()?;
        let found = server.keys.range(keys).take(most).map(|(key, kept)| KeyValue {
            key: key.clone(),
            value: kept.value.clone(),
            modified: kept.modified,
        });
        let found: Vec<_> = found.collect();
        let bytes: usize = found.iter().map(|pair| pair.value.len()).sum();
        let mut link = self.link();
        let is_too_large = link.most_bytes_read.is_some_and(|most| bytes > most);
        if link.read_failures.pop_front() == Some(true) || is_too_large {
            Err(no_answer())
        } else {
            Ok(found)
        }
    }

    fn transact(&self, transaction: &Transaction) -> Result<Option<Revision>, EtcdError> {
        let mut server = self.reach()?;
        match self.link().fates.pop_front() {
            None => return server.apply(transaction),
            Some(Fate::Lost) => {}
            Some(Fate::Applied) => _ = server.apply(transaction),
            Some(Fate::InFlight) => server.in_flight.push(transaction.clone()),
        }
        server.pass_time(TIME_OUT);
        Err(no_answer())
    }

    fn grant(&self, life: Duration) -> Result<LeaseId, EtcdError> {
        let mut server = self.reach()?;
        if server.is_full {
            return Err(EtcdError::Full);
        }
        server.leases_granted += 1;
        let id = LeaseId(server.leases_granted);
        let expires = server.now + life;
        server.leases.insert(id, Lease { life, expires });
        Ok(id)
    }

    fn renew(&self, lease: LeaseId) -> Result<bool, EtcdError> {
        let mut server = self.reach()?;
        let now = server.now;
        Ok(server.leases.get_mut(&lease).map(|lease| lease.expires = now + lease.life).is_some())
    }

    fn revoke(&self, lease: LeaseId) -> Result<(), EtcdError> {
        self.reach().map(|mut server| server.revoke(lease))
    }

    fn space(&self) -> Result<Space, EtcdError> {
        let server = self.reach()?;
        let used_bytes = server.keys.values().map(|kept| kept.value.len() as u64).sum();
        Ok(Space { used_bytes, is_exhausted: server.is_full })
    }

    fn now(&self) -> Duration {
        let now = self.etcd.server().now;
        now - self.link().clock_lost
    }

    fn pause(&self, length: Duration) {
        self.etcd.server().pass_time(length);
    }
}
