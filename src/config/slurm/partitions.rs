//! `PartitionName` lines: their nodes, who may use them, and what their tiers come to.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::Draft;
use super::accounts::{People, class_name};
use super::lines::{Line, for_each_named};
use super::nodes::{Node, patterns};
use crate::model::{Invalid, Millis, Name, expand_hosts, quoted, split_host_list};

struct Partition {
    /// The place of its line.
    line: usize,
    name: String,
    /// Places in the list of nodes.
    nodes: BTreeSet<usize>,
    tier: u32,
    is_preemptible: bool,
    /// Present if it is open to exactly one account.
    only_account: Option<String>,
    class: Option<String>,
    table: Table,
}

/// Finds nodes by their own names, and by those of `NodeSet`s.
struct NodeIndex {
    by_name: BTreeMap<Name, usize>,
    sets: BTreeMap<String, BTreeSet<usize>>,
}

pub fn carry_over(
    conf: &mut [Line],
    nodes: &mut [Node],
    people: &People,
    draft: &mut Draft,
) -> Result<(), Invalid> {
    let index = NodeIndex::read(conf, nodes)?;
    let preempts_by_tier = conf
        .iter_mut()
        .filter_map(|line| line.take("PreemptType"))
        .last()
        .is_some_and(|kind| kind.ends_with("partition_prio"));
    let cluster_mode = conf
        .iter_mut()
        .filter(|line| line.is("PreemptMode"))
        .filter_map(|line| line.take("PreemptMode"))
        .last();
    let mut partitions = Vec::new();
    for_each_named(conf, "PartitionName", |place, name, line| {
        let mut partition = read_partition(place, name, line, &index, nodes)?;
        read_access(&mut partition, line, people, draft);
        let mode = line
            .take("PreemptMode")
            .or(cluster_mode.clone())
            .unwrap_or("OFF".into())
            .to_uppercase();
        partition.is_preemptible = mode != "OFF" && preempts_by_tier;
        if mode != "OFF" && !(preempts_by_tier && mode == "REQUEUE") {
            line.omit(format_args!("PreemptMode={mode}"), "only the jobs of a class with `preemptible = true` give way, and they are requeued");
        }
        if partition.nodes.is_empty() {
            line.omit(format_args!("PartitionName={}", partition.name), "it has no nodes");
        } else {
            partitions.push(partition);
        }
        Ok(())
    })?;

    let mut tables = Vec::new();
    for partition in &partitions {
        let mut table = partition.table.clone();
        if let Some(class) =
            carry_over_tier(partition, &partitions, &mut conf[partition.line], nodes, draft)
        {
            table.insert("qos".into(), class.into());
        }
        tables.push(table);
    }
    if !tables.is_empty() {
        draft.0.insert("partition".into(), tables.into());
    }
    Ok(())
}

impl NodeIndex {
    fn read(conf: &mut [Line], nodes: &[Node]) -> Result<Self, Invalid> {
        let mut index = Self {
            by_name: nodes.iter().map(|node| node.name.clone()).zip(0..).collect(),
            sets: BTreeMap::new(),
        };
        index.sets.insert("ALL".into(), (0..nodes.len()).collect());
        for line in conf.iter_mut().filter(|line| line.is("NodeSet")) {
            let mut members = line.read("Nodes", |list| index.find(list))?.unwrap_or_default();
            if let Some(feature) = line.take("Feature") {
                members.extend(
                    (0..nodes.len()).filter(|&place| {
                        nodes[place].hardware.tags.contains(&feature.to_lowercase())
                    }),
                );
            }
            index.sets.insert(line.take("NodeSet").unwrap_or_default().to_uppercase(), members);
        }
        Ok(index)
    }

    fn find(&self, list: &str) -> Result<BTreeSet<usize>, Invalid> {
        let mut found = BTreeSet::new();
        for part in split_host_list(list).filter(|part| !part.trim().is_empty()) {
            if let Some(set) = self.sets.get(&part.to_uppercase()) {
                found.extend(set);
                continue;
            }
            for name in expand_hosts(part)? {
                let unknown = || {
                    Invalid(format!(
                        "no NodeName line has {}: add one, or remove it here",
                        quoted(&name)
                    ))
                };
                found.insert(*self.by_name.get(&name).ok_or_else(unknown)?);
            }
        }
        Ok(found)
    }
}

fn is_yes(value: Option<String>) -> bool {
    value.is_some_and(|value| ["yes", "true", "1"].contains(&&*value.to_lowercase()))
}

fn read_partition(
    place: usize,
    name: String,
    line: &mut Line,
    index: &NodeIndex,
    nodes: &[Node],
) -> Result<Partition, Invalid> {
    let own_nodes = line.read("Nodes", |list| index.find(list))?.unwrap_or_default();
    let listed = (own_nodes.len() < nodes.len())
        .then(|| patterns(own_nodes.iter().map(|&place| &nodes[place].name)).join(","));
    let keys = [
        ("name", Some(Value::from(name.clone()))),
        ("nodes", listed.map(Value::from)),
        ("default", is_yes(line.take("Default")).then_some(true.into())),
        ("max_time", line.duration("MaxTime", Millis::minutes(1))?.map(Value::from)),
        ("default_time", line.duration("DefaultTime", Millis::minutes(1))?.map(Value::from)),
    ];
    line.omit_key(
        "OverSubscribe",
        &["NO"],
        "jobs share a node and never a core; one that needs it all says --exclusive",
    );
    line.omit_key("Hidden", &["NO"], "everyone sees every partition");
    line.omit_key(
        "MaxNodes",
        &["UNLIMITED", "INFINITE"],
        "limit GPUs instead, with max_gpus_per_user in the partition's class",
    );
    line.omit_key(
        "TRESBillingWeights",
        &[],
        "set what each type of GPU costs with scheduler.gpu_cost",
    );
    Ok(Partition {
        line: place,
        name,
        nodes: own_nodes,
        tier: line.number("PriorityTier")?.or(line.number("Priority")?).unwrap_or(1),
        is_preemptible: false,
        only_account: None,
        class: line.take("QOS").filter(|name| !name.is_empty()).map(|name| class_name(&name)),
        table: keys.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect(),
    })
}

/// Slurm admits only those whom every one of its lists allows. Our lists each admit more.
fn read_access(partition: &mut Partition, line: &mut Line, people: &People, draft: &mut Draft) {
    let mut list = |key| {
        let text =
            line.take(key).filter(|text| !text.is_empty() && !text.eq_ignore_ascii_case("all"))?;
        Some(text.split(',').map(String::from).collect::<Vec<_>>())
    };
    let groups = list("AllowGroups");
    let classes = list("AllowQos");
    let denied = list("DenyAccounts");
    let all_but_denied = denied.as_ref().map(|denied| {
        people.accounts.iter().filter(|name| !denied.contains(name)).cloned().collect()
    });
    // Slurm keeps the names of accounts in lower case.
    let accounts: Option<Vec<String>> = list("AllowAccounts")
        .map(|names| names.iter().map(|name| name.to_lowercase()).collect())
        .or(all_but_denied);
    if let Some(denied) = denied {
        line.omit(
            format_args!("DenyAccounts={}", denied.join(",")),
            "the other accounts of --accounts are listed instead, so add each new one there",
        );
    }
    let state = line.take("State").filter(|state| !state.eq_ignore_ascii_case("up"));
    let needs_reservation = is_yes(line.take("ReqResv"));
    let is_for_root = is_yes(line.take("RootOnly"));

    let (key, names): (_, Vec<String>) = match (groups, accounts, &classes) {
        _ if is_for_root => ("users", Vec::new()),
        _ if state.is_some() || needs_reservation => {
            line.omit(
                state.map_or("ReqResv=YES".into(), |state| format!("State={state}")),
                "it is closed to all but administrators instead",
            );
            ("users", Vec::new())
        }
        (Some(groups), Some(accounts), _) => {
            let both = format!(
                "AllowGroups={} with the accounts {}",
                groups.join(","),
                accounts.join(",")
            );
            line.omit(both, "ttcc cannot require both, so it is closed; list its `users`, `groups` or `accounts`");
            ("users", Vec::new())
        }
        (Some(groups), None, _) => ("groups", groups),
        (None, Some(accounts), _) => ("accounts", accounts),
        (None, None, Some(classes)) if !people.may_all_use(classes) => {
            ("users", people.users_with(classes))
        }
        (None, None, _) => ("", Vec::new()),
    };
    if let Some(classes) = classes {
        line.omit(
            format_args!("AllowQos={}", classes.join(",")),
            "whoever may use the partition may use any of their classes in it",
        );
    }
    if key == "accounts" {
        // Anyone could name an account that is not declared.
        for account in names.iter().filter(|account| !people.accounts.contains(*account)) {
            draft.table(&["account", account]);
            line.omit(
                format_args!("the members of account {account}"),
                "give --accounts, or list its `users`; until then it has none",
            );
        }
        partition.only_account = names.first().filter(|_| names.len() == 1).cloned();
    }
    if !key.is_empty() {
        partition.table.insert(key.into(), names.into());
    }
}

/// Returns the partition's class. One that is outranked on all its nodes, and may be preempted, gets a preemptible
/// class. One account's partition that outranks others makes that account the owner of its nodes.
fn carry_over_tier(
    partition: &Partition,
    all: &[Partition],
    line: &mut Line,
    nodes: &mut [Node],
    draft: &mut Draft,
) -> Option<String> {
    let higher = || all.iter().filter(|other| other.tier > partition.tier);
    let outranked = partition
        .nodes
        .iter()
        .filter(|node| higher().any(|other| other.nodes.contains(node)))
        .count();
    let lower = || {
        all.iter().filter(|other| {
            other.tier < partition.tier && !other.nodes.is_disjoint(&partition.nodes)
        })
    };
    let mut class = partition.class.clone();
    if let Some(name) = class.as_ref().filter(|name| !draft.has("qos", name)) {
        draft.set(&["qos", name], "open", false);
        line.omit(
            format_args!("the limits of QOS {name}"),
            format_args!("they are not in these files, so add them to [qos.{name}]"),
        );
    }
    if partition.is_preemptible && outranked == partition.nodes.len() {
        let name = class.get_or_insert(class_name(&partition.name));
        draft.set(&["qos", name], "preemptible", true);
        draft.table(&["qos", name]).entry("open").or_insert(false.into());
    } else if partition.is_preemptible && outranked > 0 {
        line.omit(
            format_args!("the preemption of {}'s jobs by higher tiers", partition.name),
            "a job gives way only if it or its class is preemptible",
        );
    }
    match &partition.only_account {
        Some(account)
            if lower().next().is_some()
                && partition.nodes.iter().all(|&node| nodes[node].owner.is_none()) =>
        {
            partition.nodes.iter().for_each(|&node| nodes[node].owner = Some(account.clone()));
        }
        _ if lower().any(|other| {
            !other.is_preemptible || other.tier > all.iter().map(|any| any.tier).min().unwrap_or(0)
        }) =>
        {
            line.omit(
                format_args!("PriorityTier={}", partition.tier),
                "all partitions share one queue; give it a class with a higher `weight`",
            );
        }
        _ => {}
    }
    class
}
