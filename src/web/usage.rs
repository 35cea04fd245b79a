//! Who used the cluster over a period, beside their shares and budgets.

use clap::ValueEnum;
use maud::html;

use super::frame::{Frame, Tab, coverage_note};
use super::period::{Period, date_inputs, preset_links};
use super::query::Query;
use super::usage_chart::Chart;
use crate::controller::dashboard::{ChargedRuns, Dashboard};
use crate::model::{Invalid, Time, invalid, quoted};
use crate::report::html::numbers;
use crate::report::usage::{Grouping, UsageReport, UsageRow, table, write_csv};
use crate::report::{counted, shares};
use crate::rpc::CallError;

const USUAL_PERIOD: &str = "30d";
/// A table has no more rows than this. Its CSV has them all.
const MAX_ROWS: usize = 100;
const GROUPINGS: [(Grouping, &str, &str); 3] = [
    (Grouping::User, "user", "By user"),
    (Grouping::Account, "account", "By account"),
    (Grouping::GpuType, "gpu-type", "By GPU type"),
];

pub struct Download {
    pub file_name: String,
    pub csv: Vec<u8>,
}

/// What a page or a download is to cover.
struct Choice {
    now: Time,
    period: Period,
    grouping: Grouping,
}

impl Choice {
    fn read(query: &Query, now: Time) -> Result<Self, Invalid> {
        let grouping = match query.get("by") {
            "" => Grouping::User,
            key => Grouping::from_str(key, true).map_err(|_| {
                invalid!("usage cannot be by {}: use user, account or gpu-type", quoted(key))
            })?,
        };
        let period = Period::read(query, USUAL_PERIOD, now)?;
        Ok(Self { now, period: period.ok_or_else(|| invalid!("choose a period"))?, grouping })
    }
}

fn rows(grouping: Grouping, charges: &[ChargedRuns]) -> Vec<UsageRow> {
    let mut report = UsageReport::new(grouping);
    for runs in charges {
        report.add(&runs.charge, runs.sums);
    }
    report.heaviest_first()
}

pub async fn page(dashboard: &Dashboard, query: &Query) -> Result<String, CallError> {
    let mut all_shares = dashboard.shares().await?;
    let now = Time(all_shares.clock.unwrap_or_default().now_ms);
    let Choice { now, period, grouping } = Choice::read(query, now)?;
    let parts = period.parts();
    let usage = dashboard.usage(parts.edges.clone(), now).await?;
    let chart = Chart::new(grouping, &usage.charges, parts, all_shares.counts_gpus);
    let more_shares = all_shares.shares.split_off(MAX_ROWS.min(all_shares.shares.len())).len();
    let content = html! {
        section #filters {
            (preset_links(query, USUAL_PERIOD))
            form.filters action="usage" {
                input type="hidden" name="by" value=(query.get("by"));
                (date_inputs(Some(&period)))
                button { "Show" }
            }
        }
        section #chart {
            h2 { (chart.total()) " " (period.in_words()) }
            (coverage_note(usage.coverage))
            nav.choices aria-label="Colours" { @for (each, key, title) in GROUPINGS {
                a href=(query.with(&[("by", key)])) aria-current=[(each == grouping).then_some("true")] { (title) }
            } }
            (chart)
        }
        div #tables {
            @for (each, key, title) in GROUPINGS {
                @let rows = rows(each, &usage.charges);
                section id={ "by-" (key) } {
                    h2 { (title) " " a.aside href={ "usage.csv" (query.with(&[("by", key)])) } download { "Download CSV" } }
                    @if rows.is_empty() { p.soft { "No job ran then." } } @else { (numbers(&table(each, &rows[..rows.len().min(MAX_ROWS)]), 1)) }
                    @if rows.len() > MAX_ROWS { p.soft { "The CSV has " (counted((rows.len() - MAX_ROWS) as u64, "more row")) "." } }
                }
            }
            section #shares {
                h2 { "Shares and budgets " small { "as they stand now" } }
                @if all_shares.shares.is_empty() {
                    p.soft { "Nobody has used the cluster yet." }
                } @else {
                    (numbers(&shares::table(&all_shares), 2))
                    p.soft { (shares::note(&all_shares)) }
                }
                @if more_shares > 0 { p.soft { code { "ttctl share" } " has " (counted(more_shares as u64, "more row")) "." } }
            }
        }
    };
    Ok(Frame::new(Tab::Usage, "Usage · ttcc").around(content))
}

/// It has the columns of `ttctl usage --csv`. A file cannot say that it is incomplete, so this waits for all of history.
pub async fn csv(dashboard: &Dashboard, query: &Query) -> Result<Download, CallError> {
    dashboard.history_read().await?;
    let Choice { now, period, grouping } =
        Choice::read(query, Time(dashboard.clock().await?.now_ms))?;
    let usage = dashboard.usage(vec![period.times.start, period.times.end], now).await?;
    let mut csv = Vec::new();
    write_csv(grouping, rows(grouping, &usage.charges), &mut csv)
        .map_err(|why| CallError::aborted(format!("cannot write CSV: {why}")))?;
    let file_name = format!("usage-by-{}-{}-{}.csv", grouping.name(), period.first, period.last);
    Ok(Download { file_name, csv })
}
