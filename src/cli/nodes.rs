//! The commands that list and change nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::Failure;
use super::jobs::apply_to_each;
use super::json::Decimal;
use super::queue::matches;
use super::screen::DisplayOptions;
use crate::model::{Cores, Gpus, Memory, Name, Partition, list_of_hosts};
use crate::report::job::shortened;
use crate::report::{Shrink, Table, print_json};
use crate::rpc::Client;
use crate::rpc::proto::{Amount, ControlNodeRequest, Gpu, Node, NodeAction, NodeState};

/// A node as `--json` prints it. Programs rely on these keys. Memory is in MiB.
#[derive(Serialize)]
struct NodeJson<'a> {
    name: &'a str,
    state: &'static str,
    cores: Decimal,
    free_cores: Decimal,
    memory: u64,
    free_memory: u64,
    gpus: BTreeMap<&'a str, Decimal>,
    free_gpus: BTreeMap<&'a str, Decimal>,
    devices: BTreeMap<&'a str, u64>,
    free_devices: BTreeMap<&'a str, u64>,
    tags: &'a [String],
    pool: Option<&'a str>,
    pool_memory: Option<u64>,
    free_pool_memory: Option<u64>,
    owner: Option<&'a str>,
    jobs: &'a [String],
    reason: Option<&'a str>,
    enforces: &'a [String],
    foreign_gpus: &'a [u32],
    cards: Vec<CardJson<'a>>,
    far_nodes: &'a [u32],
    partitions: &'a [String],
    note: Option<String>,
}

#[derive(Serialize)]
struct CardJson<'a> {
    index: usize,
    r#type: &'a str,
    uuid: Option<&'a str>,
    memory: Option<u64>,
    /// Why it is not leased out.
    withheld: Option<&'a str>,
}

const SHRINK_ORDER: [Shrink; 13] = [
    Shrink::Cut("JOBS", 12),
    Shrink::Cut("NOTE", 30),
    Shrink::Drop("ENFORCES"),
    Shrink::Drop("PARTITIONS"),
    Shrink::Drop("OWNER"),
    Shrink::Drop("TAGS"),
    Shrink::Drop("GPU MEMORY"),
    Shrink::Cut("NOTE", 16),
    Shrink::Drop("JOBS"),
    Shrink::Drop("FREE POOL"),
    Shrink::Drop("FREE DEVICES"),
    Shrink::Drop("FREE MEMORY"),
    Shrink::Cut("FREE GPUS", 0),
];

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ttctl nodes\n  ttctl nodes --state down,drained\n  ttctl nodes --name 'gpu*' --watch"
)]
pub struct Nodes {
    /// Only those on which these users have jobs
    #[arg(long, short, value_name = "NAME", value_delimiter = ',')]
    user: Vec<Name>,
    /// Only nodes in these states
    #[arg(long, short, value_name = "STATE", value_delimiter = ',', ignore_case = true, value_parser = ["up", "down", "draining", "drained"])]
    state: Vec<String>,
    /// Only nodes of these names, as in 'gpu*' or 'gpu[01-04]'
    #[arg(long, short, value_name = "PATTERN", value_parser = patterns)]
    name: Option<Patterns>,
    #[command(flatten)]
    screen: DisplayOptions,
}

impl Nodes {
    /// Whether the node passes `--state`, `--user` and `--name`.
    fn shows(&self, node: &Node) -> bool {
        let in_state = self.state.is_empty()
            || self.state.iter().any(|wanted| wanted.eq_ignore_ascii_case(state(node)));
        let has_user = self.user.is_empty()
            || self.user.iter().any(|user| node.users.iter().any(|own| **own == **user));
        let is_named = self
            .name
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(|pattern| matches(pattern, &node.name)));
        in_state && has_user && is_named
    }

    pub(super) async fn run(self, server: Option<&Path>, as_json: bool) -> Result<(), Failure> {
        let draw = async || {
            let mut nodes = Client::connect(server).await?.nodes().await?;
            nodes.retain(|node| self.shows(node));
            if as_json {
                print_json(&nodes.iter().map(json).collect::<Vec<_>>())?;
                return Ok(None);
            }
            Ok(Some(table(&nodes)))
        };
        self.screen.show(&SHRINK_ORDER, draw).await
    }
}

// The nodes that `drain`, `resume` or `remove` acts on. A doc comment here would become help text.
#[derive(clap::Args)]
pub struct NodeNames {
    /// Names, or ranges as in 'gpu[01-04]'
    #[arg(required = true, value_name = "NODE", value_parser = list_of_hosts)]
    names: Vec<Vec<Name>>,
}

impl NodeNames {
    pub(super) async fn control(
        self,
        mut client: Client,
        action: NodeAction,
        reason: Option<String>,
        as_json: bool,
    ) -> Result<(), Failure> {
        let reason = reason.unwrap_or_default();
        let request = |name: &Name| ControlNodeRequest {
            name: name.to_string(),
            action: action.into(),
            reason: reason.clone(),
        };
        apply_to_each(&self.names.concat(), "name", as_json, async |name| {
            client.control_node(request(name)).await
        })
        .await
    }
}

/// The value of `--name`. The alias keeps clap from taking the `Vec` for a repeated option.
type Patterns = Vec<Name>;

fn patterns(text: &str) -> Result<Patterns, crate::model::Invalid> {
    if text.contains('*') {
        text.split(',').map(str::parse).collect()
    } else {
        crate::model::list_of_hosts(text)
    }
}

fn state(node: &Node) -> &'static str {
    node.state().as_str_name().trim_start_matches("NODE_STATE_")
}

fn each<T>(amounts: &BTreeMap<String, Amount>, part: impl Fn(&Amount) -> T) -> BTreeMap<&str, T> {
    amounts.iter().map(|(name, amount)| (name.as_str(), part(amount))).collect()
}

fn json(node: &Node) -> NodeJson<'_> {
    let cores = node.millicores.unwrap_or_default();
    let memory = node.memory_mib.unwrap_or_default();
    NodeJson {
        name: &node.name,
        state: state(node),
        cores: Decimal::of(cores.total),
        free_cores: Decimal::of(cores.free),
        memory: memory.total,
        free_memory: memory.free,
        gpus: each(&node.gpu_thousandths, |amount| Decimal::of(amount.total)),
        free_gpus: each(&node.gpu_thousandths, |amount| Decimal::of(amount.free)),
        devices: each(&node.devices, |amount| amount.total),
        free_devices: each(&node.devices, |amount| amount.free),
        tags: &node.tags,
        pool: node.pool.as_deref(),
        pool_memory: node.pool_memory_mib.map(|amount| amount.total),
        free_pool_memory: node.pool_memory_mib.map(|amount| amount.free),
        owner: node.owner.as_deref(),
        jobs: &node.jobs,
        reason: node.reason.as_deref(),
        enforces: &node.enforces,
        foreign_gpus: &node.foreign_gpus,
        cards: node.cards.iter().enumerate().map(card_json).collect(),
        far_nodes: &node.far_nodes,
        partitions: &node.partitions,
        note: Some(note(node)).filter(|note| !note.is_empty()),
    }
}

fn card_json((index, card): (usize, &Gpu)) -> CardJson<'_> {
    CardJson {
        index,
        r#type: &card.r#type,
        uuid: card.uuid.as_deref(),
        memory: card.memory_mib,
        withheld: card.withheld.as_deref(),
    }
}

/// Reads as `a100:80G t4:15G`.
fn gpu_memory(node: &Node) -> String {
    let size = |card: &Gpu| Some(format!("{}:{}", card.r#type, Memory(card.memory_mib?)));
    let sizes: BTreeSet<_> = node.cards.iter().filter_map(size).collect();
    Vec::from_iter(sizes).join(" ")
}

fn note(node: &Node) -> String {
    let mut notes = Vec::new();
    if let Some(reason) = &node.reason {
        notes.push(reason.clone());
    }
    for (index, card) in node.cards.iter().enumerate() {
        notes.extend(card.withheld.iter().map(|reason| format!("GPU {index} {reason}")));
    }
    notes.extend(node.gpu_fault.clone());
    let only_accounted = node.pool.is_some()
        && node.state() != NodeState::Down
        && !node.enforces.iter().any(|what| what == "pool");
    if only_accounted {
        let why =
            if node.far_nodes.is_empty() { "no far memory node" } else { "far memory not fenced" };
        notes.push(format!("pool only accounted: {why}"));
    }
    notes.join("; ")
}

fn free_of<T: std::fmt::Display>(amount: Option<Amount>, unit: fn(u64) -> T) -> String {
    amount.map(|amount| format!("{}/{}", unit(amount.free), unit(amount.total))).unwrap_or_default()
}

fn free_of_each<T: std::fmt::Display>(
    amounts: &BTreeMap<String, Amount>,
    unit: fn(u64) -> T,
) -> String {
    let parts =
        amounts.iter().map(|(name, &amount)| format!("{name}:{}", free_of(Some(amount), unit)));
    parts.collect::<Vec<_>>().join(" ")
}

fn table(nodes: &[Node]) -> Table {
    type Cell = fn(&Node) -> String;
    let mut columns: Vec<(&str, Cell)> = vec![
        ("NODE", |node| node.name.clone()),
        ("STATE", |node| state(node).into()),
        ("FREE CORES", |node| free_of(node.millicores, Cores)),
        ("FREE MEMORY", |node| free_of(node.memory_mib, Memory)),
        ("FREE GPUS", |node| free_of_each(&node.gpu_thousandths, Gpus)),
        ("GPU MEMORY", gpu_memory),
        ("FREE DEVICES", |node| free_of_each(&node.devices, u64::from)),
        ("FREE POOL", |node| {
            node.pool
                .iter()
                .map(|pool| format!("{pool}:{}", free_of(node.pool_memory_mib, Memory)))
                .collect()
        }),
        ("PARTITIONS", |node| {
            Some(node.partitions.join(","))
                .filter(|all| all != Partition::IMPLICIT)
                .unwrap_or_default()
        }),
        ("TAGS", |node| node.tags.join(",")),
        ("OWNER", |node| node.owner.clone().unwrap_or_default()),
        ("JOBS", |node| shortened(&node.jobs.join(","))),
        ("ENFORCES", |node| match node.enforces.join(",") {
            none if none.is_empty() && node.state() != NodeState::Down => "nothing".into(),
            some => some,
        }),
        ("NOTE", note),
    ];
    columns.retain(|(_, cell)| nodes.is_empty() || nodes.iter().any(|node| !cell(node).is_empty()));
    let mut table = Table::new(columns.iter().map(|(title, _)| title));
    for node in nodes {
        table.row(columns.iter().map(|(_, cell)| {
            Some(cell(node)).filter(|text| !text.is_empty()).unwrap_or("-".into())
        }));
    }
    table
}
