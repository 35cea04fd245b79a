//! Arrays and dependencies.

use crate::harness::{Lab, ONE_GPU};

#[test]
fn an_array_runs_each_task_once() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.sh("--array 0-8:4,11", "echo $SLURM_ARRAY_TASK_ID >>tasks");
    lab.ctl(&["wait", &id]).ok();
    let mut tasks: Vec<u32> = lab.read("tasks").lines().map(|n| n.parse().unwrap()).collect();
    tasks.sort_unstable();
    assert_eq!(tasks, [0, 4, 8, 11]);
    assert_eq!(lab.job(&id)["array"]["completed"], 4);
}

#[test]
fn a_throttle_holds_tasks_back_and_a_task_can_be_cancelled_alone() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.gated("--array 1-4%2", "go");
    lab.reach("1_1", "RUNNING");
    lab.reach("1_2", "RUNNING");
    assert_eq!([lab.state("1_3"), lab.state("1_4")], ["PENDING", "PENDING"]);
    lab.ctl(&["cancel", "1_1", "1_4"]).ok();
    lab.reach("1_3", "RUNNING");
    lab.open("go");
    assert_eq!(lab.ctl(&["wait", &id]).code, Some(1));
    let states = ["1_1", "1_2", "1_3", "1_4"].map(|task| lab.state(task));
    assert_eq!(states, ["CANCELLED", "COMPLETED", "COMPLETED", "CANCELLED"]);
}

#[test]
fn each_kind_of_dependency_waits_for_its_own_event() {
    let lab = Lab::simulate(ONE_GPU);
    let parent = lab.gated_after("trap 'exit 1' EXIT", "--hold", "go");
    let after = |kind| lab.sh(&format!("--dependency {kind}:{parent}"), "true");
    let [started, ok, not_ok, any] = ["after", "afterok", "afternotok", "afterany"].map(after);
    assert_eq!(lab.state(&started), "PENDING");

    lab.ctl(&["release", &parent]).ok();
    lab.reach(&started, "COMPLETED");
    assert_eq!([&ok, &not_ok, &any].map(|id| lab.state(id)), ["PENDING"; 3]);

    lab.open("go");
    lab.ctl(&["wait", &not_ok, &any]).ok();
    assert_eq!(lab.state(&ok), "CANCELLED");
    assert!(lab.reason(&ok).contains("dependency can never be met"));
}

#[test]
fn aftercorr_follows_the_task_of_the_same_index() {
    let lab = Lab::simulate(ONE_GPU);
    let first = lab.sh("--array 1-3", "[ $SLURM_ARRAY_TASK_ID != 2 ]");
    let second = lab.sh(&format!("--array 1-3 --dependency aftercorr:{first}"), "true");
    lab.ctl(&["wait", &second]);
    let states = [1, 2, 3].map(|task| lab.state(&format!("{second}_{task}")));
    assert_eq!(states, ["COMPLETED", "CANCELLED", "COMPLETED"]);
}

#[test]
fn a_singleton_waits_for_its_namesakes_only() {
    let lab = Lab::simulate(ONE_GPU);
    lab.gated("--name backup", "go");
    let same = lab.sh("--name backup --dependency singleton", "true");
    let other = lab.sh("--name other --dependency singleton", "true");
    lab.reach(&other, "COMPLETED");
    assert_eq!(lab.state(&same), "PENDING");
    lab.open("go");
    lab.reach(&same, "COMPLETED");
}
