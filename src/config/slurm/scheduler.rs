//! The settings of `slurm.conf` that are for the whole cluster.

use super::Draft;
use super::lines::Line;
use crate::model::{Invalid, MAX_TASKS, Millis};

/// A setting of Slurm's, and where its value goes.
struct Mapping {
    slurm: &'static str,
    table: &'static str,
    key: &'static str,
    kind: Kind,
}

enum Kind {
    Text,
    Count,
    Mebibytes,
    /// A bare number is so long.
    Duration(Millis),
}

const fn mapping(
    slurm: &'static str,
    table: &'static str,
    key: &'static str,
    kind: Kind,
) -> Mapping {
    Mapping { slurm, table, key, kind }
}

const SECONDS: Kind = Kind::Duration(Millis::secs(1));
const MAPPINGS: [Mapping; 12] = [
    mapping("KillWait", "scheduler", "kill_wait", SECONDS),
    mapping("UnkillableStepTimeout", "scheduler", "unkillable_timeout", SECONDS),
    mapping("SlurmdTimeout", "scheduler", "node_timeout", SECONDS),
    mapping(
        "PriorityDecayHalfLife",
        "scheduler",
        "fair_share_half_life",
        Kind::Duration(Millis::minutes(1)),
    ),
    mapping("DefMemPerCPU", "scheduler", "default_mem_per_cpu", Kind::Mebibytes),
    mapping("DefCpuPerGPU", "scheduler", "default_cpus_per_gpu", Kind::Count),
    mapping("Prolog", "hooks", "prolog", Kind::Text),
    mapping("Epilog", "hooks", "epilog", Kind::Text),
    mapping("EpilogSlurmctld", "hooks", "job_end", Kind::Text),
    mapping("HealthCheckProgram", "hooks", "health", Kind::Text),
    mapping("HealthCheckInterval", "hooks", "health_interval", SECONDS),
    mapping("MailDomain", "mail", "domain", Kind::Text),
];

/// The settings that are left out, by how their keys start, with why.
const REMEDIES: [(&str, &str); 7] = [
    ("ClusterName", "Slurm's commands call every cluster ttcc"),
    ("MailProg", "mail.program must take sendmail's arguments, which this does not"),
    ("Priority FairShare", "the default policy orders jobs; docs/sharing.md says what can be set"),
    (
        "JobSubmitPlugins CliFilterPlugins PlugStackConfig",
        "ttcc runs no plug-ins; set defaults and limits in partitions and classes",
    ),
    (
        "TaskProlog TaskEpilog SrunProlog SrunEpilog PrologSlurmctld",
        "only hooks.prolog and hooks.epilog run around a job",
    ),
    ("Suspend Resume", "ttcc does not power nodes off"),
    (
        "Slurmctld Slurmd SlurmUser Control Backup Auth Cred StateSave Accounting JobAcct JobComp Proctrack TaskPlugin Select \
         Scheduler Switch Mpi GresTypes ReturnToService Message MinJobAge MaxJobCount Debug Launch",
        "ttcc needs no such setting",
    ),
];

pub fn carry_over(conf: &mut [Line], has_accounts: bool, draft: &mut Draft) -> Result<(), Invalid> {
    for line in conf.iter_mut().filter(|line| !line.is("NodeName") && !line.is("PartitionName")) {
        for mapping in &MAPPINGS {
            let Some(given) = line.clone().take(mapping.slurm) else { continue };
            let value = match mapping.kind {
                Kind::Text => line
                    .take(mapping.slurm)
                    .filter(|text| !text.is_empty() && !text.contains('*'))
                    .map(toml::Value::from),
                Kind::Count => {
                    line.number(mapping.slurm)?.filter(|&count| count > 0).map(Into::into)
                }
                Kind::Mebibytes => line
                    .number(mapping.slurm)?
                    .filter(|&mib| mib > 0)
                    .map(|mib| format!("{mib}M").into()),
                Kind::Duration(bare) => line.duration(mapping.slurm, bare)?.map(Into::into),
            };
            match value {
                Some(value) => draft.set(&[mapping.table], mapping.key, value),
                None => line.omit(
                    format_args!("{}={given}", mapping.slurm),
                    format_args!(
                        "{}.{} cannot be that, and keeps its default",
                        mapping.table, mapping.key
                    ),
                ),
            }
        }
        if let Some(most) = line.number("MaxArraySize")? {
            draft.set(&["scheduler"], "max_array_size", most.clamp(1, MAX_TASKS as u32));
        }
        if has_accounts
            && line
                .take("AccountingStorageEnforce")
                .is_some_and(|what| !["0", "none"].contains(&&*what))
        {
            draft.set(&["scheduler"], "strict_accounts", true);
        }
        for (key, value) in line.take_all() {
            let matches = |starts: &str| {
                starts
                    .split_whitespace()
                    .any(|start| key.to_lowercase().starts_with(&start.to_lowercase()))
            };
            let remedy = REMEDIES
                .iter()
                .find(|(starts, _)| matches(starts))
                .map_or("ttcc has no such setting", |(_, remedy)| remedy);
            line.omit(format_args!("{key}={value}"), remedy);
        }
    }
    Ok(())
}
