//! `ttctl update`, and the reports of shares and usage, on a paused virtual clock.

use serde_json::json;

use crate::harness::{Lab, has_all};

const CLUSTER: &str = "
[[partition]]
name = 'main'
[[partition]]
name = 'short'
max_time = '1h'
[[node]]
name = 'n1'
cores = 8
memory = '32G'
gpus = { a100 = 2, t4 = 2 }
";

#[test]
fn a_waiting_job_changes_in_every_way_and_is_admitted_again() {
    let lab = Lab::paused(CLUSTER, &[]);
    let running = lab.submit("--cpus 8 --time 1h", &["true"]);
    let id = lab.submit("--gpus 1 --time 2h --begin 9h", &["true"]);
    let update = |change: &str| lab.ask(&format!("update {id} {change}"));

    update("--gpus 3").fails(1, &["could never run", "the most that fits is 2"]);
    update("--partition short").fails(1, &["over that of partition short"]);
    update("--partition shrot").fails(1, &["did you mean 'short'"]);
    update("--cpus 0").fails(2, &["0 cores"]);
    update("--throttle 2").fails(1, &["not an array"]);
    update("--json").fails(2, &["name a change"]);
    lab.ask(&format!("update {running} --gpus 1")).fails(1, &["is running", "submit it again"]);
    assert_eq!(lab.job(&id)["request"]["gpus"], 1);

    let all = "--name new --partition short --time 30m --gpus 2 --cpus 3 --mem 5G --prefer t4 --nice -2 --begin now";
    let changed = update(&format!("{all} --preemptible --json")).json();
    assert_eq!(
        (&changed["name"], &changed["nice"], &changed["preemptible"]),
        (&json!("new"), &json!(-2), &json!(true))
    );
    lab.advance("61m");
    let started = lab.job(&id);
    assert_eq!(
        (&started["gpus"], &started["cores"], &started["local_memory"]),
        (&json!({ "t4": 2 }), &json!(3), &json!(5120))
    );
    assert_eq!(started["partition"], "short");
}

#[test]
fn a_dependency_can_be_changed_or_dropped_but_not_made_circular() {
    let lab = Lab::paused(CLUSTER, &[]);
    let first = lab.submit("--hold --time 1h", &["true"]);
    let second = lab.submit(&format!("--dependency afterok:{first} --time 1h"), &["true"]);
    let third = lab.submit("--time 1h", &["true"]);
    lab.ask(&format!("update {first} --dependency afterok:{second}"))
        .fails(1, &["would wait for itself"]);
    lab.ask(&format!("update {second} --dependency afterok:99")).fails(1, &["does not exist"]);

    lab.tell(&format!("update {second} --dependency afterok:{third}"));
    lab.tell(&format!("update {first} --dependency afterok:{second}"));
    lab.tell(&format!("release {first}"));
    lab.advance("61m");
    assert_eq!([lab.state(&first), lab.state(&second)], ["PENDING", "RUNNING"]);
    lab.ctl(&["update", &first, "--dependency", ""]).ok();
    assert_eq!(lab.state(&first), "RUNNING");
}

#[test]
fn an_arrays_throttle_and_its_waiting_tasks_change_while_others_run() {
    let lab = Lab::paused(CLUSTER, &[]);
    let array = lab.submit("--array 1-9%1 --cpus 1 --time 1h", &["true"]);
    lab.tell(&format!("update {array} --throttle 3 --cpus 2"));
    let running = lab.ask("queue --state running --json").json();
    let cores: Vec<_> = running.as_array().unwrap().iter().map(|task| &task["cores"]).collect();
    assert_eq!(cores, [1, 2, 2]);
}

#[test]
fn usage_counts_only_the_time_within_its_period() {
    let lab = Lab::paused(CLUSTER, &[]);
    lab.submit("--gpus a100:2 --time 4h --account =sum(1)", &["true"]);
    lab.submit("--gpus 3 --mix-gpus --cpus 3 --time 2h", &["true"]);
    lab.advance("10h");
    // The first ran from 10 to 6 hours ago, and the second for two hours after that.
    let by_type = lab.ask("usage --since 7h --until 5h --by gpu-type --json").json();
    let hours: Vec<_> = by_type["gpu_types"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (row["name"].as_str().unwrap(), row["gpu_hours"].as_f64().unwrap().round()))
        .collect();
    assert_eq!(hours, [("a100", 4.0), ("t4", 1.0)]);
    has_all(
        &lab.tell("usage --since 1970-01-01T00:00Z --by account --csv"),
        &["\n'=sum(1),1,8.0,"],
    );
    lab.ask("usage --since 1h --until 2h").fails(2, &["period is empty"]);
    lab.ask("usage --since 2025-13-01").fails(2, &["not a time in the past"]);
}

#[test]
fn a_submission_says_what_a_budget_means_for_it() {
    let lab = Lab::paused(&format!("{CLUSTER}[account.small]\ngpu_hours = 30"), &[]);
    let warning = |options: &str| lab.ask(&format!("submit --account small {options} -- true")).err;
    has_all(&warning("--gpus 1"), &["this one got 1d", "--time"]);
    has_all(&warning("--gpus 2 --time 20h"), &["may take 40 GPU-hours", "account small is 30"]);
    assert!(!warning("--gpus 1 --time 1d").contains("budget"));
}

#[test]
fn time_behind_its_own_throttle_does_not_make_an_array_overdue() {
    let lab = Lab::paused(CLUSTER, &[]);
    lab.submit("--array 1-9%1 --gpus a100:2 --time 7h", &["true"]);
    lab.advance("20h");
    let short = lab.submit("--gpus a100:2 --time 1h", &["true"]);
    lab.advance("90m");
    assert_eq!(lab.state(&short), "RUNNING");
}
