//! Replaying what really happened.

use std::fs::File;

use serde_json::json;

use crate::harness::{Lab, TTCCD, run, until};

const CLUSTER: &str = r#"
[[pool]]
name = "p"
memory = "8G"
[[node]]
name = "big"
cores = 8
memory = "16G"
gpus = { a100 = 1 }
pool = "p"
[[node]]
name = "small"
cores = 2
memory = "2G"
gpus = { t4 = 1 }
"#;

#[test]
fn an_exported_history_replays_in_the_same_order_on_the_same_resources() {
    let lab = Lab::simulate(CLUSTER);
    let options = [
        "--gpus 1 --prefer a100 --time 1h",
        "--gpus 1 --prefer a100 --time 1h --name =x",
        "--gpus 1 --time 9h --qos bronze",
        "--gpus 1 --time 10m --qos gold",
        "--gpus 0.5 --prefer t4 --time 1h --array 1-2",
        "--cpus 1 --mem 20G --slowdown 1.1 --time 1h",
        "--cpus 1 --dependency afterany:3",
    ];
    for options in options {
        lab.gated_after(
            "set -- go-$TTCC_JOB_ID; until [ -e $1 ]; do sleep 0.02; done; exit",
            options,
            "unused",
        );
    }
    lab.ctl(&["cancel", &lab.gated("--hold", "never")]).ok();
    // One at a time, the latest to start first.
    let queue = || lab.ctl(&["queue", "--json"]).json().as_array().unwrap().clone();
    while let Some(job) = queue()
        .into_iter()
        .filter(|job| job["state"] == "RUNNING")
        .max_by_key(|job| job["start"].to_string())
    {
        lab.open(&format!("go-{}", job["number"]));
        until("it has ended", || lab.state(job["id"].as_str().unwrap()) == "COMPLETED");
    }
    let counts = lab.ctl(&["history", "--export", "past.csv", "--json"]).json();
    assert_eq!(counts, json!({ "jobs": 8, "running": 0, "left_out": 1 }));
    assert_eq!(lab.ctl(&["history", "--json"]).json().as_array().unwrap().len(), 9);

    let summary = lab
        .replay(&[
            "--trace",
            "past.csv",
            "--config",
            "cluster.toml",
            "--jobs-out",
            "j.csv",
            "--json",
        ])
        .json();
    assert_eq!((&summary["jobs"], &summary["recorded"]["jobs"]), (&json!(8), &json!(8)));
    let mut starts = Vec::new();
    for row in lab.rows("j.csv") {
        let live = lab.job(&row["job_id"]);
        let gpus =
            live["gpus"].as_object().unwrap().iter().map(|(kind, count)| format!("{kind}:{count}"));
        let held = [
            live["nodes"][0].as_str().unwrap().into(),
            gpus.collect(),
            live["local_memory"].to_string(),
            live["pool_memory"].to_string(),
        ];
        assert_eq!(
            ["nodes", "gpus", "local_memory", "pool_memory"].map(|key| row[key].clone()),
            held,
            "{row:?}"
        );
        starts.push((live["start"].as_f64().unwrap(), row["start"].parse::<f64>().unwrap()));
    }
    assert!(!starts.is_sorted(), "the scheduler reordered nothing");
    starts.sort_by(|a, b| a.partial_cmp(b).unwrap());
    assert!(starts.is_sorted_by_key(|start| start.1), "{starts:?}");
}

#[test]
fn what_the_trace_records_stands_beside_the_policies() {
    let lab = Lab::empty();
    let dump = "JobID|QOS|Submit|Start|Elapsed|NCPUS|ReqMem\n2|normal|10|7210|00:10:00|1|1G\n\
                1|normal|0|0|01:00:00|1|1G\n1.0||0|0|01:00:00|1|\n3|normal|x|0|1|1|1G\n";
    lab.write("dump", dump);
    let piped = |more: &[&str]| {
        let mut command = lab.command(TTCCD);
        run(command
            .args(["--virtual-clock", "--trace", "-"])
            .args(more)
            .stdin(File::open(lab.path("dump")).unwrap()))
    };
    piped(&[]).fails(1, &["standard input:5", "column submit", "'x'", "--skip-bad-rows"]);
    let text = piped(&["--policy", "ttcc,fcfs", "--skip-bad-rows"]).ok();
    let line = |start| {
        text.lines()
            .find(|line| line.starts_with(start))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    // The jobs never ran together, so the inferred cluster has one core, and the second waits for the first.
    assert_eq!(
        (line("policy"), line("mean wait")),
        (
            vec!["policy", "recorded", "ttcc", "fcfs"],
            vec!["mean", "wait", "1h", "29m55s", "29m55s"]
        )
    );
    for words in ["1 row: a step of a job", "1 row: malformed", "2 jobs: silver for the QoS normal"]
    {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn the_order_of_rows_changes_nothing() {
    let (lab, mut rows) = (Lab::empty(), vec!["0,100,2", "5,50,2", "6,20,1", "7,10,2"]);
    lab.write("c.toml", "[[node]]\nname = 'a'\ncores = 2");
    let [forward, backward] = [(); 2].map(|()| {
        lab.write("t.csv", format!("submit,runtime,cores\n{}", rows.join("\n")));
        rows.reverse();
        lab.replay(&["--trace", "t.csv", "--config", "c.toml", "--policy", "fcfs,ttcc"]).ok()
    });
    assert_eq!(forward, backward);
}
