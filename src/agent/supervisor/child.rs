//! Starting a job's processes. Each enters the job's isolation, becomes its user, opens its files as
//! that user, and executes its program.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit};
use rustix::thread::CpuSet;

use super::Scratch;
use crate::agent::exec_steps::{self, Search};
use crate::agent::isolation::cgroup::Cgroup;
use crate::agent::sys::{Call, Process, SpawnStep, spawn};
use crate::agent::user::Identity;
use crate::config::shown;
use crate::model::{LIMITS_VARIABLE, describes_node, printable, read_limits, task_gpu_variables};
use crate::rpc::proto::{Enter, Launch, Task};

pub struct JobSpawner<'a> {
    pub launch: &'a Launch,
    pub user: &'a Identity,
    pub scratch: &'a Scratch,
}

/// A client's command, and its standard streams.
type ExecRequest = (Enter, [OwnedFd; 3]);

fn step(call: Call, what: String, remedy: &'static str) -> SpawnStep {
    SpawnStep { call, what, remedy }
}

/// A step whose failure is no fault of the user's.
fn setup_step(call: Call) -> SpawnStep {
    step(call, "enter its lease as its user".into(), "tell an administrator")
}

impl JobSpawner<'_> {
    /// Starts a client's command if there is a `request`, and otherwise the job's own program.
    pub fn spawn(&self, request: Option<ExecRequest>) -> io::Result<Process> {
        let launch = self.launch;
        let (what, streams) = request.unzip();
        let what = what.unwrap_or_default();
        let cgroup = Cgroup::of(launch);
        // Sharing our memory until it executes is the cheapest way to start a child. One that joins a cgroup
        // needs a copy, or the job's limits would apply to us. So does one with streams, which we would keep open.
        let copy_memory = cgroup.is_some() || streams.is_some();
        // In a session of its own, a job's `kill 0` does not reach its supervisor.
        let mut steps = vec![setup_step(Call::NewSession)];
        let has_streams = streams.is_some();
        for (number, stream) in (0..).zip(streams.into_iter().flatten()) {
            // The user must own the stream to open it again by a name such as /dev/stdout.
            fchown(&stream, self.user.uid(), None)?;
            steps.push(setup_step(Call::Redirect(number, stream)));
        }
        if what.terminal.is_some() {
            steps.push(setup_step(Call::ControlTerminal));
        }
        if let Some(cgroup) = cgroup {
            let file = CString::new(cgroup.procs_file().as_os_str().as_bytes())?;
            steps.push(setup_step(Call::JoinCgroup(file)));
        }
        if let Some(fence) = launch.fence.as_ref().filter(|fence| !fence.cpus.is_empty()) {
            let mut cpus = Box::new(CpuSet::new());
            for &cpu in fence.cpus.keys() {
                if (cpu as usize) < CpuSet::MAX_CPU {
                    cpus.set(cpu as usize);
                }
            }
            steps.push(setup_step(Call::Affinity(cpus)));
        }
        if let Some(set_user) = self.user.call() {
            steps.push(setup_step(set_user));
        }
        steps.push(setup_step(Call::Umask(Mode::from_bits_truncate(launch.umask))));

        let directory =
            what.task.as_ref().map_or(launch.directory.as_bytes(), |task| &task.directory);
        steps.push(exec_steps::enter(directory)?);
        if !has_streams {
            self.open_files(&mut steps)?;
        }
        steps.extend(limit_steps(launch));
        steps.push(self.exec_step(what)?);
        spawn(steps, copy_memory)
    }

    fn open_files(&self, steps: &mut Vec<SpawnStep>) -> io::Result<()> {
        let Launch { output, error, append, input, .. } = self.launch;
        if self.launch.make_directories {
            for path in [output, error] {
                let parents: Vec<_> = Path::new(path).ancestors().skip(1).collect();
                // A failure here is ignored. Opening the file then fails too, and says why.
                for dir in parents.into_iter().rev() {
                    let dir = CString::new(dir.as_os_str().as_bytes())?;
                    steps.push(setup_step(Call::MakeDirectory(dir)));
                }
            }
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
        let flags = if *append { flags } else { flags | OFlags::TRUNC };
        let write = |stream, path: &str, remedy| {
            let open = Call::Open(stream, CString::new(path)?, flags);
            io::Result::Ok(step(open, format!("write to {}", shown(Path::new(path))), remedy))
        };
        steps.push(write(1, output, "choose another file with --output")?);
        if error == output {
            steps.push(setup_step(Call::ErrorsToOutput));
        } else {
            steps.push(write(2, error, "choose another file with --error")?);
        }
        let input = input.as_deref().unwrap_or("/dev/null");
        let open = Call::Open(0, CString::new(input)?, OFlags::RDONLY);
        steps.push(step(
            open,
            format!("read {}", printable(input)),
            "choose another file with --input",
        ));
        Ok(())
    }

    /// The last step, which executes the program.
    fn exec_step(&self, what: Enter) -> io::Result<SpawnStep> {
        let launch = self.launch;
        let script = self.scratch.script();
        let mut words = Vec::new();
        if what.arguments.is_empty() {
            if let Some(text) = &launch.script {
                words.extend(interpreter(text));
                words.push(script.as_os_str().as_bytes());
            }
            words.extend(launch.arguments.iter().map(Vec::as_slice));
        } else {
            words.extend(what.arguments.iter().map(Vec::as_slice));
        }

        let tmp = self.scratch.tmp(launch);
        let (uid, gid) = self.user.ids();
        let mut ours = vec![
            [b"TMPDIR=", tmp.as_os_str().as_bytes()].concat(),
            [b"TTCC_STEPS=", tmp.as_os_str().as_bytes(), b"/.steps"].concat(),
            format!("SLURM_JOB_UID={uid}").into(),
            format!("SLURM_JOB_GID={gid}").into(),
        ];
        if let Some(terminal) = what.terminal {
            ours.push(format!("TERM={}", terminal.kind).into());
        }
        let of_task = what.task.map(|task| task_environment(launch, task));
        let mut variables = Vec::with_capacity(128);
        if of_task.is_none() {
            variables.extend(launch.variables());
        }
        variables.extend(of_task.iter().flatten().chain(&ours).map(Vec::as_slice));
        exec_steps::execute(&words, variables, Search::Path)
    }
}

/// Gives the job its submitter's soft limits, as far as this node's hard limits allow.
fn limit_steps(launch: &Launch) -> Vec<SpawnStep> {
    let asked = launch.variable(LIMITS_VARIABLE).unwrap_or_default();
    let step = |(resource, soft): (Resource, Option<u64>)| {
        let ours = getrlimit(resource);
        let current = soft.into_iter().chain(ours.maximum).min();
        let limit = Rlimit { current, maximum: ours.maximum };
        (limit != ours).then(|| setup_step(Call::Limit(resource, limit)))
    };
    read_limits(&asked).filter_map(step).collect()
}

/// A task's environment: the variables that its client sent, and then those that describe this node.
fn task_environment(launch: &Launch, task: Task) -> Vec<Vec<u8>> {
    let of_node = launch.variables().filter(|variable| describes_node(variable)).map(Vec::from);
    let gpus = task_gpu_variables(|name| launch.variable(name), &task.gpus);
    let gpus = gpus.into_iter().map(|(name, value)| format!("{name}={value}").into_bytes());
    task.environment.into_iter().chain(of_node).chain(gpus).collect()
}

/// Reads `#!` as the kernel does. Doing it here lets scripts run from a `noexec` file system.
fn interpreter(script: &[u8]) -> Vec<&[u8]> {
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match first_line.strip_prefix(b"#!").map(<[u8]>::trim_ascii) {
        None | Some([]) => vec![b"/bin/sh"],
        Some(line) => line.splitn(2, u8::is_ascii_whitespace).map(<[u8]>::trim_ascii).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreter_takes_the_rest_of_its_line_as_one_argument() {
        let words: [&[u8]; 2] = [b"/usr/bin/env", b"-S python3 -u"];
        assert_eq!(interpreter(b"#! /usr/bin/env  -S python3 -u\r\nprint()"), words);
        assert_eq!(interpreter(b"echo no first line"), [b"/bin/sh"]);
    }
}
