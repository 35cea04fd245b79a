//! What passes on a supervisor's control pipe.

use crate::model::{AttemptId, Memory, Millis};
use crate::rpc::{SignalScope, StopMode};

/// What an agent tells a supervisor. On the pipe it is the attempt's id, a byte for the kind of
/// message, and a 64-bit number.
#[derive(Clone, Copy)]
pub enum ControlMessage {
    Stop(StopMode),
    SetTimeLimit(Option<Millis>),
    /// How much of the job's memory is now pooled.
    Pooled(Memory),
    Signal(i32, SignalScope),
    StepSignal {
        step: u32,
        signal: i32,
    },
}

impl ControlMessage {
    pub(super) const BYTES: usize = 21;

    pub fn encode(self, attempt: AttemptId) -> Vec<u8> {
        let (kind, number) = match self {
            Self::Stop(mode) => (b's', mode as i64),
            Self::SetTimeLimit(limit) => (b't', limit.map_or(-1, |limit| limit.0)),
            Self::Pooled(amount) => (b'p', amount.0 as i64),
            Self::Signal(signal, scope) => (b'k', (scope as i64) << 32 | i64::from(signal)),
            Self::StepSignal { step, signal } => (b'j', i64::from(step) << 32 | i64::from(signal)),
        };
        [&address(attempt)[..], &[kind], &number.to_be_bytes()].concat()
    }

    /// Returns `None` for a kind of message that only a newer agent knows, and for a late message that
    /// was meant for an earlier attempt.
    pub(super) fn decode(bytes: &[u8], attempt: AttemptId) -> Option<Self> {
        let (kind, number) = bytes.strip_prefix(&address(attempt)[..])?.split_first()?;
        match (kind, i64::from_be_bytes(number.try_into().ok()?)) {
            (b's', mode) => {
                Some(Self::Stop(StopMode::try_from(mode as i32).unwrap_or(StopMode::Terminate)))
            }
            (b't', limit) => Some(Self::SetTimeLimit((limit >= 0).then_some(Millis(limit)))),
            (b'p', mib) => Some(Self::Pooled(Memory(mib as u64))),
            (b'k', both) => {
                Some(Self::Signal(both as i32, SignalScope::try_from((both >> 32) as i32).ok()?))
            }
            (b'j', both) => {
                Some(Self::StepSignal { step: (both >> 32) as u32, signal: both as i32 })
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
    let bytes = ControlMessage::Stop(StopMode::Kill).encode(own);
    assert_eq!(bytes.len(), ControlMessage::BYTES);
    assert!(matches!(
        ControlMessage::decode(&bytes, own),
        Some(ControlMessage::Stop(StopMode::Kill))
    ));
    assert!(ControlMessage::decode(&bytes, next).is_none());
}
