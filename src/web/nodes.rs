//! A tile for each node and pool.

use itertools::Itertools;
use maud::{Markup, html};

use super::frame::{job_link, with_code};
use crate::controller::dashboard::{Card, Holder, NodeRow, PoolRow};
use crate::model::{Cores, Gpus, Memory, Millis, format_ranges, printable};
use crate::report::efficiency::percent;
use crate::rpc::proto::{Amount, CardActivity};

/// A card that has done nothing for this long is called idle. A shorter pause is part of most jobs' work.
const IDLE_AFTER: Millis = Millis::secs(10);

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

pub fn pool_tile(PoolRow { name, size, used }: &PoolRow) -> Markup {
    html! { div.node {
        h3 { (name) small { "pool" } }
        (gauge("memory", Amount { total: size.0, free: size.0.saturating_sub(used.0) }, Memory))
    } }
}

pub fn node_tile(NodeRow { node, cards, holders, .. }: &NodeRow) -> Markup {
    let state = node.state().as_str_name().trim_start_matches("NODE_STATE_");
    html! { div.node {
        h3 { (node.name) small class=(state) { (state) } }
        @for (kind, amount) in &node.gpu_thousandths { div.gauge {
            span { (kind) }
            span.cards {
                @for (index, card) in (0..).zip(cards).filter(|(_, card)| *card.gpu_type == **kind) {
                    (card_mark(index, card, holders))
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
        @for holder in holders { (holder_line(holder)) }
        @if let Some(reason) = &node.reason { p { small { (with_code(&printable(reason))) } } }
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

fn idle_time(activity: &Option<CardActivity>) -> Option<Millis> {
    activity.map(|activity| Millis(activity.idle_ms)).filter(|&time| time >= IDLE_AFTER)
}

fn card_mark(index: u16, card: &Card, holders: &[Holder]) -> Markup {
    let holding = holders.iter().filter(|holder| holder.cards.iter().any(|(own, _)| *own == index));
    let who = holding.map(|holder| format!("job {} of {}", holder.job, holder.user)).join(", ");
    let mut samples = holders.iter().flat_map(|holder| &holder.cards);
    let is_idle = samples.any(|(own, activity)| *own == index && idle_time(activity).is_some());
    html! {
        span.card.idle[is_idle] style=(filled(card.leased.0, Gpus::ONE.0))
            title={ "GPU " (index) ": " @if who.is_empty() { "not leased" } @else { (who) } } {}
    }
}

fn indices(cards: &[(u16, Option<CardActivity>)]) -> String {
    format_ranges(&cards.iter().map(|&(index, _)| u32::from(index)).collect())
}

/// Reads as `GPU 0-3: job 7 of ann, 97% busy, GPU 3 idle for 20m`.
fn holder_line(Holder { job, user, cards }: &Holder) -> Markup {
    let (idle, working): (Vec<_>, Vec<_>) =
        cards.iter().copied().partition(|(_, activity)| idle_time(activity).is_some());
    let loads = working.iter().filter_map(|(_, activity)| activity.as_ref()?.load).collect_vec();
    let idle_for = idle.iter().filter_map(|(_, activity)| idle_time(activity)).min();
    html! { p.holder {
        "GPU " (indices(cards)) ": "
        a href=(job_link(job)) { "job " (job) } " of " (user)
        @if !loads.is_empty() { ", " (percent(loads.iter().sum::<f64>() / loads.len() as f64)) " busy" }
        @if let Some(time) = idle_for {
            ", " span.idle {
                @if !working.is_empty() { "GPU " (indices(&idle)) " " }
                "idle for " (time)
            }
        }
    } }
}
