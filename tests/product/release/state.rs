//! A state directory and a backup that the release wrote, opened by the current `ttccd`.

use std::collections::BTreeMap;

use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
use serde_json::Value;

use super::busy_cluster::BusyCluster;
use super::released_programs;
use crate::harness::{Lab, Programs, run};
use crate::slurm::with_commands;

/// Keys whose values are not stored, but worked out anew from the time of asking.
const FORECASTS: [&str; 3] = ["expected_start", "guaranteed_start", "reserved_start"];

/// Slurm's fields that come from the store, and that `ttctl` does not show.
const SACCT: &str = "sacct --parsable2 --format JobID,JobIDRaw,Comment,NTasks,ReqMem,Eligible";

/// Counters that last through a restart.
const COUNTERS: [&str; 2] = ["ttcc_chains_total", "ttcc_moves_total"];

/// Every value that the programs list, by a path such as `job 3.request.gpus`.
type Listing = BTreeMap<String, Value>;

fn list_everything(lab: &Lab) -> Listing {
    let mut listing = Listing::new();
    for job in rows(lab, "queue --all") {
        let id = job["id"].as_str().unwrap();
        add(&mut listing, format!("job {id}"), &job);
        // Why a job waits is worked out anew and may be reworded, so its cause is compared instead.
        if job["state"] == "PENDING" {
            listing.remove(&format!("job {id}.reason"));
            let why = lab.ctl(&["why", id, "--json"]).json();
            listing.insert(format!("job {id}.cause"), why["cause"].clone());
        }
        // The queue lists an array's tasks, and only `show` has the array itself.
        if let Some((array, _)) = id.split_once('_') {
            add(&mut listing, format!("array {array}"), &lab.job(array));
            listing.remove(&format!("array {array}.reason"));
        }
    }
    for node in rows(lab, "nodes") {
        add(&mut listing, format!("node {}", node["name"]), &node);
    }
    for reservation in rows(lab, "reservations") {
        add(&mut listing, format!("reservation {}", reservation["name"]), &reservation);
    }
    for row in run(with_commands(lab, "sh").args(["-c", SACCT])).ok().lines() {
        let (id, fields) = row.split_once('|').unwrap();
        let (fields, eligible) = fields.rsplit_once('|').unwrap();
        listing.insert(format!("sacct {id}"), fields.into());
        // The release was wrong here: in Slurm a step is eligible from its start, and a job from `--begin`.
        let cause = listing.get(&format!("job {id}.cause"));
        if !id.ends_with(".batch") && cause.is_none_or(|cause| cause != "begin") {
            listing.insert(format!("sacct {id}.eligible"), eligible.into());
        }
    }
    let metrics = lab.page("/metrics");
    for counter in COUNTERS {
        let value = metrics.lines().find_map(|line| line.strip_prefix(counter));
        let value = value.unwrap_or_else(|| panic!("the metric {counter} is gone"));
        listing.insert(counter.into(), value.into());
    }
    listing
}

fn rows(lab: &Lab, command: &str) -> Vec<Value> {
    serde_json::from_str(&lab.tell(&format!("{command} --json"))).unwrap()
}

fn add(listing: &mut Listing, path: String, value: &Value) {
    let Value::Object(object) = value else {
        listing.insert(path, value.clone());
        return;
    };
    for (key, value) in object {
        if !FORECASTS.contains(&key.as_str()) {
            add(listing, format!("{path}.{key}"), value);
        }
    }
}

#[track_caller]
fn assert_same_values(released: &Listing, current: &Listing) {
    let mut differences = Vec::new();
    for (path, before) in released {
        match current.get(path) {
            Some(after) if after == before => {}
            Some(after) => differences.push(format!("{path} was {before}, and is {after}")),
            None => differences.push(format!("{path} was {before}, and is gone")),
        }
    }
    assert!(differences.is_empty(), "the state is not whole:\n  {}", differences.join("\n  "));
}

/// Starts the current `ttccd`, and waits for the release's agents to reconnect with the
/// certificates that they have.
fn start_current_controller(lab: &mut Lab, options: &[&str]) {
    lab.programs = Programs::current();
    lab.start_with(options);
    lab.tell("slurm install bin");
    lab.node_reaches("edge1", "UP");
    lab.node_reaches("cloud1", "UP");
    lab.node_reaches("spare1", "DRAINED");
}

/// Checks what no listing shows: scripts, arguments, environments, and what wakes a waiting job.
fn assert_work_goes_on(cluster: &BusyCluster) {
    let lab = &cluster.lab;
    let waiting = &cluster.waiting;

    lab.tell(&format!("release {} {}", waiting.held_script, waiting.held_sbatch));
    lab.reach(&waiting.held_script, "COMPLETED");
    let checksum = run(lab.command("sh").args(["-c", "cksum <held.sh"])).ok();
    assert_eq!(lab.output(&waiting.held_script), format!("argument variable\n{checksum}"));
    lab.reach(&waiting.held_sbatch, "COMPLETED");
    assert_eq!(lab.read("from-sbatch"), "later 2\n");

    lab.open("finish");
    lab.reach(&cluster.running, "COMPLETED");
    lab.reach(&waiting.needs_edge_gpu, "COMPLETED");
    lab.reach(&waiting.dependent, "COMPLETED");
    let tasks = &lab.job(&waiting.array)["array"];
    assert_eq!(tasks["completed"], 4, "{tasks}");
    assert_eq!(tasks["cancelled"], 1, "{tasks}");

    let numbers = rows(lab, "queue --all").into_iter().filter_map(|job| job["number"].as_u64());
    let highest = numbers.max().unwrap();
    let next: u64 = lab.sh("--hold", "true").parse().unwrap();
    assert!(next > highest, "the id {next} is not new: ids had reached {highest}");
}

fn reopen_state_directory_after(stop: Signal) {
    let mut cluster = BusyCluster::start(released_programs());
    let released = list_everything(&cluster.lab);

    cluster.lab.stop(stop);
    start_current_controller(&mut cluster.lab, &[]);

    assert_same_values(&released, &list_everything(&cluster.lab));
    assert_work_goes_on(&cluster);
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn the_state_directory_of_a_release_that_was_stopped_opens_whole() {
    reopen_state_directory_after(SIGTERM);
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn the_state_directory_of_a_release_that_was_killed_opens_whole() {
    reopen_state_directory_after(SIGKILL);
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn a_backup_of_the_release_restores_whole() {
    let mut cluster = BusyCluster::start(released_programs());
    let released = list_everything(&cluster.lab);
    cluster.lab.tell("backup saved");

    cluster.lab.stop(SIGTERM);
    std::fs::remove_dir_all(cluster.lab.path("state")).unwrap();
    start_current_controller(&mut cluster.lab, &["--restore", "saved"]);

    assert_same_values(&released, &list_everything(&cluster.lab));
    assert_work_goes_on(&cluster);
}
