//! Pooled memory, live and replayed.

use serde_json::json;

use crate::harness::{Lab, until};

const POD: &str = "[[pool]]\nname = 'pod0'\nmemory = '8G'\n\
                   [[node]]\nname = 'n1'\ncores = 8\nmemory = '8G'\npool = 'pod0'\n";

/// Each job's start, finish, node and GiB of pooled memory.
fn replay(config: &str, jobs: &str, options: &str) -> Vec<(f64, f64, String, f64)> {
    let lab = Lab::empty();
    lab.write("c.toml", config);
    lab.write("t.csv", format!("submit,runtime,cores,memory,slowdown,time_limit,pool_mem\n{jobs}"));
    let options = format!("--trace t.csv --config c.toml --jobs-out j.csv {options}");
    lab.replay(&options.split_whitespace().collect::<Vec<_>>()).ok();
    let job = |row: &std::collections::BTreeMap<String, String>| {
        assert_eq!(row["state"], "COMPLETED");
        let [start, finish, pooled] =
            ["start", "finish", "pool_memory"].map(|key| row[key].parse::<f64>().unwrap());
        (start, finish, row["nodes"].clone(), pooled / 1024.0)
    };
    lab.rows("j.csv").iter().map(job).collect()
}

fn times(config: &str, jobs: &str, options: &str) -> Vec<(f64, f64, f64)> {
    replay(config, jobs, options).into_iter().map(|job| (job.0, job.1, job.3)).collect()
}

#[test]
fn a_replayed_job_spills_only_when_that_beats_waiting() {
    let second = |job: &str| times(POD, &format!("0,1000,1,6G,2\n{job}"), "")[1];
    // Half of its 4G would be pooled, and local memory comes free in 900 s.
    assert_eq!(second("100,400,1,4G,2"), (100.0, 700.0, 2.0));
    assert_eq!(second("100,2000,1,4G,2"), (1000.0, 3000.0, 0.0));
    assert_eq!(second("100,400,1,4G,2,,never"), (1000.0, 1400.0, 0.0));
    let scaled = times(POD, "0,1000,1,6G,2\n100,400,1,4G,2", "--slowdown-scale 5");
    assert_eq!(scaled[1], (1000.0, 1400.0, 0.0));
}

#[test]
fn a_job_that_is_barely_hurt_leaves_local_memory_to_the_next() {
    assert_eq!(
        times(POD, "0,1000,1,8G,1.005\n10,1000,1,8G,3\n", ""),
        [(0.0, 1005.0, 8.0), (10.0, 1010.0, 0.0)]
    );
}

#[test]
fn freed_local_memory_speeds_up_a_running_job_and_its_pool_starts_another() {
    let config = format!("{POD}[[node]]\nname = 'n2'\ncores = 16\nmemory = 0\npool = 'pod0'");
    // The second does 800 s of work in 1,000 s, and the rest at full speed. The third fits only n2.
    let jobs = times(&config, "0,1000,1,8G,9\n0,2000,1,4G,1.25\n2,100,16,8G,1\n", "");
    assert_eq!(jobs[1..], [(0.0, 2200.0, 0.0), (1000.0, 1100.0, 8.0)]);
}

#[test]
fn a_limit_and_a_reservation_stretch_with_the_slowdown() {
    // It uses its whole limit, at half speed, and does not time out.
    let jobs = "0,1000,1,8G,1,1000\n1,100,1,4G,2,100\n";
    assert_eq!(times(POD, jobs, "--policy fcfs")[1], (1.0, 201.0, 4.0));
    // The head needs every core at 1,000 s. Slowed, the third would outlast that and the fourth would not.
    let jobs = "0,1000,1,8G,2,1000\n1,10,8,1G,1,10\n2,600,1,4G,2,600\n3,400,1,4G,2,400\n";
    for policy in ["easy", "conservative", "ttcc"] {
        let jobs = times(POD, jobs, &format!("--policy {policy}"));
        assert_eq!([jobs[1].0, jobs[2].0, jobs[3].0], [1000.0, 1010.0, 3.0], "{policy}");
    }
}

#[test]
fn each_placement_chooses_its_own_node() {
    let node = |name, cores, gib| {
        format!("[[node]]\nname = '{name}'\ncores = {cores}\nmemory = '{gib}G'\npool = 'p'\n")
    };
    let nodes =
        [node("a", 16, 2), node("b", 16, 64), node("c", 4, 5), node("d", 2, 8), node("e", 1, 3)];
    let config = format!("[[pool]]\nname = 'p'\nmemory = '4G'\n{}", nodes.concat());
    // E-PVM costs: 22, 144, 14, 18, and 7.5 on e, which needs the pool.
    for (options, node) in [
        ("fcfs", "a"),
        ("fcfs --placement local-first", "b"),
        ("sjf --placement best-fit", "d"),
        ("easy --placement epvm", "c"),
        ("epvm", "c"),
        ("epvm-far", "e"),
    ] {
        assert_eq!(
            replay(&config, "0,10,1,4G\n", &format!("--policy {options}"))[0].2,
            node,
            "{options}"
        );
    }
}

#[test]
fn tetris_weighs_alignment_against_remaining_work() {
    let starts = |jobs, policy| {
        times(POD, jobs, &format!("--policy {policy}")).iter().map(|job| job.0).collect::<Vec<_>>()
    };
    // Only one fits at a time. Of two alike the shorter wins, and of two as short the larger.
    assert_eq!(starts("0,100,5,1G\n0,10,5,1G\n", "tetris"), [10.0, 0.0]);
    // a is 6 and 16, and b is 75 and 180, so the scores are -0.5 and 0.5.
    assert_eq!(starts("0,100,5,1G\n0,90,8,8G\n", "tetris"), [90.0, 0.0]);
    assert_eq!(starts("0,10,1,6G\n0,10,1,6G\n", "tetris"), [0.0, 10.0]);
    assert_eq!(starts("0,10,1,6G\n0,10,1,6G\n", "tetris-far"), [0.0, 0.0]);
}

#[test]
fn a_live_job_spills_when_that_pays_and_is_handed_local_memory_without_a_restart() {
    let hook = |lab: &Lab, name| {
        lab.program(
            name,
            &format!(
                "echo {name} $TTCC_JOB_ID $TTCC_POOL $TTCC_POOL_MIB >>{}",
                lab.path("hooks").display()
            ),
        )
    };
    let mut lab = Lab::empty();
    let hooks = format!(
        "[hooks]\npool_grant = '{}'\npool_release = '{}'\n",
        hook(&lab, "grant"),
        hook(&lab, "release")
    );
    lab.write("cluster.toml", format!("{hooks}[slowdowns]\nmild = '1=10m,0.5=11m'\n{POD}"));
    lab.launch(&["--config", "cluster.toml", "--simulate"]);
    let first = lab.gated("--mem 6G --time 1h", "first");
    lab.reach(&first, "RUNNING");

    let patient = lab.gated("--mem 5G --time 10h --slowdown 3", "rest");
    assert_eq!(lab.state(&patient), "PENDING");
    lab.ctl(&["cancel", &patient]).ok();
    let local = lab.gated("--mem 4G --time 1m --slowdown 1.02 --pool-mem never", "rest");
    assert_eq!(lab.state(&local), "PENDING");
    lab.ctl(&["cancel", &local]).ok();

    let spilled = lab.gated("--mem 4G --time 1h --slowdown mild", "rest");
    let job = lab.reach(&spilled, "RUNNING");
    let split =
        |job: &serde_json::Value| json!([job["local_memory"], job["pool_memory"], job["stretch"]]);
    assert_eq!((split(&job), &job["attempt_limit"]), (json!([2048, 2048, 1.1]), &json!(3960)));
    assert!(lab.ctl(&["queue"]).ok().contains("2G+2G pooled"));
    assert!(lab.ctl(&["show", &spilled]).ok().contains("2G local, 2G from the pool"));
    let nodes = lab.ctl(&["nodes"]).ok();
    assert!(nodes.contains("pod0:6G/8G") && nodes.contains("only accounted"), "{nodes}");
    lab.says(&spilled, "start 0");

    lab.open("first");
    until("it has local memory", || lab.job(&spilled)["pool_memory"] == 0);
    until("the pool is told", || lab.read("hooks").contains("release"));
    lab.stop(nix::sys::signal::Signal::SIGKILL);
    lab.start();
    assert_eq!(split(&lab.job(&spilled)), json!([4096, 0, 1.0]));
    lab.open("rest");
    let job = lab.reach(&spilled, "COMPLETED");
    assert!(job["restarts"] == 0 && job["trade"].as_str().unwrap().contains("4G local"), "{job}");
    lab.ctl(&["history", "--export", "past.csv"]).ok();
    let [runtime, start, finish] = ["runtime", "start", "finish"]
        .map(|key| lab.rows("past.csv")[1][key].parse::<f64>().unwrap());
    assert!(
        (0.9..=1.001).contains(&(runtime / (finish - start))),
        "{runtime} s from {start} to {finish}"
    );
    assert_eq!(
        lab.read("hooks"),
        format!("grant {spilled} pod0 2048\nrelease {spilled} pod0 2048\n")
    );
}

#[test]
fn a_slowdown_that_cannot_be_used_is_refused_by_name() {
    let lab = Lab::simulate(POD);
    lab.try_submit("--slowdown linpak", &["true"]).fails(1, &["did you mean 'linpack'"]);
    lab.try_submit("--slowdown 0.5", &["true"]).fails(2, &["--slowdown", "from 1 to 100"]);
    lab.write("t.csv", "submit,runtime\n0,1\n");
    lab.replay(&["--trace", "t.csv", "--slowdown", "nope"]).fails(1, &["--slowdown", "nope"]);
    lab.replay(&["--trace", "t.csv", "--placement", "best-fit"]).fails(1, &["--placement", "fcfs"]);
    lab.replay(&["--trace", "t.csv", "--local-share", "0.8"]).fails(2, &["--pod-size"]);
    let fit = lab.ctl(&["slowdown", "1=100s,0.5=150s", "--json"]).json();
    assert_eq!((&fit["model"], &fit["points"][10]["extrapolated"]), (&json!("2"), &json!(true)));
}
