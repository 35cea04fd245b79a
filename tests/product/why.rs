//! `ttctl why` and `submit --dry-run`.

use serde_json::{Value, json};

use crate::harness::{Lab, ONE_GPU, has_all, repo, run, until};
use crate::slurm::{lab_with_commands, with_commands};

const FOUR_GPUS: &str = "[[node]]\nname = 'n1'\ncores = 8\nmemory = '16G'\ngpus = { a100 = 4 }\n";

impl Lab {
    fn job_of(&self, options: &str) -> String {
        self.submit(options, &["true"])
    }

    #[track_caller]
    fn why(&self, id: &str, cause: &str, parts: &[&str]) -> Value {
        has_all(&self.ctl(&["why", id]).ok(), parts);
        let answer = self.ctl(&["why", id, "--json"]).json();
        assert_eq!(answer["cause"], cause, "{answer}");
        answer
    }
}

#[test]
fn a_shortage_is_given_in_numbers_with_its_holders_and_a_guarantee() {
    let lab = Lab::paused(FOUR_GPUS, &["--policy", "easy"]);
    let holder = lab.job_of("--gpus 3 --cpus 1 --time 50m");
    let wide = lab.job_of("--gpus 2 --cpus 1 --time 1h");
    let parts = [
        "It needs 2 GPUs",
        "n1, has 1 GPU free",
        "short by 1 GPU",
        "3 GPUs",
        "start in 50m",
        "a guarantee",
        "With `--gpus 1` it would start now",
    ];
    let answer = lab.why(&wide, "resources", &parts);
    assert_eq!((&answer["holders"], &answer["jobs_ahead"]), (&json!([holder]), &json!(0)));
    assert_eq!(
        (&answer["expected_start"], &answer["guaranteed_start"]),
        (&json!(6600), &json!(6600))
    );

    let last = lab.job_of("--gpus 4 --cpus 1 --time 1h");
    let answer = lab.why(&last, "resources", &["start in 1h50m", "an estimate"]);
    assert_eq!((&answer["jobs_ahead"], &answer["guaranteed_start"]), (&json!(1), &Value::Null));
    has_all(&lab.tell("queue"), &["within 50m", "in ~1h50m", "waiting for resources: GPUs"]);
    has_all(&lab.tell(&format!("why {holder}")), &["is running on n1"]);
    lab.ask("why 99").fails(1, &["99"]);
}

#[test]
fn the_limit_that_would_backfill_does_and_a_dry_run_knew_it() {
    let lab = Lab::paused(FOUR_GPUS, &["--policy", "easy"]);
    lab.job_of("--gpus 3 --cpus 1 --time 47m");
    let wide = lab.job_of("--gpus 4 --cpus 1 --time 1h");
    let options = "--gpus 1 --cpus 1 --time 2h";
    let foretold = lab.try_submit(&format!("{options} --dry-run --json"), &["true"]).json();
    has_all(
        &lab.try_submit("--cpus 1 --time 5m --dry-run", &["true"]).ok(),
        &["Nothing was submitted", "not have to wait"],
    );
    lab.try_submit("--gpus 5 --dry-run", &["true"]).fails(1, &["4"]);

    let long = lab.job_of(options);
    assert_eq!(long, "4", "a dry run takes no id");
    let parts = [
        &format!("would delay job {wide}")[..],
        "With `--time 45m` it would backfill now: `ttctl update 4 --time 45m`",
    ];
    let answer = lab.why(&long, "priority", &parts);
    for key in ["cause", "findings", "jobs_ahead", "expected_start", "outlook"] {
        assert_eq!(foretold[key], answer[key], "{key}");
    }
    lab.tell("update 4 --time 45m");
    assert_eq!(lab.state(&long), "RUNNING");
}

#[test]
fn a_remedy_that_would_pass_a_reservation_says_so() {
    let lab = Lab::paused(FOUR_GPUS, &[]);
    let jobs = ["3 --time 1h", "4 --time 1h", "1 --time 3h"]
        .map(|rest| lab.job_of(&format!("--gpus a100:{rest}")));
    lab.why(&jobs[1], "resources", &["comes to rank above it", "an estimate"]);
    lab.why(&jobs[2], "priority", &["it would start now, ahead of jobs that may then start later"]);
    let array = lab.try_submit("--array 1-100 --time 1m --dry-run", &["true"]).ok();
    has_all(&array, &["Its first task would not have to wait"]);
}

#[test]
fn a_job_that_is_not_eligible_is_told_what_it_waits_for() {
    let lab = Lab::paused(&format!("[scheduler]\nmax_gpus_per_user = 1\n{FOUR_GPUS}"), &[]);
    let first = lab.job_of("--gpus 1 --cpus 1 --time 20m");
    let held = lab.job_of("--hold --time 1m");
    lab.why(&held, "held", &["release", "As things stand it will not start"]);
    let next = lab.job_of(&format!("--dependency afterok:{first} --time 1m"));
    lab.why(&next, "dependency", &["job 2 is running", "start in 20m"]);
    lab.why(&lab.job_of("--begin 3h --time 1m"), "begin", &["for another 3h", "start in 3h"]);
    lab.why(&lab.job_of("--gpus 1 --cpus 1 --time 1m"), "limit", &["over a limit", "start in 20m"]);
    let array = lab.job_of("--array 1-5%2 --time 10m");
    lab.why(&array, "throttle", &["at most 2 at once", "start in 10m"]);
    lab.why(&format!("{array}_5"), "throttle", &["start in 20m"]);
}

#[test]
fn a_job_that_would_run_into_a_reservation_is_told_the_gap() {
    let lab = Lab::paused(FOUR_GPUS, &[]);
    lab.tell("reserve demo --account radio --nodes n1 --start 30m --duration 2h");
    let parts =
        ["reservation demo keeps it for account radio in 30m", "start in 2h30m", "`--time 30m`"];
    lab.why(&lab.job_of("--time 1h"), "reservation", &parts);
}

#[test]
fn a_job_whose_nodes_are_drained_or_have_shrunk_is_told_so() {
    let lab = Lab::simulate(FOUR_GPUS);
    lab.tell("drain n1 --reason fans");
    let job = lab.job_of("--gpus 4");
    lab.why(&job, "nodes_away", &["n1 is drained: fans"]);
    lab.reload(&FOUR_GPUS.replace("a100 = 4", "a100 = 2"));
    until("the node has shrunk", || lab.reason(&job).contains("no longer fits"));
    lab.why(&job, "never_fits", &["Cancel it"]);
}

#[test]
fn a_job_that_waits_for_another_to_stop_is_told_so() {
    let lab = Lab::with(&ONE_GPU.replace("1s", "2m"), &["--simulate", "--policy", "qos-preempt"]);
    let stubborn = lab.gated_after("trap '' TERM", "--gpus 1 --qos bronze", "go");
    lab.says(&stubborn, "start");
    let urgent = lab.job_of("--gpus 1 --qos gold");
    lab.why(&urgent, "handover", &["are being stopped"]);
    lab.open("go");
    lab.ctl(&["wait", &urgent, &stubborn]).ok();
}

#[test]
fn the_expected_start_is_the_real_one_if_jobs_run_to_their_limits() {
    for policy in ["ttcc", "easy", "conservative", "qos-share"] {
        let lab = Lab::paused(
            &std::fs::read_to_string(repo("examples/lab.toml")).unwrap(),
            &["--policy", policy],
        );
        for at in 0..30 {
            let (gpus, minutes, prefer) =
                (1 + at * 7 % 4, 10 + at * 37 % 170, ["h100,a100", "t4", "a100"][at % 3]);
            lab.job_of(&format!(
                "--gpus {gpus} --time {minutes}m --prefer {prefer}{}",
                ["", " --movable"][at % 2]
            ));
        }
        lab.advance("7m");
        let waiting = lab.ask("queue --state pending --json").json();
        let waiting = waiting.as_array().unwrap();
        assert!(waiting.len() > 20);
        for job in waiting {
            let answer = lab.ctl(&["why", job["id"].as_str().unwrap(), "--json"]).json();
            assert_eq!(answer["expected_start"], job["expected_start"]);
        }
        lab.advance("2d");
        lab.tell("history --export past.csv");
        let rows = lab.rows("past.csv");
        for job in waiting {
            let row = rows.iter().find(|row| job["id"] == row["job_id"]).unwrap();
            assert_eq!(
                job["expected_start"].as_f64(),
                row["start"].parse().ok(),
                "{policy}: {job}"
            );
        }
    }
}

#[test]
fn squeue_gives_the_expected_start_too() {
    let lab = lab_with_commands(FOUR_GPUS);
    lab.job_of("--begin 2090-01-01T09:00 --time 1h");
    let starts = run(with_commands(&lab, "squeue").args(["--start", "-h", "-o", "%S"])).ok();
    assert_eq!(starts, "2090-01-01T09:00:00\n");
}
