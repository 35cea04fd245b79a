//! Whether this site lets us do our work.

use std::collections::BTreeMap;

use super::commands::run;
use super::nodes::Nodes;
use crate::model::{Invalid, Label, compress_hosts, invalid};

/// Returns what would make our updates fail or count for nothing. Fails if there is no real Slurm to ask.
pub async fn hindrances() -> Result<Vec<Invalid>, Invalid> {
    if run("scontrol", &["--version"]).await?.contains("ttcc") {
        return Err(invalid!(
            "the scontrol on the PATH is ttcc's own: put the real Slurm's commands first"
        ));
    }
    let config = run("scontrol", &["show", "config"]).await?;
    let pairs = config.lines().filter_map(|line| line.split_once('='));
    let config: BTreeMap<_, _> = pairs.map(|(key, value)| (key.trim(), value.trim())).collect();
    let setting = |key| config.get(key).copied().unwrap_or("(null)");

    let mut found = Vec::new();
    if setting("PriorityType") != "priority/multifactor" {
        found.push(invalid!(
            "Slurm's PriorityType is {}, which ignores the SiteFactor that ttcc sets: use priority/multifactor",
            setting("PriorityType")
        ));
    }
    if !["(null)", "site_factor/none"].contains(&setting("PrioritySiteFactorPlugin")) {
        found.push(invalid!(
            "Slurm's PrioritySiteFactorPlugin, {}, would overwrite the SiteFactor that ttcc sets: take it out",
            setting("PrioritySiteFactorPlugin")
        ));
    }
    found.extend(check_rights(setting("SlurmUser")).await.err());
    Ok(found)
}

/// `slurm_user` reads as `slurm(64030)`.
async fn check_rights(slurm_user: &str) -> Result<(), Invalid> {
    let uid = nix::unistd::geteuid();
    if uid.is_root() || slurm_user.ends_with(&format!("({uid})")) {
        return Ok(());
    }
    let user =
        nix::unistd::User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name);
    let options = ["--noheader", "--parsable2", "show", "user", &user, "format=adminlevel"];
    let level = run("sacctmgr", &options).await.unwrap_or_default();
    if ["Operator", "Administrator"].contains(&level.trim()) {
        return Ok(());
    }
    Err(invalid!(
        "{user} may not change other users' jobs: run ttccd as Slurm's own user, or have an administrator run \
         `sacctmgr modify user {user} set adminlevel=operator`"
    ))
}

/// Absent if every job can be steered, or if there is only one type to steer it to.
pub fn warning_about_features(nodes: &Nodes) -> Option<String> {
    let cards = nodes.values().flat_map(|node| &node.spec.gpus);
    let first_type: &Label = &cards.clone().next()?.kind;
    cards.clone().find(|card| card.kind != *first_type)?;
    let with_gpus = nodes.values().filter(|node| !node.spec.gpus.is_empty());
    let lacking = with_gpus.filter(|node| node.feature_of_its_gpus().is_none());
    let names = compress_hosts(lacking.map(|node| node.spec.name.as_str()));
    (!names.is_empty()).then(|| {
        format!("no job can be steered to {names}: a node needs GPUs of one type, and a feature with that type's name")
    })
}
