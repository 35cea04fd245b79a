//! The controls for sharing a cluster, live: `examples/shared-lab.toml`, used by several Unix users.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Lab, Ran, has_all, repo, run, until};
use crate::users::{as_user, open_up};

/// System users that every Debian machine has, each in a group of the same name.
const VISION: &str = "daemon";
const LANGUAGE: &str = "bin";
const STUDENT: &str = "sys";
/// It belongs to no account.
const VISITOR: &str = "nobody";

/// It says when it gets its warning, and runs until it is stopped.
const SCRIPT: &str = "trap 'echo warned' USR1\necho started\nn=0\nwhile [ $((n += 1)) -lt 2400 ] && [ -d \"$PWD\" ]; do sleep 0.1; done";

fn shared_lab() -> Lab {
    let mut config = std::fs::read_to_string(repo("examples/shared-lab.toml")).unwrap();
    for (account, group) in [("vision", VISION), ("language", LANGUAGE), ("students", STUDENT)] {
        config = config
            .replace(&format!("groups = [\"{account}\"]"), &format!("groups = [\"{group}\"]"));
    }
    let lab = Lab::simulate(&config.replace("[scheduler]", "[scheduler]\nkill_wait = '1s'"));
    open_up(&lab);
    lab.program("job.sh", SCRIPT);
    lab
}

fn ask(lab: &Lab, user: &str, words: &str) -> Ran {
    run(as_user(lab, user, "ttctl")
        .env("TTCC_SERVER", lab.path("ttccd.sock"))
        .args(words.split(' ')))
}

fn try_submit(lab: &Lab, user: &str, options: &str) -> Ran {
    ask(lab, user, &format!("submit {options} job.sh"))
}

#[track_caller]
fn submit(lab: &Lab, user: &str, options: &str) -> String {
    try_submit(lab, user, options).ok().trim().into()
}

/// Submits a job, and waits until its script is running.
#[track_caller]
fn start(lab: &Lab, user: &str, options: &str) -> String {
    let id = submit(lab, user, options);
    lab.says(&id, "started");
    id
}

fn waiting_ids(lab: &Lab) -> Vec<String> {
    let waiting = lab.ask("queue --state pending --json").json();
    waiting.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().into()).collect()
}

fn share_of(lab: &Lab, account: &str) -> Value {
    let rows = lab.ask("share --json").json();
    let is_account = |row: &&Value| row["account"] == account && row["user"].is_null();
    rows.as_array().unwrap().iter().find(is_account).unwrap().clone()
}

#[test]
fn the_example_loads_without_a_warning() {
    let lab = Lab::empty();
    let checked =
        run(lab.ttccd().args(["--check-config", "--config", &repo("examples/shared-lab.toml")]));
    assert_eq!(checked.err, "");
    has_all(&checked.ok(), &["12 nodes", "3 accounts"]);
}

#[test]
#[ignore = "needs root"]
fn as_root_partitions_classes_and_accounts_let_in_only_their_own() {
    let lab = shared_lab();
    let refused = |user, options, words: &[&str]| try_submit(&lab, user, options).fails(1, words);
    refused(LANGUAGE, "--partition vision", &["may not use partition vision", "--account vision"]);
    refused(LANGUAGE, "--partition vision --account vision", &["not a member of account vision"]);
    refused(VISION, "--account visoin", &["not an account", "did you mean 'vision'"]);
    refused(STUDENT, "--qos debug --time 5m", &["may not use QoS debug"]);
    refused(STUDENT, "--partition debug --time 1h", &["over that of QoS debug", "30m"]);
    refused(LANGUAGE, "--gpus h100:8 --nodes 2", &["at most 8 of type h100"]);
    assert_eq!(
        lab.job(&start(&lab, VISION, "--partition vision --gpus 1"))["nodes"],
        json!(["h02"])
    );

    let tests = [(); 3].map(|()| submit(&lab, STUDENT, "--partition debug --gpus 1"));
    let running = lab.reach(&tests[1], "RUNNING");
    assert_eq!((&running["qos"], &running["time_limit"]), (&json!("debug"), &json!(1800)));
    has_all(&lab.reason(&tests[2]), &["limit of 2 running jobs in QoS debug"]);
    start(&lab, VISITOR, "--partition debug --gpus 1");

    // An update is no way round any of these.
    let update = |id: &str, change: &str| ask(&lab, STUDENT, &format!("update {id} {change}"));
    update(&tests[2], "--partition vision").fails(1, &["may not use partition vision"]);
    update(&tests[2], "--priority 5").fails(1, &["only an administrator", "--nice"]);
    update(&tests[0], "--qos silver").fails(1, &["differ in their limits"]);
    update(&tests[2], "--partition main").ok();
    assert_eq!(lab.reach(&tests[2], "RUNNING")["qos"], "silver");
}

#[test]
#[ignore = "needs root"]
fn as_root_an_owner_takes_its_node_back_from_guests() {
    let lab = shared_lab();
    start(&lab, STUDENT, "--gpus h100:8 --time 1h");
    let plain = submit(&lab, VISITOR, "--gpus h100:1");
    let requeued = start(&lab, LANGUAGE, "--gpus h100:4 --preemptible --signal USR1@1");
    let ended = start(&lab, VISITOR, "--gpus h100:4 --preemptible --no-requeue");
    assert_eq!((&lab.job(&requeued)["nodes"], &*lab.state(&plain)), (&json!(["h02"]), "PENDING"));

    let owners = start(&lab, VISION, "--partition vision --gpus 8");
    has_all(lab.reach(&ended, "PREEMPTED")["reason"].as_str().unwrap(), &["preempted"]);
    assert_eq!(lab.state(&requeued), "PENDING");
    lab.says(&requeued, "warned");

    ask(&lab, VISION, &format!("cancel {owners}")).ok();
    assert_eq!(lab.reach(&requeued, "RUNNING")["restarts"], 1);
}

#[test]
#[ignore = "needs root"]
fn as_root_a_scavenger_runs_on_what_is_idle_and_gives_way() {
    let lab = shared_lab();
    let scavenger = start(&lab, STUDENT, "--partition scavenger --gpus a40:4 --nodes 3 --time 3d");
    assert_eq!(lab.job(&scavenger)["preemptible"], true);
    let regular = start(&lab, STUDENT, "--gpus a40:1 --time 1h");
    assert_eq!(lab.state(&scavenger), "PENDING");
    ask(&lab, STUDENT, &format!("cancel {regular}")).ok();
    lab.reach(&scavenger, "RUNNING");
    // Twelve GPUs for 72 hours, at a quarter of the price.
    let left = share_of(&lab, "students")["budget_left"].as_f64().unwrap();
    assert!((left - (2000.0 - 216.0)).abs() < 1.0, "{left}");
}

#[test]
#[ignore = "needs root"]
fn as_root_limits_by_type_and_budgets_hold_jobs_back_and_survive_a_restart() {
    let mut lab = shared_lab();
    start(&lab, LANGUAGE, "--gpus h100:6");
    let over_limit = submit(&lab, LANGUAGE, "--gpus h100:4 --preemptible");
    has_all(&lab.reason(&over_limit), &["account language holds 6 h100 GPUs of its limit of 8"]);
    let elsewhere = start(&lab, LANGUAGE, "--gpus 4 --preemptible --prefer h100,a40");
    assert_eq!(lab.job(&elsewhere)["gpus"], json!({ "a40": 4 }));

    // Sixteen A100s for two days, at twice the price, are 1,536 GPU-hours.
    let first = start(&lab, STUDENT, "--gpus a100:8 --nodes 2");
    let second = submit(&lab, STUDENT, "--gpus a100:8");
    has_all(
        &lab.tell(&format!("why {second}")),
        &["budget of account students has 464 of its 2000", "may take 768", "renewed in"],
    );
    ask(&lab, STUDENT, &format!("cancel {first}")).ok();
    lab.reach(&second, "RUNNING");

    let before = ["students", "language"].map(|account| share_of(&lab, account));
    lab.stop(Signal::SIGKILL);
    lab.start();
    let after = ["students", "language"].map(|account| share_of(&lab, account));
    assert!(before[0]["budget_spent"].as_f64() > Some(0.0));
    assert_eq!(after[0]["budget_spent"], before[0]["budget_spent"]);
    // The language group's jobs have been running all along, and none has ended.
    assert!(before[1]["usage"].as_f64() > Some(0.0));
    assert!(after[1]["usage"].as_f64() > before[1]["usage"].as_f64());
}

#[test]
#[ignore = "needs root"]
fn as_root_the_queue_goes_by_priority_then_standing_then_a_users_own_order() {
    let lab = shared_lab();
    let all_a40s = "--gpus a40:4 --nodes 3 --time 1h";
    let running = start(&lab, LANGUAGE, all_a40s);
    let heavy = submit(&lab, LANGUAGE, all_a40s);
    let nice = submit(&lab, VISION, &format!("{all_a40s} --nice 10"));
    let plain = submit(&lab, VISION, all_a40s);
    let order = waiting_ids(&lab);
    assert_eq!(order[0], plain);
    has_all(
        &lab.tell(&format!("why {heavy}")),
        &["Account language has a standing of", &format!("of {VISION} go"), "by fair share"],
    );
    has_all(
        &lab.tell(&format!("why {nice}")),
        &["own order", &format!("ttctl update {nice} --nice -1")],
    );

    lab.tell(&format!("update {heavy} --priority 1"));
    assert_eq!(waiting_ids(&lab), [&*heavy, &plain, &nice]);
    has_all(&lab.tell(&format!("why {plain}")), &["administrator's priority"]);
    lab.tell(&format!("update {heavy} --priority 0"));
    assert_eq!(waiting_ids(&lab), order);

    ask(&lab, LANGUAGE, &format!("cancel {running}")).ok();
    lab.reach(&plain, "RUNNING");
    let by_account = lab.tell("usage --by account --csv");
    has_all(&by_account, &["account,jobs,gpu_hours", "\nlanguage,1,", "\nvision,1,"]);
}

#[test]
#[ignore = "needs root"]
fn as_root_a_maintenance_window_drains_the_cluster_by_time_limits() {
    let lab = shared_lab();
    let early = start(&lab, VISION, "--gpus 1 --time 5h");
    let window =
        "reserve upgrade --maintenance --nodes all --start 2h --duration 1h --reason drivers";
    ask(&lab, VISION, window).fails(1, &["only an administrator"]);
    has_all(&lab.ask(window).err, &[&format!("will not be stopped: {early}")]);

    start(&lab, STUDENT, "--gpus 1 --time 1h");
    let too_long =
        [VISION, VISITOR].map(|user| submit(&lab, user, "--gpus 1 --time 3h --preemptible"));
    has_all(&lab.tell(&format!("why {}", too_long[0])), &["maintenance (drivers)", "--time 1h55m"]);
    ask(&lab, VISION, "unreserve upgrade").fails(1, &["only an administrator"]);
    assert_eq!(waiting_ids(&lab).len(), 2);
    lab.tell("unreserve upgrade");
    until("both start", || too_long.iter().all(|id| lab.state(id) == "RUNNING"));
}
