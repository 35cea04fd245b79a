//! `ttctl slowdown`: what a model comes to, beside the measurements that it was fitted to.

use serde_json::json;

use crate::model::{Invalid, Settings, Slowdown, invalid};
use crate::report::{Table, print, print_json};

pub fn show(text: &str, as_json: bool) -> Result<(), Invalid> {
    let model: Slowdown = text.parse()?;
    if model == Slowdown::Mix {
        return Err(invalid!("mix draws a number for each job: `ttctl show ID` gives a job's own"));
    }
    let only_built_in = |why| invalid!("{why}; for one of the cluster file's, give its value");
    let curve =
        Settings::default().curve(Some(&model), 0).map_err(only_built_in)?.unwrap_or_default();
    let measured = Slowdown::measurements(text)?.unwrap_or_default();
    let mut shares: Vec<_> = (0..=10).map(|tenths| f64::from(tenths) / 10.0).collect();
    shares.extend(measured.iter().map(|point| point.0));
    shares.sort_by(|a, b| b.total_cmp(a));
    shares.dedup();

    let lowest = measured.iter().map(|point| point.0).reduce(f64::min).unwrap_or(0.0);
    let mut table = Table::new(["LOCAL SHARE", "SLOWDOWN", "MEASURED"]).numbers_from(0);
    let mut points = Vec::new();
    for share in shares {
        let seen: Vec<_> =
            measured.iter().filter(|point| point.0 == share).map(|point| point.1).collect();
        let seen = (!seen.is_empty()).then(|| seen.iter().sum::<f64>() / seen.len() as f64);
        let slowdown = 1.0 + curve.excess(1.0 - share);
        let extrapolated = share < lowest;
        let unseen = if extrapolated { "extrapolated" } else { "-" };
        let note = seen.map_or(unseen.into(), |seen| format!("{seen:.3}"));
        table.row([share.to_string(), format!("{slowdown:.3}"), note]);
        points.push(json!({
            "local_share": share, "slowdown": slowdown, "measured": seen, "extrapolated": extrapolated
        }));
    }
    if as_json {
        print_json(&json!({ "model": curve.to_string(), "points": points }))
    } else {
        print(format_args!("{table}\nFor --slowdown or the cluster file: {curve}\n"))
    }
}
