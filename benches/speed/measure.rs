//! Timing commands, and saying how a figure stands against its target.

use std::process::{Command, Stdio};
use std::time::Instant;

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Runs it to its end, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|why| panic!("{command:?}: {why}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn median(count: usize, mut sample: impl FnMut() -> f64) -> f64 {
    quantile(&(0..count).map(|_| sample()).collect::<Vec<_>>(), 0.5)
}

/// A line of `/proc/PID/status`, such as `VmRSS`. Absent once the process has ended.
pub fn mib(pid: u32, key: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(kib.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}

#[derive(Clone, Copy)]
pub enum Target {
    Under(f64),
    AtLeast(f64),
    None,
}

impl Target {
    pub fn verdict(self, value: f64) -> String {
        let (words, target, met) = match self {
            Self::Under(most) => ("under", most, value < most),
            Self::AtLeast(least) => ("at least", least, value >= least),
            Self::None => return String::new(),
        };
        format!("{words} {target}: {}", if met { "met" } else { "MISSED" })
    }
}

pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

pub fn report(what: &str, value: f64, target: Target) {
    println!("{what:<62}{:>8}  {}", figure(value), target.verdict(value));
}

/// A number that looks random, and is the same on every run.
pub fn scatter(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32
}

/// What the process has used so far, with the children that it has waited for.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let ticks: f64 = after_name.skip(11).take(4).map(|field| field.parse::<f64>().unwrap()).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}
