//! The front page.

use maud::{Markup, html};

use super::timeline::timeline;
use super::{frame, job_link, parameter};
use crate::controller::Forecaster;
use crate::controller::overview::{
    ClusterTotals, Jobs, NODES_SHOWN, NodeCounts, NodeRow, Overview, PoolRow, Selection,
};
use crate::model::{Cores, Gpus, Memory, Millis, Time, printable};
use crate::report::job::{self as text, brief_moment, shortened};
use crate::report::thousands;
use crate::rpc::CallError;
use crate::rpc::proto::{Amount, Clock, Job};

pub async fn page(forecaster: &Forecaster, query: &str) -> Result<String, CallError> {
    let number = |name| parameter(query, name).and_then(|text| text.parse().ok()).unwrap_or(0);
    let text = parameter(query, "find").unwrap_or_default().trim().into();
    let selection = Selection {
        text,
        first_waiting: number("waiting"),
        first_running: number("running"),
        first_node: number("nodes") as usize,
    };
    let Overview { clock, totals, nodes, pools, waiting, running, reservations, trades } =
        forecaster.overview(selection.clone()).await?;
    let now = Time(clock.now_ms);
    let all_nodes = totals.nodes.up + totals.nodes.drained + totals.nodes.down;
    let pages = |name, first, next| page_links(query, name, first, next);
    let list =
        |id, title, first, Jobs { jobs, next }: &Jobs, table: fn(&[Job], Clock) -> Markup| {
            html! { section id=(id) {
                h2 { (title) }
                @if jobs.is_empty() {
                    p.soft { "None" @if !selection.text.is_empty() { " of that user or name" } "." }
                } @else {
                    div.scroll { (table(jobs, clock)) }
                }
                (pages(id, first, next.map(|next| next.0)))
            } }
        };
    let next_node =
        Some(selection.first_node.saturating_add(NODES_SHOWN)).filter(|&next| next < all_nodes);
    let content = html! {
        (tiles(&totals, clock))
        section #nodes {
            h2 { "Nodes" }
            @if all_nodes == 0 {
                p.soft { "None has joined. " code { "ttctl token" } " prints the command for one." }
            }
            div.grid {
                @for row in &nodes { (node(row)) }
                @for PoolRow { name, size, used } in &pools { div.node {
                    h3 { (name) small { "pool" } }
                    (gauge("memory", Amount { total: size.0, free: size.0.saturating_sub(used.0) }, Memory))
                } }
            }
            (pages("nodes", selection.first_node as u64, next_node.map(|next| next as u64)))
        }
        (timeline(&nodes, now))
        (list("waiting", "Waiting", selection.first_waiting, &waiting, waiting_table))
        (list("running", "Running", selection.first_running, &running, running_table))
        div.pair {
            section #trades {
                h2 { "Recent trades" }
                @if trades.is_empty() { p.soft { "None since the controller started." } }
                @for (at, trade) in &trades { p { small { (now - *at) " ago " } (crate::explain::trade(trade)) } }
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
        }
    };
    Ok(frame("ttcc", &selection.text, content))
}

/// The links to the first and next pages of one list. Each sets the parameter `name`, and keeps the
/// rest of the `query`.
fn page_links(query: &str, name: &str, first: u64, next: Option<u64>) -> Markup {
    let link = |to: u64| {
        let others = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key != name);
        let mut changed = form_urlencoded::Serializer::new(String::new());
        changed.extend_pairs(others).append_pair(name, &to.to_string());
        format!("?{}", changed.finish())
    };
    html! {
        @if first > 0 || next.is_some() {
            nav {
                @if first > 0 { a href=(link(0)) { "First" } }
                @if let Some(next) = next { a href=(link(next)) { "Next" } }
            }
        }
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

/// The style that fills a bar in proportion to what is used.
fn filled(used: u64, total: u64) -> String {
    format!("--used:{:.0}%", 100.0 * used as f64 / total.max(1) as f64)
}

fn gauge<T: std::fmt::Display>(
    label: &str,
    Amount { total, free }: Amount,
    unit: fn(u64) -> T,
) -> Markup {
    let used = total.saturating_sub(free);
    html! { div.gauge {
        span { (label) }
        span.bar style=(filled(used, total)) {}
        span { (unit(used)) "/" (unit(total)) }
    } }
}

fn node(NodeRow { node, cards, .. }: &NodeRow) -> Markup {
    let state = node.state().as_str_name().trim_start_matches("NODE_STATE_");
    html! { div.node {
        h3 { (node.name) small class=(state) { (state) } }
        @for (kind, amount) in &node.gpu_thousandths { div.gauge {
            span { (kind) }
            span.cards {
                @for (_, used) in cards.iter().filter(|card| card.0 == *kind) {
                    span.card style=(filled((*used).into(), Gpus::ONE.0)) {}
                }
            }
            span { (Gpus(amount.total - amount.free)) "/" (Gpus(amount.total)) }
        } }
        (gauge("cores", node.millicores.unwrap_or_default(), Cores))
        (gauge("memory", node.memory_mib.unwrap_or_default(), Memory))
        @for (name, &amount) in &node.devices { (gauge(name, amount, u64::from)) }
        @if let Some((pool, amount)) = node.pool.as_ref().zip(node.pool_memory_mib) {
            (gauge(&printable(pool), amount, Memory))
        }
        @if let Some(reason) = &node.reason { p { small { (printable(reason)) } } }
        // The reason for a card in use outside ttcc names a command, which no page may show.
        @for (index, card) in (0..).zip(&node.cards) {
            @if node.foreign_gpus.contains(&index) {
                p { small { "GPU " (index) " is in use outside ttcc" } }
            } @else if let Some(reason) = &card.withheld {
                p { small { "GPU " (index) " " (printable(reason)) } }
            }
        }
    } }
}

/// The cells that begin a job's row in both tables.
fn who(job: &Job) -> Markup {
    html! {
        td {
            a href=(job_link(&job.id)) {
                (job.id)
                @if let Some(array) = &job.array { "_[" (shortened(&array.pending)) "]" }
            }
        }
        td.name { (printable(&job.name)) }
        td.wide { (printable(&job.user)) }
        td.wide { (text::gpus(job)) }
        td.wide { (job.attempt_limit_ms.or(job.time_limit_ms).map_or("none".into(), |limit| Millis(limit).to_string())) }
    }
}

fn headings(more: [&str; 2]) -> Markup {
    html! { tr {
        th { "Job" }
        th { "Name" }
        th.wide { "User" }
        th.wide { "GPUs" }
        th.wide { "Limit" }
        @for title in more { th { (title) } }
    } }
}

fn waiting_table(jobs: &[Job], clock: Clock) -> Markup {
    html! { table { (headings(["Start", "Reason"])) @for job in jobs {
        tr {
            (who(job))
            td { (text::expected_start(job, clock).unwrap_or_default()) }
            td.reason { (printable(job.reason())) }
        }
    } } }
}

fn running_table(jobs: &[Job], clock: Clock) -> Markup {
    html! { table { (headings(["Ran for", "Nodes"])) @for job in jobs {
        tr {
            (who(job))
            td { (text::ran(job, clock).unwrap_or_default()) }
            td { (shortened(&text::nodes(job))) }
        }
    } } }
}
