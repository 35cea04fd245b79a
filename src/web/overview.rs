//! The front page.

use std::collections::VecDeque;

use maud::{Markup, html};

use super::frame::{Frame, Tab};
use super::job_table::job_table;
use super::nodes::{node_tile, pool_tile};
use super::query::Query;
use super::timeline::timeline;
use crate::controller::dashboard::{
    ClusterTotals, Dashboard, Event, JOBS_SHOWN, NODES_SHOWN, NodeCounts, Overview, Selection,
    Stage,
};
use crate::model::{Millis, Time, printable};
use crate::report::job::{self as text, brief_moment, shortened};
use crate::report::thousands;
use crate::rpc::CallError;
use crate::rpc::proto::{Clock, Job};

pub async fn page(dashboard: &Dashboard, query: &Query) -> Result<String, CallError> {
    let selection = Selection {
        waiting: query.skipped("waiting"),
        running: query.skipped("running"),
        nodes: query.skipped("nodes"),
    };
    let Overview { clock, totals, nodes, pools, waiting, running, reservations, recent } =
        dashboard.overview(selection).await?;
    let now = Time(clock.now_ms);
    let all_nodes = totals.nodes.up + totals.nodes.drained + totals.nodes.down;
    let list = |name, stage, jobs: &[Job]| {
        html! {
            (job_table(name, stage, &jobs[..jobs.len().min(JOBS_SHOWN)], clock))
            (query.page_links(name, JOBS_SHOWN, jobs.len() > JOBS_SHOWN))
        }
    };
    let content = html! {
        (tiles(&totals, clock))
        section #nodes {
            h2 { "Nodes " a.aside href="usage" { "Who has used them" } }
            @if all_nodes == 0 {
                p.soft { "None has joined. " code { "ttctl token" } " prints the command for one." }
            }
            div.grid {
                @for row in &nodes { (node_tile(row)) }
                @for pool in &pools { (pool_tile(pool)) }
            }
            (query.page_links("nodes", NODES_SHOWN, all_nodes.saturating_sub(selection.nodes) > NODES_SHOWN))
        }
        (timeline(&nodes, now))
        section #waiting {
            h2 { "Waiting " small { "in the order that they are considered" } }
            (list("waiting", Stage::Waiting, &waiting))
        }
        section #running { h2 { "Running" } (list("running", Stage::Running, &running)) }
        div.pair {
            section #trades {
                h2 { "Moves and trades " small { "Each job ranks its new place at least as high, unless a reason is given." } }
                (events(&recent.trades, now))
            }
            section #preemptions { h2 { "Preemptions" } (events(&recent.preemptions, now)) }
        }
        section #reservations {
            h2 { "Advance reservations" }
            @if reservations.is_empty() { p.soft { "None." } }
            @for it in &reservations { p {
                b { (printable(&it.name)) } ": " (text::reserved_part(it))
                " of " (shortened(&it.nodes)) " for " (printable(&text::reserved_for(it))) ", from "
                (brief_moment(Time(it.start_ms), clock)) " for " (Millis(it.end_ms - it.start_ms))
            } }
        }
    };
    Ok(Frame::new(Tab::Cluster, "ttcc").around(content))
}

fn events(events: &VecDeque<Event>, now: Time) -> Markup {
    html! {
        @if events.is_empty() { p.soft { "None since the controller started." } }
        @for event in events { p { small { (now - event.at) " ago " } (event.words) } }
    }
}

fn tiles(totals: &ClusterTotals, clock: Clock) -> Markup {
    let ClusterTotals { size, used, nodes: NodeCounts { up, drained, down }, .. } = totals;
    let whole = |thousandths: u64| thousands(thousandths.div_ceil(1000));
    html! { div.tiles {
        section { b #running-count { (thousands(totals.running)) } "running" }
        section { b #waiting-count { (thousands(totals.waiting)) } "waiting" }
        section { b { (whole(used.gpus.0)) small { " / " (whole(size.gpus.0)) } } "GPUs in use" }
        section { b { (whole(used.cores.0)) small { " / " (whole(size.cores.0)) } } "cores in use" }
        section {
            b { (thousands(*up as u64)) small { " / " (thousands((up + drained + down) as u64)) } }
            "nodes take work"
        }
        section {
            b { (brief_moment(Time(clock.now_ms), clock)) }
            @if clock.is_virtual { "on a virtual clock" } @else { "at the controller" }
        }
    } }
}
