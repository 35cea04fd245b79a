//! All of the crate's `unsafe`: the system calls that no safe crate wraps as we need them.

#![allow(unsafe_code)]

mod nvml;
pub mod pmix;
mod spawn;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, Uid};

pub use nvml::mig_instance_ids;
pub use spawn::{Call, Image, Process, SpawnStep, spawn};

/// Closes the files and resets the ignored signals that the daemon inherited from whoever started it.
/// A shell cannot trap a signal that was ignored when it started, and an ignored CHLD loses exit
/// statuses. A supervisor must call this before it opens anything.
pub fn reset_inherited_state() -> io::Result<()> {
    let open: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: the supervisor has no file of its own open yet, so nothing owns this one.
        unsafe { nix::libc::close(fd) };
    }
    for each in Signal::iterator().filter(|&each| each != Signal::SIGPIPE) {
        // SAFETY: the default action runs none of our code. KILL and STOP refuse, harmlessly.
        _ = unsafe { signal(each, SigHandler::SigDfl) };
    }
    Ok(())
}

/// A child that has ended. Its usage includes that of the children which it reaped.
pub struct Reaped {
    pub pid: Pid,
    pub status: ExitStatus,
    pub user_cpu: Duration,
    pub system_cpu: Duration,
    pub peak_resident_bytes: u64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// Reaps any child that has ended, or `only` one, if there is such a child.
pub fn reap_child(only: Option<Pid>) -> nix::Result<Option<Reaped>> {
    const BLOCK_BYTES: u64 = 512;
    let which = only.map_or(-1, Pid::as_raw);
    let mut status = 0;
    let mut usage = nix::libc::rusage::default();
    // SAFETY: the kernel writes only to the two values, which outlive the call.
    let pid =
        unsafe { nix::libc::wait4(which, &raw mut status, nix::libc::WNOHANG, &raw mut usage) };
    if nix::errno::Errno::result(pid)? == 0 {
        return Ok(None);
    }
    let duration =
        |time: nix::libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Ok(Some(Reaped {
        pid: Pid::from_raw(pid),
        status: ExitStatus::from_raw(status),
        user_cpu: duration(usage.ru_utime),
        system_cpu: duration(usage.ru_stime),
        peak_resident_bytes: (usage.ru_maxrss as u64) << 10,
        major_faults: usage.ru_majflt as u64,
        read_bytes: usage.ru_inblock as u64 * BLOCK_BYTES,
        written_bytes: usage.ru_oublock as u64 * BLOCK_BYTES,
    }))
}

/// Makes the command start with no signal blocked. It would otherwise inherit a supervisor's mask.
pub fn unblock_signals(command: &mut Command) {
    // SAFETY: setting the mask allocates nothing and takes no lock, so it may follow a fork.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

/// Moves the process's pages at `addresses` to the node `to`, if one is given. Returns the node of
/// each, or a negative error.
pub fn move_pages(pid: Pid, addresses: &[usize], to: Option<u32>) -> io::Result<Vec<i32>> {
    const MOVE_OWN: i32 = 2;
    // Pages that a fork has left shared move only for root.
    const MOVE_ALL: i32 = 4;
    let flags = if Uid::effective().is_root() { MOVE_ALL } else { MOVE_OWN };
    let targets = to.map(|node| vec![node as i32; addresses.len()]);
    let targets = targets.as_ref().map_or(std::ptr::null(), Vec::as_ptr);
    let mut places = vec![-1; addresses.len()];
    let count = addresses.len();
    let pages = addresses.as_ptr();
    let status = places.as_mut_ptr();
    // SAFETY: each array has `count` elements and outlives the call. The addresses are the other
    // process's, and the kernel checks them.
    let result = unsafe {
        nix::libc::syscall(
            nix::libc::SYS_move_pages,
            pid.as_raw(),
            count,
            pages,
            targets,
            status,
            flags,
        )
    };
    nix::errno::Errno::result(result)?;
    Ok(places)
}

/// The kernel's `struct bpf_insn`.
#[repr(C)]
pub struct Instruction {
    pub code: u8,
    pub registers: u8,
    pub offset: i16,
    pub value: i32,
}

/// `attributes` are the leading fields of `union bpf_attr`; the kernel takes the rest as zero.
fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads `size_of::<T>()` bytes of a live value. Our two commands write
    // nothing, and the pointers within are checked by the kernel and live for the call.
    let result =
        unsafe { nix::libc::syscall(nix::libc::SYS_bpf, command, attributes, size_of::<T>()) };
    Ok(nix::errno::Errno::result(result)? as i32)
}

pub fn load_device_filter(program: &[Instruction]) -> io::Result<OwnedFd> {
    const PROG_LOAD: i32 = 5;
    const CGROUP_DEVICE: u32 = 15;
    #[repr(C)]
    struct Load {
        program_type: u32,
        instruction_count: u32,
        instructions: u64,
        license: u64,
    }
    let load = Load {
        program_type: CGROUP_DEVICE,
        instruction_count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        license: c"MIT".as_ptr() as u64,
    };
    let fd = bpf(PROG_LOAD, &load)?;
    // SAFETY: the call has just opened this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The filter stays for as long as the cgroup does, and applies along with those of its ancestors.
pub fn attach_device_filter(filter: BorrowedFd, cgroup: BorrowedFd) -> io::Result<()> {
    const PROG_ATTACH: i32 = 8;
    const CGROUP_DEVICE: i32 = 6;
    const ALLOW_MULTI: i32 = 2;
    bpf(PROG_ATTACH, &[cgroup.as_raw_fd(), filter.as_raw_fd(), CGROUP_DEVICE, ALLOW_MULTI])?;
    Ok(())
}
