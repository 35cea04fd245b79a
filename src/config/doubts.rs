//! What a cluster file may say, but is more likely a slip.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use super::ClusterFile;
use crate::model::printable;

impl ClusterFile {
    pub fn doubts(&self) -> Vec<String> {
        let settings = &self.settings;
        let owners = self.nodes.iter().filter_map(|node| node.owner.as_ref());
        let named: BTreeSet<_> =
            owners.chain(settings.classes.iter().flat_map(|class| &class.accounts)).collect();
        let undeclared = named.into_iter().filter(|name| !settings.accounts.contains_key(*name));
        let accounts = undeclared.map(|name| format!("there is no [account.{name}], so anyone can claim what is granted to it: declare it"));
        // The other hooks run on the nodes.
        let runs = |path: &&String| {
            std::fs::metadata(path)
                .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let hook = settings.hooks.job_end.iter().filter(|path| !runs(path));
        accounts
            .chain(hook.map(|path| {
                format!(
                    "the job_end hook {} is no program on this machine: check its path",
                    printable(path)
                )
            }))
            .collect()
    }
}
