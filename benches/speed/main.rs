//! The benchmarks: `cargo bench [-- PART...]`. `docs/performance.md` gives the method.
//!
//! Everything runs on this machine, over Unix sockets, on loopback or in a network namespace of its own, and stops by
//! itself.

mod agents;
mod busy;
mod clients;
mod cliffs;
mod cost;
mod daemon;
mod failover;
mod fleet;
mod floor;
mod hyperqueue;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod measure;
mod pages;
mod peers;
mod replay;
mod scale;
mod site;

#[allow(clippy::all, dead_code, missing_docs, reason = "generated")]
mod proto {
    tonic::include_proto!("ttcc.v1");
}

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Each with whether it is run by default.
const PARTS: &[(&str, bool, fn())] = &[
    ("peers", true, peers::compare),
    ("queue", true, scale::long_queue),
    ("rate", true, scale::rates),
    ("history", true, scale::history),
    ("replay", true, replay::large_traces),
    ("growth", true, replay::growth),
    ("overload", true, cliffs::replays::measure),
    ("dependencies", true, cliffs::dependencies::measure),
    ("arrays", true, cliffs::arrays::measure),
    ("accounting", true, cliffs::history::measure),
    ("readers", true, cliffs::readers::measure),
    ("reservations", true, cliffs::reservations::measure),
    ("steps", true, cliffs::steps::measure),
    ("busy", true, busy::measure),
    ("fleet", true, fleet::measure),
    ("pages", true, pages::measure),
    ("failover", true, failover::measure),
    #[cfg(feature = "kubernetes")]
    ("kubernetes", true, kubernetes::compare),
    ("experiment", true, replay::experiment),
    ("bede", false, replay::bede),
    ("array", false, peers::array_alone),
    ("expiry", false, scale::expiring_history),
];

fn main() {
    let names: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let known: Vec<_> = PARTS.iter().map(|part| part.0).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no benchmark {unknown}: use {}", known.join(", "));
        std::process::exit(2);
    }
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    for &(name, by_default, run) in PARTS {
        if names.iter().any(|word| word == name) || (names.is_empty() && by_default) {
            println!("\n== {name}");
            run();
        }
    }
}
