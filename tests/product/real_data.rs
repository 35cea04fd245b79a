//! Public traces, against schedules and figures from other simulators. `docs/testing.md` says what
//! the directory `$TTCC_DATA` holds.

use std::collections::BTreeMap;
use std::fs::File;

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::harness::{Lab, read_rows};

fn data(name: &str) -> String {
    let dir = std::env::var("TTCC_DATA").expect("set TTCC_DATA to the directory of real traces");
    let dir = std::fs::canonicalize(&dir).unwrap_or_else(|why| panic!("TTCC_DATA={dir}: {why}"));
    dir.join(name).to_str().unwrap().into()
}

fn number(row: &BTreeMap<String, String>, column: &str) -> f64 {
    row[column].parse().unwrap()
}

fn metric(summary: &Value, key: &str) -> f64 {
    summary[key].as_f64().unwrap()
}

#[track_caller]
fn assert_within(measured: f64, expected: f64, fraction: f64) {
    assert!((measured / expected - 1.0).abs() <= fraction, "{measured} is not near {expected}");
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn kth_matches_the_reference_waits_and_ttcc_beats_easy() {
    let (lab, trace) = (Lab::empty(), data("swf/KTH-SP2.swf.gz"));
    let policies = "fcfs,easy,conservative,ttcc";
    let all =
        lab.replay(&["--trace", &trace, "--policy", policies, "--jobs-out", "j.csv", "--json"]);
    let all = all.json();
    let reference =
        read_rows(GzDecoder::new(File::open(data("swf/KTH-SP2-waits.csv.gz")).unwrap()));

    let fcfs = lab.rows("j.fcfs.csv");
    assert_eq!((fcfs.len(), reference.len()), (28_481, 28_481));
    for (ours, theirs) in fcfs.iter().zip(&reference) {
        let wait = number(ours, "start") - number(ours, "submit");
        assert_eq!((&ours["job_id"], wait), (&theirs["job_id"], number(theirs, "fcfs")));
    }
    let mean = |policy| reference.iter().map(|row| number(row, policy)).sum::<f64>() / 28_481.0;
    assert_within(metric(&all[1], "mean_wait"), mean("easy"), 0.005);
    assert_within(metric(&all[2], "mean_wait"), mean("conservative"), 0.05);
    for key in ["mean_wait", "bsld_p99"] {
        assert!(metric(&all[3], key) < metric(&all[1], key), "{key}");
    }
    assert!(
        metric(&all[3], "mean_wait") <= 5100.0 && metric(&all[3], "max_wait") <= 85.0 * 3600.0,
        "{}",
        all[3]
    );
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn azure_gets_bedes_cluster_and_waits() {
    let trace = data("azure/azure17-derived.csv.gz");
    let ran = Lab::empty().replay(&["--trace", &trace, "--policy", "ttcc,fcfs,sjf", "--json"]);
    assert!(ran.err.contains("332 machines") && ran.err.contains("450 GiB"), "{}", ran.err);
    let all = ran.json();
    assert_eq!((&all[0]["jobs"], &all[0]["rejected"]), (&669_435.into(), &0.into()));
    assert_within(metric(&all[1], "mean_wait"), 1216.6, 0.01);
    assert_within(metric(&all[2], "mean_wait"), 413.6, 0.01);
}

fn azure(options: &str) -> Value {
    let trace = data("azure/azure17-derived.csv.gz");
    let options: Vec<_> =
        ["--trace", &trace, "--json"].into_iter().chain(options.split(' ')).collect();
    Lab::empty().replay(&options).json()
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn azure_with_pools_matches_the_reference_waits() {
    for (slowdown, wait) in [(1.0, 604.4), (1.1, 3336.8)] {
        let one_pool =
            azure(&format!("--policy fcfs --pod-size 332 --local-share 0 --slowdown {slowdown}"));
        assert_within(metric(&one_pool, "mean_wait"), wait, 0.001);
    }
    let pods = azure(
        "--policy fcfs,sjf --pod-size 16 --local-share 0.85 --slowdown 1.5 --placement local-first",
    );
    assert_within(metric(&pods[0], "mean_wait"), 2571.3, 0.001);
    assert_within(metric(&pods[1], "mean_wait"), 725.5, 0.001);
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn on_azure_ttcc_with_pools_beats_bedes_schedulers_and_itself_without() {
    let all =
        azure("--policy ttcc,epvm-far,tetris-far --pod-size 16 --local-share 0.85 --slowdown mix");
    let rivals = [&all[1], &all[2], &azure("--policy ttcc")].map(|run| metric(run, "mean_delay"));
    let ours = metric(&all[0], "mean_delay");
    assert!(
        ours <= 150.0 && rivals.iter().all(|&theirs| ours < theirs),
        "{ours} against {rivals:?}"
    );
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn alibaba_replays_the_pods_that_ran_and_ttcc_keeps_up_with_easy() {
    let (trace, config) =
        (data("alibaba/openb_pod_list_default.csv"), data("alibaba/contended.toml"));
    let options = ["--trace", &trace, "--config", &config, "--policy", "ttcc,easy", "--json"];
    let ran = Lab::empty().replay(&options);
    assert!(ran.err.contains("897 rows"), "{}", ran.err);
    let all = ran.json();
    assert_eq!((&all[0]["jobs"], &all[0]["skipped"]), (&7255.into(), &897.into()));
    for key in ["mean_wait", "bsld_p99"] {
        assert!(metric(&all[0], key) <= 1.05 * metric(&all[1], key), "{key}");
    }
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn every_row_of_a_real_sacct_dump_and_of_the_nasa_log_is_accounted_for() {
    let dump = std::fs::read_to_string(data("sacct/slurm-22.05.psv")).unwrap();
    let steps = dump.lines().filter(|line| line.split('|').next().unwrap().contains('.')).count();
    let sacct = Lab::empty().replay(&["--trace", &data("sacct/slurm-22.05.psv"), "--json"]).json();
    assert_eq!(
        (&sacct["skipped_by_reason"]["a step of a job"], &sacct["rejected"]),
        (&steps.into(), &0.into())
    );
    assert_eq!(metric(&sacct, "jobs") + metric(&sacct, "skipped"), 173.0);
    assert_eq!(sacct["recorded"]["jobs"], sacct["jobs"]);

    let nasa = Lab::empty()
        .replay(&["--trace", &data("swf/NASA-iPSC-1993-3.1-cln.swf.gz"), "--json"])
        .json();
    assert_eq!(
        (&nasa["jobs"], &nasa["skipped"], &nasa["rejected"]),
        (&18_239.into(), &0.into(), &0.into())
    );
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn alibabas_own_nodes_never_queue_and_a_list_without_times_is_told_so() {
    let (lab, pods) = (Lab::empty(), data("alibaba/openb_pod_list_default.csv"));
    let ran = lab.replay(&[
        "--trace",
        &pods,
        "--config",
        &data("alibaba/openb_node_list_all_node.csv"),
        "--json",
    ]);
    assert!(ran.err.contains("1523 nodes"), "{}", ran.err);
    assert_eq!(ran.json()["max_wait"], 0.0);
    lab.replay(&["--trace", &data("alibaba/openb_pod_list_multigpu50.csv")])
        .fails(1, &["has no times"]);
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn the_lyapunov_experiment_runs_on_alibabas_pods() {
    let (trace, config) =
        (data("alibaba/openb_pod_list_default.csv"), data("alibaba/contended.toml"));
    let results = Lab::empty()
        .replay(&["--experiment", "lyapunov", "--trace", &trace, "--config", &config, "--json"])
        .json();
    let rows = results["summary"].as_array().unwrap();
    assert!(
        rows.len() == 6
            && rows.iter().all(|row| row["jobs"] == 7255 && metric(row, "mean_wait") > 0.0)
    );
    assert!(
        results["claims"].as_array().unwrap().iter().all(|claim| claim["verdict"] != "untested")
    );
    assert_eq!((&results["synthetic"], &results["seeds"]), (&false.into(), &10.into()));
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn azures_raw_table_is_read() {
    let summary =
        Lab::empty().replay(&["--trace", &data("azure/vmtable-10-rows.csv.gz"), "--json"]);
    let summary = summary.json();
    assert!(metric(&summary, "jobs") > 0.0);
    assert_eq!(metric(&summary, "jobs") + metric(&summary, "skipped"), 10.0);
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn the_ttcc_papers_policies_match_the_authors_simulator_job_by_job() {
    let workloads = [
        "small-light",
        "small-medium",
        "small-heavy",
        "medium-medium",
        "medium-heavy",
        "large-medium",
    ];
    for workload in workloads {
        let file = |name| data(&format!("ttcc-paper/{workload}/{name}"));
        let [schedules, metrics] =
            ["schedules.csv", "metrics.csv"].map(|name| read_rows(File::open(file(name)).unwrap()));
        let config = data(&format!("ttcc-paper/{}.toml", workload.split('-').next().unwrap()));
        for policy in ["fcfs", "qos-preempt", "qos-share", "ttcc-paper"] {
            let (lab, trace) = (Lab::empty(), file("trace.csv"));
            let inputs = ["--trace", &trace, "--config", &config, "--policy", policy];
            let rest = ["--estimates", "exact", "--jobs-out", "j.csv", "--json"];
            let summary = lab.replay(&[&inputs[..], &rest].concat()).json();

            let times = |row: &BTreeMap<String, String>| {
                [&row["job_id"], &row["start"], &row["finish"]].map(String::clone)
            };
            let ours = lab.rows("j.csv").into_iter().map(|row| {
                let edge = row["gpus"].split('+').find_map(|part| part.strip_prefix("edge:"));
                (times(&row), edge.unwrap_or("0").to_owned())
            });
            let theirs = schedules.iter().filter(|row| row["policy"] == policy);
            let theirs: Vec<_> = theirs.map(|row| (times(row), row["edge_gpus"].clone())).collect();
            assert_eq!(ours.len(), theirs.len());
            ours.zip(theirs).for_each(|(a, b)| assert_eq!(a, b, "{workload} under {policy}"));

            let expected = metrics.iter().find(|row| row["policy"] == policy).unwrap();
            for key in ["utilization", "mean_utility", "bsld_p95", "bsld_p99"] {
                assert_within(metric(&summary, key), number(expected, key), 1e-4);
            }
        }
    }
}

/// The rows of `--experiment mixed-gpus` on one trace, by policy.
fn mixed_gpus(trace: &str, cluster: &str, seed: &str) -> BTreeMap<String, Value> {
    let trace = data(&format!("mixed-gpus/{trace}.csv.gz"));
    let config = data(&format!("mixed-gpus/{cluster}.toml"));
    let options = ["--experiment", "mixed-gpus", "--trace", &trace, "--config", &config, "--json"];
    let results = Lab::empty().replay(&[&options[..], &["--seed", seed]].concat()).json();
    let rows = results["summary"].as_array().unwrap().iter();
    rows.map(|row| (row["policy"].as_str().unwrap().into(), row.clone())).collect()
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn on_mixed_gpus_jobs_finish_two_to_three_times_sooner_than_under_easy() {
    let family = |name: &str, count: u32, cluster: &str| -> Vec<_> {
        // The seed draws the jobs that are preemptible, and one draw can move the mean by 3%.
        let runs = (1..=count).flat_map(|number| ["1", "2", "3"].map(|seed| (number, seed)));
        runs.map(|(number, seed)| mixed_gpus(&format!("{name}-{number}"), cluster, seed)).collect()
    };
    let families = [
        family("gavel-single", 3, "gavel"),
        family("gavel-multi", 3, "gavel"),
        family("philly-oct", 2, "philly"),
    ];
    let by_family = |policy: &str, key: &str| {
        families.each_ref().map(|traces| {
            traces.iter().map(|rows| metric(&rows[policy], key)).sum::<f64>() / traces.len() as f64
        })
    };
    let hours = |policy| by_family(policy, "mean_hours").iter().product::<f64>().cbrt();
    for (policy, most) in [("ttcc", 15.5), ("ttcc, half moving", 11.7), ("ttcc, all moving", 10.9)]
    {
        let moves = by_family(policy, "moves_per_job").iter().sum::<f64>() / 3.0;
        assert!(
            hours(policy) <= most && moves <= 1.0,
            "{policy}: {} h, {moves} moves",
            hours(policy)
        );
    }
    let with_wrong_speeds = hours("easy, fastest") / hours("ttcc, 30% wrong");
    assert!(with_wrong_speeds >= 1.7, "{with_wrong_speeds}");
}

#[test]
#[ignore = "needs TTCC_DATA"]
fn with_no_node_boundaries_jobs_finish_sooner_than_under_gavel() {
    let reference = read_rows(File::open(data("mixed-gpus/gavel-reference.csv")).unwrap());
    let gavel: Vec<_> =
        reference.iter().filter(|row| row["policy"] == "max_min_fairness_perf").collect();
    assert_eq!(gavel.len(), 2);
    for theirs in gavel {
        let ours = metric(
            &mixed_gpus(&theirs["trace"], "gavel-flat", "1")["ttcc, all moving"],
            "mean_hours",
        );
        assert!(ours <= 0.95 * number(theirs, "mean_jct_h"), "{ours} against {theirs:?}");
    }
}
