//! The paper's four figures.

use super::workload::LOADS;
use super::{COLUMNS, Results};
use crate::model::Invalid;
use crate::report::{Chart, Marks, svg};
use crate::stats::{Summary, mean};

pub fn draw(results: &Results) -> Result<[(&'static str, String); 4], Invalid> {
    let [utilization, utility, p95, p99] = COLUMNS;
    let by_load = |marks, y_label, of: fn(&Summary) -> f64| {
        let point = |policy: &str, load: f64| {
            let cells = results.scenarios.iter();
            let sizes: Vec<_> =
                cells.filter(|cell| cell.load == load && cell.summary.policy == policy).collect();
            mean(&sizes, |cell| of(&cell.summary))
        };
        let series = results.summary.iter().map(|row| &*row.summary.policy);
        let series =
            series.map(|name| (name.into(), LOADS.map(|load| point(name, load.offered)).into()));
        let loads = LOADS.iter().map(|load| load.offered.to_string());
        Chart::of_groups(marks, ["offered load", y_label], loads, series)
    };
    let points = results.summary.iter().map(|row| &row.summary);
    let trade_off = Chart::new(
        Marks::Points,
        ["P99 bounded slowdown (lower is better)", "mean utility"],
        points.map(|all| (all.policy.clone(), vec![(p99(all), utility(all))])),
    );
    let tails = [("P95 bounded slowdown", p95), ("P99 bounded slowdown", p99)];
    let tails = tails.map(|(label, of)| by_load(Marks::Bars, label, of));
    let utilization = by_load(Marks::Lines, "GPU utilization", utilization);
    let utility = by_load(Marks::Bars, "mean utility", utility);
    Ok([
        (
            "1-utilization.svg",
            svg("Utilization by load, over three cluster sizes", &[utilization])?,
        ),
        ("2-utility.svg", svg("Utility by policy and load", &[utility])?),
        ("3-slowdown.svg", svg("Slowdown tails by policy and load (lower is better)", &tails)?),
        (
            "4-trade-off.svg",
            svg("Utility against tail slowdown, over nine scenarios", &[trade_off])?,
        ),
    ])
}
