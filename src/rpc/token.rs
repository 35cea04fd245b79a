//! A join token: short-lived proof that an administrator invites a node, which also tells the node
//! which authority to trust.

use std::fmt;
use std::str::FromStr;

use ring::hmac;

use crate::model::{Invalid, Time, invalid};

/// The start of the SHA-256 of the authority's certificate.
pub type Pin = [u8; 16];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token {
    pub pin: Pin,
    pub expires: Time,
    seal: [u8; 32],
}

pub fn pin_of(certificate: &[u8]) -> Pin {
    let digest = crate::store::digest(certificate).0;
    std::array::from_fn(|at| digest[at])
}

impl Token {
    pub(super) fn new(pin: Pin, expires: Time, key: &hmac::Key) -> Self {
        let tag = hmac::sign(key, &expires.0.to_be_bytes());
        Self { pin, expires, seal: std::array::from_fn(|at| tag.as_ref()[at]) }
    }

    pub(super) fn is_sealed_with(&self, key: &hmac::Key) -> bool {
        hmac::verify(key, &self.expires.0.to_be_bytes(), &self.seal).is_ok()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:x}.{}", hex::encode(self.pin), self.expires.0, hex::encode(self.seal))
    }
}

impl FromStr for Token {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let [pin, expires, seal] = *text.trim().splitn(3, '.').collect::<Vec<_>>() else {
                return None;
            };
            Some(Self {
                pin: hex::FromHex::from_hex(pin).ok()?,
                expires: Time(i64::from_str_radix(expires, 16).ok()?),
                seal: hex::FromHex::from_hex(seal).ok()?,
            })
        };
        read()
            .ok_or_else(|| invalid!("that is not a whole token: copy it again from `ttctl token`"))
    }
}
