//! The `[[pool]]`, `[[node]]` and `[[partition]]` tables.

use std::collections::{BTreeMap, BTreeSet};

use super::sharing;
use super::table::TomlItem;
use crate::model::{
    Gpus, Invalid, Label, MAX_CARDS, MAX_NODES, MAX_NUMA_NODE, Memory, Name, NodeDecl, Partition,
    Request, Settings, expand_hosts, invalid, list_of_hosts, one_host, quoted, suggestion,
};

const MAX_DEVICE_FILES: u32 = 64;
const MAX_PARTITIONS: usize = 256;
const MAX_TAGS: usize = 64;

pub const NODE_KEYS: [&str; 12] = [
    "name",
    "cores",
    "memory",
    "gpus",
    "gpu_memory",
    "devices",
    "tags",
    "pool",
    "far_nodes",
    "owner",
    "guests",
    "guest_max_time",
];

pub fn read_pools(items: &[TomlItem]) -> Result<BTreeMap<Name, Memory>, Invalid> {
    let mut pools = BTreeMap::new();
    for item in items {
        let table = item.table(&["name", "memory"])?;
        let name = table.require("name")?;
        if pools.insert(name.parse()?, table.require("memory")?.parse()?).is_some() {
            return Err(name.error("another pool has this name: rename one"));
        }
    }
    Ok(pools)
}

/// Reads the partitions, and puts the default one first. If none is marked, the first in the file
/// is the default.
pub fn read_partitions(
    items: &[TomlItem],
    declared: &[NodeDecl],
    settings: &Settings,
) -> Result<Vec<Partition>, Invalid> {
    let mut partitions: Vec<Partition> = Vec::new();
    let mut has_default = false;
    let known: BTreeSet<_> = declared.iter().map(|node| &node.name).collect();
    let members = |item: &TomlItem| {
        let mut nodes = BTreeSet::new();
        for hosts in item.elements() {
            nodes.extend(hosts.read(list_of_hosts)?);
            let stranger = nodes.iter().find(|node| !known.is_empty() && !known.contains(node));
            if let Some(node) = stranger.or(nodes.iter().nth(MAX_NODES)) {
                return Err(hosts
                    .error(format!("no [[node]] is named {node}: declare it, or remove it here")));
            }
        }
        Ok(nodes)
    };
    for item in items {
        let table = item.table(&[
            "name",
            "nodes",
            "default",
            "max_time",
            "default_time",
            "accounts",
            "users",
            "groups",
            "qos",
        ])?;
        let partition = Partition {
            name: table.require("name")?.read(one_host)?,
            nodes: table.optional("nodes", members)?,
            max_time: table.optional("max_time", TomlItem::positive_duration)?,
            default_time: table.optional("default_time", TomlItem::positive_duration)?,
            access: sharing::access(&table)?.unwrap_or_default(),
            qos: table.optional("qos", |item| sharing::known_class(item, settings))?,
        };
        let is_default = table.optional("default", TomlItem::flag)?.unwrap_or(false);
        if partitions.len() == MAX_PARTITIONS
            || partitions.iter().any(|other| other.name == partition.name)
        {
            return Err(item.error(format!(
                "use at most {MAX_PARTITIONS} partitions, each with its own name"
            )));
        } else if is_default && has_default {
            return Err(item.error("another partition is the default: choose one"));
        } else if partition.max_time.is_some() && partition.default_time > partition.max_time {
            return Err(table.require("default_time")?.error("it is over max_time: lower it"));
        }
        if is_default {
            has_default = true;
            partitions.insert(0, partition);
        } else {
            partitions.push(partition);
        }
    }
    Ok(partitions)
}

pub fn read_nodes(
    items: &[TomlItem],
    pools: &BTreeMap<Name, Memory>,
) -> Result<Vec<NodeDecl>, Invalid> {
    let mut nodes = Vec::new();
    let mut seen = BTreeSet::new();
    let mut cards = 0;
    for item in items {
        let table = item.table(&NODE_KEYS)?;
        let known_pool = |name: &str| match pools.get_key_value(name) {
            Some((name, _)) => Ok(name.clone()),
            None => Err(invalid!(
                "no [[pool]] is named {}; {}",
                quoted(name),
                suggestion(name, pools.keys().map(Name::as_str))
            )),
        };
        let card_types = table.optional("gpus", gpus)?;
        let gpu_memory =
            table.optional("gpu_memory", |item| gpu_memory(item, card_types.as_deref()))?;
        let like = NodeDecl {
            name: Name::default(),
            cores: table.optional("cores", TomlItem::parse)?,
            memory: table.optional("memory", TomlItem::parse)?,
            gpus: card_types,
            gpu_memory: gpu_memory.unwrap_or_default(),
            devices: table.optional("devices", devices)?.unwrap_or_default(),
            device_files: table.optional("devices", device_files)?.unwrap_or_default(),
            tags: table.optional("tags", tags)?.unwrap_or_default(),
            pool: table.optional("pool", |item| item.read(known_pool))?,
            far_nodes: table.optional("far_nodes", far_nodes)?,
            owner: table.optional("owner", TomlItem::parse)?,
        };
        if let Some(item) = table.get("far_nodes").filter(|_| like.pool.is_none()) {
            return Err(
                item.error("these hold a pool's memory: give the node a pool, or remove the key")
            );
        }
        let name = table.require("name")?;
        let names = name.read(expand_hosts)?;
        cards += names.len() * like.gpus.as_ref().map_or(0, Vec::len);
        if nodes.len() + names.len() > MAX_NODES || cards > MAX_CARDS {
            return Err(
                name.error(format!("a cluster has at most {MAX_NODES} nodes and {MAX_CARDS} GPUs"))
            );
        }
        for each in names {
            if !seen.insert(each.clone()) {
                return Err(name.error(format!("node {each} is declared twice: remove one")));
            }
            nodes.push(NodeDecl { name: each, ..like.clone() });
        }
    }
    Ok(nodes)
}

/// Reads `{ a100 = 2, t4 = 2 }`, or a bare count of cards whose type is `gpu`. Returns the type of
/// each card.
fn gpus(item: &TomlItem) -> Result<Vec<Label>, Invalid> {
    let most = Gpus::MAX.cards() as u32;
    let counts = if item.is_table() {
        counted(item, most, false)?
    } else {
        vec![(Label::literal("gpu"), item.number(0, most)?)]
    };
    if counts.iter().map(|(_, count)| count).sum::<u32>() > most {
        return Err(item.error(format!("a node has at most {most} GPUs")));
    }
    Ok(counts.into_iter().flat_map(|(kind, count)| vec![kind; count as usize]).collect())
}

/// Reads `{ a100 = "80G" }`, or one size for all the `declared` cards.
fn gpu_memory(
    item: &TomlItem,
    declared: Option<&[Label]>,
) -> Result<BTreeMap<Label, Memory>, Invalid> {
    let declared = declared.ok_or_else(|| item.error("declare the node's gpus too"))?;
    if !item.is_table() {
        let size = item.parse()?;
        return Ok(declared.iter().map(|kind| (kind.clone(), size)).collect());
    }
    let entry = |(name, size): (&str, TomlItem)| {
        let kind: Label = name.parse().map_err(|why| size.error(why))?;
        if !declared.contains(&kind) {
            let types: BTreeSet<_> = declared.iter().map(|kind| &**kind).collect();
            return Err(
                size.error(format!("the node has no such GPU; {}", suggestion(name, types)))
            );
        }
        Ok((kind, size.parse()?))
    };
    item.entries()?.into_iter().map(entry).collect()
}

fn devices(item: &TomlItem) -> Result<BTreeMap<Label, u32>, Invalid> {
    Ok(counted(item, 1_000_000, true)?.into_iter().collect())
}

/// In `{ sdr = ["/dev/ttyUSB0"], fpga = 2 }`, the devices that are listed by file.
fn device_files(item: &TomlItem) -> Result<BTreeMap<Label, Vec<String>>, Invalid> {
    let listed = item.entries()?.into_iter().filter(|(_, files)| files.is_array());
    let read = |(name, files): (&str, TomlItem)| {
        let paths =
            files.elements().iter().map(TomlItem::absolute_path).collect::<Result<_, _>>()?;
        Ok((name.parse()?, paths))
    };
    listed.map(read).collect()
}

/// Reads a table of names and counts. If `may_list`, a list of files may stand for its length.
fn counted(item: &TomlItem, most: u32, may_list: bool) -> Result<Vec<(Label, u32)>, Invalid> {
    let mut counts: Vec<(Label, u32)> = Vec::new();
    for (name, count) in item.entries()? {
        let label: Label = name.parse().map_err(|why| count.error(why))?;
        if counts.iter().any(|(other, _)| *other == label) {
            return Err(count.error("names match in any case, so this one is given twice"));
        } else if counts.len() == Request::MAX_DEVICE_KINDS {
            return Err(
                count.error(format!("a node has at most {} kinds", Request::MAX_DEVICE_KINDS))
            );
        }
        let listed = (may_list && count.is_array()).then(|| count.elements().len() as u32);
        if listed > Some(MAX_DEVICE_FILES) {
            return Err(count.error(format!("list at most {MAX_DEVICE_FILES} files")));
        }
        let number = match listed {
            Some(files) => files,
            None => count.number(0, most)?,
        };
        counts.push((label, number));
    }
    Ok(counts)
}

fn far_nodes(item: &TomlItem) -> Result<Vec<u32>, Invalid> {
    let nodes = item.elements().into_iter().map(|node| node.number(0, MAX_NUMA_NODE));
    Ok(nodes.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
}

fn tags(item: &TomlItem) -> Result<BTreeSet<Label>, Invalid> {
    let tags: BTreeSet<_> = item.list()?.into_iter().collect();
    if tags.len() > MAX_TAGS {
        return Err(item.error(format!("use at most {MAX_TAGS} tags")));
    }
    Ok(tags)
}
