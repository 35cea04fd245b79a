//! The keys of everything that is printed as JSON, and the types of their values.

use std::collections::BTreeSet;

use serde_json::Value;

use super::flags::CommandPath;
use super::{assert_none_gone, released_programs};
use crate::harness::{Lab, Programs};

const CLUSTER_FILE: &str = r#"
[account.lab]

[[pool]]
name = "pod0"
memory = "8G"

[[node]]
name = "n[1-2]"
cores = 4
memory = "8G"
gpus = { t4 = 1 }
devices = { sdr = 2 }
tags = ["radio"]
pool = "pod0"
owner = "lab"
"#;

/// These run in order on a paused virtual clock, where a job runs to its limit and nothing depends
/// on timing. Job 1 is the trace's.
const TTCTL_COMMANDS: [&str; 30] = [
    "clock advance 1h",
    "submit --gpus 1 --cpus 1 --nodes 2 --prefer t4 --time 2h --account lab -- true",
    "submit --nodes 2 --exclusive --time 1h --qos gold -- true",
    "submit --hold --array 1-3%1 --device sdr:1 --constraint radio --deadline 1d -- true",
    "submit --dependency afterok:2 --begin 1d --cpus 2 --min-cpus 1 --gpus t4:1 -- true",
    "submit --mem 10G --slowdown 1.2 --time 10m -- true",
    "submit --dry-run --cpus 1 --time 10h -- true",
    "why 3",
    "why 4",
    "show 2",
    "show 4",
    "queue --all",
    "history",
    "history --export past.csv",
    "usage",
    "wait 1",
    "hold 3",
    "release 3",
    "update 3 --time 2h",
    "cancel 3",
    "requeue 3",
    "reserve demo --account lab --nodes n1 --device sdr:1 --start 2d --duration 1h",
    "reservations",
    "unreserve demo",
    "drain n2 --reason repairs",
    "nodes",
    "resume n2",
    "slowdown 1=10m,0.5=12m",
    "slowdown linpack",
    "slurm install bin",
];

/// These need a controller that listens, which one on the virtual clock does not.
const TTCTL_COMMANDS_OF_JOINED_NODES: [&str; 2] = ["token", "remove n1"];

/// These print no JSON, or only hold further subcommands.
const TTCTL_COMMANDS_WITHOUT_JSON: [&str; 7] =
    ["", "backup", "clock", "completions", "logs", "run", "slurm"];

/// One job has a recorded start, one starts before its submission, one row is bad, and one job can
/// never fit. Each brings a key that a summary otherwise leaves out.
const UNTIDY_TRACE: &str = "submit,runtime,cores,start\n0,10,1,5\n9,10,1,2\nbad,,,\n0,10,999,\n";

const TRACE_SHORT_OF_MEMORY: &str = "submit,runtime,cores,memory\n\
    0,100,100,60G\n0,100,100,60G\n0,10,1,70G\n0,10,1,1G\n\
    200,10,1,100G\n200,10,1,100G\n200,10,1,100G\n5000,1,1,1G\n";

const REPLAYS: [&str; 5] = [
    "--trace untidy.csv --config cluster.toml --skip-bad-rows",
    "--trace memory.csv --policy ttcc,easy",
    "--trace memory.csv --experiment bede",
    "--trace memory.csv --experiment lyapunov --seeds 1",
    "--experiment ttcc --seeds 1 --policy fcfs",
];

/// The keys of these objects are sentences, which may be reworded.
const COUNTS_BY_SENTENCE: [&str; 3] = ["assumed", "rejected_by_reason", "skipped_by_reason"];

/// Adds each key under `path`, as `.request.gpus`, and again with its type unless it is null.
fn add_keys(keys: &mut BTreeSet<String>, path: &str, value: &Value) {
    keys.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    };
    keys.insert(format!("{path} as {kind}"));
    if COUNTS_BY_SENTENCE.iter().any(|key| path.ends_with(key)) {
        return;
    }
    for element in value.as_array().into_iter().flatten() {
        add_keys(keys, &format!("{path}[]"), element);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        add_keys(keys, &format!("{path}.{key}"), field);
    }
}

#[track_caller]
fn keys_of(command: &str, output: &str) -> BTreeSet<String> {
    let value = serde_json::from_str(output)
        .unwrap_or_else(|why| panic!("`{command}` prints no JSON ({why}): {output}"));
    let mut keys = BTreeSet::new();
    add_keys(&mut keys, &format!("`{command}`: "), &value);
    keys
}

#[track_caller]
fn keys_of_ttctl(lab: &Lab, command: &str) -> BTreeSet<String> {
    let ran = lab.ask(&format!("--json {command}"));
    assert_eq!(ran.code, Some(0), "`{} --json {command}` fails: {ran:?}", lab.programs.ttctl);
    keys_of(&format!("ttctl {command}"), &ran.out)
}

fn keys_on_the_virtual_clock(programs: Programs) -> BTreeSet<String> {
    let mut lab = Lab::using(programs);
    lab.write("cluster.toml", CLUSTER_FILE);
    lab.write("first.csv", "submit,runtime,cores\n0,1,1\n");
    lab.launch(&["--virtual-clock", "--serve", "--trace", "first.csv", "--config", "cluster.toml"]);
    TTCTL_COMMANDS.iter().flat_map(|command| keys_of_ttctl(&lab, command)).collect()
}

fn keys_of_a_listening_controller(programs: Programs) -> BTreeSet<String> {
    let mut lab = Lab::using(programs);
    lab.listen(CLUSTER_FILE, &["--log-format", "json"]);
    let mut keys = keys_of("ttccd --log-format json", lab.read("log").lines().next().unwrap());
    let _agent = lab.join("n1", &[]);
    lab.node_reaches("n1", "UP");
    for command in TTCTL_COMMANDS_OF_JOINED_NODES {
        keys.extend(keys_of_ttctl(&lab, command));
    }
    keys
}

fn keys_of_replays(programs: Programs) -> BTreeSet<String> {
    let lab = Lab::using(programs);
    lab.write("cluster.toml", CLUSTER_FILE);
    lab.write("untidy.csv", UNTIDY_TRACE);
    lab.write("memory.csv", TRACE_SHORT_OF_MEMORY);
    let mut keys = BTreeSet::new();
    for options in REPLAYS {
        let words: Vec<_> = options.split(' ').chain(["--json"]).collect();
        let output = lab.replay(&words).ok();
        keys.extend(keys_of(&format!("ttccd --virtual-clock {options}"), &output));
    }
    keys
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_json_key_of_ttctl_or_the_log_is_gone() {
    let mut released = keys_on_the_virtual_clock(released_programs());
    released.extend(keys_of_a_listening_controller(released_programs()));
    let mut current = keys_on_the_virtual_clock(Programs::current());
    current.extend(keys_of_a_listening_controller(Programs::current()));
    assert_none_gone("JSON keys", &released, &current);
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_json_key_of_a_replay_or_an_experiment_is_gone() {
    let released = keys_of_replays(released_programs());
    assert_none_gone("JSON keys", &released, &keys_of_replays(Programs::current()));
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn every_released_subcommand_is_asked_for_its_json() {
    for path in CommandPath::all(&Lab::empty(), &released_programs().ttctl) {
        let name = path.subcommands.join(" ");
        if TTCTL_COMMANDS_WITHOUT_JSON.contains(&name.as_str()) {
            continue;
        }
        let mut commands = TTCTL_COMMANDS.iter().chain(&TTCTL_COMMANDS_OF_JOINED_NODES);
        let is_run = commands.any(|line| format!("{line} ").starts_with(&format!("{name} ")));
        assert!(is_run, "nothing checks `ttctl {name} --json`: add it to TTCTL_COMMANDS");
    }
}
