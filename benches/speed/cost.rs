//! What a piece of work costs, measured under a cap, and how that grows with its size.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::measure::{Target, figure, mib};

/// A process that passes either of these is killed, and its cost is infinite.
const MAX_TIME: Duration = Duration::from_secs(60);
const MAX_MIB: f64 = 4096.0;
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// Work that is quicker than this is done three times.
const BRIEF_SECONDS: f64 = 20.0;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// At its peak.
    pub mib: f64,
}

/// Times `work`, and watches the process `pid` meanwhile. `work` must return if that is killed.
pub fn cost_to(pid: u32, work: impl FnOnce()) -> Cost {
    let is_done = AtomicBool::new(false);
    let began = Instant::now();
    let watch = || {
        let mut peak = 0.0;
        loop {
            peak = mib(pid, "VmHWM").unwrap_or(peak);
            if is_done.load(Ordering::Relaxed) {
                return Some(peak);
            }
            if peak > MAX_MIB || began.elapsed() > MAX_TIME {
                _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
                return None;
            }
            std::thread::sleep(LOOK_EVERY);
        }
    };
    std::thread::scope(|scope| {
        let watcher = scope.spawn(watch);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let seconds = began.elapsed().as_secs_f64();
        is_done.store(true, Ordering::Relaxed);
        match (watcher.join().unwrap(), outcome) {
            (None, _) => Cost { seconds: f64::INFINITY, mib: f64::INFINITY },
            (Some(_), Err(panic)) => std::panic::resume_unwind(panic),
            (Some(mib), Ok(())) => Cost { seconds, mib },
        }
    })
}

/// Runs the command with its output discarded.
pub fn cost_of(command: &mut Command) -> Cost {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    cost_to(child.id(), || {
        let status = child.wait().unwrap();
        assert!(status.code().is_none_or(|code| code == 0), "{command:?}: {status}");
    })
}

/// Repeats brief work, since one run of it says more about the machine than about the work.
pub fn steady(mut measure: impl FnMut() -> Cost) -> Cost {
    let first = measure();
    if first.seconds > BRIEF_SECONDS {
        return first;
    }
    let all = [first, measure(), measure()];
    all.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap()
}

/// The costs of two sizes. Brief work is measured in three pairs, and the pair with the middle ratio counts.
/// The two of a pair are measured one after the other, since the machine's speed drifts.
pub fn in_turn<Size: Copy>(sizes: [Size; 2], mut measure: impl FnMut(Size) -> Cost) -> [Cost; 2] {
    let first = sizes.map(&mut measure);
    if first[1].seconds > BRIEF_SECONDS {
        return first;
    }
    let mut pairs = [first, sizes.map(&mut measure), sizes.map(&mut measure)];
    let ratio = |[small, large]: &[Cost; 2]| large.seconds / small.seconds;
    pairs.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    pairs[1]
}

/// Prints two costs, and whether the second is under `most` times the first in both time and memory.
pub fn compare(what: &str, first: Cost, second: Cost, most: f64) {
    let time = second.seconds / first.seconds;
    let memory = second.mib / first.mib;
    println!(
        "{what:<62}{:>8.3} s {:>8.3} s {:>6}x {:>6} MiB {:>6} MiB {:>5}x  {}",
        first.seconds,
        second.seconds,
        figure(time),
        figure(first.mib),
        figure(second.mib),
        figure(memory),
        Target::Under(most).verdict(time.max(memory)),
    );
}

/// Compares a tenth of `size` with all of it. Returns the cost of all.
pub fn tenfold(what: &str, size: u64, most: f64, measure: impl FnMut(u64) -> Cost) -> Cost {
    let [small, large] = in_turn([size / 10, size], measure);
    compare(&format!("{what}: {size}"), small, large, most);
    large
}
