//! Starting a process. Copying our memory costs more than a short job does, so the child shares it,
//! unless it joins a cgroup or has a client's streams.
//!
//! `vfork` would stop the supervisor for as long as the child waits on a pipe or a dead file server. So
//! the child runs beside it, in its memory, through steps that were laid out beforehand. Until it
//! executes its program it must not allocate, lock, panic or set `errno`: it makes only raw system calls.
//! That is why it uses rustix, which bypasses libc, where the rest of the crate uses nix.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags, Result};
use rustix::process::{Gid, Resource, Rlimit, Uid};
use rustix::thread::CpuSet;
use rustix::{process, stdio, thread};

const STACK_BYTES: usize = 64 << 10;
/// Less than a pipe holds, so that a report never blocks.
const MAX_FAILURE_BYTES: usize = 4000;
const SHELL: &CStr = c"/bin/sh";

/// Something that the child does to itself.
pub enum Call {
    NewSession,
    /// Writes 0, which stands for the writer, to this file.
    JoinCgroup(CString),
    Affinity(Box<CpuSet>),
    SetUser {
        uid: Uid,
        gid: Gid,
        groups: Vec<Gid>,
    },
    Umask(Mode),
    Limit(Resource, Rlimit),
    ChangeDirectory(CString),
    /// A failure to make the directory is ignored.
    MakeDirectory(CString),
    /// Opens a file as the standard stream with that number.
    Open(u8, CString, OFlags),
    /// Makes an open file the standard stream with that number.
    Redirect(u8, OwnedFd),
    /// Leaves a file open, under its present number, for the program.
    Inherit(OwnedFd),
    ErrorsToOutput,
    ControlTerminal,
    Execute(Image),
}

/// A failure reads "cannot `what`: why; `remedy`".
pub struct SpawnStep {
    pub call: Call,
    pub what: String,
    pub remedy: &'static str,
}

/// A program's arguments and environment, laid out for `execve` so that the child need not allocate.
pub struct Image {
    /// The paths at which to look for the program, in order.
    paths: Vec<CString>,
    /// This ends in a null. It has a spare slot in front, for the shell that runs a file with no `#!`.
    arguments: Vec<Cell<*const c_char>>,
    /// This ends in a null. It has a spare slot before that, for `pid_variable`.
    variables: Vec<Cell<*const c_char>>,
    pid_variable: &'static str,
    /// The strings to which `arguments` and `variables` point.
    _text: Vec<u8>,
}

impl Image {
    /// No word may hold a NUL. `pid_variable` is set to the process's own id.
    pub fn new(
        paths: Vec<CString>,
        arguments: &[&[u8]],
        variables: &[&[u8]],
        pid_variable: &'static str,
    ) -> Self {
        let text = crate::rpc::pack(&[arguments, variables].concat());
        let null = std::ptr::null();
        let mut next = text.as_ptr().cast::<c_char>();
        let mut start = |word: &&[u8]| {
            let after = next.wrapping_add(word.len() + 1);
            std::mem::replace(&mut next, after)
        };
        let arguments = [null]
            .into_iter()
            .chain(arguments.iter().map(&mut start))
            .chain([null])
            .map(Cell::new)
            .collect();
        let variables = variables.iter().map(start).chain([null; 2]).map(Cell::new).collect();
        Self { paths, arguments, variables, pid_variable, _text: text }
    }

    /// Tries each path as `execvp` does. Returns only if the program cannot be executed.
    fn execute(&self) -> Errno {
        let mut own = [0; 64];
        _ = write!(&mut own[..63], "{}={}", self.pid_variable, process::getpid().as_raw_pid());
        self.variables[self.variables.len() - 2].set(own.as_ptr().cast());
        _ = SigSet::empty().thread_set_mask();
        // SAFETY: the default action runs none of our code, and the child has its own table of actions.
        _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) };
        let run = |path: &CStr, arguments: &[Cell<_>]| {
            // SAFETY: both lists end in a null, and point to strings that end in a NUL and outlive the call.
            let failed = unsafe {
                syscalls::syscall!(
                    syscalls::Sysno::execve,
                    path.as_ptr(),
                    arguments.as_ptr(),
                    self.variables.as_ptr()
                )
            };
            failed.err().map_or(Errno::INVAL, |why| Errno::from_raw_os_error(why.into_raw()))
        };
        let mut worst = Errno::NOENT;
        for path in &self.paths {
            match run(path, &self.arguments[1..]) {
                Errno::NOEXEC => {
                    self.arguments[0].set(SHELL.as_ptr());
                    self.arguments[1].set(path.as_ptr());
                    return run(SHELL, &self.arguments);
                }
                Errno::ACCESS => worst = Errno::ACCESS,
                Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::NODEV | Errno::TIMEDOUT => {}
                other => return other,
            }
        }
        worst
    }
}

impl Call {
    fn make(&self) -> Result<()> {
        let take = |stream: u8, file: &OwnedFd| match stream {
            0 => stdio::dup2_stdin(file),
            1 => stdio::dup2_stdout(file),
            _ => stdio::dup2_stderr(file),
        };
        let open = |path: &CStr, flags| {
            rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))
        };
        match self {
            Self::NewSession => process::setsid().map(drop),
            Self::JoinCgroup(file) => {
                rustix::io::write(open(file, OFlags::WRONLY)?, b"0").map(drop)
            }
            Self::Affinity(cpus) => thread::sched_setaffinity(None, cpus),
            Self::SetUser { uid, gid, groups } => {
                thread::set_thread_groups(groups)?;
                thread::set_thread_gid(*gid)?;
                thread::set_thread_uid(*uid)
            }
            Self::Umask(mask) => {
                process::umask(*mask);
                Ok(())
            }
            Self::Limit(resource, limit) => process::setrlimit(*resource, *limit),
            Self::ChangeDirectory(directory) => process::chdir(directory.as_c_str()),
            Self::MakeDirectory(path) => {
                rustix::fs::mkdir(path.as_c_str(), Mode::from_raw_mode(0o777)).or(Ok(()))
            }
            Self::Open(stream, path, flags) => take(*stream, &open(path, *flags)?),
            Self::Redirect(stream, file) => take(*stream, file),
            Self::Inherit(file) => rustix::io::fcntl_setfd(file, FdFlags::empty()),
            Self::ErrorsToOutput => stdio::dup2_stderr(stdio::stdout()),
            Self::ControlTerminal => process::ioctl_tiocsctty(stdio::stdin()),
            Self::Execute(image) => Err(image.execute()),
        }
    }
}

/// The child's `main`. It returns only if a step fails, with the exit code for that.
fn run_steps(steps: &[SpawnStep], report: &PipeWriter) -> c_int {
    for step in steps {
        if let Err(why) = step.call.make() {
            report_failure(step, why, report);
            break;
        }
    }
    127
}

/// Writes the failure to `report`, and to whatever the child's standard error is by now.
fn report_failure(step: &SpawnStep, why: Errno, report: &PipeWriter) {
    let SpawnStep { what, remedy, .. } = step;
    let why = nix::errno::Errno::from_raw(why.raw_os_error()).desc();
    let mut line = io::Cursor::new([0; MAX_FAILURE_BYTES]);
    _ = writeln!(line, "ttcc: cannot {what}: {why}; {remedy}");
    let line = &line.get_ref()[..line.position() as usize];
    _ = rustix::io::write(report, line["ttcc: ".len()..].trim_ascii_end());
    _ = rustix::io::write(stdio::stderr(), line);
}

/// All of our memory that a child uses.
struct Shared {
    steps: Vec<SpawnStep>,
    /// The child's descriptor for the failure pipe. Our own copy of it is closed.
    report: c_int,
    stack: Box<[MaybeUninit<Cell<u128>>]>,
}

pub struct Process {
    pub pid: Pid,
    /// The child reports a failure on this pipe. If the program is executed, the pipe closes empty.
    failure: PipeReader,
    shared: Option<Rc<Shared>>,
}

/// Starts a child that carries out the `steps`. It shares our memory unless `copy_memory` is set, as it must
/// be by any caller but a supervisor, which has one thread and no signal handlers.
pub fn spawn(steps: Vec<SpawnStep>, copy_memory: bool) -> io::Result<Process> {
    use std::os::fd::{AsRawFd, FromRawFd};

    extern "C" fn child(shared: *mut c_void) -> c_int {
        // SAFETY: `Process` keeps it until the pipe closes, which is when the child has stopped using it,
        // and touches none of it. The descriptor is the child's own.
        let (shared, report) = unsafe {
            let shared = &*shared.cast::<Shared>();
            (shared, PipeWriter::from_raw_fd(shared.report))
        };
        run_steps(&shared.steps, &std::mem::ManuallyDrop::new(report))
    }

    let (failure, report) = io::pipe()?;
    let stack = Box::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    let shared = Rc::new(Shared { steps, report: report.as_raw_fd(), stack });
    let top = shared.stack.as_ptr_range().end;
    let flags = if copy_memory { libc::SIGCHLD } else { libc::SIGCHLD | libc::CLONE_VM };
    // SAFETY: the stack is aligned and is the child's alone, and the child keeps to this file's rules. One that
    // shares our memory has no signal handler that could run in it, but the one for a stack's overflow.
    let pid = unsafe {
        libc::clone(child, top.cast_mut().cast(), flags, Rc::as_ptr(&shared).cast_mut().cast())
    };
    Ok(Process {
        pid: Pid::from_raw(nix::errno::Errno::result(pid)?),
        failure,
        shared: (!copy_memory).then_some(shared),
    })
}

impl Process {
    /// Returns why the program was never executed, or `None` if it was. Blocks until that is known.
    pub fn failure(&mut self) -> Option<String> {
        let mut why = Vec::new();
        self.failure.read_to_end(&mut why).ok()?;
        self.shared = None;
        (!why.is_empty()).then(|| String::from_utf8_lossy(&why).into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The child may still be using the shared memory, so it is leaked and not freed.
        std::mem::forget(self.shared.take());
    }
}
