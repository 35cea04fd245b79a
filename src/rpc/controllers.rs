//! What follows from a list of the controllers.

use super::proto::{ControllerStatus, Controllers};
use crate::model::Memory;

/// Above this share of etcd's quota no job is accepted, so that the rest is left for those that exist.
const NEARLY_FULL: f64 = 0.9;
/// Above this share, administrators are warned.
const FILLING_UP: f64 = 0.7;

impl Controllers {
    pub fn is_leader(&self, address: &str) -> bool {
        self.leader.as_deref() == Some(address)
    }

    /// How many commits the controller has yet to apply.
    pub fn lag_of(&self, controller: &ControllerStatus) -> u64 {
        let latest = self.controllers.iter().map(|other| other.commits).max().unwrap_or_default();
        if self.is_leader(&controller.address) { 0 } else { latest - controller.commits }
    }

    pub fn cluster_files_differ(&self) -> bool {
        self.controllers
            .windows(2)
            .any(|pair| pair[0].cluster_file_checksum != pair[1].cluster_file_checksum)
    }

    pub fn is_etcd_nearly_full(&self) -> bool {
        self.share_of_quota() > NEARLY_FULL
    }

    /// As in "12M of its quota of 2G".
    pub fn etcd_usage(&self) -> String {
        let used = Memory(self.etcd_used_bytes.div_ceil(1 << 20));
        format!("{used} of its quota of {}", Memory(self.etcd_quota_bytes >> 20))
    }

    /// What an administrator should see to. The words stay the same for as long as the cause does.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.cluster_files_differ() {
            warnings.push(
                "the controllers' cluster files differ, so a takeover would change the settings: copy \
                 one to all, and reload them"
                    .into(),
            );
        }
        if let Some(share) =
            [NEARLY_FULL, FILLING_UP].into_iter().find(|&share| self.share_of_quota() > share)
        {
            warnings.push(format!(
                "etcd has used over {:.0}% of its quota, and from {:.0}% no job is accepted: have it \
                 compacted, or raise its quota and --etcd-quota",
                100.0 * share,
                100.0 * NEARLY_FULL
            ));
        }
        warnings
    }

    fn share_of_quota(&self) -> f64 {
        self.etcd_used_bytes as f64 / self.etcd_quota_bytes as f64
    }
}
