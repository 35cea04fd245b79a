//! Warnings about what a cluster file is allowed to say, but is probably a mistake.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use super::ClusterFile;
use crate::model::{Hooks, Millis, Settings, printable};
use crate::sched::PolicyKind;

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
        accounts.chain(missing).chain(self.superseded()).collect()
    }

    /// The settings that the default policy does not go by, though the file has changed them.
    fn superseded(&self) -> Vec<String> {
        if self.policy.is_some_and(|policy| policy != PolicyKind::default()) {
            return Vec::new();
        }
        let settings = &self.settings;
        let built_in = Settings::default();
        let mut warnings = Vec::new();
        if settings.assumed_time != built_in.assumed_time
            && settings.assumed_time < Millis::hours(24)
        {
            warnings.push(
                "assumed_time no longer orders jobs under the ttcc policy, which ranks a job with no limit as the \
                 longest and plans on its lasting a day or more: to give such jobs a limit, set default_time"
                    .into(),
            );
        }
        for class in &settings.classes {
            let default = built_in.class(built_in.class_or_default(Some(&class.name)));
            if class.deadline_factor != default.deadline_factor || class.decay != default.decay {
                warnings.push(format!(
                    "deadline_factor and decay in [qos.{}] now count only in the utility that a replay reports: \
                     the ttcc policy orders jobs by the class's weight and by fair share",
                    class.name
                ));
            }
        }
        warnings
    }
}

#[test]
fn a_setting_that_no_longer_orders_jobs_is_told_what_took_its_place() {
    let warnings = |text: &str| ClusterFile::parse("c.toml", text).unwrap().warnings().join("\n");
    assert!(warnings("[scheduler]\nassumed_time = '2h'").contains("set default_time"));
    assert!(warnings("[qos.gold]\ndecay = '2h'").contains("[qos.gold] now count only"));
    assert_eq!(
        warnings("[scheduler]\nassumed_time = '3d'\nmax_wait = '2h'\n[qos.new]\nweight = 5"),
        ""
    );
    assert_eq!(warnings("[scheduler]\npolicy = 'easy'\nassumed_time = '2h'"), "");
}
