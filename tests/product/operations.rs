//! What an administrator does: drains, hooks, updates, limits, backups and upgrades.

use std::fs::{self, File};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;

use crate::harness::{Lab, ONE_GPU, repo, run, until};

/// Two nodes, with `body` as one hook.
fn with_hook(kind: &str, body: &str) -> Lab {
    let mut lab = Lab::empty();
    let hook = lab.program("hook", &format!("cd {}\n{body}", lab.path("").display()));
    let hooks = format!("[hooks]\n{kind} = '{hook}'\nhealth_interval = '1s'\ntimeout = '2s'");
    lab.write("c.toml", format!("[scheduler]\nnode_timeout = '10s'\n{hooks}\n[[node]]\nname = 'n[1-2]'\ncores = 1\nmemory = '1G'"));
    lab.launch(&["--config", "c.toml", "--simulate"]);
    lab
}

#[test]
fn a_drained_node_finishes_its_work_and_takes_no_more_even_after_a_restart() {
    let mut lab = Lab::simulate(ONE_GPU);
    let running = lab.gated("", "go");
    lab.ctl(&["drain", "n1", "--reason", "new disk"]).ok();
    let waiting = lab.sh("", "true");
    assert!(
        lab.node_reaches("n1", "DRAINING")["reason"].as_str().unwrap().starts_with("new disk (by ")
    );
    lab.open("go");
    lab.reach(&running, "COMPLETED");
    lab.stop(SIGKILL);
    lab.start();
    lab.node_reaches("n1", "DRAINED");
    assert_eq!(
        (lab.state(&waiting), lab.reason(&waiting)),
        ("PENDING".into(), "the nodes that it fits are down or drained".into())
    );
    lab.ctl(&["resume", "n1"]).ok();
    lab.reach(&waiting, "COMPLETED");
    lab.ctl(&["drain", "n9"]).fails(1, &["there is no node 'n9'"]);
}

#[test]
fn a_failed_prolog_drains_its_node_and_the_job_runs_elsewhere_as_if_for_the_first_time() {
    let lab = with_hook(
        "prolog",
        "echo $TTCC_JOB_ID $TTCC_NODE >>seen; [ $TTCC_NODE = n2 ] || { echo no scratch; exit 1; }",
    );
    lab.write("ttcc-1.out", "an older job's");
    let job = lab.reach(&lab.sh("", "echo $TTCC_RESTART_COUNT"), "COMPLETED");
    assert_eq!(
        (&job["nodes"], &job["restarts"], &*lab.output("1")),
        (&json!(["n2"]), &json!(0), "0\n")
    );
    assert_eq!(lab.read("seen"), "1 n1\n1 n2\n");
    assert!(lab.node_reaches("n1", "DRAINED")["reason"].as_str().unwrap().ends_with("no scratch"));
}

#[test]
fn an_interactive_job_follows_its_lease_past_a_failed_prolog_with_its_input_whole() {
    let lab = with_hook("prolog", "sleep 0.3; [ $TTCC_NODE = n2 ]");
    lab.write("input", "kept\n");
    let mut command = lab.command(crate::harness::TTCTL);
    command.args(["run", "--", "cat"]).stdin(File::open(lab.path("input")).unwrap());
    assert_eq!(run(&mut command).ok(), "kept\n");
}

#[test]
fn an_epilog_that_hangs_drains_its_node_and_the_job_keeps_its_result() {
    let lab = with_hook("epilog", "exec sleep 100");
    lab.reach(&lab.sh("", "true"), "COMPLETED");
    assert!(
        lab.node_reaches("n1", "DRAINED")["reason"].as_str().unwrap().ends_with("took over 2s")
    );
}

#[test]
fn a_failed_health_check_drains_its_node() {
    let lab = with_hook("health", "[ ! -e sick-$TTCC_NODE ]");
    lab.open("sick-n2");
    lab.node_reaches("n2", "DRAINED");
    assert_eq!(lab.nodes()[0]["state"], "UP");
}

#[test]
fn the_job_end_hook_hears_of_each_job_and_each_array_once() {
    let lab =
        with_hook("job_end", "echo \"$TTCC_JOB_NAME $TTCC_JOB_STATE $TTCC_JOB_EXIT_CODE\" >>ends");
    lab.reach(&lab.sh("--array 1-3 --name many", "true"), "COMPLETED");
    lab.sh("--name $(date)", "exit 4");
    until("both are announced", || lab.read("ends").contains("FAILED"));
    assert_eq!(lab.read("ends"), "many COMPLETED \n$(date) FAILED 4\n");
}

#[test]
fn a_node_that_keeps_refusing_launches_is_drained_and_the_job_is_none_the_worse() {
    let lab =
        Lab::with(&ONE_GPU.replace("kill_wait", "max_retries = 0\nkill_wait"), &["--no-agent"]);
    fs::create_dir(lab.path("tmp")).unwrap();
    let _agent = lab.spawn(lab.ttagent("n1").env("TMPDIR", lab.path("tmp")));
    lab.node_reaches("n1", "UP");
    fs::remove_dir(lab.path("tmp")).unwrap();
    let id = lab.sh("", "true");
    assert!(
        lab.node_reaches("n1", "DRAINED")["reason"]
            .as_str()
            .unwrap()
            .starts_with("it keeps refusing jobs")
    );
    fs::create_dir(lab.path("tmp")).unwrap();
    lab.ctl(&["resume", "n1"]).ok();
    assert_eq!(lab.reach(&id, "COMPLETED")["restarts"], 0);
}

#[test]
fn a_job_has_a_private_tmpdir_that_goes_when_it_does() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.sh("", "mkdir -p $TMPDIR/a/b; chmod 500 $TMPDIR/a; stat -c '%a %n' $TMPDIR");
    lab.reach(&id, "COMPLETED");
    let output = lab.output(&id);
    assert!(!std::path::Path::new(output.trim().strip_prefix("700 ").unwrap()).exists());
}

#[test]
fn update_changes_a_waiting_array_and_reaches_a_running_job() {
    let lab = Lab::simulate(ONE_GPU);
    let array = lab.sh("--hold --array 1-3 --time 1h", "true");
    lab.ctl(&["update", &array, "--time", "2h", "--qos", "bronze"]).ok();
    let task = lab.job("1_2");
    assert_eq!((&task["time_limit"], &task["qos"]), (&json!(7200), &json!("bronze")));
    lab.ctl(&["update", &array, "--qos", "tin"]).fails(1, &["not a QoS class"]);

    let (raised, marker, lowered) = (
        lab.gated("--time 3s", "go"),
        lab.gated("--time 4s", "never"),
        lab.gated("--time 1h", "never"),
    );
    lab.ctl(&["update", &raised, "--time", "1h"]).ok();
    lab.ctl(&["update", &lowered, "--time", "1s"]).ok();
    lab.reach(&lowered, "TIMEOUT");
    lab.reach(&marker, "TIMEOUT");
    lab.open("go");
    lab.reach(&raised, "COMPLETED");
}

#[test]
fn each_limit_on_input_is_refused_by_name() {
    let lab = Lab::simulate(
        &ONE_GPU.replace("kill_wait", "max_array_size = 10\nmax_jobs_per_user = 2\nkill_wait"),
    );
    lab.try_submit("--array 0-10", &["true"]).fails(1, &["max_array_size"]);
    lab.write("huge.sh", vec![b'#'; (4 << 20) + 1]);
    lab.ctl(&["submit", "huge.sh"]).fails(1, &["4 MiB"]);
    let bulk = (0..10).map(|at| (format!("V{at}"), "x".repeat(110_000)));
    run(lab.command(crate::harness::TTCTL).envs(bulk).args(["submit", "--", "true"]))
        .fails(1, &["environment", "1 MiB"]);

    let _ = [lab.sh("--hold", "true"), lab.sh("--hold --array 1-10", "true")];
    lab.try_submit("", &["true"]).fails(1, &["max_jobs_per_user"]);
    lab.ctl(&["cancel", "1"]).ok();
    lab.sh("--hold", "true");
}

#[test]
fn a_backup_of_a_running_controller_restores_and_no_id_or_attempt_repeats() {
    let mut lab = Lab::simulate(ONE_GPU);
    let (held, running) = (lab.sh("--hold", "echo from the backup"), lab.gated("", "go"));
    lab.says(&running, "start");
    lab.ctl(&["backup", "saved"]).ok();
    lab.open("go");
    lab.reach(&running, "COMPLETED");
    let later = lab.sh("--hold", "true");
    until("the node has forgotten it", || !lab.has_attempts("state/agents/n1"));
    lab.stop(SIGTERM);

    let restore = ["--config", "cluster.toml", "--simulate", "--restore", "saved"];
    run(lab.ttccd().args(restore)).fails(1, &["has a store already"]);
    fs::remove_dir_all(lab.path("state/store")).unwrap();
    let whole = fs::read(lab.path("saved")).unwrap();
    lab.write("saved", &whole[..whole.len() - 5]);
    run(lab.ttccd().args(restore)).fails(1, &["not a whole backup"]);
    lab.write("saved", whole);
    lab.launch(&restore);

    lab.reach(&running, "NODE_FAIL");
    assert_eq!(lab.output(&running), "start 0 on \n");
    lab.ctl(&["release", &held]).ok();
    lab.says(&held, "from the backup");
    assert!(lab.sh("--hold", "true").parse::<u64>().unwrap() > later.parse().unwrap());
}

#[test]
fn a_store_that_has_lost_commits_says_so() {
    // Long commands soon fill the journal, and go on to sled.
    for (file, padding) in [("state/store/journal", 0), ("state/store/db", 1500)] {
        let mut lab = Lab::simulate(ONE_GPU);
        for job in 0..20 {
            let noise: String = (0..padding).map(|_| uuid::Uuid::new_v4().to_string()).collect();
            lab.sh("--hold", &format!("true {job} {noise}"));
        }
        lab.stop(SIGKILL);
        let mut log = fs::read(lab.path(file)).unwrap();
        let used = log.iter().rposition(|&byte| byte != 0).unwrap();
        // sled has no more use for some of its log.
        (1..8).for_each(|eighth| log[used * eighth / 16..][..200].fill(0xff));
        lab.write(file, log);
        run(&mut lab.ttccd()).fails(1, &["cannot open the state", "--restore"]);
    }
}

#[test]
fn a_state_directory_of_each_format_opens_whole() {
    ["state-1", "state-2", "state-3"].into_iter().for_each(opens_whole);
}

fn opens_whole(fixture: &str) {
    let mut lab = Lab::empty();
    fs::create_dir_all(lab.path("state/store")).unwrap();
    for entry in
        fs::read_dir(repo(&format!("tests/fixtures/{fixture}"))).unwrap().map(Result::unwrap)
    {
        let name = entry.file_name().into_string().unwrap();
        let Some(name) = name.strip_suffix(".gz") else { continue };
        let mut packed = flate2::read::GzDecoder::new(File::open(entry.path()).unwrap());
        std::io::copy(&mut packed, &mut File::create(lab.path("state/store").join(name)).unwrap())
            .unwrap();
    }
    lab.launch(&["--no-agent", "--config", &repo("examples/two-gpus.toml")]);
    let expected: serde_json::Value =
        serde_json::from_slice(&fs::read(repo("tests/fixtures/state-1/jobs.json")).unwrap())
            .unwrap();
    let found = lab.ctl(&["queue", "--all", "--json"]).json();
    assert_eq!(found.as_array().unwrap().len(), expected.as_array().unwrap().len());
    for (found, expected) in found.as_array().unwrap().iter().zip(expected.as_array().unwrap()) {
        assert_has(found, expected);
    }
    assert!(lab.nodes()[0]["reason"].as_str().unwrap().contains("new disk"));
}

/// A later release may add keys.
fn assert_has(found: &serde_json::Value, expected: &serde_json::Value) {
    match expected.as_object().filter(|keys| !keys.is_empty()) {
        Some(keys) => keys.iter().for_each(|(key, value)| assert_has(&found[key], value)),
        None => assert_eq!(found, expected),
    }
}

#[test]
fn history_expires_and_a_job_that_outlives_what_it_waited_for_still_runs() {
    let lab = Lab::simulate(&ONE_GPU.replace("kill_wait", "keep_history = '1s'\nkill_wait"));
    let first = lab.gated("", "go");
    let second = lab.sh(&format!("--hold --dependency afterok:{first}"), "echo ran");
    lab.open("go");
    until("it has expired", || lab.ctl(&["show", &first]).err.contains("there is no job"));
    lab.ctl(&["release", &second]).ok();
    until("the second has run", || {
        fs::read_to_string(lab.path(format!("ttcc-{second}.out"))).is_ok_and(|text| text == "ran\n")
    });
}

#[test]
fn jobs_that_follow_each_other_under_one_supervisor_share_nothing() {
    let lab = Lab::simulate(ONE_GPU);
    let script = "echo $PPID >>supervisors; echo $TMPDIR >>places; ls -A $TMPDIR >>found
        stat -c %a $TMPDIR >>modes
        case $SLURM_ARRAY_TASK_ID in
            1) x=$(head -c 40000000 /dev/zero | tr '\\0' x) ;;
            *3) touch $TMPDIR/left ;;
            *6) chmod 777 $TMPDIR ;;
        esac";
    let id = lab.sh("--gpus 1 --array 1-30", script);
    lab.ctl(&["wait", &id]).ok();
    let distinct = |file| {
        fs::read_to_string(lab.path(file))
            .unwrap()
            .lines()
            .map(String::from)
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(
        ["supervisors", "places", "found", "modes"].map(|file| distinct(file).len()),
        [1, 30, 0, 1]
    );
    until("every TMPDIR has gone", || {
        distinct("places").iter().all(|dir| !std::path::Path::new(dir).exists())
    });
    let peak = |task| lab.job(&format!("{id}_{task}"))["peak_memory"].as_u64().unwrap();
    assert!(peak(1) >= 38 && peak(2) < 38, "{} and {}", peak(1), peak(2));
}

#[test]
fn a_job_that_blocks_on_opening_its_output_is_still_held_to_its_limit() {
    let lab = Lab::simulate(ONE_GPU);
    nix::unistd::mkfifo(&lab.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    lab.reach(&lab.sh("--time 1s --output pipe", "true"), "TIMEOUT");
}
