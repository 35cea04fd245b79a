//! `sinfo`.

mod fields;
mod json;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::rc::Rc;

use super::format::{Format, iterate, sort};
use super::getopt::{OptionTable, ParsedArgs, only_options};
use super::nodes::{self, NodeRow};
use super::{Outcome, Quit, connect, say, say_json, scontrol, time};
use crate::model::{Millis, printable, quoted};
use crate::report::SortKey;
use crate::rpc::Client;
use crate::rpc::proto::{NodeState, Partition};
use fields::{FIELDS, NodeGroup};

const OPTIONS: OptionTable = OptionTable {
    used: &[
        "a,all M,clusters|cluster= d,dead e,exact federation o,format= O,Format= hide i,iterate= json|yaml \
        R,list-reasons local l,long noconvert N,Node n,nodes= h,noheader p,partition= T,reservation r,responding \
        S,sort= t,states= s,summarize",
    ],
    harmless: "v,verbose",
    refused: &[],
    variables: "SLURM_CLUSTERS:clusters SINFO_ALL:all SINFO_FEDERATION:federation SINFO_FORMAT:format \
        SINFO_LOCAL:local SINFO_PARTITION:partition SINFO_SORT:sort",
};

/// The default formats. The first whose options were all given is used.
const STYLES: [(&[&str], &str); 7] = [
    (&["summarize"], "%9P %.5a %.10l %.16F %N"),
    (&["Node", "long"], "%9N %.6D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
    (&["Node"], "%9N %.6D %.9P %6t"),
    (&["list-reasons", "long"], "%20E %12U %19H %6t %N"),
    (&["list-reasons"], "%20E %9u %19H %N"),
    (&["long"], "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
    (&[], "%9P %.5a %.10l %.6D %.6t %N"),
];

/// The fields that add up over a group of nodes, and so do not divide it.
const SUMS: [&str; 5] = ["Nodes", "NodeList", "CPUsState", "NodeAI", "NodeAIOT"];
/// The fields that show a range, and divide a group only with `--exact`.
const RANGES: [&str; 6] = ["CPUs", "Cores", "SocketCoreThread", "Memory", "FreeMem", "CPUsLoad"];
/// The states that Slurm has, and in which no node here ever is.
const OTHER_STATES: &str = "cloud comp completing fail failing future futr npc perfctrs planned power_down powering_down \
    powered_down powering_up reboot_issued reboot_requested unk unknown";

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    let mut client = connect().await?;
    iterate(&args, async || {
        if args.has("reservation") {
            print_reservations(&args, &mut client).await
        } else {
            print_nodes(&args, &mut client).await
        }
    })
    .await
}

async fn print_nodes(args: &ParsedArgs, client: &mut Client) -> Outcome {
    let style = STYLES.iter().find(|(options, _)| options.iter().all(|option| args.has(option)));
    let mut format = Format::of(args, style.map_or("", |&(_, format)| format), FIELDS)?;
    let mut partitions = client.config().await?.partitions;
    partitions.retain(|partition| args.admits("partition", [&*partition.name]));
    let mut nodes = Vec::new();
    for node in nodes::fetch(client, args.last("nodes")).await? {
        if is_chosen(&node, args)? {
            nodes.push(node);
        }
    }
    if args.has("json") {
        return say_json(
            "v0.0.38",
            "nodes",
            Vec::from_iter(nodes.iter().map(|node| json::node(node))),
        );
    }

    let mut groups = group(args, &format, partitions, &nodes);
    match args.last("sort") {
        Some(keys) => sort(&mut groups, keys, FIELDS)?,
        None if args.has("Node") => sort(&mut groups, "N", FIELDS)?,
        None if args.has("list-reasons") => sort(&mut groups, "E", FIELDS)?,
        None => {}
    }
    // Slurm's own formats leave room for the longest name.
    if !args.has("format") && !args.has("Format") {
        for column in format
            .columns
            .iter_mut()
            .filter(|column| ["NodeList", "Partition"].contains(&column.field.name))
        {
            let widest = groups.iter().map(|group| column.field.value.of(group).len()).max();
            column.width = column.width.map(|width| width.max(widest.unwrap_or(0)));
        }
    }
    format.print(args, &groups)
}

fn is_chosen(row: &NodeRow, args: &ParsedArgs) -> Outcome<bool> {
    let is_down = row.node.state() == NodeState::Down;
    let mut has_state = !args.has("states");
    for wanted in args.list("states") {
        let each: Vec<_> = wanted
            .split('&')
            .map(|name| is_in(row, &name.to_lowercase()))
            .collect::<Outcome<_>>()?;
        has_state |= each.iter().all(|&is_in| is_in);
    }
    let responds_as_asked = if is_down { !args.has("responding") } else { !args.has("dead") };
    Ok(has_state && responds_as_asked && (!args.has("list-reasons") || row.node.reason.is_some()))
}

fn is_in(row: &NodeRow, name: &str) -> Outcome<bool> {
    let is_called = |state: nodes::StateName| [state.short, state.long].contains(&name);
    let has_flag = |flag| row.flags().contains(&flag);
    Ok(match name {
        "all" => true,
        "drain" => has_flag("DRAIN"),
        "maint" => has_flag("MAINTENANCE"),
        "resv" | "reserved" => has_flag("RESERVED"),
        "no_respond" => has_flag("NOT_RESPONDING"),
        _ if nodes::STATES.into_iter().any(is_called) => is_called(row.state()),
        _ if OTHER_STATES.split_whitespace().any(|other| other == name) => false,
        _ => {
            let known = nodes::STATES.map(|state| state.long).join(",");
            return Err(Quit::error(format!(
                "Invalid node state specified: {}; use {known} or all",
                quoted(name)
            )));
        }
    })
}

/// Puts the nodes that the format does not tell apart on one line.
fn group(
    args: &ParsedArgs,
    format: &Format<NodeGroup>,
    partitions: Vec<Partition>,
    nodes: &[Rc<NodeRow>],
) -> Vec<NodeGroup> {
    let divides =
        |name: &&str| !SUMS.contains(name) && (args.has("exact") || !RANGES.contains(name));
    let dividing: Vec<_> = format
        .columns
        .iter()
        .map(|column| column.field)
        .filter(|field| divides(&field.name))
        .collect();
    let mut groups: Vec<NodeGroup> = Vec::new();
    let mut places = BTreeMap::new();
    for partition in partitions.into_iter().map(Rc::new) {
        for node in nodes.iter().filter(|row| row.node.partitions.contains(&partition.name)) {
            let alone = NodeGroup { partition: partition.clone(), nodes: vec![node.clone()] };
            let mut key: Vec<_> = dividing.iter().map(|field| field.value.of(&alone)).collect();
            if args.has("Node") {
                key.push(format!("{} {}", node.node.name, partition.name));
            }
            let place = *places.entry(key).or_insert(groups.len());
            match groups.get_mut(place) {
                Some(group) => group.nodes.push(node.clone()),
                None => groups.push(alone),
            }
        }
    }
    for group in &mut groups {
        group.nodes.sort_by_cached_key(|row| SortKey::default().text(&row.node.name));
        group.nodes.dedup_by(|a, b| Rc::ptr_eq(a, b));
    }
    for same_partition in groups.chunk_by_mut(|a, b| Rc::ptr_eq(&a.partition, &b.partition)) {
        same_partition.sort_by_key(|group| -group.state_rank());
    }
    groups
}

async fn print_reservations(args: &ParsedArgs, client: &mut Client) -> Outcome {
    let all = client.reservations().await?;
    let now = all.clock.unwrap_or_default().now_ms;
    if all.reservations.is_empty() {
        return say(["No reservations in the system".into()]);
    }
    let width = all.reservations.iter().map(|it| it.name.len()).fold("RESV_NAME".len(), usize::max);
    let line = |[name, state, start, end, duration, nodes]: [&str; 6]| {
        format!(
            "{:width$}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {nodes}",
            printable(name)
        )
    };
    let titles = line(["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]);
    let rows = all.reservations.iter().map(|it| {
        let start = time::moment(Some(it.start_ms), "");
        let end = time::moment(Some(it.end_ms), "");
        let duration = time::padded(Millis(it.end_ms - it.start_ms));
        line([&it.name, scontrol::reservation_state(it, now), &start, &end, &duration, &it.nodes])
    });
    say((!args.has("noheader")).then_some(titles).into_iter().chain(rows))
}
