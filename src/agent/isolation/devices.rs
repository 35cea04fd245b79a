//! A cgroup's device filter: a small BPF program that denies a list of devices.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::sys::stat::{major, minor};

use crate::agent::sys::{Instruction, attach_device_filter, load_device_filter};

// BPF opcodes.
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x54;
const SKIP_UNLESS: u8 = 0x55;
const SET: u8 = 0xb7;
const EXIT: u8 = 0x95;

fn op(code: u8, register: u8, source: u8, offset: i16, value: i32) -> Instruction {
    let registers = if cfg!(target_endian = "little") {
        source << 4 | register
    } else {
        register << 4 | source
    };
    Instruction { code, registers, offset, value }
}

// The program is called with a pointer to three words that describe the device, and loads each into a
// register. It leaves 1 in `VERDICT` to allow the access, or 0 to deny it.
const VERDICT: u8 = 0;
const REQUEST: u8 = 1;
const KIND: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

const BLOCK_DEVICE: i32 = 1;
const CHARACTER_DEVICE: i32 = 2;

struct Device {
    kind: i32,
    major: i32,
    minor: i32,
}

fn program(denied: impl Iterator<Item = Device>) -> Vec<Instruction> {
    let mut program = vec![
        op(LOAD_WORD, KIND, REQUEST, 0, 0),
        op(LOAD_WORD, MAJOR, REQUEST, 4, 0),
        op(LOAD_WORD, MINOR, REQUEST, 8, 0),
        // The upper half of the first word is the type of access, which makes no difference here.
        op(AND, KIND, 0, 0, 0xffff),
    ];
    let verdict = |allowed| [op(SET, VERDICT, 0, 0, allowed), op(EXIT, 0, 0, 0, 0)];
    for device in denied {
        // Each mismatch skips the remaining comparisons and the verdict, and so reaches the next device.
        program.push(op(SKIP_UNLESS, KIND, 0, 4, device.kind));
        program.push(op(SKIP_UNLESS, MAJOR, 0, 3, device.major));
        program.push(op(SKIP_UNLESS, MINOR, 0, 2, device.minor));
        program.extend(verdict(0));
    }
    program.extend(verdict(1));
    program
}

pub fn can_filter() -> bool {
    load_device_filter(&program(std::iter::empty())).is_ok()
}

/// Denies the cgroup the devices at `paths`. A path that is missing, or is not a device, is skipped.
pub fn deny(cgroup: &File, paths: &[String]) -> io::Result<()> {
    let device = |path| {
        let found = fs::metadata(path).ok()?;
        let kind = if found.file_type().is_block_device() {
            BLOCK_DEVICE
        } else if found.file_type().is_char_device() {
            CHARACTER_DEVICE
        } else {
            return None;
        };
        Some(Device { kind, major: major(found.rdev()) as i32, minor: minor(found.rdev()) as i32 })
    };
    let filter = load_device_filter(&program(paths.iter().filter_map(device)))?;
    attach_device_filter(filter.as_fd(), cgroup.as_fd())
}
