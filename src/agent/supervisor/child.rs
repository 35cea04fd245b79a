//! A job's processes: entering its fence, becoming its user, opening its files as that user, and
//! running it.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Pid};

use super::Scratch;
use crate::agent::fence::cgroup::Cgroup;
use crate::agent::sys::fork;
use crate::agent::user::Identity;
use crate::config::shown;
use crate::model::{describes_node, printable, quoted, some_devices};
use crate::rpc::proto::{Enter, Launch, Task};

/// Less than a pipe holds, so that a child's report never blocks.
const MAX_FAILURE_BYTES: usize = 4000;

pub struct Job<'a> {
    pub launch: &'a Launch,
    pub user: Identity,
    pub scratch: Scratch,
}

/// A client's command, and its standard streams.
type Attached = (Enter, [OwnedFd; 3]);

pub struct Child {
    pub pid: Pid,
    /// Closes empty when the program is executed.
    failure: PipeReader,
}

fn failed(what: impl std::fmt::Display, why: impl std::fmt::Display, remedy: &str) -> io::Error {
    io::Error::other(format!("cannot {what}: {why}; {remedy}"))
}

impl Child {
    /// Why its program never ran. Ask once the process has gone.
    pub fn failure(&mut self) -> Option<String> {
        let mut why = Vec::new();
        self.failure.read_to_end(&mut why).ok().filter(|&count| count > 0)?;
        Some(String::from_utf8_lossy(&why).into())
    }
}

impl Job<'_> {
    pub fn spawn(&self, attached: Option<Attached>) -> io::Result<Child> {
        let (failure, mut report) = io::pipe()?;
        let pid = fork(|| {
            let mut errors = attached
                .as_ref()
                .and_then(|(_, [.., errors])| errors.try_clone().ok())
                .map(File::from);
            let Err(why) = self.become_it(attached, &mut errors);
            errors.into_iter().for_each(|mut errors| _ = writeln!(errors, "ttcc: {why}"));
            let why = why.to_string();
            _ = report.write_all(&why.as_bytes()[..why.len().min(MAX_FAILURE_BYTES)]);
            127
        })?;
        Ok(Child { pid, failure })
    }

    /// `errors` is set to where the user would look for a failure.
    fn become_it(
        &self,
        attached: Option<Attached>,
        errors: &mut Option<File>,
    ) -> io::Result<Infallible> {
        let launch = self.launch;
        self.confine(attached.as_ref())
            .map_err(|why| failed("enter its lease as its user", why, "tell an administrator"))?;
        umask(Mode::from_bits_truncate(launch.umask));
        let task = attached.as_ref().and_then(|(what, _)| what.task.clone());
        let directory = task.as_ref().map_or(launch.directory.as_bytes(), |task| &task.directory);
        let directory = Path::new(OsStr::from_bytes(directory));
        std::env::set_current_dir(directory).map_err(|why| {
            failed(
                format!("enter {}", shown(directory)),
                why,
                "choose another directory with --chdir",
            )
        })?;
        let (what, [input, output, error]) = match attached {
            Some((what, streams)) => (what, streams.map(File::from)),
            None => (Enter::default(), self.open_files()?),
        };
        *errors = Some(error.try_clone()?);

        let script = self.scratch.script();
        let (mut words, mut arguments) = (Vec::new(), &what.arguments);
        if arguments.is_empty() {
            let head = launch.script.as_deref().map(interpreter).into_iter();
            words.extend(
                head.flat_map(|head| head.into_iter().chain([script.as_os_str().as_bytes()])),
            );
            arguments = &launch.arguments;
        }
        let mut words =
            words.into_iter().chain(arguments.iter().map(Vec::as_slice)).map(OsStr::from_bytes);
        let program = words.next().unwrap_or_default();
        let environment =
            task.map_or_else(|| launch.environment.clone(), |task| task_environment(launch, task));
        let variables = environment.iter().filter_map(|variable| {
            let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        });
        let mut command = Command::new(program);
        command.args(words).env_clear().envs(variables).env("TMPDIR", self.scratch.tmp());
        command.env("TTCC_STEPS", self.scratch.tmp().join(".steps"));
        command
            .env("SLURM_JOB_UID", unistd::getuid().to_string())
            .env("SLURM_JOB_GID", unistd::getgid().to_string());
        command.env("SLURM_TASK_PID", std::process::id().to_string());
        command.envs(what.terminal.iter().map(|terminal| ("TERM", &terminal.kind)));
        command.stdin(input).stdout(output).stderr(error);
        SigSet::empty().thread_set_mask()?;
        let action = format!("run {}", quoted(&program.to_string_lossy()));
        Err(failed(action, command.exec(), "check its path and that it is executable on the node"))
    }

    /// All that takes privilege, and then the giving up of it.
    fn confine(&self, attached: Option<&Attached>) -> io::Result<()> {
        // In a session of its own, a job's `kill 0` does not reach its supervisor.
        unistd::setsid()?;
        Cgroup::of(self.launch).map_or(Ok(()), |cgroup| cgroup.enter())?;
        if let Some(fence) = self.launch.fence.as_ref().filter(|fence| !fence.cpus.is_empty()) {
            let mut cpus = CpuSet::new();
            fence.cpus.keys().try_for_each(|&cpu| cpus.set(cpu as usize))?;
            sched_setaffinity(Pid::from_raw(0), &cpus)?;
        }
        if let Some((what, streams)) = attached {
            // So that it can open them again, as /dev/stdout.
            streams.iter().try_for_each(|stream| fchown(stream, self.user.uid(), None))?;
            if what.terminal.is_some() {
                rustix::process::ioctl_tiocsctty(&streams[0])?;
            }
        }
        self.user.assume()
    }

    fn open_files(&self) -> io::Result<[File; 3]> {
        let Launch { output, error, append, input, .. } = self.launch;
        for path in [output, error].into_iter().filter(|_| self.launch.make_directories) {
            // If this fails, so does opening the file, which says why.
            _ = Path::new(path).parent().map(std::fs::create_dir_all);
        }
        let out = open_output(output, *append, "--output")?;
        let error = if error == output {
            out.try_clone()?
        } else {
            open_output(error, *append, "--error")?
        };
        let input = input.as_deref().unwrap_or("/dev/null");
        let unreadable = |why| {
            failed(format!("read {}", printable(input)), why, "choose another file with --input")
        };
        Ok([File::open(input).map_err(unreadable)?, out, error])
    }
}

/// What its client sent, and what only this node knows.
fn task_environment(launch: &Launch, task: Task) -> Vec<Vec<u8>> {
    let own = |variable: &Vec<u8>| match String::from_utf8_lossy(variable)
        .split_once("_VISIBLE_DEVICES=")
    {
        Some((vendor, all)) if !task.gpus.is_empty() => {
            format!("{vendor}_VISIBLE_DEVICES={}", some_devices(all, &task.gpus)).into()
        }
        _ => variable.clone(),
    };
    let of_node: Vec<_> =
        launch.environment.iter().filter(|variable| describes_node(variable)).map(own).collect();
    [task.environment, of_node].concat()
}

fn open_output(path: &str, keep: bool, option: &str) -> io::Result<File> {
    let flags = if keep { 0 } else { nix::libc::O_TRUNC };
    File::options().create(true).append(true).custom_flags(flags).open(path).map_err(|why| {
        failed(
            format!("write to {}", shown(Path::new(path))),
            why,
            &format!("choose another file with {option}"),
        )
    })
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
