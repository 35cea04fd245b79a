//! Enforcement and power cuts. These make cgroups, devices and file systems, so `.ci/run` runs them
//! in a throw-away guest.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal::SIGKILL;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::json;

use crate::harness::{Lab, ONE_GPU, TTAGENT, is_alive, run, signal, until};
use crate::leases::HOG;
use crate::stubs::node_with_gpus;

fn in_the_guest() {
    assert!(Path::new("/.guest").exists(), "run this test through .ci/guest");
}

fn enforcing(config: &str) -> Lab {
    in_the_guest();
    Lab::with(&format!("[scheduler]\nkill_wait = '1s'\n{config}"), &["--leases", "enforce"])
}

fn shell(lab: &Lab, script: &str) {
    run(lab.command("sh").args(["-ec", script])).ok();
}

#[test]
#[ignore = "needs the guest"]
fn a_job_is_killed_at_its_memory_limit_and_one_within_it_is_not() {
    let lab = enforcing("");
    assert_eq!(
        lab.nodes()[0]["enforces"],
        json!(["cores", "cpu-quota", "memory", "processes", "devices"])
    );
    let hog = lab.submit("--mem 32M", &["sh", "-c", HOG, "100"]);
    assert_eq!(lab.reach(&hog, "OUT_OF_MEMORY")["peak_memory"], 32);
    assert!(!lab.path("full").exists());
    let modest = lab.sh("--mem 64M", "head -c 20M /dev/zero | tail -c 20M >/dev/null");
    assert!((20..64).contains(&lab.reach(&modest, "COMPLETED")["peak_memory"].as_u64().unwrap()));
}

/// Holds `$0` MiB until the file `go` exists.
const HOLD: &str = r#"cut -d: -f3 /proc/self/cgroup >cgroup-$TTCC_JOB_ID
{ head -c ${0}M /dev/zero; touch full-$TTCC_JOB_ID; until [ -e go ]; do sleep 0.2; done; } | tail -c ${0}M >/dev/null"#;

/// Touches `$0` MiB in one read. An emulated guest may take over a minute to pass as much through a pipe.
const FILL: &str = "dd if=/dev/zero of=/dev/null bs=${0}M count=1";

/// The job's MiB on NUMA nodes 0 and 1, and the nodes that it is allowed.
fn pages(lab: &Lab, job: &str) -> ([u64; 2], String) {
    let cgroup = format!("/sys/fs/cgroup{}", lab.read(&format!("cgroup-{job}")).trim());
    let read = |file| fs::read_to_string(format!("{cgroup}/{file}")).unwrap();
    let stat = read("memory.numa_stat");
    let anon = stat.lines().find(|line| line.starts_with("anon ")).unwrap();
    let mib = |at| anon.split([' ', '=']).nth(at).unwrap().parse::<u64>().unwrap() >> 20;
    ([mib(2), mib(4)], read("cpuset.mems").trim().into())
}

#[test]
#[ignore = "needs the guest"]
fn a_jobs_pages_land_where_its_lease_says_and_follow_it_home() {
    let pod =
        "[[pool]]\nname = 'p'\nmemory = '256M'\n[[node]]\nname = 'n1'\nmemory = '128M'\npool = 'p'";
    in_the_guest();
    let lab = Lab::with(pod, &["--no-agent"]);
    let _agent = lab.spawn(lab.ttagent("n1").args(["--leases", "enforce"]));
    let node = lab.node_reaches("n1", "UP");
    assert_eq!(
        (&node["far_nodes"], &node["enforces"][5], &node["note"]),
        (&json!([1]), &json!("pool"), &json!(null))
    );
    let hold = |options: &str, mib: &str| {
        let job = lab.submit(&format!("--cpus 0.5 --time 1h {options}"), &["sh", "-c", HOLD, mib]);
        until("it has filled its memory", || lab.path(format!("full-{job}")).exists());
        job
    };
    let settles =
        |job: &str, near: std::ops::Range<u64>, far: std::ops::Range<u64>, nodes: &str| {
            until(&format!("job {job} has {near:?} MiB near and {far:?} far, on {nodes}"), || {
                let ([on_near, on_far], allowed) = pages(&lab, job);
                near.contains(&on_near) && far.contains(&on_far) && allowed == nodes
            });
        };
    let local = hold("--mem 104M --pool-mem never", "20");
    settles(&local, 20..26, 0..1, "0");
    let split = hold("--mem 96M --slowdown 1.1", "64");
    assert_eq!(
        (&lab.job(&split)["local_memory"], &lab.job(&split)["pool_memory"]),
        (&json!(24), &json!(72))
    );
    settles(&split, 20..27, 38..50, "0-1");
    let far = hold("--mem 48M --slowdown 1", "20");
    settles(&far, 0..1, 20..26, "1");

    let hog = lab.submit("--cpus 0.5 --mem 48M --slowdown 1", &["sh", "-c", FILL, "100"]);
    let job = lab.reach(&hog, "OUT_OF_MEMORY");
    assert_eq!((&job["pool_memory"], &job["peak_memory"]), (&json!(48), &json!(48)));

    lab.ctl(&["cancel", &local]).ok();
    settles(&split, 64..72, 0..1, "0");
    lab.open("go");
    let job = lab.reach(&split, "COMPLETED");
    assert!(job["restarts"] == 0 && job["overshoot"].as_u64().unwrap() > 0, "{job}");

    // Part local and part pooled, the total is as hard.
    let hog = lab.submit("--mem 136M", &["sh", "-c", FILL, "200"]);
    assert_eq!(lab.reach(&hog, "OUT_OF_MEMORY")["local_memory"], 128);
}

#[test]
#[ignore = "needs the guest"]
fn a_job_cannot_leave_its_cores_exceed_its_quota_or_fork_without_end() {
    let lab = enforcing("max_processes = 8");
    let widen = "taskset -c 0-3 grep Cpus_allowed_list /proc/self/status | cut -f2";
    let first = lab.gated_after(widen, "--cpus 2", "go");
    lab.says(&first, "start");
    let second = lab.sh("--cpus 1", widen);
    lab.reach(&second, "COMPLETED");
    assert_eq!((&*lab.output(&first), &*lab.output(&second)), ("0-1\nstart 0 on \n", "2\n"));
    lab.open("go");

    let own = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)";
    let spin = format!(
        "own={own}; cat $own/cpu.max; until grep -q 'nr_throttled [1-9]' $own/cpu.stat; do :; done"
    );
    let quota = lab.sh("--cpus 0.25 --time 1", &spin);
    lab.reach(&quota, "COMPLETED");
    assert_eq!(lab.output(&quota), "25000 100000\n");

    let forks = lab.sh("", "for n in 1 2 3 4 5 6 7 8 9; do sleep 60 & done");
    lab.reach(&forks, "FAILED");
    assert!(lab.output(&forks).contains("fork"), "{}", lab.output(&forks));
}

#[test]
#[ignore = "needs the guest"]
fn a_job_opens_only_the_cards_and_devices_that_it_has_leased() {
    in_the_guest();
    // Harmless devices under the names of ours: zero, full, random and urandom.
    for (name, minor) in [("nvidia3", 5), ("nvidia4", 7), ("sdr0", 8), ("sdr1", 9)] {
        mknod(&*format!("/dev/{name}"), SFlag::S_IFCHR, Mode::S_IRWXU, makedev(1, minor)).unwrap();
    }
    let lab = Lab::with(
        "[[node]]\nname = 'n1'\ndevices = { sdr = ['/dev/sdr0', '/dev/sdr1'] }",
        &["--no-agent"],
    );
    let _agent = node_with_gpus(&lab, "enforce");
    let probe = "for name in nvidia3 nvidia4 sdr0 sdr1; do (: </dev/$name) 2>/dev/null && printf '%s ' $name; done
                 echo \"[$CUDA_VISIBLE_DEVICES] [$TTCC_DEVICES]\"";
    let holder = lab.gated_after(probe, "--device sdr:1", "go");
    lab.says(&holder, "sdr0 [] [/dev/sdr0]\n");
    // The T4 is the node's card 1, and this job's card 0.
    lab.says(&lab.sh("--gpus t4:1 --device sdr:1", probe), "nvidia3 sdr1 [0] [/dev/sdr1]\n");
    assert_eq!(
        lab.ctl(&["run", "--job", &holder, "--", "sh", "-c", probe]).ok(),
        "sdr0 [] [/dev/sdr0]\n"
    );
    lab.open("go");
    lab.reach(&holder, "COMPLETED");
}

#[test]
#[ignore = "needs the guest"]
fn a_detached_child_dies_with_its_job_even_if_the_supervisor_dies_first() {
    let lab = enforcing("");
    for (name, state) in [("cancelled", "CANCELLED"), ("orphaned", "NODE_FAIL")] {
        let escape = format!(
            "echo $PPID >supervisor; cut -d: -f3 /proc/self/cgroup >cgroup
             (setsid env -i sh -c 'trap \"\" TERM; echo $$ >{name}; exec sleep 120' &)"
        );
        let (id, child) = (lab.gated_after(&escape, "", "never"), lab.pid(name));
        let cgroup = format!("/sys/fs/cgroup{}", lab.read("cgroup").trim());
        assert!(cgroup.contains("/job-") && Path::new(&cgroup).exists());
        match state {
            "CANCELLED" => drop(lab.ctl(&["cancel", &id]).ok()),
            _ => signal(lab.pid("supervisor"), SIGKILL),
        }
        lab.reach(&id, state);
        assert!(!is_alive(child) && !Path::new(&cgroup).exists());
    }
}

#[test]
#[ignore = "needs the guest"]
fn an_agent_works_only_inside_the_cgroup_that_it_was_given() {
    in_the_guest();
    let lab = Lab::with("", &["--no-agent"]);
    fs::create_dir("/sys/fs/cgroup/delegated").unwrap();
    let mut agent = lab.command("sh");
    agent.args([
        "-c",
        "echo 0 >/sys/fs/cgroup/delegated/cgroup.procs; exec \"$0\" \"$@\"",
        TTAGENT,
    ]);
    let _agent = lab.spawn(agent.args(lab.ttagent("n1").get_args()).args(["--leases", "enforce"]));
    until("the node is up", || lab.nodes()[0]["state"] == "UP");
    lab.says(&lab.sh("", "cat /proc/self/cgroup"), "0::/delegated/job-1.1-");
}

/// A controller whose state is on an ext4 file system of its own.
fn on_a_disk(mib: u64) -> Lab {
    in_the_guest();
    let mut lab = Lab::empty();
    File::create(lab.path("disk")).unwrap().set_len(mib << 20).unwrap();
    shell(&lab, "mkdir state; mkfs.ext4 -q -m 0 disk; mount -o loop disk state");
    lab.write("cluster.toml", ONE_GPU);
    lab.launch(&["--config", "cluster.toml", "--simulate"]);
    lab
}

#[test]
#[ignore = "needs the guest"]
fn a_power_cut_loses_no_acknowledged_job() {
    let mut lab = on_a_disk(96);
    let mut ids = Vec::new();
    for round in 0..3 {
        ids.extend((0..3).map(|_| lab.sh("--hold", "echo small")));
        let filler = format!("# round {round}, {}\n", "x".repeat(100)).repeat(10_000);
        lab.write("big.sh", format!("#!/bin/sh\n{filler}echo big\n"));
        assert!(lab.read("big.sh").len() > 1 << 20);
        let state = File::open(lab.path("state")).unwrap();
        let canary = format!("state/canary{round}");
        lab.write(&canary, "never synced");
        ids.push(lab.ctl(&["submit", "--hold", "big.sh"]).ok().trim().into());
        cut_power(state);
        lab.stop(SIGKILL);
        shell(&lab, "umount state; mount -o loop disk state");
        assert_eq!(lab.read(&canary), "", "the cut spared what was not synced");
        lab.start();
    }
    for (at, id) in ids.iter().enumerate() {
        lab.ctl(&["release", id]).ok();
        lab.says(id, if at % 4 == 3 { "big" } else { "small" });
    }
}

/// `EXT4_IOC_SHUTDOWN` with `EXT4_GOING_FLAGS_NOLOGFLUSH`: nothing more reaches the disk.
fn cut_power(on: File) {
    let script = "my $flag = pack('L', 2); ioctl(STDIN, 0x8004587D, $flag) or die $!";
    run(Command::new("perl").args(["-e", script]).stdin(on)).ok();
}

#[test]
#[ignore = "needs the guest"]
fn a_full_disk_refuses_new_work_and_loses_nothing() {
    let mut lab = on_a_disk(64);
    let (held, running) = (lab.sh("--hold", "echo kept"), lab.gated("", "go"));
    lab.says(&running, "start");
    shell(&lab, "fallocate -l 40M state/filler");
    lab.try_submit("", &["true"]).fails(1, &["disk", "takes no new jobs"]);

    // With no room at all, the job's exit waits on its node until there is.
    shell(&lab, "cat /dev/zero >state/rest || true");
    lab.open("go");
    lab.stop(SIGKILL);
    shell(&lab, "rm state/filler state/rest");
    lab.start();
    lab.reach(&running, "COMPLETED");
    lab.ctl(&["release", &held]).ok();
    lab.says(&held, "kept");
}

/// A write to a frozen file system waits in the kernel, as one to a dead NFS server does.
#[test]
#[ignore = "needs the guest"]
fn a_job_that_cannot_be_killed_ends_and_its_node_is_drained() {
    let lab = enforcing("unkillable_timeout = '2s'");
    shell(
        &lab,
        "truncate -s 8M disk; mkfs.ext4 -q disk; mkdir frozen; mount -o loop disk frozen; fsfreeze -f frozen",
    );
    let id = lab.sh("", "echo $$ >pid; echo stuck >frozen/file");
    let pid = lab.pid("pid");
    until("it is stuck", || {
        fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") D ")
    });
    lab.ctl(&["cancel", &id]).ok();
    lab.reach(&id, "CANCELLED");
    let node = &lab.nodes()[0];
    assert!(is_alive(pid) && node["state"] == "DRAINED", "{node}");
    assert!(node["reason"].as_str().unwrap().contains("KILL did not end"), "{node}");
    shell(&lab, "fsfreeze -u frozen; umount -l frozen");
    until("it has died", || !is_alive(pid));
}

#[test]
#[ignore = "needs the guest"]
fn a_running_job_is_sampled_through_its_cgroup() {
    let lab = enforcing("");
    let id = lab.submit("--mem 64M", &["sh", "-c", HOLD, "20"]);
    until("its memory shows", || {
        let job = lab.job(&id);
        (20..64).contains(&job["activity"]["memory"].as_u64().unwrap_or(0))
            && job["cpu_time"].as_f64() > Some(0.0)
    });
    lab.open("go");
    lab.reach(&id, "COMPLETED");
}

/// CONT does not wake a frozen process, and nor does it one that waits for a dead disk.
#[test]
#[ignore = "needs the guest"]
fn a_supervisor_that_hangs_loses_its_job_and_its_node_is_drained() {
    let lab = enforcing("unkillable_timeout = '1s'");
    let id = lab.gated_after("echo $PPID >supervisor", "", "never");
    let supervisor = lab.pid("supervisor");
    shell(
        &lab,
        &format!(
            "cd /sys/fs/cgroup; mkdir hung; echo 1 >hung/cgroup.freeze; echo {supervisor} >hung/cgroup.procs"
        ),
    );
    lab.ctl(&["cancel", &id]).ok();
    lab.reach(&id, "CANCELLED");
    let node = &lab.nodes()[0];
    assert!(node["state"] == "DRAINED" && node["reason"].to_string().contains("job 1"), "{node}");
    lab.tell(&format!("resume {}", node["name"].as_str().unwrap()));
    lab.reach(&lab.sh("", "true"), "COMPLETED");
}
