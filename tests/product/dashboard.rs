//! `ttccd --http`, and `--report`.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal::SIGTERM;

use crate::harness::{Lab, ONE_GPU, TTCCD, TTCTL, has_all, repo, run, until};
use crate::listings::HOSTILE;

const HTTP: [&str; 2] = ["--http", "127.0.0.1:0"];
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
    for path in ["/", "/job?id=1", "/?find=%3Cscript%3E"] {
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
#[ignore = "needs Chromium, and the Python packages of tests/clients/requirements.txt"]
fn a_browser_follows_the_dashboard_and_reads_a_report() {
    let config = std::fs::read_to_string(repo("examples/lab.toml")).unwrap();
    let mut lab = Lab::paused(&config, &HTTP);
    lab_day(&lab);
    lab.write("none.csv", "submit,runtime,cores\n0,5,1000\n");
    report(&lab, "empty.html", &["--trace", "none.csv", "--config", "cluster.toml"]);
    let drive = |lab: &Lab, part: &str| {
        run(lab.python("tests/clients/browser.py").args([part, &lab.dashboard(), TTCTL, HOSTILE]))
            .ok()
    };
    drive(&lab, "report");
    drive(&lab, "dashboard");
    assert_eq!(lab.stop(SIGTERM), Some(0));
}
