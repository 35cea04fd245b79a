//! `ttccd --http`, and `--report`.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use crate::harness::{Lab, ONE_GPU, TTCCD, TTCTL, has_all, repo, run, until};
use crate::listings::HOSTILE;
use crate::stubs::node_with_gpus;

pub const HTTP: [&str; 2] = ["--http", "127.0.0.1:0"];
const TOKEN: &str = "0123456789abcdef";

impl Lab {
    fn dashboard(&self) -> String {
        let found =
            || Some(self.read("log").rsplit_once("at http://")?.1.split_once('/')?.0.to_owned());
        until("the dashboard is up", || found().is_some());
        found().unwrap()
    }

    /// The status, and then the whole reply.
    pub fn request(&self, line: &str, headers: &str) -> (u16, String) {
        let (mut stream, mut reply) =
            (TcpStream::connect(self.dashboard()).unwrap(), String::new());
        write!(stream, "{line} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply)
    }

    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        let (status, reply) = self.request(&format!("GET {path}"), "Host: localhost");
        assert_eq!(status, 200, "{reply}");
        reply
    }
}

#[test]
fn the_pages_show_jobs_as_text_and_none_of_their_secrets() {
    let lab = Lab::with(ONE_GPU, &[&HTTP[..], &["--simulate"]].concat());
    lab.write("job.sh", "#!/bin/sh\necho hush-script\n");
    run(lab
        .command(TTCTL)
        .args(["submit", "--hold", "--name", HOSTILE, "job.sh", "hush-argument"])
        .env("KEY", "hush-variable"))
    .ok();
    for path in ["/", "/job?id=1", "/?find=%3CSCRIPT%3E"] {
        let page = lab.page(path);
        has_all(&page, &["&lt;script&gt;", "held", "default-src 'none'"]);
        assert!(
            !page.contains("<script>") && !page.contains("hush") && !page.contains('\u{1b}'),
            "{page}"
        );
    }
    let status = |line| lab.request(line, "Host: localhost").0;
    assert_eq!(
        ["GET /job?id=2", "GET /job?id=%ff", "GET /etc/passwd", "POST /"].map(status),
        [404, 404, 404, 405]
    );
    assert_eq!(
        status("GET /?nodes=18446744073709551615&waiting=18446744073709551615&running=-1"),
        200
    );
}

/// The ids in one list of a page, in order.
pub fn listed<'a>(page: &'a str, list: &str) -> Vec<&'a str> {
    let rows: Vec<_> = page.split(&format!("<tr id=\"{list}-")).skip(1).collect();
    rows.into_iter().filter_map(|row| row.split('"').next()).collect()
}

#[test]
fn no_page_names_the_command_or_path_that_a_job_or_a_node_failed_on() {
    let mut lab = Lab::empty();
    let hook = lab.program("hush-hook", "true");
    lab.write("cluster.toml", format!("[hooks]\nprolog = '{hook}'\n{ONE_GPU}"));
    lab.launch(&[&HTTP[..], &["--simulate", "--config", "cluster.toml"]].concat());
    let jobs = [
        lab.submit("--cpus 1", &["/hush-directory/a --key=/hush/hush"]),
        lab.submit("--name b --output /hush-directory/out", &["true"]),
    ];
    for id in &jobs {
        lab.reach(id, "FAILED");
        has_all(&lab.reason(id), &["hush"]);
    }
    lab.program("hush-hook", "echo hush-output; exit 1");
    let waiting = lab.submit("--name c --requeue", &["true"]);
    has_all(&lab.node_reaches("n1", "DRAINED").to_string(), &["prolog"]);

    for path in
        ["/", "/history", "/?find=a", "/job?id=1", "/job?id=2", &format!("/job?id={waiting}")]
    {
        let page = lab.page(path);
        assert!(!page.contains("hush") && !page.contains("prolog"), "{page}");
    }
    has_all(&lab.page("/history"), &["it could not be started"]);
    has_all(&lab.page("/"), &["drained for a fault"]);
}

#[test]
fn the_queue_is_in_the_order_that_it_is_considered_with_the_starts_that_why_gives() {
    let lab = Lab::paused(ONE_GPU, &HTTP);
    let ids = ["2h", "9h", "10m", "3h"]
        .map(|time| lab.submit(&format!("--name Train --gpus 1 --time {time}"), &["true"]));
    let held = lab.submit("--name train --hold --time 1m", &["true"]);
    for path in ["/", "/?find=rAiN"] {
        let page = lab.page(path);
        assert_eq!(listed(&page, "waiting"), [&ids[2], &ids[3], &ids[1], &held], "{path}");
        assert_eq!(listed(&page, "running"), [&ids[0]], "{path}");
        has_all(&page, &["in ~2h10m", "in ~5h10m"]);
    }
    has_all(&lab.tell(&format!("why {}", ids[1])), &["5h10m"]);
    until("the job's page has its start", || {
        lab.page(&format!("/job?id={}", ids[1])).contains("5h10m")
    });
    has_all(&lab.page("/"), &[&format!("GPU 0: <a href=\"job?id={}\">", ids[0])]);
}

#[test]
fn a_preemption_is_shown_with_whom_it_was_for_and_why() {
    let lab = Lab::paused(&format!("[account.lab]\n{ONE_GPU}\nowner = 'lab'"), &HTTP);
    let guest = lab.submit("--gpus 1 --time 5h --preemptible", &["true"]);
    let owners = lab.submit("--gpus 1 --time 1h --account lab", &["true"]);
    let words =
        [&format!("job {guest} of"), &format!("preempted for job {owners}"), "owns the node"];
    has_all(&lab.page("/"), &words);
}

#[test]
fn a_page_stays_small_however_long_the_queue() {
    let mut lab = Lab::empty();
    lab.write("cluster.toml", ONE_GPU);
    lab.write("long.csv", format!("submit,runtime,gpus\n{}", "0,600,1\n".repeat(100_000)));
    lab.launch(
        &[
            &HTTP[..],
            &["--virtual-clock", "--serve", "--trace", "long.csv", "--config", "cluster.toml"],
        ]
        .concat(),
    );
    lab.advance("1s");
    let page = lab.page("/");
    has_all(&page, &["99,999", "Next"]);
    assert!(page.len() < 200_000);
    has_all(&lab.page("/?waiting=99990"), &["job?id=100000"]);
}

#[test]
fn only_its_own_names_and_its_token_open_it() {
    let lab = Lab::with(
        ONE_GPU,
        &[&HTTP[..], &["--simulate", "--http-token", TOKEN, "--http-host", "ttcc.test"]].concat(),
    );
    let status = |path, host, proof| {
        lab.request(&format!("GET {path}"), &format!("Host: {host}\r\nAuthorization: {proof}")).0
    };
    let (bearer, basic) = (&format!("Bearer {TOKEN}")[..], "Basic dTowMTIzNDU2Nzg5YWJjZGVm");
    for path in ["/", "/metrics", "/job?id=1"] {
        assert_eq!(
            [status(path, "localhost", ""), status(path, "localhost", "Bearer 0123456789abcdeF")],
            [401, 401]
        );
    }
    assert_eq!(
        [
            status("/", "127.0.0.1:80", bearer),
            status("/", "TTCC.test", basic),
            status("/healthz", "[::1]", "")
        ],
        [200; 3]
    );
    for host in ["other.test", "localhost.other.test", "192.0.2.1", ""] {
        assert_eq!(status("/", host, bearer), 403, "{host}");
    }
}

#[test]
fn an_open_address_needs_a_token_that_is_long_enough() {
    let lab = Lab::empty();
    run(lab.ttccd().args(["--http", "0.0.0.0:0"])).fails(1, &["TTCC_HTTP_TOKEN"]);
    for token in ["short", ""] {
        run(lab.ttccd().args(HTTP).env("TTCC_HTTP_TOKEN", token)).fails(1, &["16"]);
    }
}

#[test]
fn metrics_follow_the_cluster() {
    let lab = Lab::paused(ONE_GPU, &HTTP);
    for _ in 0..3 {
        lab.submit("--gpus 1 --time 1h", &["true"]);
    }
    let page = lab.page("/metrics");
    let value = |name: &str| {
        page.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok())
    };
    let names = ["ttcc_jobs{state=\"pending\"}", "ttcc_gpus{state=\"used\"}", "ttcc_job_ids_total"];
    assert_eq!(names.map(value), [2.0, 1.0, 4.0].map(Some), "{page}");
    assert!(
        value("ttcc_last_pass_age_seconds").is_some()
            && value("ttcc_pass_duration_seconds_count") >= Some(3.0),
        "{page}"
    );
    assert!(page.ends_with("# EOF\n") && lab.page("/healthz").ends_with("ok\n"));
}

fn report(lab: &Lab, file: &str, words: &[&str]) -> String {
    lab.replay(&[words, &["--report", file]].concat()).ok();
    lab.read(file)
}

fn lab_day(lab: &Lab) -> String {
    let (trace, config) = (repo("examples/traces/lab-day.csv"), repo("examples/lab.toml"));
    report(
        lab,
        "busy.html",
        &["--trace", &trace, "--config", &config, "--policy", "ttcc,easy,fcfs"],
    )
}

#[test]
fn a_report_is_one_file_that_never_varies() {
    let lab = Lab::empty();
    let page = lab_day(&lab);
    assert_eq!(page, lab_day(&lab));
    let experiment = report(&lab, "study.html", &["--experiment", "ttcc", "--seeds", "2"]);
    for page in [page, experiment] {
        has_all(
            &page,
            &[
                "id=\"utilization\"",
                "id=\"queue\"",
                "id=\"waits\"",
                "id=\"timelines\"",
                "<svg",
                "easy",
            ],
        );
        assert!(!page.contains("<script") && !page.contains("src="));
    }
    lab.write("t.csv", "job_id,user,submit,runtime,cores\n<b>,</svg><b>,0,5,1\n");
    assert!(!report(&lab, "t.html", &["--trace", "t.csv"]).contains("<b>"));
    run(lab.command(TTCCD).args([
        "--virtual-clock",
        "--trace",
        "t.csv",
        "--report",
        "no/such.html",
    ]))
    .fails(1, &["no/such.html"]);
}

#[test]
fn a_report_opens_with_who_did_best_and_for_whom_it_did_worse() {
    let lab = Lab::empty();
    lab.write("cluster.toml", ONE_GPU);
    let jobs = "user,submit,runtime,gpus\nann,0,60,1\nann,1,36000,1\nbo,2,3600,1\nbo,3,3600,1\n";
    lab.write("t.csv", jobs);
    let words = ["--trace", "t.csv", "--config", "cluster.toml", "--policy", "fcfs,sjf"];
    let page = report(&lab, "r.html", &words);
    let first = page.split_once("<section").unwrap().1.split_once("</section>").unwrap().0;
    has_all(
        first,
        &["sjf did best", "3h45m", "8h15m under fcfs", "worse for ann (6h against 5h under fcfs)"],
    );
    has_all(&page, &["wait (hours)", "GPUs in use (%)", "time since the first submission (hours)"]);
}

fn in_a_browser(lab: &Lab, part: &str, address: &str) {
    run(lab.python("tests/clients/browser.py").args([part, address, TTCTL, HOSTILE])).ok();
}

#[test]
#[ignore = "needs Chromium, and the Python packages of tests/clients/requirements.txt"]
fn a_browser_follows_the_dashboard_and_reads_a_report() {
    let config = std::fs::read_to_string(repo("examples/lab.toml")).unwrap();
    let mut lab = Lab::paused(&config, &HTTP);
    lab_day(&lab);
    lab.write("none.csv", "submit,runtime,cores\n0,5,1000\n");
    report(&lab, "empty.html", &["--trace", "none.csv", "--config", "cluster.toml"]);
    in_a_browser(&lab, "report", &lab.dashboard());
    in_a_browser(&lab, "dashboard", &lab.dashboard());
    assert_eq!(lab.stop(SIGTERM), Some(0));
}

#[test]
#[ignore = "needs Chromium, and the Python packages of tests/clients/requirements.txt"]
fn a_browser_finds_yesterdays_jobs_and_who_used_the_gpus() {
    let mut lab = Lab::empty();
    let config = std::fs::read_to_string(repo("examples/lab.toml")).unwrap();
    lab.write(
        "cluster.toml",
        config.replace("[account.vision]", "[account.vision]\ngpu_hours = 900"),
    );
    lab.controller_variables.push(("TZ".into(), "UTC".into()));
    let trace = repo("examples/traces/lab-day.csv");
    lab.launch(
        &[
            &HTTP[..],
            &["--virtual-clock", "--serve", "--trace", &trace, "--config", "cluster.toml"],
        ]
        .concat(),
    );
    lab.advance("26h");
    in_a_browser(&lab, "history", &lab.dashboard());
}

#[test]
#[ignore = "needs Chromium, and the Python packages of tests/clients/requirements.txt"]
fn a_browser_is_warned_while_the_controller_is_away_and_catches_up_by_itself() {
    let mut lab = Lab::with(ONE_GPU, &[&HTTP[..], &["--simulate"]].concat());
    let address = lab.dashboard();
    let mut browser = lab.python("tests/clients/browser.py");
    browser.args(["outage", &address, TTCTL, HOSTILE]);
    std::thread::scope(|scope| {
        let browser = scope.spawn(move || run(&mut browser).ok());
        // The browser asks for each step by making a file.
        let is_asked = |lab: &Lab, step: &str| {
            until(step, || lab.path(step).exists() || browser.is_finished());
            lab.path(step).exists()
        };
        if is_asked(&lab, "kill") {
            lab.stop(SIGKILL);
        }
        if is_asked(&lab, "restart") {
            lab.launch(&["--config", "cluster.toml", "--simulate", "--http", &address]);
        }
        if is_asked(&lab, "freeze") {
            lab.signal_controller(SIGSTOP);
            is_asked(&lab, "thaw");
            lab.signal_controller(SIGCONT);
        }
    });
}

#[test]
#[ignore = "needs Chromium, and the Python packages of tests/clients/requirements.txt"]
fn a_browser_sees_who_holds_each_card_which_is_idle_and_who_was_preempted() {
    let lab = Lab::with("[scheduler]\nkill_wait = '1s'", &[&HTTP[..], &["--no-agent"]].concat());
    lab.open("idle-0");
    let _agent = node_with_gpus(&lab, "simulate");
    lab.gated("--name borrow --gpus 2 --mix-gpus --preemptible", "go");
    in_a_browser(&lab, "cards", &lab.dashboard());
    lab.open("go");
}
