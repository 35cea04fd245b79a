//! Warnings about what a cluster file is allowed to say, but is probably a mistake.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use super::ClusterFile;
use crate::model::{Hooks, printable};

impl ClusterFile {
    pub fn warnings(&self) -> Vec<String> {
        let settings = &self.settings;
        let owners = self.nodes.iter().filter_map(|node| node.owner.as_ref());
        let of_classes = settings.classes.iter().flat_map(|class| class.access.accounts());
        let of_partitions =
            settings.partitions.iter().flat_map(|partition| partition.access.accounts());
        let named: BTreeSet<_> = owners.chain(of_classes).chain(of_partitions).collect();
        let undeclared = named.into_iter().filter(|name| !settings.declares_account(name));
        let accounts = undeclared.map(|name| format!("there is no [account.{name}], so anyone can claim what is granted to it: declare it"));
        let runs = |path: &&String| {
            std::fs::metadata(path)
                .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let Hooks { prolog, epilog, health, job_end, pool_grant, pool_release, .. } =
            &settings.hooks;
        let hooks =
            [prolog, epilog, health, job_end, pool_grant, pool_release].into_iter().flatten();
        let missing = hooks.filter(|path| !runs(path)).map(|path| {
            format!(
                "the hook {} is no program on this machine: check that it is one where it runs",
                printable(path)
            )
        });
        accounts.chain(missing).collect()
    }
}
