//! Queues and histories of many pages, and the short cuts that a pass takes through them.

use std::fmt::Write;

use crate::harness::{Lab, run};

const CLUSTER: &str = "[[node]]\nname = 'n[1-2]'\ncores = 8\nmemory = '16G'\n";

fn slurm(lab: &Lab, line: &str) -> Vec<String> {
    let mut words = line.split(' ');
    run(lab.slurm(words.next().unwrap()).args(words)).ok().lines().map(String::from).collect()
}

/// 1,500 jobs of a minute, from two users in turn. After the harness's first hour, 960 have ended and 16 run.
fn lab_with_a_backlog() -> Lab {
    let mut lab = Lab::empty();
    let mut trace = "submit,runtime,cores,user\n".to_owned();
    for number in 0..1500 {
        writeln!(trace, "0,60,1,{}", ["daemon", "nobody"][number % 2]).unwrap();
    }
    lab.write("cluster.toml", CLUSTER);
    lab.write("backlog.csv", trace);
    lab.launch(&[
        "--virtual-clock",
        "--serve",
        "--trace",
        "backlog.csv",
        "--config",
        "cluster.toml",
    ]);
    lab.advance("1h");
    lab
}

#[test]
fn a_listing_of_many_pages_has_each_job_once_whether_it_has_ended_or_not() {
    let lab = lab_with_a_backlog();
    let ids = |step| (1..=1500).step_by(step).map(|id: u32| id.to_string()).collect::<Vec<_>>();

    assert_eq!(slurm(&lab, "sacct -a -nXP -S 1970-01-01 -o JobID"), ids(1));
    assert_eq!(slurm(&lab, "sacct -u daemon -nXP -S 1970-01-01 -o JobID"), ids(2));
    assert_eq!(slurm(&lab, "squeue -h -u daemon,nobody -S i -o %i"), ids(1)[960..]);
    assert_eq!(lab.ask("queue --all --json").json().as_array().unwrap().len(), 1500);
}

#[test]
fn a_filter_cancels_jobs_over_many_pages_and_no_others() {
    let lab = lab_with_a_backlog();
    let count = |options: &str| slurm(&lab, &format!("squeue -h {options}")).len();

    slurm(&lab, "scancel -u daemon -t PENDING");
    assert_eq!(
        [count("-u daemon -t PD"), count("-u daemon -t R"), count("-u nobody")],
        [0, 8, 270]
    );

    slurm(&lab, "scancel -u nobody -p nowhere");
    assert_eq!(count("-u nobody"), 270);
    slurm(&lab, "scancel -u nobody");
    lab.advance("1s");
    assert_eq!([count("-u daemon"), count("-u nobody")], [8, 0]);
}

#[test]
fn cancelling_an_arrays_waiting_tasks_leaves_those_that_run() {
    let lab = Lab::paused(CLUSTER, &[]);
    let array = lab.submit("--array 1-50000:2 --time 1h", &["true"]);
    lab.tell(&format!("hold {array}_101"));
    assert_eq!(slurm(&lab, "squeue -h -r").len(), 25_000);

    slurm(&lab, &format!("scancel --state PENDING {array}"));

    assert_eq!(slurm(&lab, "squeue -h -r -o %t"), ["R"; 16]);
}

/// A type that no node has makes each job a family of its own, and changes nothing else.
#[test]
fn jobs_that_share_the_work_of_placement_run_as_they_would_without_that() {
    let cluster = "[[node]]\nname = 'a[1-2]'\ncores = 32\nmemory = '64G'\ngpus = { a100 = 4 }\n\
                   [[node]]\nname = 't[1-2]'\ncores = 32\nmemory = '48G'\ngpus = { t4 = 4 }\n";
    let attempts = |is_apart: bool| {
        let mut trace = "submit,runtime,time_limit,cores,gpus,memory,user,prefer\n".to_owned();
        for number in 0..600u32 {
            let draw = |choices: u32| {
                (number.wrapping_mul(0x9e37_79b9).wrapping_mul(choices | 1) >> 16) % choices
            };
            let runtime = 60 + draw(7200);
            let padding = if is_apart { format!(">none{number}") } else { String::new() };
            let (submit, gpus, memory) = (number * 400, 1 << draw(3), 1000 + draw(39_000));
            writeln!(
                trace,
                "{submit},{runtime},{},1,{gpus},{memory}M,u{},a100>t4{padding}",
                2 * runtime,
                draw(5)
            )
            .unwrap();
        }
        let lab = Lab::empty();
        lab.write("cluster.toml", cluster);
        lab.write("t.csv", trace);
        lab.replay(&["--trace", "t.csv", "--config", "cluster.toml", "--attempts-out", "out.csv"])
            .ok();
        lab.read("out.csv")
    };
    let shared = attempts(false);
    assert_eq!(shared.lines().count(), 601);
    assert_eq!(shared, attempts(true));
}

/// Holding a task gives it a record, which is the quickest way to a long queue on the real clock.
#[test]
fn a_queue_too_long_to_clone_is_forecast_from_the_store() {
    let lab = Lab::simulate("[[node]]\nname = 'n1'\ncores = 1\n");
    let running = lab.gated("--time 1h", "never");
    lab.reach(&running, "RUNNING");
    let array = lab.submit("--array 1-10100 --time 1h", &["true"]);
    let tasks = Vec::from_iter((1..=10_100).map(|task| format!("{array}_{task}")));
    lab.ctl(&[vec!["hold"], tasks.iter().map(String::as_str).collect()].concat()).ok();
    let next = lab.submit("--time 1h", &["true"]);

    let why = lab.ask(&format!("why {next} --json")).json();
    assert!(!why["expected_start"].is_null(), "{why}");
    lab.ask(&format!("submit --dry-run --dependency afterok:{next} -- true")).ok();
    lab.ask("submit --dry-run --dependency afterok:99999 -- true").fails(1, &["99999"]);
    lab.tell(&format!("cancel {array} {next} {running}"));
}
