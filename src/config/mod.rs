//! The cluster file, which serves the daemon and the virtual clock alike.

mod nodes;
pub mod paths;
mod settings;
mod sharing;
pub mod slurm;
mod table;
mod warnings;

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use crate::model::{Invalid, NodeDecl, Settings, invalid, printable};
use crate::sched::PolicyKind;
pub use settings::MAX_SCALE;
use table::TomlSource;

const MAX_FILE_MIB: u64 = 16;

/// Holds what a cluster file says: the policy, the settings and the declared nodes.
#[derive(Debug, Clone, Default)]
pub struct ClusterFile {
    pub policy: Option<PolicyKind>,
    pub settings: Settings,
    pub nodes: Vec<NodeDecl>,
    /// Of the file's bytes, by which several controllers find out that their files differ.
    pub checksum: u32,
}

impl ClusterFile {
    /// Reads the file's bytes without parsing them, since it may be TOML or a CSV list of nodes.
    pub fn read(path: &Path) -> Result<Vec<u8>, Invalid> {
        read_at_most(path, MAX_FILE_MIB).map_err(|why| {
            invalid!("cannot read the cluster file {}: {why}; check --config", shown(path))
        })
    }

    /// `path` is for error messages.
    pub fn parse(path: &str, text: &str) -> Result<Self, Invalid> {
        let source = TomlSource { path, text };
        let document = source.parse()?;
        let root = source.root(&document).table(&[
            "scheduler",
            "hooks",
            "gpus",
            "mail",
            "account",
            "user",
            "qos",
            "pool",
            "partition",
            "slowdowns",
            "lyapunov",
            "node",
        ])?;
        let mut settings = Settings::default();
        for (name, item) in root.named("slowdowns")? {
            settings::read_curve(name, &item, &mut settings)?;
        }
        let policy =
            root.optional("scheduler", |item| settings::read_scheduler(item, &mut settings))?;
        if let Some(item) = root.get("hooks") {
            settings::read_hooks(item, &mut settings.hooks)?;
        }
        if let Some(item) = root.get("gpus") {
            settings::read_gpus(item, &mut settings.gpus)?;
        }
        if let Some(item) = root.get("mail") {
            settings::read_mail(item, &mut settings.mail)?;
        }
        if let Some(item) = root.get("lyapunov") {
            settings::read_lyapunov(item, &mut settings.lyapunov)?;
        }
        for (name, item) in root.named("account")? {
            sharing::read_account(name, &item, &mut settings)?;
        }
        for (name, item) in root.named("user")? {
            sharing::read_user(name, &item, &mut settings)?;
        }
        for (name, item) in root.named("qos")? {
            sharing::read_class(name, &item, &mut settings)?;
        }
        settings.pools = nodes::read_pools(&root.repeated("pool"))?;
        let nodes = nodes::read_nodes(&root.repeated("node"), &settings.pools)?;
        sharing::read_owners(&root.repeated("node"), &mut settings)?;
        settings.partitions =
            nodes::read_partitions(&root.repeated("partition"), &nodes, &settings)?;
        Ok(Self { policy: policy.flatten(), settings, nodes, checksum: 0 })
    }
}

/// A path as a message shows it.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Reads a whole file, unless it is larger than `mib`.
pub fn read_at_most(path: &Path, mib: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take((mib << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > mib << 20 {
        return Err(std::io::Error::other(format!("it is over the limit of {mib} MiB")));
    }
    Ok(bytes)
}

/// Decodes text as editors save it: by its byte-order mark if it has one, as UTF-8 if it is valid,
/// and otherwise as Windows-1252.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(bytes) {
        Ok(text) => text.trim_start_matches('\u{feff}').into(),
        Err(_) => encoding_rs::WINDOWS_1252.decode(bytes).0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Gpus, Label, Limits, Memory, Millis};

    const FULL: &str = r#"
        [scheduler]
        policy = "EASY"
        max_wait = "2h"
        max_gpus_per_user = 4

        [user.ada]
        max_running_jobs = 2

        [qos.gold]
        prefer = "edge,cloud"
        accounts = ["ran-lab"]

        [[pool]]
        name = "pod0"
        memory = "512G"

        [[node]]
        name = "gpu[01-02]"
        cores = 64
        memory = "256G"
        gpus = { T4 = 1, a100 = 2 }
        pool = "pod0"
    "#;

    #[test]
    fn a_full_file_reads_the_same_with_a_byte_order_mark_crlf_and_utf16() {
        let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [FULL.as_bytes(), windows.as_bytes(), &utf16] {
            let file = ClusterFile::parse("c.toml", &decode(bytes)).unwrap();
            assert_eq!(file.policy.map(PolicyKind::name), Some("easy"));
            assert_eq!(file.settings.max_wait, Millis::hours(2));
            assert_eq!(
                file.settings.quota_of_user("ada").limits,
                Limits { jobs: Some(2), gpus: Some(Gpus(4000)) }
            );
            assert_eq!(file.settings.pools["pod0"], Memory(524_288));
            assert_eq!(&*file.nodes[1].name, "gpu02");
            assert_eq!(file.nodes[1].gpus, Some(["t4", "a100", "a100"].map(Label::literal).into()));
        }
    }

    #[test]
    fn an_error_names_the_line_the_key_and_the_remedy() {
        let cases = [
            (
                "[[node]]\nname = 'a'\nmemroy = 1",
                "c.toml:3: node.memroy: unknown key; did you mean 'memory'?",
            ),
            ("[[node]]\nname = 'a'\nmemory = '4X'", "c.toml:3: node.memory: '4X' is not a size"),
            ("\n[[node]]\ncores = 1", "c.toml:2: node: add the missing key 'name'"),
            (
                "[[node]]\nname = 'a'\ngpus = { t4 = -1 }",
                "c.toml:3: node.gpus.t4: '-1' is out of range",
            ),
            (
                "[[node]]\nname = 'a'\n[[node]]\nname = 'a'",
                "c.toml:4: node.name: node a is declared twice",
            ),
            ("[[node]]\nname = 'a'\npool = 'p'", "c.toml:3: node.pool: no [[pool]] is named 'p'"),
            ("[[node]]\nname = 'n[1-1000000000]'", "c.toml:2: node.name: 'n[1-1000000000]' is not"),
            ("[scheduler]\nkill_wait = 30", "c.toml:2: scheduler.kill_wait: '30' needs a unit"),
            (
                "[scheduler]\npolicy = 'fcsf'",
                "c.toml:2: scheduler.policy: 'fcsf' is not a policy; did you mean 'fcfs'?",
            ),
            (
                "[scheduler]\nmigration = 'yes'",
                "c.toml:2: scheduler.migration: expected true or false",
            ),
            ("[[nodes]]\nname = 'a'", "c.toml:1: nodes: unknown key; did you mean 'node'?"),
            (
                "[[node]]\nname = 'a'\nguests = 'none'",
                "c.toml:3: node.guests: only a node with an owner",
            ),
            (
                "[[partition]]\nname = 'a'\nqos = 'golf'",
                "c.toml:3: partition.qos: no [qos] class is named 'golf'; did you mean 'gold'?",
            ),
            ("[account.a]\nshares = 0", "c.toml:2: account.a.shares: '0' is out of range"),
            (
                "[user.a]\nbudget_period = 30",
                "c.toml:2: user.a.budget_period: '30' is not a period",
            ),
            ("[scheduler]\ngpu_cost = { t4 = 1, T4 = 2 }", "c.toml:2: scheduler.gpu_cost."),
            ("\n\ncores = = 4", "c.toml:3: "),
        ];
        for (text, start) in cases {
            let error = ClusterFile::parse("c.toml", text).unwrap_err().0;
            assert!(error.starts_with(start), "{text:?} gave {error}");
        }
    }
}
