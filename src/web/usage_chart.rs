//! Usage over time, as stacked columns. It is drawn with boxes and not as a picture, so that its text stays
//! readable on a phone.

use std::collections::BTreeMap;

use itertools::Itertools;
use maud::{Markup, Render, html};

use super::period::Parts;
use crate::controller::dashboard::ChargedRuns;
use crate::model::printable;
use crate::report::thousands;
use crate::report::usage::{Grouping, NO_NAME};

/// This many have a colour of their own, and the rest share one. The style sheet has the colours.
const MAX_NAMED: usize = 7;
const TIME_LABELS: usize = 4;

pub struct Chart {
    /// The largest first.
    series: Vec<Series>,
    parts: Parts,
    unit: &'static str,
}

struct Series {
    name: String,
    /// For each part of the period.
    hours: Vec<f64>,
}

impl Series {
    fn total(&self) -> f64 {
        self.hours.iter().sum()
    }

    fn add(&mut self, hours: &[f64], weight: f64) {
        for (sum, more) in self.hours.iter_mut().zip(hours) {
            *sum += weight * more;
        }
    }
}

/// With as many decimals as it takes to show something.
fn figure(hours: f64) -> String {
    match hours {
        100.0.. => thousands(hours.round() as u64),
        0.1.. | 0.0 => ((hours * 100.0).round() / 100.0).to_string(),
        _ => ((hours * 1e4).round() / 1e4).to_string(),
    }
}

/// The least of some round numbers that is no less than `most`.
fn top_of_axis(most: f64) -> f64 {
    let power = 10f64.powf(most.log10().floor());
    [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0]
        .map(|step| step * power)
        .into_iter()
        .find(|&top| top >= most)
        .unwrap_or(10.0 * power)
}

impl Chart {
    /// A cluster that has no GPUs is charted by its cores.
    pub fn new(
        grouping: Grouping,
        charges: &[ChargedRuns],
        parts: Parts,
        counts_gpus: bool,
    ) -> Self {
        let empty = |name| Series { name, hours: vec![0.0; parts.edges.len() - 1] };
        let mut by_name = BTreeMap::new();
        for runs in charges {
            for part in grouping.parts_of(&runs.charge) {
                let name = part.name.unwrap_or(NO_NAME.into());
                let series = by_name.entry(name.clone()).or_insert_with(|| empty(name));
                series.add(&runs.hours, if counts_gpus { part.gpus } else { part.cores });
            }
        }
        let mut series = by_name.into_values().filter(|series| series.total() > 0.0).collect_vec();
        series.sort_by(|a, b| b.total().total_cmp(&a.total()));
        if series.len() > MAX_NAMED + 1 {
            let mut rest = empty(format!("{} others", series.len() - MAX_NAMED));
            for small in series.split_off(MAX_NAMED) {
                rest.add(&small.hours, 1.0);
            }
            series.push(rest);
        }
        Self { series, parts, unit: if counts_gpus { "GPU-hours" } else { "core-hours" } }
    }

    /// Reads as `1,204 GPU-hours`.
    pub fn total(&self) -> String {
        format!(
            "{} {}",
            figure(self.series.iter().map(Series::total).fold(0.0, |a, b| a + b)),
            self.unit
        )
    }
}

impl Render for Chart {
    fn render(&self) -> Markup {
        if self.series.is_empty() {
            return html! { p.soft { "Nothing was used then, so there is nothing to draw." } };
        }
        let parts = self.parts.edges.len() - 1;
        let height_of =
            |part: usize| self.series.iter().map(|series| series.hours[part]).sum::<f64>();
        let top = top_of_axis((0..parts).map(height_of).fold(0.0, f64::max));
        html! {
            p.soft { (self.unit) " in each " (self.parts.each) }
            div.chart role="img" aria-label="Usage over time. The tables below have the totals." {
                div.axis { @for share in [1.0, 0.5, 0.0] { span { (figure(share * top)) } } }
                div.columns { @for part in 0..parts {
                    div { @for (colour, series) in self.series.iter().enumerate().filter(|(_, it)| it.hours[part] > 0.0) {
                        i class={ "c" (colour) } style=(format!("height:{:.2}%", 100.0 * series.hours[part] / top))
                            title={ (self.parts.label(part)) ", " (printable(&series.name)) ": " (figure(series.hours[part])) " " (self.unit) } {}
                    } }
                } }
                div.times { @for part in (0..parts).step_by(parts.div_ceil(TIME_LABELS)) {
                    span style=(format!("left:{:.2}%", 100.0 * part as f64 / parts as f64)) { (self.parts.label(part)) }
                } }
            }
            div.legend { @for (colour, series) in self.series.iter().enumerate() {
                span { i class={ "c" (colour) } {} (printable(&series.name)) " " small { (figure(series.total())) } }
            } }
        }
    }
}
