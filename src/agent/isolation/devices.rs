//! A cgroup's device filter: a small BPF program that denies a list of devices.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::sys::stat::{major, minor};

use crate::agent::sys::{Instruction, attach_device_filter, load_device_filter};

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

/// Each device is its kind (1 for block, 2 for character), major and minor. Register 1 points to
/// those three words of the request, and register 0 is the verdict.
fn program(denied: impl Iterator<Item = [i32; 3]>) -> Vec<Instruction> {
    let mut program: Vec<_> =
        (0..3).map(|word| op(LOAD_WORD, 2 + word, 1, 4 * i16::from(word), 0)).collect();
    program.push(op(AND, 2, 0, 0, 0xffff));
    let verdict = |allowed| [op(SET, 0, 0, 0, allowed), op(EXIT, 0, 0, 0, 0)];
    for device in denied {
        program.extend(
            (0..3)
                .zip(device)
                .map(|(word, value)| op(SKIP_UNLESS, 2 + word, 0, 4 - i16::from(word), value)),
        );
        program.extend(verdict(0));
    }
    program.extend(verdict(1));
    program
}

pub fn can_filter() -> bool {
    load_device_filter(&program(std::iter::empty())).is_ok()
}

/// A path that is missing, or is no device, needs no denying.
pub fn deny(cgroup: &File, paths: &[String]) -> io::Result<()> {
    let device = |path| {
        let found = fs::metadata(path).ok()?;
        let kind = i32::from(found.file_type().is_block_device())
            + 2 * i32::from(found.file_type().is_char_device());
        (kind > 0).then(|| [kind, major(found.rdev()) as i32, minor(found.rdev()) as i32])
    };
    let filter = load_device_filter(&program(paths.iter().filter_map(device)))?;
    attach_device_filter(filter.as_fd(), cgroup.as_fd())
}
