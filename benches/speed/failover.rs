//! Two controllers on a real etcd of three members. All have their default settings, so etcd never compacts.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::clients::job;
use crate::daemon::{Daemon, scratch};
use crate::measure::{Target, report, run, seconds};
use crate::site::{OPEN_CLUSTER, Site, small_job};

const MEMBERS: [u16; 3] = [1, 2, 3];
const USERS: u64 = 16;
const SHAPES: u64 = 25;
const WAITING: u64 = 100_000;
const FINISHED: u64 = 1_000_000;
const LONE_JOBS: u64 = 500;
const QUOTA_MIB: f64 = 2048.0;
const PATIENCE: Duration = Duration::from_secs(600);

struct Etcd {
    members: Vec<Child>,
    _data: TempDir,
}

fn client_url(member: u16) -> String {
    format!("http://127.0.0.1:240{member}")
}

fn peer_url(member: u16) -> String {
    format!("http://127.0.0.1:241{member}")
}

impl Etcd {
    fn start() -> Self {
        let data = scratch();
        let all = MEMBERS.map(|member| format!("m{member}={}", peer_url(member))).join(",");
        let start = |member| {
            let words = format!(
                "--name m{member} --data-dir m{member} --initial-cluster {all} \
                 --listen-client-urls {client} --advertise-client-urls {client} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}",
                client = client_url(member),
                peer = peer_url(member)
            );
            Command::new("etcd")
                .args(words.split(' '))
                .current_dir(&data)
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        Self { members: MEMBERS.map(start).into(), _data: data }
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        for member in &mut self.members {
            _ = member.kill();
            _ = member.wait();
        }
    }
}

fn await_that(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn roster(daemon: &Daemon) -> Value {
    serde_json::from_str(&run(&mut daemon.ttctl("controllers --json"))).unwrap()
}

fn await_standby(standby: &Daemon) {
    await_that("the standby has caught up", || {
        let roster = roster(standby);
        let listed = roster["controllers"].as_array().unwrap();
        listed.iter().filter(|controller| controller["lag_commits"] == 0).count() == 2
    });
}

fn used_mib(daemon: &Daemon) -> f64 {
    // The figure is read from etcd twice a second.
    std::thread::sleep(Duration::from_secs(1));
    roster(daemon)["etcd_used_bytes"].as_f64().unwrap() / f64::from(1 << 20)
}

/// Makes a controller that has just taken over the one that `site` speaks to.
fn hand_over(site: &mut Site, standby: &mut Daemon) {
    std::mem::swap(&mut site.daemon, standby);
    site.reconnect();
    standby.kill();
    standby.start_again();
    await_standby(standby);
}

fn measure_in_own_network() {
    if !crate::peers::isolate() {
        return println!("not measured: this needs root, and Debian's etcd-server");
    }
    let _etcd = Etcd::start();
    let etcd = format!("--etcd={}", MEMBERS.map(client_url).join(","));
    let mut site = Site::with_options(OPEN_CLUSTER, USERS, &[&etcd, "--listen=127.0.0.1:7701"]);
    await_that("the first controller leads", || site.daemon.log().contains("leading"));
    site.reconnect();
    let mut standby = Daemon::start(OPEN_CLUSTER, &[&etcd, "--listen=127.0.0.1:7702"]);

    let submitting = seconds(|| site.submit(0..WAITING, small_job));
    report("Durable submissions a second", WAITING as f64 / submitting, Target::AtLeast(5000.0));

    for (signal, target) in
        [(Signal::SIGKILL, Target::Under(10.0)), (Signal::SIGTERM, Target::None)]
    {
        await_standby(&standby);
        let takeover = seconds(|| {
            kill(Pid::from_raw(site.daemon.pid() as i32), signal).unwrap();
            run(&mut standby.ttctl("submit --time 1h -- true"));
        });
        report(
            &format!("From {signal} to a submission, with 100,000 waiting (s)"),
            takeover,
            target,
        );
        hand_over(&mut site, &mut standby);
    }

    site.attach_quick_nodes(100);
    let running = seconds(|| {
        for first in (WAITING..FINISHED).step_by(WAITING as usize) {
            site.submit(first..first + WAITING, |number| job(number, SHAPES));
            site.wait_for(&(first + WAITING).to_string());
        }
        await_that("every job has ended", || run(&mut site.daemon.ttctl("queue --json")) == "[]\n");
    });
    report("Jobs a second, submitted to stored", FINISHED as f64 / running, Target::None);
    let in_batches = used_mib(&site.daemon);
    report("etcd's size after a million finished jobs (MiB)", in_batches, Target::Under(QUOTA_MIB));

    // A quiet cluster makes a commit for each event, which compresses less well.
    for number in 0..LONE_JOBS {
        site.wait_for(&site.submit_one(job(FINISHED + number, SHAPES)));
    }
    let each = (used_mib(&site.daemon) - in_batches) * 1024.0 / LONE_JOBS as f64;
    report("What a job adds when it has its commits to itself (KiB)", each, Target::None);
}

/// The network is left by a thread, so that the parts that follow keep theirs.
pub fn measure() {
    std::thread::spawn(measure_in_own_network).join().unwrap();
}
