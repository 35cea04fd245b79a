//! What each of several controllers knows of the others. Each keeps a key of its own in etcd, and reads
//! them all. Nothing here decides who leads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prost::Message;

use crate::model::Memory;
use crate::rpc::proto::{ControllerStatus, Controllers};
use crate::store::StoreError;
use crate::store::log::Replica;
use crate::store::log::etcd::{EtcdError, LeaseId, Transaction, keys_in};

pub const REFRESH_EVERY: Duration = Duration::from_millis(500);
/// A controller that has died or frozen is listed for this long.
const LISTED_FOR: Duration = Duration::from_secs(10);
const DIRECTORY: &str = "controller";
const MAX_LISTED: usize = 16;

#[derive(Clone)]
pub struct Roster {
    replica: Replica,
    latest: Arc<Mutex<Controllers>>,
    own_key: Arc<Mutex<OwnKey>>,
}

struct OwnKey {
    status: ControllerStatus,
    /// Absent while etcd may not have the key.
    lease: Option<LeaseId>,
    /// What etcd has under that lease. Each write counts against the quota, so none is repeated.
    written: Option<ControllerStatus>,
    is_withdrawn: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Roster {
    pub fn new(replica: Replica, address: &str, cluster_file_checksum: u32, quota: Memory) -> Self {
        let status = ControllerStatus {
            address: address.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            commits: 0,
            cluster_file_checksum,
        };
        let latest = Controllers {
            own_address: address.into(),
            etcd_quota_bytes: quota.0.saturating_mul(1 << 20),
            ..Controllers::default()
        };
        let own_key = OwnKey { status, lease: None, written: None, is_withdrawn: false };
        Self { replica, latest: Mutex::new(latest).into(), own_key: Mutex::new(own_key).into() }
    }

    pub fn latest(&self) -> Controllers {
        lock(&self.latest).clone()
    }

    pub fn is_etcd_nearly_full(&self) -> bool {
        lock(&self.latest).is_etcd_nearly_full()
    }

    /// What agents should be given as `--controller`.
    pub fn addresses(&self) -> String {
        let Controllers { controllers, own_address, .. } = self.latest();
        let mut addresses: Vec<_> = controllers.into_iter().map(|listed| listed.address).collect();
        addresses.push(own_address);
        addresses.sort();
        addresses.dedup();
        addresses.join(",")
    }

    pub fn set_cluster_file(&self, checksum: u32) {
        lock(&self.own_key).status.cluster_file_checksum = checksum;
    }

    /// To be called every [`REFRESH_EVERY`]. It logs what has gone wrong or come right since the last call.
    pub fn refresh(&self) {
        // A full etcd takes no announcement, and the survey says so.
        _ = self.announce();
        let before = self.latest();
        let after = self.survey(&before).unwrap_or_else(|why| Controllers {
            etcd_fault: Some(why.to_string()),
            ..before.clone()
        });
        match (&before.etcd_fault, &after.etcd_fault) {
            (None, Some(fault)) => tracing::warn!("{fault}"),
            (Some(_), None) => tracing::info!("etcd can be used again"),
            _ => {}
        }
        for warning in after.warnings().iter().filter(|&it| !before.warnings().contains(it)) {
            tracing::warn!("{warning}");
        }
        *lock(&self.latest) = after;
    }

    /// Takes this controller off the list for good.
    pub fn withdraw(&self) {
        let mut own = lock(&self.own_key);
        own.is_withdrawn = true;
        if let Some(lease) = own.lease.take() {
            _ = self.replica.etcd().revoke(lease);
        }
    }

    fn announce(&self) -> Result<(), StoreError> {
        let etcd = self.replica.etcd();
        let mut own = lock(&self.own_key);
        if own.is_withdrawn {
            return Ok(());
        }
        let lease = match own.lease {
            Some(lease) if etcd.renew(lease)? => lease,
            _ => {
                own.written = None;
                *own.lease.insert(etcd.grant(LISTED_FOR)?)
            }
        };
        own.status.commits = self.replica.commits()?;
        if own.written.as_ref() != Some(&own.status) {
            etcd.transact(&Transaction {
                key: format!("{DIRECTORY}/{}", own.status.address),
                value: own.status.encode_to_vec(),
                lease: Some(lease),
                ..Transaction::default()
            })?;
            own.written = Some(own.status.clone());
        }
        Ok(())
    }

    fn survey(&self, before: &Controllers) -> Result<Controllers, EtcdError> {
        let etcd = self.replica.etcd();
        let leader = self.replica.leader()?;
        let keys = etcd.read(keys_in(DIRECTORY), MAX_LISTED)?;
        let space = etcd.space()?;
        Ok(Controllers {
            controllers: keys
                .iter()
                .flat_map(|key| ControllerStatus::decode(&key.value[..]))
                .collect(),
            own_address: before.own_address.clone(),
            epoch: leader.as_ref().map(|leader| leader.epoch.0),
            leader: leader.map(|leader| leader.address),
            etcd_used_bytes: space.used_bytes,
            etcd_quota_bytes: before.etcd_quota_bytes,
            etcd_fault: space.is_exhausted.then(|| EtcdError::Full.to_string()),
        })
    }
}
