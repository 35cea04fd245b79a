//! The metrics at `/metrics`.

use std::collections::BTreeSet;

use super::{assert_none_gone, released_programs, small_cluster};
use crate::harness::Programs;

/// Each metric's type, as in `# TYPE ttcc_jobs gauge`, and each series with its labels.
fn metrics(programs: Programs) -> BTreeSet<String> {
    let reply = small_cluster(programs).page("/metrics");
    let (_headers, body) = reply.split_once("\r\n\r\n").unwrap();
    let mut metrics = BTreeSet::new();
    for line in body.lines() {
        if line.starts_with("# TYPE ") {
            metrics.insert(line.to_owned());
        } else if !line.starts_with('#') {
            let (series, _value) = line.rsplit_once(' ').unwrap();
            metrics.extend(one_label_each(series));
        }
    }
    metrics
}

/// `a{b="1",c="2"}` gives `a`, `a{b="1"}` and `a{c="2"}`, so that a series may gain labels.
fn one_label_each(series: &str) -> Vec<String> {
    let Some((name, labels)) = series.trim_end_matches('}').split_once('{') else {
        return vec![series.to_owned()];
    };
    let labelled = labels.split(',').map(|label| format!("{name}{{{label}}}"));
    labelled.chain([name.to_owned()]).collect()
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_metric_is_gone() {
    assert_none_gone("metrics", &metrics(released_programs()), &metrics(Programs::current()));
}
