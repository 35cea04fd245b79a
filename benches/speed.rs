//! Times the release build of `ttccd`: `TTCC_DATA=DIR cargo bench [-- azure|experiment|bede]`.
//!
//! Seconds depend on the machine. The ratios, each from one run, are what to compare.

use std::process::{Command, Stdio};
use std::time::Instant;

fn seconds(arguments: &[&str]) -> f64 {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ttccd"));
    command.arg("--virtual-clock").args(arguments).stdout(Stdio::null());
    let start = Instant::now();
    assert!(command.status().expect("ttccd starts").success(), "{command:?} failed");
    start.elapsed().as_secs_f64()
}

/// Prints the time of `arguments`, and its ratio to the same under `fcfs` alone.
fn against_fcfs(what: &str, arguments: &[&str], target: u32) {
    let (base, time) = (seconds(&[arguments, &["--policy", "fcfs"]].concat()), seconds(arguments));
    println!(
        "{what}: {time:.1} s (target {target} s on two cores), {:.1}x fcfs alone",
        time / base
    );
}

fn main() {
    let names: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |name: &str| names.is_empty() || names.iter().any(|word| word == name);
    if wanted("experiment") {
        against_fcfs("the TTCC experiment", &["--experiment", "ttcc"], 120);
    }
    let azure = || {
        let data =
            std::env::var("TTCC_DATA").expect("set TTCC_DATA to the directory of real traces");
        format!("{data}/azure/azure17-derived.csv.gz")
    };
    if wanted("azure") {
        against_fcfs("Azure 2017 under ttcc", &["--trace", &azure()], 30);
    }
    if wanted("bede") {
        let one = seconds(&["--trace", &azure(), "--policy", "fcfs"]);
        let time = seconds(&["--experiment", "bede", "--trace", &azure()]);
        println!(
            "the Bede experiment: {time:.0} s (target 600 s on two cores), {:.0}x one fcfs replay",
            time / one
        );
    }
}
