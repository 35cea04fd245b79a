//! What the kernel alone takes for the work that `peers` times, with no scheduler at all.

use std::os::unix::fs::FileExt;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::measure::{Target, report, seconds};
use crate::peers::{SLOTS, against_xargs, race, time_to_start};

fn record() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    sync(&file);
    file
}

fn sync(record: &NamedTempFile) {
    record.as_file().write_all_at(&[1; 4096], 0).unwrap();
    record.as_file().sync_data().unwrap();
}

fn run_true() {
    assert!(Command::new("/bin/true").status().unwrap().success());
}

pub fn measure(tasks: usize, starts: usize) {
    for (what, loops, synced) in [
        ("Two bare loops of posix_spawn", 2, false),
        ("A loop for each slot, with a sync a job", SLOTS, true),
    ] {
        let one_loop = || {
            let record = synced.then(record);
            for _ in 0..tasks / loops as usize {
                record.iter().for_each(sync);
                run_true();
            }
        };
        let all = || std::thread::scope(|scope| (0..loops).for_each(|_| _ = scope.spawn(one_loop)));
        report(
            &format!("{what}, against xargs"),
            against_xargs(tasks, || seconds(all)),
            Target::None,
        );
    }

    let (controller, node) = (record(), record());
    let start = |script: &str, started: &dyn Fn()| {
        let before = seconds(|| {
            run_true();
            sync(&controller);
            sync(&node);
        });
        before + race(Command::new("/bin/sh").args(["-c", script]), started).1
    };
    report(
        "An empty client, two syncs and the shell (ms)",
        time_to_start(starts, start),
        Target::None,
    );
}
