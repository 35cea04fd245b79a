//! Advance reservations.

use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

use crate::harness::{Lab, has_all};

const TESTBED: &str = "[[node]]\nname = 'edge1'\ncores = 4\nmemory = '8G'\ndevices = { sdr = 2 }\n";

#[test]
fn short_jobs_fill_the_gap_and_the_account_has_the_node_on_time() {
    for policy in ["ttcc", "easy", "conservative"] {
        let lab = Lab::paused(TESTBED, &["--policy", policy]);
        lab.tell("reserve demo --account ran --nodes edge1 --start 1h --duration 2h");
        let options = ["--time 61m", "--time 1h", "--account ran --cpus 4 --time 90m"];
        let jobs = options.map(|options| lab.submit(options, &["true"]));
        let states = || jobs.each_ref().map(|job| lab.state(job));
        assert_eq!(states(), ["PENDING", "RUNNING", "PENDING"], "{policy}");
        lab.advance("1h");
        assert_eq!(states(), ["PENDING", "COMPLETED", "RUNNING"], "{policy}");
        lab.advance("119m");
        assert_eq!(states(), ["PENDING", "COMPLETED", "COMPLETED"], "{policy}");
        lab.advance("1m");
        assert_eq!(states()[0], "RUNNING", "{policy}");
        assert_eq!(lab.ask("reservations --json").json(), json!([]));
    }
}

#[test]
fn a_radio_is_kept_with_its_cores_and_the_rest_of_the_node_is_not() {
    let lab = Lab::paused(TESTBED, &[]);
    lab.tell("reserve radio --account ran --nodes edge1 --device sdr:1 --cpus 2 --duration 2h");
    let options =
        ["--device sdr:1", "--device sdr:1", "", "", "--account ran --device sdr:1 --cpus 2"];
    let jobs = options.map(|options| lab.submit(&format!("--time 1h {options}"), &["true"]));
    assert_eq!(
        jobs.map(|job| lab.state(&job)),
        ["RUNNING", "PENDING", "RUNNING", "PENDING", "RUNNING"]
    );
}

#[test]
fn a_reservation_that_cannot_be_kept_is_refused() {
    let lab = Lab::paused(TESTBED, &[]);
    let reserve = |rest: &str| lab.ask(&format!("reserve --account ran --duration 1h {rest}"));
    lab.submit("--time 30m", &["true"]);
    reserve("a --nodes edge1").fails(1, &["(2)", "start in 31m", "--force"]);
    reserve("a --nodes edge2").fails(1, &["edge2", "ttctl nodes"]);
    reserve("a --nodes edge1 --device sdr:3").fails(1, &["has 2 sdr"]);
    has_all(&reserve("a --nodes edge1 --force").err, &["anyone can use that account"]);
    reserve("a --nodes edge1 --start 5h").fails(1, &["already"]);
    reserve("b --nodes edge1 --start 59m").fails(1, &["part of that time", "'a'"]);
    reserve("b --nodes edge1 --start 1h").ok();
    lab.ask("unreserve c").fails(1, &["ttctl reservations"]);
}

#[test]
fn a_reservation_survives_a_crash_until_it_is_cancelled() {
    let mut lab = Lab::simulate(TESTBED);
    lab.ask("reserve old --account ran --nodes edge1 --start 2020-01-01T09:00 --duration 1h")
        .fails(1, &["ago"]);
    let made = lab.ask("reserve demo --account ran --nodes edge1 --duration 1d --json").json();
    let job = lab.submit("", &["true"]);
    lab.stop(SIGKILL);
    lab.start();
    assert_eq!(lab.ask("reservations --json").json(), json!([made]));
    assert_eq!(lab.reason(&job), "would run into reservation demo");
    lab.reach(&lab.submit("--account ran", &["true"]), "COMPLETED");
    lab.tell("unreserve demo");
    lab.reach(&job, "COMPLETED");
    lab.stop(SIGKILL);
    lab.start();
    assert_eq!(lab.ask("reservations --json").json(), json!([]));
}
