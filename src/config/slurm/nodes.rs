//! `NodeName` lines, and `gres.conf`.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::lines::{Line, for_each_named};
use crate::model::{
    Invalid, Label, MAX_NODES, Memory, Name, compress_hosts, invalid, list_of_hosts, quoted,
};

/// The type of GPUs that Slurm's files give none. A declared type that no card has stands for whatever is found.
const UNTYPED: &str = "gpu";
/// With more names than this, a pattern could be longer than a cluster file allows.
const NAMES_IN_A_PATTERN: usize = 100;

pub struct Node {
    pub name: Name,
    pub hardware: Hardware,
    pub owner: Option<String>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Hardware {
    cores: u32,
    /// Slurm's default of 1 MiB stands for memory that it does not count, so then ttcc detects it.
    memory: Option<Memory>,
    gpus: BTreeMap<String, u32>,
    devices: BTreeMap<String, u32>,
    pub tags: Vec<String>,
}

/// One line of `gres.conf` that gives GPUs a type.
struct TypedGpus {
    /// Absent for every node.
    nodes: Option<Vec<Name>>,
    kind: String,
    count: u32,
}

pub fn read(conf: &mut [Line], gres: &mut [Line]) -> Result<Vec<Node>, Invalid> {
    let typed = read_gres_conf(gres)?;
    let mut nodes = Vec::new();
    let mut seen = std::collections::BTreeSet::new();
    for_each_named(conf, "NodeName", |_, names, line| {
        let hardware = read_hardware(line)?;
        for name in list_of_hosts(&names).map_err(|why| line.error(why))? {
            if !seen.insert(name.clone()) {
                return Err(
                    line.error(format_args!("node {name} is on an earlier line too: remove one"))
                );
            }
            if seen.len() > MAX_NODES {
                return Err(line.error(format_args!(
                    "there are over {MAX_NODES} nodes: import part of the cluster"
                )));
            }
            nodes.push(Node {
                hardware: with_types(hardware.clone(), &name, &typed),
                name,
                owner: None,
            });
        }
        Ok(())
    })?;
    Ok(nodes)
}

fn read_hardware(line: &mut Line) -> Result<Hardware, Invalid> {
    let threads = line.number("ThreadsPerCore")?.unwrap_or(1);
    let on_boards = line
        .number("Boards")?
        .unwrap_or(1)
        .saturating_mul(line.number("SocketsPerBoard")?.unwrap_or(1));
    let sockets = line.number("Sockets")?.unwrap_or(on_boards);
    let by_layout =
        sockets.saturating_mul(line.number("CoresPerSocket")?.unwrap_or(1)).saturating_mul(threads);
    let cpus = line.number("CPUs")?.or(line.number("Procs")?).unwrap_or(by_layout);
    let kept_cpus = line.number("CoreSpecCount")?.unwrap_or(0).saturating_mul(threads);
    let kept_memory = line.number("MemSpecLimit")?.unwrap_or(0);
    let mut hardware = Hardware {
        cores: cpus.saturating_sub(kept_cpus),
        memory: line
            .number("RealMemory")?
            .filter(|&mib| mib > 1)
            .map(|mib| Memory(mib.saturating_sub(kept_memory).into())),
        ..Hardware::default()
    };
    for tag in [line.take("Features"), line.take("Feature")]
        .iter()
        .flatten()
        .flat_map(|list| list.split(','))
        .filter(|tag| !tag.is_empty())
    {
        match tag.parse::<Label>() {
            Ok(label) => hardware.tags.push(label.to_string()),
            Err(why) => line.omit(format_args!("Features={tag}"), why),
        }
    }
    for item in line.take("Gres").unwrap_or_default().split(',').filter(|item| !item.is_empty()) {
        add_gres(item, &mut hardware, line)?;
    }
    for key in ["NodeAddr", "NodeHostname", "Port"] {
        line.omit_key(
            key,
            &[],
            "an agent dials the controller; start it with --name if its host's name differs",
        );
    }
    line.omit_key(
        "State",
        &["UNKNOWN", "IDLE"],
        "a node is up while its agent runs; use `ttctl drain` to keep jobs off it",
    );
    line.omit_key("Weight", &["1"], "jobs rank hardware themselves, with --prefer or --speed");
    Ok(hardware)
}

/// Reads `NAME[:TYPE][:COUNT]`, which may be followed by its sockets in brackets.
fn add_gres(item: &str, hardware: &mut Hardware, line: &mut Line) -> Result<(), Invalid> {
    let mut parts: Vec<_> = item.split('(').next().unwrap_or_default().split(':').collect();
    let count = parts.last().filter(|_| parts.len() > 1).and_then(|last| last.parse::<u32>().ok());
    parts.truncate(parts.len() - usize::from(count.is_some()));
    let label = |text: &str| {
        text.parse::<Label>()
            .map(|label| label.to_string())
            .map_err(|why| line.error(format_args!("Gres: {why}")))
    };
    let total = match parts[..] {
        ["gpu"] => hardware.gpus.entry(UNTYPED.into()),
        ["gpu", kind] => hardware.gpus.entry(label(kind)?),
        ["gpu", ..] => {
            return Err(line
                .error(format_args!("{} is not a Gres: write it as in gpu:a100:4", quoted(item))));
        }
        ["mps" | "shard", ..] => {
            line.omit(
                format_args!("Gres={item}"),
                "a job asks for part of a card with `ttctl submit --gpus 0.5`",
            );
            return Ok(());
        }
        [name] => hardware.devices.entry(label(name)?),
        _ => {
            line.omit(
                format_args!("Gres={item}"),
                "a device has only a name and a count; add it to the node's `devices`",
            );
            return Ok(());
        }
    };
    let total = total.or_default();
    *total = total.saturating_add(count.unwrap_or(1));
    Ok(())
}

fn read_gres_conf(lines: &mut [Line]) -> Result<Vec<TypedGpus>, Invalid> {
    let mut typed = Vec::new();
    for line in lines {
        // An agent finds its cards, and what they are near to, by itself.
        for key in ["AutoDetect", "Cores", "CPUs", "Links", "Flags"] {
            line.take(key);
        }
        let nodes = line.read("NodeName", list_of_hosts)?;
        let is_gpu = line.take("Name").is_some_and(|name| name == "gpu");
        let count = line.take("Count").and_then(|count| count.parse().ok());
        if !is_gpu {
            line.omit_key("File", &[], "to fence a device, list its files in the node's `devices`");
            continue;
        }
        let files = line.read("File", count_files)?;
        if let Some(kind) = line.read("Type", str::parse::<Label>)? {
            typed.push(TypedGpus {
                nodes,
                kind: kind.to_string(),
                count: count.or(files).unwrap_or(1),
            });
        }
    }
    Ok(typed)
}

/// Counts the files in a list such as `/dev/nvidia[0-1,3]`.
fn count_files(list: &str) -> Result<u32, Invalid> {
    let as_names = list_of_hosts(&list.replace('/', "x"));
    as_names.map(|names| names.len() as u32).map_err(|_| {
        invalid!("{} is not a list of files: write it as in /dev/nvidia[0-3]", quoted(list))
    })
}

/// Gives the node's untyped GPUs the types that `gres.conf` has for it.
fn with_types(mut hardware: Hardware, node: &Name, typed: &[TypedGpus]) -> Hardware {
    let mut untyped = hardware.gpus.remove(UNTYPED).unwrap_or(0);
    for gpus in
        typed.iter().filter(|gpus| gpus.nodes.as_ref().is_none_or(|names| names.contains(node)))
    {
        let count = gpus.count.min(untyped);
        untyped -= count;
        *hardware.gpus.entry(gpus.kind.clone()).or_default() += count;
    }
    hardware.gpus.insert(UNTYPED.into(), untyped);
    hardware.gpus.retain(|_, count| *count > 0);
    hardware
}

/// Writes names as the fewest patterns, each of which is one family such as `gpu[01-04]`.
pub fn patterns<'a>(names: impl IntoIterator<Item = &'a Name>) -> Vec<String> {
    let names: Vec<_> = names.into_iter().map(Name::as_str).collect();
    let is_one_family = |a: &&str, b: &&str| {
        !compress_hosts([*a, *b]).split('[').next().unwrap_or_default().contains(',')
    };
    let families = names.chunk_by(is_one_family).flat_map(|family| {
        let is_short = compress_hosts(family.iter().copied()).len() < 4 * NAMES_IN_A_PATTERN;
        family.chunks(if is_short { family.len() } else { NAMES_IN_A_PATTERN })
    });
    families.map(|family| compress_hosts(family.iter().copied())).collect()
}

/// One `[[node]]` for each run of nodes that are alike.
pub fn tables(nodes: &[Node]) -> Vec<Table> {
    let mut tables = Vec::new();
    for alike in nodes.chunk_by(|a, b| a.hardware == b.hardware && a.owner == b.owner) {
        let Node { hardware, owner, .. } = &alike[0];
        let counts = |counts: &BTreeMap<String, u32>| {
            (!counts.is_empty()).then(|| Value::from(counts.clone()))
        };
        for pattern in patterns(alike.iter().map(|node| &node.name)) {
            let keys = [
                ("name", Some(pattern.into())),
                ("cores", Some(hardware.cores.into())),
                ("memory", hardware.memory.map(|memory| format!("{}M", memory.0).into())),
                ("tags", (!hardware.tags.is_empty()).then(|| hardware.tags.clone().into())),
                ("owner", owner.clone().map(Value::from)),
                ("gpus", counts(&hardware.gpus)),
                ("devices", counts(&hardware.devices)),
            ];
            tables.push(
                keys.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect(),
            );
        }
    }
    tables
}
