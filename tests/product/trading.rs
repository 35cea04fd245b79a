//! Trades, preemption and limits, with real processes and on the virtual clock.

use serde_json::json;

use crate::harness::{Lab, ONE_GPU, repo};

fn two_gpus() -> String {
    std::fs::read_to_string(repo("examples/two-gpus.toml")).unwrap()
}

/// Replays a trace, and returns its summary and each job's start and GPUs.
fn replay(config: &str, trace: &str) -> (serde_json::Value, Vec<String>) {
    let lab = Lab::empty();
    lab.write("c.toml", config);
    lab.write("t.csv", trace);
    let ran =
        lab.replay(&["--config", "c.toml", "--trace", "t.csv", "--jobs-out", "j.csv", "--json"]);
    let summary = ran.json();
    let rows = lab.rows("j.csv").into_iter();
    let jobs = rows.map(|row| format!("{} {}", row["start"].replace(".000", ""), row["gpus"]));
    (summary, jobs.collect())
}

#[test]
fn the_papers_chain_happens_with_real_processes() {
    let lab = Lab::simulate(&two_gpus());
    let a = lab.gated("--gpus 1 --prefer cloud,edge", "go");
    let script = repo("examples/checkpoint.sh");
    let b = lab.ctl(&["submit", "--gpus", "1", "--prefer", "cloud,edge", &script, "1200"]).ok();
    let (b, c) = (b.trim(), lab.sh("--gpus 1 --prefer edge,cloud", "echo $TTCC_GPUS"));
    lab.says(b, "restart 0: from step 0 on edge:1");
    assert_eq!((lab.job(b)["rank"].clone(), lab.state(&c)), (json!(2), "PENDING".into()));

    lab.open("go");
    lab.ctl(&["wait", &a, &c]).ok();
    lab.says(b, "restart 1");
    let step = lab.read(&format!("checkpoint-{b}"));
    let step = step.trim();
    let resumed = format!("saved at step {step}\nrestart 1: from step {step} on cloud:1\n");
    assert!(lab.output(b).ends_with(&resumed), "{}", lab.output(b));
    assert_eq!(lab.output(&c), "edge:1\n");

    let trade =
        "chain 1: job 2 gave up edge:1 on edge1 for cloud:1 on cloud1; job 3 got edge:1 on edge1";
    for id in [b, &c] {
        assert_eq!((&lab.job(id)["rank"], &lab.job(id)["trade"]), (&json!(1), &json!(trade)));
    }
    assert!(lab.ctl(&["show", b]).ok().contains(trade) && lab.read("log").contains(trade));
    lab.ctl(&["cancel", b]).ok();
    lab.reach(b, "CANCELLED");
}

#[test]
fn the_papers_chain_happens_on_the_virtual_clock_unless_migration_is_off() {
    let trace = std::fs::read_to_string(repo("examples/traces/chain.csv")).unwrap();
    let (summary, jobs) = replay(&two_gpus(), &trace);
    assert_eq!(jobs, ["0 cloud:1", "60 cloud:1", "1800 edge:1"]);
    assert_eq!((&summary["chains"], &summary["moves"]), (&json!(1), &json!(1)));
    // B's 7,200 s of work, begun at 60, and one move of 60 s.
    assert_eq!(summary["makespan"], 7320.0);

    let (summary, jobs) =
        replay(&format!("[scheduler]\nmigration = false\n{}", two_gpus()), &trace);
    assert_eq!(jobs, ["0 cloud:1", "60 edge:1", "1800 cloud:1"]);
    assert_eq!(summary["moves"], 0);
}

#[test]
fn a_job_that_ignores_its_signal_keeps_its_gpu_until_it_is_killed() {
    let lab = Lab::simulate(&format!("[scheduler]\nkill_wait = '1s'\n{}", two_gpus()));
    lab.gated("--gpus 1 --prefer cloud,edge", "go");
    let deaf = "trap '' USR1 TERM; [ -e first ] || echo $$ >first";
    let b = lab.gated_after(deaf, "--gpus 1 --prefer cloud,edge --movable --signal USR1@1", "end");
    let c = lab.sh("--gpus 1 --prefer edge,cloud", "! kill -0 $(cat first)");
    lab.pid("first");
    lab.open("go");
    lab.ctl(&["wait", &c]).ok();
    lab.says(&b, "start 1 on cloud:1");
    lab.open("end");
    lab.reach(&b, "COMPLETED");
}

#[test]
fn a_job_that_is_indifferent_gives_way_to_one_that_needs_its_gpu() {
    let trace = "submit,runtime,gpus,qos,constraint\n0,100,1,gold,\n0,100,1,bronze,edge\n";
    let waiting_only = "[scheduler]\nmigration = false\n";
    let (summary, jobs) = replay(&format!("{waiting_only}{}", two_gpus()), trace);
    assert_eq!(jobs, ["0 cloud:1", "0 edge:1"]);
    assert_eq!(summary["chains"], 1);

    let (_, jobs) = replay(&format!("{waiting_only}max_chain = 1\n{}", two_gpus()), trace);
    assert_eq!(jobs, ["0 edge:1", "100 edge:1"]);
}

#[test]
fn two_owners_who_prefer_each_others_gpus_swap() {
    let config = "[scheduler]\nmigration = false\n[account.x]\n[account.y]\n\
        [[node]]\nname = 'x1'\ngpus = { a100 = 1 }\nowner = 'x'\n\
        [[node]]\nname = 'y1'\ngpus = { t4 = 1 }\nowner = 'y'\n";
    // The outsider is the most urgent, and would take the A100 if nobody owned it.
    let trace = "submit,runtime,gpus,qos,account,prefer\n\
        0,100,1,gold,,a100>t4\n0,100,1,bronze,x,t4>a100\n0,100,1,bronze,y,a100>t4\n";
    let (summary, jobs) = replay(config, trace);
    assert_eq!(jobs, ["100 a100:1", "0 t4:1", "0 a100:1"]);
    assert_eq!(summary["cycles"], 1);
}

#[test]
fn live_qos_preempt_signals_its_victim_and_requeues_it() {
    let lab = Lab::with(ONE_GPU, &["--simulate", "--policy", "qos-preempt"]);
    let warned = "trap 'echo warned; exit 0' USR1";
    let victim = lab.gated_after(warned, "--gpus 1 --qos bronze --signal B:USR1@30", "end");
    lab.says(&victim, "start 0");
    let gold = lab.gated("--gpus 1 --qos gold", "go");
    lab.says(&gold, "start 0");
    assert_eq!(lab.state(&victim), "PENDING");
    lab.open("go");
    lab.open("end");
    lab.ctl(&["wait", &gold, &victim]).ok();
    assert_eq!(lab.output(&victim), "start 0 on t4:1\nwarned\nstart 1 on t4:1\n");
}

#[test]
fn every_other_baseline_runs_live() {
    for policy in ["fcfs", "sjf", "easy", "conservative", "qos-share", "ttcc-paper"] {
        let lab = Lab::with(ONE_GPU, &["--simulate", "--policy", policy]);
        lab.gated("--gpus 1 --time 5", "go");
        lab.sh("--gpus 1 --array 1-2", "true");
        lab.open("go");
        lab.ctl(&["wait", "1", "2"]).ok();
    }
}

#[test]
fn a_user_at_their_limit_waits_and_is_told_why() {
    let lab =
        Lab::simulate(&ONE_GPU.replace("[[node]]", "max_running_jobs_per_user = 1\n[[node]]"));
    lab.gated("", "go");
    let second = lab.sh("", "true");
    assert!(lab.reason(&second).contains("limit of 1 running"), "{}", lab.reason(&second));
    lab.open("go");
    lab.reach(&second, "COMPLETED");
}
