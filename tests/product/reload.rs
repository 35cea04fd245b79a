//! `ttccd --check-config`, SIGHUP, and the forms of the log.

use crate::harness::{Lab, ONE_GPU, TTCCD, has_all, run};

#[test]
fn a_check_reads_the_file_and_starts_nothing() {
    let lab = Lab::empty();
    let check = |config: &str| {
        lab.write("c.toml", config);
        run(lab.ttccd().args(["--check-config", "--config", "c.toml"]))
    };
    has_all(&check(ONE_GPU).ok(), &["1 node"]);
    has_all(&check(&format!("{ONE_GPU}owner = 'lab'")).err, &["[account.lab]"]);
    has_all(&check("[hooks]\nprolog = '/no/such'").err, &["/no/such"]);
    check(&ONE_GPU.replace("kill_wait", "kill_wiat")).fails(1, &["kill_wiat", "kill_wait"]);
    assert!(!lab.path("state").exists());
    run(lab.command(TTCCD).arg("--check-config")).fails(2, &["--config"]);
}

#[test]
fn a_reload_takes_a_good_file_and_keeps_the_old_settings_for_a_bad_one() {
    let lab = Lab::simulate(ONE_GPU);
    let (first, second) = (lab.gated("--gpus 1", "go"), lab.sh("--gpus 1", "echo $TTCC_NODE"));
    lab.says(&first, "start 0");
    let limited = ONE_GPU.replace("[scheduler]", "[scheduler]\npolicy = 'easy'\nmax_time = '1h'");
    has_all(&lab.reload(&limited), &["is reloaded"]);
    lab.try_submit("--time 2h", &["true"]).fails(1, &["1h"]);

    has_all(&lab.reload(&ONE_GPU.replace("cores", "coers")), &["the old settings stay", "coers"]);
    lab.try_submit("--time 2h", &["true"]).fails(1, &["1h"]);
    assert_eq!(lab.state(&second), "PENDING");

    lab.reload(&ONE_GPU.replace("n1", "n[1-2]"));
    lab.says(&second, "n2");
    lab.open("go");
    lab.reach(&first, "COMPLETED");
    assert_eq!(lab.output(&first), "start 0 on t4:1\n");
}

#[test]
fn a_served_replay_outlives_a_hangup() {
    let lab = Lab::paused(ONE_GPU, &[]);
    has_all(&lab.reload(""), &["only a controller of its own nodes"]);
    assert_eq!(lab.nodes()[0]["name"], "n1");
}

#[test]
fn a_json_log_has_one_object_on_each_line() {
    let lab = Lab::with(ONE_GPU, &["--simulate", "--log-format", "json"]);
    lab.reload("two\nlines");
    let log = lab.read("log");
    let lines: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()));
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}
