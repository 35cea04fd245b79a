//! The dashboard's history, usage and search.

use nix::sys::signal::Signal::SIGKILL;

use crate::dashboard::{HTTP, listed};
use crate::harness::{Lab, ONE_GPU, TTCTL, has_all, run, until};

const CLUSTER: &str = "[account.vision]\nusers = ['ann']\ngpu_hours = 500\n\
    [[node]]\nname = 'n1'\ncores = 8\nmemory = '8G'\ngpus = { a100 = 2, t4 = 2 }";
/// Job 2 runs over midnight, and job 3 outruns its limit. Job 5 is still running at noon on the second day.
const TRACE: &str = "user,submit,runtime,time_limit,cores,gpus
ann,2025-03-01T08:00,1h,,1,a100:2
bo,2025-03-01T22:00,4h,,2,t4:1
bo,2025-03-01T22:30,9h,30m,1,a100:1
=cy,2025-03-02T06:00,1h,,4,4
ann,2025-03-02T10:00,9h,,1,t4:0.5
";

fn at_noon_on_the_second_day() -> Lab {
    let mut lab = Lab::empty();
    lab.write("cluster.toml", CLUSTER);
    lab.write("t.csv", TRACE);
    lab.controller_variables.push(("TZ".into(), "UTC".into()));
    let replay = ["--virtual-clock", "--serve", "--trace", "t.csv", "--config", "cluster.toml"];
    lab.launch(&[&HTTP[..], &replay].concat());
    lab.advance("28h");
    lab
}

#[test]
fn history_is_found_by_user_account_state_and_period_with_the_latest_first() {
    let lab = at_noon_on_the_second_day();
    let cases: [(&str, &[&str]); 8] = [
        ("", &["4", "2", "3", "1"]),
        ("user=BO", &["2", "3"]),
        ("account=vision", &["1"]),
        ("state=unsuccessful", &["3"]),
        ("state=completed&period=yesterday", &["1"]),
        ("from=2025-03-02&to=2025-03-02", &["4", "2"]),
        ("ended=3", &["1"]),
        ("ended=18446744073709551615", &[]),
    ];
    for (query, ids) in cases {
        assert_eq!(listed(&lab.page(&format!("/history?{query}")), "ended"), ids, "{query}");
    }
    has_all(&lab.page("/history?state=timeout"), &["reached its time limit of 30m"]);
}

#[test]
fn an_arrays_tasks_are_listed_once_and_those_that_never_started_share_a_row() {
    let lab = Lab::paused(ONE_GPU, &HTTP);
    let whole = lab.submit("--name sweep --array 1-2 --gpus 1 --time 10m", &["true"]);
    lab.advance("1h");
    let cut = lab.submit("--name sweep --array 1-9 --hold", &["true"]);
    lab.tell(&format!("cancel {cut}"));
    let page = lab.page("/history?name=sweep");
    assert_eq!(listed(&page, "ended"), [cut.clone(), format!("{whole}_2"), format!("{whole}_1")]);
    has_all(&page, &[&format!("{cut}_[1-9]")]);
}

#[test]
fn a_bad_parameter_is_refused_with_its_remedy() {
    let lab = at_noon_on_the_second_day();
    let cases = [
        ("/history?state=faild", "did you mean"),
        ("/history?from=03/01/2025", "such as 2025-03-01"),
        ("/history?to=9999-12-31", "out of range"),
        ("/usage?from=2025-03-02&to=2025-03-01", "swap"),
        ("/usage?period=%3Cb%3E", "&lt;b&gt;"),
        ("/usage.csv?by=colour", "gpu-type"),
    ];
    for (path, words) in cases {
        let (status, reply) = lab.request(&format!("GET {path}"), "Host: localhost");
        assert!(status == 400 && reply.contains(words), "{path}: {reply}");
    }
    assert!(lab.page("/usage?from=0001-01-01&to=9000-01-01").len() < 100_000);
}

#[test]
fn usage_is_cut_at_midnight_and_its_csv_is_that_of_ttctl() {
    let lab = at_noon_on_the_second_day();
    has_all(&lab.page("/usage?period=yesterday"), &["4.5 GPU-hours on 2025-03-01", "500"]);
    has_all(
        &lab.page("/usage?period=today"),
        &["7 GPU-hours on 2025-03-02", "06:00, =cy: 4 GPU-hours"],
    );
    for by in ["user", "account", "gpu-type"] {
        let reply = lab.page(&format!("/usage.csv?by={by}&period=today"));
        let words = ["usage", "--csv", "--since", "12h", "--by", by];
        assert_eq!(
            reply.split_once("\r\n\r\n").unwrap().1,
            run(lab.command(TTCTL).args(words)).ok()
        );
    }
    has_all(&lab.page("/usage.csv"), &["attachment", "'=cy,1,4.0,4.0"]);
}

#[test]
fn search_follows_a_job_through_its_end_a_restart_a_requeue_and_its_expiry() {
    let mut lab = Lab::with(ONE_GPU, &[&HTTP[..], &["--simulate"]].concat());
    let id = lab.gated("--name Straße-ÜBER", "go");
    let is_in = |lab: &Lab, list| listed(&lab.page("/?find=e-%C3%BCber"), list) == [&id];
    lab.reach(&id, "RUNNING");
    assert!(is_in(&lab, "running"));
    lab.open("go");
    lab.reach(&id, "COMPLETED");
    assert!(is_in(&lab, "ended") && !is_in(&lab, "running"));
    has_all(&lab.page("/history"), &["CPU ", "memory "]);

    lab.stop(SIGKILL);
    lab.start();
    assert!(is_in(&lab, "ended"));
    assert_eq!(listed(&lab.page(&format!("/?find={id}")), "exact"), [&id]);
    lab.remove("go");
    lab.tell(&format!("requeue {id}"));
    lab.reach(&id, "RUNNING");
    assert!(is_in(&lab, "running") && !is_in(&lab, "ended"));

    lab.open("go");
    lab.reach(&id, "COMPLETED");
    lab.reload(&ONE_GPU.replace("[scheduler]", "[scheduler]\nkeep_history = '1s'"));
    until("it has expired", || lab.page("/history").contains("0 jobs ended"));
}
