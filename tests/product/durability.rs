//! What survives the death of a daemon.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::harness::{Lab, ONE_GPU, TTCTL, is_alive, run, signal, until};

#[test]
fn kill_9_in_a_stream_of_submissions_loses_no_job_and_reuses_no_id() {
    let mut lab = Lab::simulate(ONE_GPU);
    let acknowledged = Mutex::new(Vec::new());
    let (submitters, done) = ([(); 3].map(|()| lab.command(TTCTL)), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (at, mut submit) in submitters.into_iter().enumerate() {
            let (name, acknowledged, done) = (format!("from{at}"), &acknowledged, &done);
            submit.args(["submit", "--hold", "--name", &name, "--", "true"]);
            scope.spawn(move || {
                let tries = (0..5000).take_while(|_| !done.load(Relaxed));
                for reply in tries.map(|_| run(&mut submit)).filter(|reply| reply.code == Some(0)) {
                    acknowledged.lock().unwrap().push((reply.out.trim().to_owned(), name.clone()));
                }
            });
        }
        for _ in 0..3 {
            let count = || acknowledged.lock().unwrap().len();
            let before = count();
            until("jobs are flowing", || count() >= before + 30);
            lab.stop(SIGKILL);
            lab.start();
        }
        done.store(true, Relaxed);
    });

    let acknowledged = acknowledged.into_inner().unwrap();
    let ids: BTreeSet<_> = acknowledged.iter().map(|(id, _)| id).collect();
    assert_eq!(ids.len(), acknowledged.len(), "an id was given out twice");
    let queue = lab.ctl(&["queue", "--json"]).json();
    assert_eq!(queue.as_array().unwrap().len(), ids.len(), "a retry made a second job");
    for (id, name) in &acknowledged {
        let job = queue.as_array().unwrap().iter().find(|job| job["id"] == **id);
        assert_eq!(job.map(|job| &job["name"]), Some(&name[..].into()), "job {id}");
    }
}

#[test]
fn the_id_of_a_job_that_has_ended_is_not_reused() {
    let mut lab = Lab::simulate(ONE_GPU);
    lab.reach(&lab.sh("", "exit 7"), "FAILED");
    lab.stop(SIGKILL);
    lab.start();
    assert_eq!(lab.job("1")["exit_code"], 7);
    assert_eq!(lab.sh("--hold", "true"), "2");
}

#[test]
fn a_running_job_outlives_the_controller_and_keeps_its_lease() {
    for how in [SIGKILL, SIGTERM] {
        let mut lab = Lab::simulate(ONE_GPU);
        let (running, waiting) = (lab.gated("--gpus 1", "go"), lab.sh("--gpus 1", "true"));
        lab.says(&running, "start");
        assert_eq!(lab.stop(how), (how == SIGTERM).then_some(0));
        lab.start();
        assert_eq!([lab.state(&running), lab.state(&waiting)], ["RUNNING", "PENDING"]);
        lab.open("go");
        lab.ctl(&["wait", &running, &waiting]).ok();
        assert_eq!(lab.output(&running), "start 0 on t4:1\n");
    }
}

#[test]
fn an_exit_and_a_time_limit_hold_while_the_controller_is_away() {
    let mut lab = Lab::simulate(ONE_GPU);
    let exits = lab.gated_after("echo $$ >exits; trap 'exit 5' EXIT", "", "go");
    let slow = lab.gated_after("echo $$ >slow", "--time 3s", "never");
    let pids = [lab.pid("exits"), lab.pid("slow")];
    lab.stop(SIGKILL);
    lab.open("go");
    until("both have ended", || !pids.into_iter().any(is_alive));
    lab.start();
    assert_eq!(lab.reach(&exits, "FAILED")["exit_code"], 5);
    lab.reach(&slow, "TIMEOUT");
}

#[test]
fn an_array_goes_on_from_where_it_was() {
    let mut lab = Lab::simulate(ONE_GPU);
    let array = lab.gated_after("echo $SLURM_ARRAY_TASK_ID >>tasks", "--array 1-4%1", "go");
    let after = lab.sh(&format!("--dependency afterok:{array}"), "cat tasks");
    until("a task runs", || lab.read("tasks") == "1\n");
    lab.stop(SIGKILL);
    lab.open("go");
    lab.start();
    lab.reach(&after, "COMPLETED");
    assert_eq!(lab.output(&after), "1\n2\n3\n4\n");
}

#[test]
fn a_job_whose_supervisor_is_killed_is_ended_and_reported_lost() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.gated_after("echo $$ >job; echo $PPID >supervisor", "", "never");
    signal(lab.pid("supervisor"), SIGKILL);
    lab.reach(&id, "NODE_FAIL");
    until("its process has gone", || !is_alive(lab.pid("job")));
}
