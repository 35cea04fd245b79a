//! What passes on a supervisor's control pipe.

use crate::model::{AttemptId, Memory, Millis};
use crate::rpc::proto::{Manner, Reach};

/// What an agent tells a supervisor. On the pipe it is the attempt, a byte and a number.
#[derive(Clone, Copy)]
pub enum Order {
    Stop(Manner),
    Retime(Option<Millis>),
    /// How much of its memory is now pooled.
    Pooled(Memory),
    Signal(i32, Reach),
}

impl Order {
    pub(super) const BYTES: usize = 21;

    pub fn encode(self, attempt: AttemptId) -> Vec<u8> {
        let (kind, number) = match self {
            Self::Stop(manner) => (b's', manner as i64),
            Self::Retime(limit) => (b't', limit.map_or(-1, |limit| limit.0)),
            Self::Pooled(amount) => (b'p', amount.0 as i64),
            Self::Signal(signal, reach) => (b'k', (reach as i64) << 32 | i64::from(signal)),
        };
        [&address(attempt)[..], &[kind], &number.to_be_bytes()].concat()
    }

    /// Absent for an order from a newer agent, or one that came too late for an earlier attempt.
    pub(super) fn decode(bytes: &[u8], attempt: AttemptId) -> Option<Self> {
        let (kind, number) = bytes.strip_prefix(&address(attempt)[..])?.split_first()?;
        match (kind, i64::from_be_bytes(number.try_into().ok()?)) {
            (b's', manner) => {
                Some(Self::Stop(Manner::try_from(manner as i32).unwrap_or(Manner::Terminate)))
            }
            (b't', limit) => Some(Self::Retime((limit >= 0).then_some(Millis(limit)))),
            (b'p', mib) => Some(Self::Pooled(Memory(mib as u64))),
            (b'k', both) => {
                Some(Self::Signal(both as i32, Reach::try_from((both >> 32) as i32).ok()?))
            }
            _ => None,
        }
    }
}

fn address(attempt: AttemptId) -> Vec<u8> {
    [&attempt.job.0.to_be_bytes()[..], &attempt.number.to_be_bytes()].concat()
}

#[test]
fn an_order_reaches_only_its_own_attempt() {
    let [own, next] = ["7.1", "7.2"].map(|text| text.parse().unwrap());
    let bytes = Order::Stop(Manner::Kill).encode(own);
    assert_eq!(bytes.len(), Order::BYTES);
    assert!(matches!(Order::decode(&bytes, own), Some(Order::Stop(Manner::Kill))));
    assert!(Order::decode(&bytes, next).is_none());
}
