//! The dashboard's pages, with a long queue and a long history.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::clients::{job, user_name};
use crate::measure::{Target, report, seconds};
use crate::site::{OPEN_CLUSTER, Site, small_job};

const ENDED: u64 = 1_000_000;
const WAITING: u64 = 100_000;
/// No more than this fit on the nodes.
const MAX_RUNNING: u64 = 3200;
const USERS: u64 = 20;
const SHAPES: u64 = 25;
/// Each page is fetched this often, and its slowest time counts.
const FETCHES: usize = 10;
const MAX_TIME_TO_END: Duration = Duration::from_secs(600);
const MAX_SECONDS: f64 = 0.3;

/// The log grows long, so this is not to be timed.
fn dashboard_address(site: &Site) -> String {
    site.daemon.log().rsplit_once("at http://").unwrap().1.split_once('/').unwrap().0.into()
}

fn fetch(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut reply = String::new();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{path}: {reply}");
    reply
}

pub fn measure() {
    let mut site = Site::with_options(OPEN_CLUSTER, USERS, &["--http", "127.0.0.1:0"]);
    let address = dashboard_address(&site);
    site.attach_quick_nodes(100);
    site.submit(0..ENDED, |number| job(number, SHAPES));
    let began = Instant::now();
    while !fetch(&address, "/history").contains("1,000,000 jobs ended") {
        assert!(began.elapsed() < MAX_TIME_TO_END, "the jobs do not end");
        std::thread::sleep(Duration::from_secs(1));
    }

    // The quick nodes do not come back, and those that take their place never end a job.
    site.daemon.kill();
    site.daemon.start_again();
    let address = dashboard_address(&site);
    let reading = seconds(|| _ = fetch(&address, "/usage.csv"));
    report("From a start until a million ended jobs are read (s)", reading, Target::None);
    report("The controller's memory then (MiB)", site.daemon.resident_mib(), Target::None);
    site.reconnect();
    site.attach_slow_nodes(100);
    site.submit(ENDED..ENDED + WAITING + MAX_RUNNING, |number| job(number, SHAPES));
    let last = site.submit_one(small_job(0));
    assert!(fetch(&address, "/history").contains("1,000,000 jobs ended"));

    let paths = [
        "/".into(),
        "/?waiting=90000".into(),
        format!("/job?id={last}"),
        format!("/job?id={}", ENDED + WAITING),
        "/job?id=1".into(),
        "/?find=TRAIN-77".into(),
        format!("/?find={}", user_name(0)),
        "/history".into(),
        format!("/history?user={}&state=completed&period=7d", user_name(0)),
        "/history?ended=900000".into(),
        "/usage".into(),
        "/usage?period=today&by=gpu-type".into(),
        "/usage.csv".into(),
        "/metrics".into(),
    ];
    for path in paths {
        let times = (0..FETCHES).map(|_| seconds(|| _ = fetch(&address, &path)));
        let slowest = times.fold(0.0, f64::max);
        report(&format!("{path} (ms)"), 1e3 * slowest, Target::Under(1e3 * MAX_SECONDS));
    }
}
