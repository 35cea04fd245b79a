//! The virtual clock, on the repository's own traces.

use serde_json::json;

use crate::harness::{Lab, repo, until};

const POLICIES: &str = "ttcc,fcfs,sjf,easy,conservative,qos-preempt,qos-share,ttcc-paper,epvm,tetris-far,lyapunov,drf,filter-score";

fn lab_day() -> [String; 4] {
    let (trace, config) = (repo("examples/traces/lab-day.csv"), repo("examples/lab.toml"));
    ["--trace".into(), trace, "--config".into(), config]
}

fn lab_day_with<'a>(day: &'a [String], more: &[&'a str]) -> Vec<&'a str> {
    day.iter().map(String::as_str).chain(more.iter().copied()).collect()
}

#[test]
fn two_runs_give_the_same_bytes() {
    let [first, second] = [(); 2].map(|()| {
        let (lab, day) = (Lab::empty(), lab_day());
        let more = ["--policy", POLICIES, "--jobs-out", "jobs.csv", "--json"];
        let summary = lab.replay(&lab_day_with(&day, &more)).ok();
        let jobs = POLICIES.split(',').map(|policy| lab.read(&format!("jobs.{policy}.csv")));
        (summary, jobs.collect::<Vec<_>>())
    });
    assert!(first.1.iter().all(|jobs| jobs.lines().count() > 100));
    assert_eq!(first, second);
}

#[test]
fn each_users_share_and_waits_are_written_out() {
    let lab = Lab::empty();
    lab.write("one.toml", "[[node]]\nname = 'n'\ngpus = 1");
    lab.write("t.csv", "submit,runtime,gpus,user\n0,100,1,@bo\n1,200,1,ann\n2,100,1,ann\n");
    lab.replay(&[
        "--trace",
        "t.csv",
        "--config",
        "one.toml",
        "--policy",
        "fcfs",
        "--users-out",
        "u.csv",
    ])
    .ok();
    assert_eq!(
        lab.read("u.csv"),
        "user,jobs,share,mean_wait,max_wait\nann,2,0.75,198.5,298.0\n'@bo,1,0.25,0.0,0.0\n"
    );
}

#[test]
fn the_daemons_driver_decides_as_a_plain_replay_does() {
    for policy in POLICIES.split(',') {
        let (mut lab, day) = (Lab::empty(), lab_day());
        let plain = ["--policy", policy, "--json", "--jobs-out", "plain.csv"];
        let summary = lab.replay(&lab_day_with(&day, &plain)).ok();

        let served = ["--virtual-clock", "--serve", "--policy", policy, "--json"];
        lab.launch(&[&lab_day_with(&day, &served)[..], &["--jobs-out", "served.csv"]].concat());
        // Pauses fall between events, and must not change a decision.
        for step in ["1s", "47m", "5h", "13h7s", "30d"] {
            lab.ctl(&["clock", "advance", step]).ok();
        }
        until("the results are out", || lab.read("stdout").ends_with("}\n"));
        assert_eq!(lab.read("stdout"), summary, "{policy}");
        assert_eq!(lab.read("served.csv"), lab.read("plain.csv"), "{policy}");
    }
}

#[test]
fn a_served_replay_shows_its_queue_at_any_moment() {
    let (mut lab, trace) = (Lab::empty(), repo("examples/traces/chain.csv"));
    let config = repo("examples/two-gpus.toml");
    lab.launch(&["--virtual-clock", "--serve", "--trace", &trace, "--config", &config]);
    lab.ctl(&["clock", "advance", "5m"]).ok();
    assert_eq!(["1", "2", "3"].map(|id| lab.state(id)), ["RUNNING", "RUNNING", "PENDING"]);
}

#[test]
fn a_small_trace_gives_the_schedule_worked_out_on_paper() {
    let lab = Lab::empty();
    lab.write("two.toml", "[[node]]\nname = 'n'\ncores = 2\nmemory = '1G'");
    lab.write(
        "t.csv",
        "job_id,submit,runtime,time_limit,cores\n\
         a,0,100,100,1\nwide,1,50,50,2\nlong,2,200,200,1\nshort,3,30,20,1\nhuge,4,1,1,3\n",
    );
    let replay = |policy| {
        let options = ["--trace", "t.csv", "--config", "two.toml", "--jobs-out", "j.csv", "--json"];
        let summary = lab.replay(&[&options[..], &["--policy", policy]].concat()).json();
        let counts = ["jobs", "rejected", "timed_out"].map(|key| summary[key].clone());
        assert_eq!(counts, [json!(4), json!(1), json!(1)]);
        let starts = lab.rows("j.csv").into_iter().map(|row| row["start"].replace(".000", ""));
        starts.collect::<Vec<_>>()
    };
    assert_eq!(replay("fcfs"), ["0", "100", "150", "150", ""]);
    assert_eq!(replay("sjf"), ["0", "100", "150", "3", ""]);
    assert_eq!(replay("easy"), ["0", "100", "150", "3", ""]);
    let states: Vec<_> = lab.rows("j.csv").into_iter().map(|row| row["state"].clone()).collect();
    assert_eq!(states, ["COMPLETED", "COMPLETED", "COMPLETED", "TIMEOUT", "REJECTED"]);
}

#[test]
fn with_no_cluster_file_it_says_what_it_chose() {
    let out = Lab::empty().replay(&["--trace", &repo("examples/traces/vms.csv")]).ok();
    let cluster = out.lines().find(|line| line.starts_with("Cluster")).unwrap();
    assert!(cluster.contains("machines") && cluster.contains("percentile 85"), "{out}");
}

#[test]
fn a_bad_trace_is_reported_by_line_and_leaves_no_output() {
    let lab = Lab::empty();
    lab.write("t.csv", "submit,runtime\n0,10\n5,soon\n");
    lab.replay(&["--trace", "t.csv", "--jobs-out", "j.csv"]).fails(1, &["t.csv", "3", "soon"]);
    assert!(!lab.path("j.csv").exists());
    lab.replay(&["--trace", "absent.csv"]).fails(1, &["absent.csv", "--trace"]);
    lab.replay(&["--trace", "t.csv", "--jobs-out", "t.csv"]).fails(1, &["it is the trace"]);
}

#[test]
fn a_job_id_is_no_formula_in_the_csv() {
    let lab = Lab::empty();
    lab.write("t.csv", "job_id,submit,runtime,cores\n=cmd(),0,10,1\n");
    lab.replay(&["--trace", "t.csv", "--jobs-out", "j.csv"]).ok();
    assert_eq!(lab.rows("j.csv")[0]["job_id"], "'=cmd()");
}
