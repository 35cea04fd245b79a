//! A long history: reading it, and getting its space back.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::arrays::array;
use super::{LINEAR, report_client};
use crate::clients::user_name;
use crate::cost::{compare, cost_of, in_turn};
use crate::measure::{Target, report};
use crate::site::{OPEN_CLUSTER, Site, small_job};

const JOBS: u64 = 300_000;
const MAX_SWEEP_TIME: Duration = Duration::from_secs(120);

/// Job 1 is an array of ten tasks. The rest are two users' in turn, and each has a name of its own.
fn site_with_history(jobs: u64) -> Site {
    let site = Site::with(OPEN_CLUSTER, 2);
    site.attach_quick_nodes(100);
    site.wait_for(&site.submit_one(array("1-10".into())));
    site.submit(0..jobs, small_job);
    site.wait_for(&site.submit_one(small_job(jobs)));
    site
}

fn mib_on_disk(site: &Site) -> f64 {
    let files = std::fs::read_dir(site.daemon.dir.path().join("state/store"))
        .into_iter()
        .flatten()
        .flatten();
    let blocks: u64 = files.filter_map(|file| Some(file.metadata().ok()?.blocks())).sum();
    blocks as f64 / 2048.0
}

fn expire(site: &Site) {
    let before = mib_on_disk(site);
    let cluster = format!("[scheduler]\nkeep_history = '1s'\n{OPEN_CLUSTER}");
    std::fs::write(site.daemon.dir.path().join("cluster.toml"), cluster).unwrap();
    kill(Pid::from_raw(site.daemon.pid() as i32), Signal::SIGHUP).unwrap();
    let began = Instant::now();
    while mib_on_disk(site) > before / 10.0 && began.elapsed() < MAX_SWEEP_TIME {
        std::thread::sleep(Duration::from_secs(1));
    }
    report("That history on disk (MiB)", before, Target::None);
    report(
        "What stays once it has expired (MiB)",
        mib_on_disk(site),
        Target::Under((before / 10.0).round()),
    );
}

pub fn measure() {
    let sites = [JOBS / 10, JOBS].map(site_with_history);
    let of_user = format!("sacct -S 2020-01-01 -u {}", user_name(0));
    // All but the first select the same few jobs from both histories.
    let commands = [
        &of_user,
        "sacct -j 1",
        "sacct -a -S 2020-01-01 --name train-7",
        "sacct -S 2020-01-01 -u nobody",
        "sacct -a -S now+1hour",
    ];
    for words in commands {
        let [small, large] =
            in_turn(sites.each_ref(), |site| cost_of(&mut site.daemon.slurm(words)));
        compare(&format!("`{words}`: {JOBS}"), small, large, LINEAR);
        report_client(large);
    }
    expire(&sites[1]);
}
