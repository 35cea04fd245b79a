//! Code that a user of the released library may have written. If it stops compiling, so does
//! theirs: mend the library, and not this file.

#![expect(dead_code, reason = "it only has to compile")]

use std::ffi::OsString;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::process::ExitCode;

use ttcc::{Client, Error, Replay, Summary};

fn programs() {
    let _: fn() -> ExitCode = ttcc::main::ttccd;
    let _: fn() -> ExitCode = ttcc::main::ttagent;
    let _: fn() -> ExitCode = ttcc::main::ttctl;
}

fn replay() {
    let _: fn(&Path, Option<&Path>) -> Result<Replay, Error> = Replay::load;
    let _: fn(&Replay, &str) -> Result<Summary, Error> = Replay::run;
}

async fn client(socket: Option<&Path>, id: &str) {
    let connected: Result<Client, Error> = Client::connect(socket).await;
    let mut client = connected.unwrap();
    let _: Result<String, Error> = client.submit(["--", "true"]).await;
    let _: Result<String, Error> = client.submit(Vec::<OsString>::new()).await;
    let _: Result<String, Error> = client.state(id).await;
    let _: Result<String, Error> = client.wait(id).await;
    let _: Result<(), Error> = client.cancel(id).await;
}

/// The futures of the other methods are not `Send` in the release.
fn futures_that_can_be_spawned(mut client: Client, id: &str) {
    fn is_send(_: impl Future + Send) {}

    is_send(Client::connect(None));
    is_send(client.cancel(id));
}

fn traits() {
    fn crosses_threads<T: Send + Sync + Unpin + 'static>() {}
    fn crosses_panics<T: UnwindSafe + RefUnwindSafe>() {}
    fn is_an_error<T: std::error::Error>() {}
    fn is_plain_data<T: Debug + Clone + Default + PartialEq + serde::Serialize>() {}

    crosses_threads::<Client>();
    crosses_threads::<Error>();
    crosses_threads::<Replay>();
    crosses_threads::<Summary>();
    crosses_panics::<Error>();
    crosses_panics::<Replay>();
    crosses_panics::<Summary>();
    is_an_error::<Error>();
    is_plain_data::<Summary>();
}

fn summary(summary: Summary) {
    let _: String = summary.policy;
    let _: u64 = summary.jobs;
    let _: u64 = summary.rejected;
    let _: u64 = summary.skipped;
    let _: u64 = summary.timed_out;
    let _: f64 = summary.utilization;
    let _: f64 = summary.mean_utility;
    let _: f64 = summary.bsld_p95;
    let _: f64 = summary.bsld_p99;
    let _: f64 = summary.mean_wait;
    let _: f64 = summary.max_wait;
    let _: f64 = summary.mean_completion;
    let _: f64 = summary.mean_delay;
    let _: f64 = summary.makespan;
    let _: u64 = summary.cycles;
    let _: u64 = summary.chains;
    let _: u64 = summary.moves;
    let _: u64 = summary.preemptions;
    let _: u64 = summary.pooled_jobs;
    let _: u64 = summary.promotions;
    let _: bool = summary.synthetic;
    let _: f64 = summary.cpu_utilization;
    let _: f64 = summary.fragmentation;
    let _: f64 = summary.jain_index;
    let _: f64 = summary.elasticity;
}
