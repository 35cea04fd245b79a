//! Bad input gets an error with a cause and a remedy, and changes nothing.

use serde_json::json;

use crate::harness::{Lab, ONE_GPU, run};

#[test]
fn a_request_that_no_node_could_hold_is_refused_with_the_largest_that_fits() {
    let lab = Lab::simulate(ONE_GPU);
    for (options, words) in [
        ("--gpus 2", ["2 GPUs", "the most that fits is 1"]),
        ("--cpus 5", ["5 cores", "the most that fits is 4"]),
        ("--mem 9G", ["9G", "the most that fits is 8G"]),
        ("--nodes 2", ["2 nodes", "the most that fits is 1"]),
        ("--gpus a100:1", ["a100", "t4"]),
        ("--device sdr:1", ["sdr", "could never run"]),
    ] {
        lab.try_submit(options, &["true"]).fails(1, &words);
    }
    assert_eq!(lab.sh("--hold", "true"), "1");
}

#[test]
fn an_unknown_job_or_dependency_is_named() {
    let lab = Lab::simulate(ONE_GPU);
    for command in ["show", "cancel", "wait", "logs", "hold", "release", "requeue"] {
        lab.ctl(&[command, "42"]).fails(1, &["there is no job 42", "ttctl queue --all"]);
    }
    lab.try_submit("--dependency afterok:42", &["true"]).fails(1, &["42", "does not exist"]);
    assert_eq!(lab.ctl(&["queue", "--all", "--json"]).json(), json!([]));
}

#[test]
fn a_malformed_option_is_bad_usage() {
    let lab = Lab::empty();
    for options in ["--mem 4X", "--time soon", "--array 5-1", "--gpus 1.5", "--dependency after"] {
        let value = options.split(' ').next_back().unwrap();
        lab.try_submit(options, &["true"]).fails(2, &[value]);
    }
}

#[test]
fn a_broken_cluster_file_is_reported_by_line_and_key() {
    let lab = Lab::empty();
    for (text, words) in [
        ("[[node]]\nname = 'a'\ncoers = 4", ["bad.toml:3", "coers", "cores"]),
        ("[[node]]\nname = 'a'\n\nmemory = '4X'", ["bad.toml:4", "memory", "4X"]),
        ("[scheduler]\npolicy = 'esay'", ["bad.toml:2", "policy", "easy"]),
        ("[[node]]\nname = 'a'\npool = 'p'", ["bad.toml:3", "pool", "[[pool]]"]),
    ] {
        lab.write("bad.toml", text);
        run(lab.ttccd().args(["--config", "bad.toml"])).fails(1, &words);
        assert!(!lab.path("state").exists());
    }
}

#[test]
fn a_second_controller_on_one_state_directory_is_refused() {
    let lab = Lab::simulate(ONE_GPU);
    run(&mut lab.ttccd()).fails(1, &["another ttccd", "already running"]);
    lab.reach(&lab.sh("", "true"), "COMPLETED");
}

#[test]
fn with_no_controller_the_client_says_how_to_start_one() {
    Lab::empty().ctl(&["queue"]).fails(1, &["no controller is running", "start one with `ttccd`"]);
}

#[test]
fn a_job_that_cannot_start_fails_with_the_reason_and_frees_its_lease() {
    let lab = Lab::simulate(ONE_GPU);
    let missing = lab.submit("--gpus 1", &["no-such-program"]);
    let unwritable = lab.submit("--gpus 1 --output no/such/dir", &["true"]);
    for (id, reason) in [(missing, "cannot run 'no-such-program'"), (unwritable, "no/such/dir")] {
        lab.reach(&id, "FAILED");
        assert!(lab.reason(&id).contains(reason), "{}", lab.reason(&id));
    }
    lab.reach(&lab.sh("--gpus 1", "true"), "COMPLETED");
}
