//! A list of strings in one buffer, each ending in a NUL. An environment is stored and sent so, since
//! to allocate each of its variables at every hop costs a short job a twentieth of its time.

use std::ffi::CStr;

use super::proto::Launch;

pub fn pack(items: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(items.iter().map(|item| item.as_ref().len() + 1).sum());
    for item in items {
        packed.extend_from_slice(item.as_ref());
        packed.push(0);
    }
    packed
}

pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item = CStr::from_bytes_until_nul(packed).ok()?.to_bytes();
        packed = &packed[item.len() + 1..];
        Some(item)
    })
}

impl Launch {
    /// Each is `NAME=VALUE`. Of two with one name, the later wins.
    pub fn variables(&self) -> impl Iterator<Item = &[u8]> {
        unpack(&self.environment)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let value_of =
            |variable| <[u8]>::strip_prefix(variable, name.as_bytes())?.strip_prefix(b"=");
        let value = self.variables().filter_map(value_of).last()?;
        Some(String::from_utf8_lossy(value).into())
    }

    /// A value ends at its first NUL, as it would for a process.
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let value = unpack(value.as_ref()).next().unwrap_or(value.as_ref());
        for part in [name.as_bytes(), b"=", value, b"\0"] {
            self.environment.extend_from_slice(part);
        }
    }
}

#[test]
fn a_value_cannot_smuggle_in_another_variable() {
    let mut launch = Launch { environment: pack(&["A=1", ""]), ..Launch::default() };
    launch.set("B", "2\0C=3");
    assert!(launch.variables().eq([&b"A=1"[..], b"", b"B=2"]));
}
