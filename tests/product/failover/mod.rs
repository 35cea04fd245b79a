//! Several controllers on a real etcd.

mod cluster;
mod etcd;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGKILL, SIGSTOP, SIGTERM};

use crate::harness::{Lab, has_all, run, until};
use crate::slurm::with_commands;
use cluster::{Cluster, FILE, SEATS, address};

const NOBODY: u32 = 65534;

/// Counts until the file `stop` exists, and then leaves its last number in a file.
const COUNTER: &str = r#"
n=0
until [ -e stop ] || [ $n = 6000 ]; do n=$((n + 1)); echo $n; sleep 0.05; done
echo $n >last$SLURM_PROCID
"#;

fn next(seat: usize) -> usize {
    (seat + 1) % SEATS
}

fn fetch(seat: usize, path: &str) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", 7801 + seat as u16)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

/// Submits the next 125 of the 500 jobs, and returns once some of them have run and most have not.
fn begin_round(lab: &Lab, round: usize) {
    let first = 125 * round;
    let options = format!("--array {first}-{} --output /dev/null", first + 124);
    lab.sh(&options, "sleep 0.1; echo $SLURM_ARRAY_TASK_ID >>lines");
    until("the round is under way", || lab.read("lines").lines().count() > first + 10);
}

#[test]
#[ignore = "needs root and etcd"]
fn as_root_five_hundred_jobs_and_a_step_run_once_through_every_kind_of_failover() {
    let mut cluster = Cluster::start(&[], &[]);
    cluster.lab.program("count", COUNTER);
    cluster.lab.write("job.sh", "#!/bin/sh\nsrun --label ./count\n");
    run(with_commands(&cluster.lab, "sh").args(["-c", "sbatch -N2 -n2 -o out job.sh"])).ok();
    until("the second task is heard", || cluster.lab.read("out").contains("1: 5\n"));

    // The leader's machine is lost, with its disk, and is replaced.
    begin_round(&cluster.lab, 0);
    let lost = cluster.await_leader(0, None);
    cluster.controllers[lost].take().unwrap().stop(SIGKILL);
    std::fs::remove_dir_all(cluster.lab.path(format!("c{lost}"))).unwrap();
    begin_round(&cluster.lab, 1);
    cluster.start_controller(lost, &[]);

    // The next leader freezes, and thaws once its successor has started jobs that it knows nothing of.
    let frozen = cluster.await_leader(lost, Some(lost));
    cluster.controllers[frozen].as_ref().unwrap().signal(SIGSTOP);
    cluster.await_leader(next(frozen), Some(frozen));
    begin_round(&cluster.lab, 2);
    cluster.controllers[frozen].as_ref().unwrap().signal(SIGCONT);
    cluster.await_leader(frozen, Some(frozen));

    begin_round(&cluster.lab, 3);
    cluster.etcd.kill(cluster.etcd.leader());
    until("every job has run", || cluster.lab.read("lines").lines().count() >= 500);

    // The controller that began again from nothing is left to lead, and has it all.
    for seat in [next(lost), next(next(lost))] {
        assert_eq!(cluster.controllers[seat].take().unwrap().stop(SIGTERM), Some(0));
    }
    let lab = &cluster.lab;
    lab.write("stop", "");
    until("the queue is empty", || lab.ask("queue --json").out == "[]\n");
    let lines = lab.read("lines");
    assert_eq!((lines.lines().count(), lines.lines().collect::<BTreeSet<_>>().len()), (500, 500));
    let jobs = lab.ask("queue --all --json").json();
    assert!(jobs.as_array().unwrap().len() > 500);
    assert!(jobs.as_array().unwrap().iter().all(|job| job["state"] == "COMPLETED"), "{jobs}");
    for rank in 0..2 {
        let out = lab.read("out");
        let heard = out.lines().filter_map(|line| line.strip_prefix(&format!("{rank}: ")));
        let last: u32 = lab.read(&format!("last{rank}")).trim().parse().unwrap();
        assert!(heard.map(|number| number.parse::<u32>().unwrap()).eq(1..=last), "{out}");
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn as_root_a_standby_passes_calls_on_as_their_caller_and_says_how_things_stand() {
    let mut cluster = Cluster::start(&[], &[]);
    let leader = cluster.await_leader(0, None);
    let standby = next(leader);
    let all = (0..SEATS).map(address).collect::<Vec<_>>().join(",");
    assert_eq!(cluster.ask(standby, "token --json").json()["address"], all);

    std::fs::copy(&cluster.lab.programs.ttctl, cluster.lab.path("ttctl")).unwrap();
    let as_nobody = |words: &str| {
        let mut command = cluster.lab.command("./ttctl");
        command.env("TTCC_SERVER", format!("c{standby}.sock"));
        run(command.args(words.split(' ')).uid(NOBODY).gid(NOBODY))
    };
    let id = as_nobody("submit --hold -- true").ok();
    assert_eq!(cluster.lab.job(id.trim())["user"], "nobody");
    as_nobody("drain n1").fails(1, &["only an administrator"]);

    let epoch = cluster.roster(standby)["epoch"].as_i64().unwrap();
    let leads = format!("{} leads, in epoch {epoch}", address(leader));
    has_all(&cluster.lab.tell("controllers"), &[&leads, "standby", "of its quota of 2G"]);
    let lag = format!("ttcc_standby_lag_commits{{address=\"{}\"}}", address(standby));
    has_all(&fetch(leader, "/metrics"), &["ttcc_leader 1", &lag, "ttcc_etcd_up 1", "ttcc_jobs"]);
    has_all(&fetch(standby, "/metrics"), &["ttcc_leader 0", &format!("ttcc_epoch {epoch}")]);
    has_all(&fetch(standby, "/healthz"), &["503", "standby"]);

    cluster.lab.write("cluster.toml", format!("{FILE}[qos.other]\n"));
    cluster.controllers[standby].as_ref().unwrap().signal(SIGHUP);
    until("the files are seen to differ", || {
        cluster.ask(leader, "controllers").err.contains("files differ")
    });
    has_all(&cluster.lab.read("log"), &["cluster files differ"]);

    // A clean stop gives up the lead, and does not leave it to expire.
    assert_eq!(cluster.controllers[leader].take().unwrap().stop(SIGTERM), Some(0));
    let holder = run(&mut cluster.etcd.etcdctl("get /ttcc/leader --print-value-only")).ok();
    assert_ne!(holder.trim(), address(leader));
    cluster.await_leader(standby, Some(leader));
    assert!(cluster.roster(standby)["epoch"].as_i64().unwrap() > epoch);
    assert_eq!(cluster.lab.job(id.trim())["user"], "nobody");
}

#[test]
#[ignore = "needs root and etcd"]
fn as_root_jobs_go_on_while_etcd_is_away_or_full_and_all_resumes_by_itself() {
    const QUOTA: usize = 16 << 20;
    let mut cluster =
        Cluster::start(&[&format!("--quota-backend-bytes={QUOTA}")], &["--etcd-quota=16M"]);
    let job = cluster.lab.gated("", "go");
    cluster.lab.says(&job, "start 0");
    let submit =
        |cluster: &Cluster| run(cluster.ttctl(0, "submit -- true").env("TTCC_TIMEOUT", "15s"));

    cluster.etcd.kill(0);
    cluster.etcd.kill(1);
    until("the leader gives up", || cluster.lab.read("log").contains("giving up the lead"));
    submit(&cluster)
        .fails(1, &["no controller leads", "etcd cannot be used", "Running jobs go on"]);
    cluster.etcd.start_the_dead();
    cluster.lab.reach(submit(&cluster).ok().trim(), "COMPLETED");

    // Another of etcd's users fills it.
    let fill = |cluster: &Cluster| run(cluster.etcd.etcdctl("put filler").arg("x".repeat(120_000)));
    while cluster.roster(0)["etcd_used_bytes"].as_u64().unwrap() < QUOTA as u64 * 92 / 100
        && fill(&cluster).code == Some(0)
    {}
    until("jobs are refused", || submit(&cluster).err.contains("full"));
    until("etcd is full", || fill(&cluster).err.contains("space exceeded"));
    cluster.lab.open("go");
    until("that is seen", || cluster.ask(0, "controllers").err.contains("etcd is full"));
    submit(&cluster).fails(1, &["full"]);

    let deleted = run(&mut cluster.etcd.etcdctl("del filler -w json")).json();
    for words in
        [&format!("compact --physical {}", deleted["header"]["revision"]), "defrag", "alarm disarm"]
    {
        run(&mut cluster.etcd.etcdctl(words)).ok();
    }
    until("jobs are taken again", || submit(&cluster).code == Some(0));
    cluster.lab.reach(&job, "COMPLETED");
    assert_eq!(cluster.lab.output(&job).matches("start").count(), 1);
}

#[test]
#[ignore = "needs root and etcd"]
fn as_root_a_cluster_moves_to_etcd_and_back_through_backups_with_its_jobs_running() {
    let mut cluster = Cluster::prepare(&[]);
    let alone = cluster.lab.spawn(&mut cluster.ttccd(0));
    cluster.join_nodes();
    let running = cluster.lab.gated("", "go");
    let held = cluster.lab.sh("--hold", "true");
    cluster.lab.says(&running, "start 0");
    cluster.ask(0, "controllers").fails(1, &["one controller", "--etcd"]);
    cluster.ask(0, "backup first").ok();
    alone.stop(SIGTERM);

    run(cluster.ttccd(0).args(cluster.etcd.options_for_ttccd()))
        .fails(1, &["was alone", "--restore"]);
    std::fs::rename(cluster.lab.path("c0/store"), cluster.lab.path("c0/store.old")).unwrap();
    cluster.start_controller(0, &["--restore", "first"]);
    assert_eq!(cluster.lab.state(&held), "PENDING");
    cluster.start_controller(1, &[]);
    cluster.controllers[0].take().unwrap().stop(SIGTERM);
    let later = cluster.lab.sh("", "true");
    cluster.lab.reach(&later, "COMPLETED");

    // A backup never replaces a cluster that etcd has.
    let mut restoring = cluster.ttccd(2);
    restoring.args(cluster.etcd.options_for_ttccd()).args(["--restore", "first"]);
    run(&mut restoring).fails(1, &["another cluster", "--etcd-prefix"]);

    cluster.ask(1, "backup second").ok();
    cluster.controllers[1].take().unwrap().stop(SIGTERM);
    run(&mut cluster.ttccd(0)).fails(1, &["one of several controllers", "--restore"]);
    let _alone = cluster.lab.spawn(cluster.ttccd(0).args(["--restore", "second"]));
    cluster.lab.open("go");
    cluster.lab.reach(&running, "COMPLETED");
    assert_eq!((&*cluster.lab.state(&held), &*cluster.lab.state(&later)), ("PENDING", "COMPLETED"));
    assert_eq!(cluster.lab.output(&running).matches("start").count(), 1);
}

#[test]
fn options_that_would_expose_the_clusters_key_or_cannot_work_are_refused() {
    let lab = Lab::empty();
    lab.write("empty.pem", "");
    let tls = "--etcd-ca empty.pem --etcd-cert empty.pem --etcd-key empty.pem";
    let cases: [(&str, i32, &[&str]); 5] = [
        ("--etcd http://head.invalid:2379", 2, &["plain http", "use https"]),
        ("--etcd 127.0.0.1:1", 2, &["as in https://"]),
        ("--etcd https://127.0.0.1:1", 1, &["client certificate", "--etcd-ca"]),
        ("--etcd https://127.0.0.1:1 --etcd-ca empty.pem", 2, &["--etcd-cert"]),
        (&format!("--etcd https://127.0.0.1:1 {tls}"), 1, &["empty.pem", "PEM"]),
    ];
    for (options, code, words) in cases {
        run(lab.ttccd().args(["--listen", "127.0.0.1:0"]).args(options.split(' ')))
            .fails(code, words);
    }
    run(lab.ttccd().args(["--etcd", "http://127.0.0.1:1"])).fails(2, &["--listen"]);
}
