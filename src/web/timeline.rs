//! What runs and what is to run on each node, against time.

use maud::{Markup, html};

use super::frame::job_link;
use crate::controller::dashboard::{Bar, BarKind, NodeRow};
use crate::model::{Millis, Time};
use crate::report::html::span;

const MAX_LANES: usize = 6;
const LANE_PIXELS: usize = 19;
/// How far ahead the timeline may look, in minutes. It takes the shortest that shows everything.
const HORIZONS: [i64; 9] = [4, 20, 60, 120, 240, 480, 1440, 2880, 8 * 1440];

/// Gives each bar the first lane in which it fits. Also returns how many found none.
fn lanes(bars: &[Bar]) -> (Vec<(usize, &Bar)>, usize) {
    let mut ends = [Time::MIN; MAX_LANES];
    let mut placed = Vec::new();
    for bar in bars {
        if let Some(lane) = ends.iter().position(|&end| end <= bar.from) {
            ends[lane] = bar.until.unwrap_or(Time::MAX);
            placed.push((lane, bar));
        }
    }
    let left_out = bars.len() - placed.len();
    (placed, left_out)
}

pub fn timeline(nodes: &[NodeRow], now: Time) -> Markup {
    let bars = || nodes.iter().flat_map(|node| &node.bars);
    let booked =
        nodes.iter().flat_map(|node| &node.reservations).map(|reservation| reservation.until).min();
    let last = bars()
        .filter(|bar| bar.kind != BarKind::Expected)
        .filter_map(|bar| bar.until)
        .chain(booked)
        .max();
    let horizon = HORIZONS
        .map(Millis::minutes)
        .into_iter()
        .find(|&horizon| Some(now + horizon) >= last)
        .unwrap_or(Millis::minutes(HORIZONS[HORIZONS.len() - 1]));
    // A time's position across the track, from 0 to 1. The first eighth shows the past.
    let share = |time: Time| 0.125 + 0.875 * (time.0 as f64 - now.0 as f64) / horizon.0 as f64;
    let class = |kind| match kind {
        BarKind::Running => "running",
        BarKind::Reserved => "reserved",
        BarKind::Expected => "expected",
    };
    html! { section #timeline {
        h2 {
            "Timeline " span.key.running { "running" } " " span.key.reserved { "reservation" } " "
            span.key.expected { "expected" } " " span.key.booked { "reserved ahead" }
        }
        @if bars().next().is_none() && booked.is_none() {
            p.soft { "Nothing runs or is planned on these nodes." }
        } @else {
            div.row { span {} div.track.soft { @for quarter in 0..4 {
                @let ahead = horizon.scaled(f64::from(quarter) / 4.0);
                span style=(span(share(now + ahead), 1.0)) {
                    @if quarter == 0 { "now" } @else { "+" (ahead) }
                }
            } } }
            @for NodeRow { node, bars, reservations, .. } in nodes {
                @let (placed, left_out) = lanes(bars);
                @let depth = placed.iter().map(|(lane, _)| lane + 1).max().unwrap_or(0) + usize::from(!reservations.is_empty());
                div.row {
                    span { (node.name) @if left_out > 0 { br; small { "and more" } } }
                    div.track style={ "height:" (depth * LANE_PIXELS + 4) "px" } {
                        @for reservation in reservations {
                            div.booked style=(span(share(reservation.from), share(reservation.until))) {
                                (reservation.name) " for " (reservation.account().map_or("maintenance", |account| account.as_str()))
                            }
                        }
                        @for (lane, bar) in placed.into_iter().filter(|(_, bar)| bar.from < now + horizon) {
                            a class=(class(bar.kind)) href=(job_link(bar.job)) title={ (bar.job) " " (bar.name) ", of " (bar.user) }
                                style={ (span(share(bar.from), bar.until.map_or(1.0, share))) ";top:" (2 + lane * LANE_PIXELS) "px" } {
                                (bar.job) " " (bar.name)
                            }
                        }
                        div.now style=(span(share(now), share(now))) {}
                    }
                }
            }
        }
    } }
}
