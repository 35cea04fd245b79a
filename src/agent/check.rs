//! `ttagent --check`: what an agent would find here and enforce, and what is wrong with the host. It
//! changes nothing, so it can be run beside an agent that is serving.

use std::path::Path;
use std::process::Command;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::Uid;
use serde::Serialize;

use super::detect::Hardware;
use super::gpus::{Card, Drivers, Survey};
use super::isolation::subtree::{CgroupSubtree, has_systemd};
use super::isolation::{self, Isolation, IsolationMode, Shortfall};
use super::numa;
use super::recovery::try_writing_in;
use super::step::PMIX_LIBRARY;
use super::sys::pmix;
use crate::config::shown;
use crate::model::{Cores, GpuRole, GpuSettings, Memory};
use crate::rpc::user_name;

/// With less room than this, the first job that unpacks something there will fill it.
const MIN_FREE_SPACE: Memory = Memory::GIB;

/// `ttagent --check --json` prints these keys.
#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub subject: String,
    pub found: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Jobs will run, but some may suffer.
    Warning,
    /// Jobs will not run, or hardware will go unused.
    Problem,
}

impl Finding {
    fn ok(subject: impl Into<String>, found: impl Into<String>) -> Self {
        Self { level: Level::Ok, subject: subject.into(), found: found.into(), remedy: None }
    }

    fn warning(subject: impl Into<String>, found: impl Into<String>, remedy: &str) -> Self {
        Self { level: Level::Warning, remedy: Some(remedy.into()), ..Self::ok(subject, found) }
    }

    fn problem(subject: impl Into<String>, found: impl Into<String>, remedy: &str) -> Self {
        Self { level: Level::Problem, ..Self::warning(subject, found, remedy) }
    }
}

pub fn check_host(leases: IsolationMode, state_dir: &Path) -> Vec<Finding> {
    let survey = Drivers::default().survey();
    let inventory = Hardware::detect().inventory(&survey);
    let size = format!(
        "{} cores and {} for jobs",
        Cores(inventory.millicores),
        Memory(inventory.memory_mib)
    );
    let mut findings = vec![Finding::ok("machine", size)];
    findings.extend(gpus(&survey));
    findings.push(enforcement(leases));
    findings.push(users());
    findings.push(room("TMPDIR", &std::env::temp_dir(), "make room, or set TMPDIR for the daemon"));
    findings.push(room("state", state_dir, "make room, or choose another with --state-dir"));
    findings.push(locked_memory());
    findings.extend(system_services());
    findings.push(sshd());
    findings.push(libpmix());
    findings
}

/// Whether the daemon will be run by the package's units, which give it more than this shell has.
fn runs_as_service() -> bool {
    Uid::effective().is_root()
        && has_systemd()
        && Path::new("/lib/systemd/system/ttcc-jobs.service").exists()
}

fn gpus(survey: &Survey) -> Vec<Finding> {
    let mut findings: Vec<_> = survey.cards.iter().map(|card| gpu(card, survey)).collect();
    if let Some(fault) = &survey.fault {
        let remedy = "after an upgrade of the driver, restart the machine; otherwise see `dmesg`";
        findings.push(Finding::problem("GPUs", fault, remedy));
    } else if findings.is_empty() {
        findings.push(Finding::ok("GPUs", "none was found, through NVIDIA's driver or AMD's"));
    }
    findings
}

fn gpu(card: &Card, survey: &Survey) -> Finding {
    let subject = format!("GPU {}", card.index);
    let memory = card.memory.map(|size| format!(" with {size}")).unwrap_or_default();
    let mut what = format!("{}{memory} at {}", card.kind, card.address);
    if !card.near_cpus.is_empty() {
        what += &format!(", near CPUs {}", numa::write_list(&card.near_cpus));
    }
    if let Some(fault) = &card.fault {
        let remedy =
            "reset or replace it; it is withheld until it is well, and then comes back by itself";
        return Finding::problem(subject, format!("{what}, {fault}"), remedy);
    }
    if card.role == GpuRole::Display {
        return Finding::ok(
            subject,
            format!("{what}, drives a screen, and is leased only if it is declared"),
        );
    }
    let settings = GpuSettings::default();
    let samples = survey.samples.iter().filter(|sample| sample.uuid == card.uuid);
    let mut processes = samples.flat_map(|sample| &sample.processes);
    match processes
        .find(|process| process.memory.is_none_or(|size| size >= settings.foreign_memory))
    {
        Some(process) => Finding::warning(
            subject,
            format!("{what}, is in use by process {} ({})", process.pid, process.name),
            "unless that is a job, end it or list it in [gpus] ignore_processes; until then the card is withheld",
        ),
        None => Finding::ok(subject, what),
    }
}

fn enforcement(mode: IsolationMode) -> Finding {
    if mode == IsolationMode::Simulate {
        return Finding::ok("leases", "nothing will be enforced, as --leases simulate asks");
    }
    let isolation = Isolation::within(CgroupSubtree::foresee(runs_as_service()));
    let under = if runs_as_service() { " under the package's units" } else { "" };
    let enforced = format!("will be enforced{under}: {}", isolation.enforces().join(", "));
    let Some(Shortfall { missing, why }) = isolation.shortfall() else {
        return Finding::ok("leases", enforced);
    };
    let found = format!("{enforced}; but not {missing}, since {why}");
    let level = if mode == IsolationMode::Enforce { Level::Problem } else { Level::Warning };
    Finding { level, ..Finding::warning("leases", found, isolation::REMEDY) }
}

fn users() -> Finding {
    match user_name(Uid::effective()) {
        Err(down) => Finding::problem(
            "users",
            down.to_string(),
            "see `getent passwd`; jobs wait until it answers",
        ),
        Ok(_) if Uid::effective().is_root() => {
            Finding::ok("users", "each job will run as its own user")
        }
        Ok(name) => Finding::warning(
            "users",
            format!("only {name}'s jobs can run"),
            "for everyone's, run as root",
        ),
    }
}

/// A directory that does not exist yet is judged by the nearest one above it that does.
fn room(subject: &str, dir: &Path, remedy: &str) -> Finding {
    let absolute = std::path::absolute(dir).unwrap_or_else(|_| dir.into());
    let existing = absolute.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
    let free = try_writing_in(existing).and_then(|()| {
        let space = rustix::fs::statvfs(existing)?;
        Ok(Memory(space.f_bavail.saturating_mul(space.f_frsize) >> 20))
    });
    let dir = shown(dir);
    match free {
        Err(why) => Finding::problem(subject, format!("cannot write in {dir}: {why}"), remedy),
        Ok(free) if free < MIN_FREE_SPACE => {
            Finding::warning(subject, format!("{dir} has only {free} free"), remedy)
        }
        Ok(free) => Finding::ok(subject, format!("{dir} has {free} free")),
    }
}

/// The daemon raises its limit as far as it may before this is called.
fn locked_memory() -> Finding {
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((limit, _)) if limit != RLIM_INFINITY && !runs_as_service() => Finding::warning(
            "memlock",
            format!(
                "jobs may lock only {} of memory, which may be too little for RDMA",
                Memory(limit >> 20)
            ),
            "start the daemon under `ulimit -l unlimited`, or with LimitMEMLOCK=infinity",
        ),
        _ => Finding::ok("memlock", "jobs may lock any amount of memory"),
    }
}

/// The services that harm jobs unless they are told not to.
pub fn system_services() -> Vec<Finding> {
    if !has_systemd() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    let logind =
        Command::new("systemd-analyze").args(["cat-config", "systemd/logind.conf"]).output();
    if let Ok(logind) = logind {
        findings.push(if removes_ipc(&String::from_utf8_lossy(&logind.stdout)) {
            Finding::warning(
                "logind",
                "a user's logout deletes their jobs' files in /dev/shm, which kills PyTorch's data loaders",
                "put RemoveIPC=no under [Login] in /etc/systemd/logind.conf, and send systemd-logind a HUP",
            )
        } else {
            Finding::ok("logind", "a user's logout leaves their files in /dev/shm")
        });
    }
    if runs_as_service() && Path::new("/usr/sbin/needrestart").exists() {
        findings.push(if Path::new("/etc/needrestart/conf.d/ttcc.conf").exists() {
            Finding::ok("needrestart", "it leaves ttcc-jobs.service alone")
        } else {
            Finding::warning(
                "needrestart",
                "it restarts ttcc-jobs.service after a library's update, which ends every job",
                "put `$nrconf{override_rc}{qr(^ttcc-jobs)} = 0;` in /etc/needrestart/conf.d/ttcc.conf",
            )
        });
    }
    findings
}

/// `settings` is all of logind's files, in order. The last setting wins, and the default is yes.
fn removes_ipc(settings: &str) -> bool {
    let mut assignments = settings.lines().rev().filter_map(|line| line.split_once('='));
    let last = assignments.find(|(key, _)| key.trim() == "RemoveIPC");
    last.is_none_or(|(_, value)| !["no", "false", "off", "0"].contains(&value.trim()))
}

fn sshd() -> Finding {
    if ["/usr/sbin/sshd", "/usr/bin/sshd"].iter().any(|path| Path::new(path).exists()) {
        Finding::ok("sshd", "ssh and editors can enter jobs")
    } else {
        Finding::warning(
            "sshd",
            "ssh and editors cannot enter jobs",
            "install openssh-server; its service need not run",
        )
    }
}

fn libpmix() -> Finding {
    match pmix::try_loading(PMIX_LIBRARY) {
        Ok(()) => Finding::ok("MPI", "srun can start programs of MPICH and of Open MPI"),
        Err(why) => Finding::warning(
            "MPI",
            format!("srun cannot start programs of Open MPI: {why}"),
            "install libpmix 4.2 or later, which is libpmix2 in Debian",
        ),
    }
}

#[test]
fn logind_removes_ipc_unless_its_last_word_is_no() {
    assert!(removes_ipc("[Login]\n#RemoveIPC=no\n"));
    assert!(!removes_ipc(
        "RemoveIPC=yes\n# /etc/systemd/logind.conf.d/ttcc.conf\nRemoveIPC = no\n"
    ));
    assert!(removes_ipc("RemoveIPC=no\nRemoveIPC=on\n"));
}
