//! One job's life: submission, environment, output, and each way of ending.

use serde_json::json;

use crate::harness::{Lab, ONE_GPU, TTCTL, is_alive, run, until};

#[test]
fn a_controller_with_no_cluster_file_runs_a_job_on_this_machine() {
    let mut lab = Lab::empty();
    lab.launch(&[]);
    assert!(lab.nodes()[0]["cores"].as_f64() >= Some(1.0));
    assert_eq!(lab.submit("", &["echo", "hello"]), "1");
    lab.ctl(&["wait", "1"]).ok();
    assert_eq!(lab.ctl(&["logs", "1"]).ok(), "hello\n");
    let job = lab.job("1");
    assert_eq!((&job["state"], &job["exit_code"]), (&json!("COMPLETED"), &json!(0)));
    assert_eq!(lab.ctl(&["queue", "--json"]).json(), json!([]));
    assert_eq!(lab.ctl(&["queue", "--all", "--json"]).json()[0]["id"], "1");
}

#[test]
fn arguments_arrive_unchanged() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.submit("", &["printf", "<%s>", "a b", "$HOME", "*", "", "--gpus", "'\n"]);
    lab.reach(&id, "COMPLETED");
    assert_eq!(lab.output(&id), "<a b><$HOME><*><><--gpus><'\n>");
}

#[test]
fn a_job_gets_the_submitters_environment_and_its_lease() {
    let lab = Lab::simulate(ONE_GPU);
    std::fs::create_dir(lab.path("work")).unwrap();
    let script =
        "echo $COLOUR $TTCC_JOB_ID $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES ${PWD##*/}; echo oops >&2";
    let options = "submit --gpus 1 --chdir work --output %j.txt --error err.txt -- sh -c";
    run(lab.command(TTCTL).env("COLOUR", "teal").args(options.split(' ')).arg(script)).ok();
    let job = lab.reach("1", "COMPLETED");
    assert_eq!(lab.read("work/1.txt"), "teal 1 1 0 work\n");
    assert_eq!(lab.ctl(&["logs", "--stderr", "1"]).ok(), "oops\n");
    assert_eq!((&job["gpus"], &job["nodes"]), (&json!({"t4": 1}), &json!(["n1"])));
}

#[test]
fn the_controllers_allocator_does_not_take_huge_pages_from_jobs() {
    let lab = Lab::simulate(ONE_GPU);
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    assert!(
        status.contains("THP_enabled:\t1"),
        "they are off here, or the library turned them off"
    );
    lab.says(&lab.sh("", "grep THP_enabled /proc/self/status"), "THP_enabled:\t1");
}

#[test]
fn a_script_runs_as_it_was_when_submitted_with_its_directives() {
    let lab = Lab::simulate(ONE_GPU);
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -J old --mem=1G\n#TTCC --gpus 0.5\necho first $1\n");
    lab.ctl(&["submit", "--hold", "--name", "new", "job.sh", "argument"]).ok();
    lab.write("job.sh", "#!/bin/sh\necho second\n");
    lab.ctl(&["release", "1"]).ok();
    let job = lab.reach("1", "COMPLETED");
    assert_eq!(lab.output("1"), "first argument\n");
    assert_eq!((&job["name"], &job["local_memory"]), (&json!("new"), &json!(1024)));
    assert_eq!(job["gpus"], json!({"t4": 0.5}));
}

#[test]
fn a_failure_keeps_its_exit_status() {
    let lab = Lab::simulate(ONE_GPU);
    let (exited, killed) = (lab.sh("", "exit 3"), lab.sh("", "kill -KILL $$"));
    assert_eq!(lab.ctl(&["wait", &exited]).code, Some(1));
    assert_eq!(lab.reach(&exited, "FAILED")["exit_code"], 3);
    assert_eq!(lab.reach(&killed, "FAILED")["signal"], 9);
}

#[test]
fn a_job_waits_for_the_gpu_and_starts_when_it_is_free() {
    let lab = Lab::simulate(ONE_GPU);
    let (first, second) = (lab.gated("--gpus 1", "go"), lab.sh("--gpus 1", "true"));
    lab.says(&first, "start");
    assert_eq!(lab.state(&second), "PENDING");
    assert_eq!(lab.nodes()[0]["jobs"], json!([first]));
    lab.open("go");
    lab.ctl(&["wait", &first, &second]).ok();
    assert!(lab.job(&second)["start"].as_f64() >= lab.job(&first)["finish"].as_f64());
}

#[test]
fn cancel_ends_every_descendant_even_one_that_ignores_term_and_leaves_the_session() {
    let lab = Lab::simulate(ONE_GPU);
    let escape = r#"(setsid sh -c 'trap "" TERM; echo $$ >escaped; exec sleep 120' &)"#;
    let id = lab.gated_after(escape, "", "never");
    let escaped = lab.pid("escaped");
    lab.ctl(&["cancel", &id]).ok();
    lab.reach(&id, "CANCELLED");
    assert!(!is_alive(escaped));
}

#[test]
fn what_a_job_leaves_behind_ends_with_it() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.sh("", "sleep 120 & echo $! >left");
    lab.reach(&id, "COMPLETED");
    assert!(!is_alive(lab.pid("left")));
}

#[test]
fn a_job_that_outruns_its_limit_times_out_and_frees_its_lease() {
    let lab = Lab::simulate(ONE_GPU);
    let (slow, next) = (lab.gated("--gpus 1 --time 1s", "never"), lab.sh("--gpus 1", "true"));
    let job = lab.reach(&slow, "TIMEOUT");
    assert!(job["finish"].as_f64().unwrap() - job["start"].as_f64().unwrap() >= 0.999);
    assert_eq!(lab.reason(&slow), "reached its time limit of 1s");
    lab.reach(&next, "COMPLETED");
}

#[test]
fn a_held_job_is_passed_over_until_released() {
    let lab = Lab::simulate(ONE_GPU);
    lab.gated("--gpus 1", "go");
    let (held, later) = (lab.sh("--gpus 1", "true"), lab.sh("--gpus 1", "true"));
    lab.ctl(&["hold", &held]).ok();
    lab.open("go");
    lab.reach(&later, "COMPLETED");
    assert_eq!(lab.state(&held), "PENDING");
    lab.ctl(&["release", &held]).ok();
    lab.reach(&held, "COMPLETED");
}

#[test]
fn requeue_restarts_a_job_that_runs_or_has_ended() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.gated("", "go");
    lab.says(&id, "start 0");
    lab.ctl(&["requeue", &id]).ok();
    lab.says(&id, "start 1");
    lab.open("go");
    lab.reach(&id, "COMPLETED");
    lab.ctl(&["requeue", &id]).ok();
    lab.says(&id, "start 2");
    assert_eq!(lab.reach(&id, "COMPLETED")["restarts"], 2);
}

#[test]
fn logs_follow_a_job_to_its_end() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.gated_after("trap 'echo last' EXIT", "", "go");
    let _follower = lab.spawn(lab.command(TTCTL).args(["logs", "-f", &id]));
    until("the first line is shown", || lab.read("stdout").contains("start"));
    lab.open("go");
    until("the last line is shown", || lab.read("stdout") == "start 0 on \nlast\n");
}

#[test]
fn a_job_of_two_nodes_holds_both() {
    let lab = Lab::simulate("[[node]]\nname = 'n[1-2]'\ncores = 2\nmemory = '1G'");
    let script = "echo $SLURM_JOB_NUM_NODES $SLURM_NTASKS";
    let id = lab.sh("--nodes 2 --tasks-per-node 2", script);
    let job = lab.reach(&id, "COMPLETED");
    assert_eq!((&job["nodes"], &job["cores"]), (&json!(["n1", "n2"]), &json!(4)));
    assert_eq!(lab.output(&id), "2 4\n");
}

#[test]
fn a_users_text_cannot_drive_the_terminal() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.sh("--hold --output a\x1b[2Jb", "true");
    let named = lab.try_submit("--hold --name a\x1b[2Jb", &["true"]);
    let (queue, shown) = (lab.ctl(&["queue"]).ok(), lab.ctl(&["show", &id]).ok());
    assert!(shown.contains("[2J"), "{shown}");
    assert!(![named.err, queue, shown].concat().contains('\x1b'));
}

#[tokio::test]
async fn the_library_submits_waits_and_cancels() {
    let lab = Lab::simulate(ONE_GPU);
    let mut client = ttcc::Client::connect(Some(&lab.path("ttccd.sock"))).await.unwrap();
    let quick = client.submit(["--output", "/dev/null", "--", "true"]).await.unwrap();
    assert_eq!(client.wait(&quick).await.unwrap(), "COMPLETED");
    let held = client.submit(["--hold", "--", "true"]).await.unwrap();
    client.cancel(&held).await.unwrap();
    assert_eq!(client.state(&held).await.unwrap(), "CANCELLED");
}

#[test]
fn a_job_that_asks_for_no_limit_is_told_if_it_gets_one() {
    let lab = Lab::simulate(&ONE_GPU.replace("[scheduler]", "[scheduler]\ndefault_time = '2h'"));
    for command in ["submit", "run"] {
        let ran = lab.ctl(&[command, "--time", "unlimited", "--", "true"]);
        assert!(ran.err.contains("this one got 2h"), "{ran:?}");
        ran.ok();
    }
    assert_eq!(lab.ctl(&["submit", "--", "true"]).err, "");
}
