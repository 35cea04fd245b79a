//! `--experiment ttcc`.

use serde_json::Value;

use crate::harness::{Lab, TTCCD, run};

const FILES: [&str; 7] = [
    "table.csv",
    "scenarios.csv",
    "ablation.csv",
    "1-utilization.svg",
    "2-utility.svg",
    "3-slowdown.svg",
    "4-trade-off.svg",
];

fn columns(row: &Value) -> [f64; 4] {
    ["utilization", "mean_utility", "bsld_p95", "bsld_p99"].map(|key| row[key].as_f64().unwrap())
}

#[test]
fn the_table_and_figures_are_the_same_on_any_number_of_cores() {
    let [one, three] = ["1", "3"].map(|threads| {
        let lab = Lab::empty();
        let options = "--virtual-clock --experiment ttcc --seeds 4 --out results".split(' ');
        let table = run(lab.command(TTCCD).env("RAYON_NUM_THREADS", threads).args(options)).ok();
        let rows =
            ["table", "scenarios", "ablation"].map(|n| lab.rows(&format!("results/{n}.csv")));
        assert_eq!(rows.each_ref().map(Vec::len), [7, 9 * 7, 2 * 3]);
        assert_eq!(rows[0][5]["published_mean_utility"], "1.283");

        let [cycles, chains, moves] = ["cycles", "chains", "moves"]
            .map(|key| rows[2].iter().map(|row| row[key] != "0").collect::<Vec<_>>());
        assert_eq!(moves, [false, false, true, false, false, true]);
        assert!(![cycles[0], chains[0], cycles[3], chains[3]].contains(&true), "no trading trades");
        (table, FILES.map(|name| lab.read(&format!("results/{name}"))))
    });
    assert!(one.1[3..].iter().all(|svg| svg.starts_with("<svg") && svg.contains("qos-preempt")));
    assert_eq!(one, three);
}

#[test]
fn an_experiment_refuses_what_it_cannot_use() {
    let lab = Lab::empty();
    lab.write("file", "");
    lab.replay(&["--experiment", "ttcc", "--out", "file/dir"]).fails(1, &["file/dir", "--out"]);
    lab.replay(&["--experiment", "ttcc", "--seeds", "0"]).fails(2, &["--seeds"]);
    lab.replay(&["--experiment", "ttcc", "--trace", "file"]).fails(2, &["--trace"]);
    lab.replay(&["--trace", "file", "--seeds", "5"]).fails(2, &["--seeds"]);
    lab.replay(&[]).fails(2, &["--trace", "--experiment"]);
}

#[test]
#[ignore = "takes minutes"]
fn at_a_thousand_seeds_the_papers_rows_hold_and_ttcc_beats_them() {
    let policies = "fcfs,easy,conservative,qos-preempt,qos-share,ttcc-paper,ttcc";
    let results =
        Lab::empty().replay(&["--experiment", "ttcc", "--policy", policies, "--json"]).json();
    let (ttcc, papers) = results["summary"].as_array().unwrap().split_last().unwrap();
    assert_eq!((papers.len(), &results["seeds"]), (6, &1000.into()));
    for row in papers {
        let (ours, theirs) = (columns(row), columns(&row["published"]));
        let tails = if row["policy"] == "conservative" { 0.2 } else { 0.1 };
        let allowed = [0.01, 0.02, tails * theirs[2], tails * theirs[3]];
        assert!((0..4).all(|at| (ours[at] - theirs[at]).abs() <= allowed[at]), "{row}");
    }
    let [utilization, utility, p95, p99] = columns(ttcc);
    assert!(utilization >= 0.755 && utility >= 1.64 && p95 <= 5.0 && p99 <= 9.0, "{ttcc}");
    assert!(ttcc["estimates"] == "limit" && ttcc["moves"] == 0 && ttcc["preemptions"] == 0);
}
