//! A pass among many advance reservations.

use tokio::sync::mpsc;

use super::LINEAR;
use crate::agents::{Event, attach};
use crate::clients::{job, reserve};
use crate::cost::{Cost, tenfold};
use crate::measure::{Target, quantile, report};
use crate::site::{OPEN_CLUSTER, Site};

const NODES: u64 = 200;
const WAITING: u64 = 20_000;
const COMPLETIONS: usize = 200;

/// The cost is that of the median pass after a job has ended.
fn pass_among(reservations: u64) -> Cost {
    let site = Site::with(OPEN_CLUSTER, 20);
    let (sender, mut events) = mpsc::unbounded_channel();
    site.runtime.block_on(attach(&site.daemon.socket(), NODES as usize, 100, move |event| {
        _ = sender.send(event)
    }));
    site.runtime.block_on(reserve(&site.daemon.socket(), reservations, NODES));
    site.submit(0..WAITING, |number| job(number, 100));

    let logged = site.daemon.log().len();
    let mut running = std::collections::VecDeque::new();
    let mut ended = 0;
    while ended < COMPLETIONS {
        // The first job is ended once the launches so far have been taken in, and each other once the last is stored.
        match if ended == 0 { events.try_recv().ok() } else { events.blocking_recv() } {
            Some(Event::Launched(job)) => running.push_back(job),
            Some(Event::Stored) | None => {
                running.pop_front().unwrap().end();
                ended += 1;
            }
        }
    }
    Cost {
        seconds: quantile(&site.daemon.passes_ms(logged), 0.5) / 1e3,
        mib: site.daemon.resident_mib(),
    }
}

pub fn measure() {
    let cost = tenfold("A pass among advance reservations", 1000, LINEAR, pass_among);
    report("  That pass (ms)", 1e3 * cost.seconds, Target::None);
}
