//! Finding the one of several controllers that leads. A standby hangs up on whoever dials it, and a frozen
//! controller neither answers nor hangs up.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::{Credentials, Pings, TlsError, connect_tls};

const NO_LEADER_TRAILER: &str = "ttcc-no-leader";
/// A user's call waits this long for a leader, which is longer than a takeover lasts.
const WAIT_FOR_LEADER: Duration = Duration::from_secs(10);
const CONNECT_TIME: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Dials them all at once. Those that fail are dialled again for as long as any has yet to answer, since
/// one of them may take over from a controller that never will.
pub async fn connect_to_any(
    addresses: &[String],
    credentials: &Credentials,
) -> Result<Channel, TlsError> {
    let pings = if addresses.len() > 1 { Pings::Quick } else { Pings::Slow };
    let dial = |address: String, delay| {
        let credentials = credentials.clone();
        async move {
            sleep(delay).await;
            let outcome = connect_tls(&address, &credentials, pings).await;
            (address, outcome)
        }
    };
    let mut silent: BTreeSet<_> = addresses.iter().cloned().collect();
    let mut tries: JoinSet<_> =
        silent.iter().map(|address| dial(address.clone(), Duration::ZERO)).collect();
    let mut failure = TlsError::Unreachable(std::io::ErrorKind::NotConnected.into());
    while !silent.is_empty()
        && let Some(Ok((address, outcome))) = tries.join_next().await
    {
        match (outcome, &failure) {
            (Ok(channel), _) => return Ok(channel),
            // Only a leader refuses, so that says more than any standby's hanging up.
            (Err(_), TlsError::Refused(_)) => {}
            (Err(why), _) => failure = why,
        }
        silent.remove(&address);
        tries.spawn(dial(address, RETRY_EVERY * 5));
    }
    Err(failure)
}

/// Tries `connect` until it finds a leader, so that a user's call outlasts a takeover.
pub async fn await_leader<Connecting>(connect: impl Fn() -> Connecting) -> Result<Channel, Status>
where
    Connecting: Future<Output = Result<Channel, Status>>,
{
    let give_up = Instant::now() + WAIT_FOR_LEADER;
    loop {
        let mut status = match timeout(CONNECT_TIME, connect()).await {
            Ok(Err(status)) if status.code() == Code::Unavailable => status,
            Ok(outcome) => return outcome,
            Err(_) => Status::unavailable(
                "a controller does not answer; see `ttctl controllers` on the others",
            ),
        };
        if Instant::now() > give_up {
            status.metadata_mut().insert(NO_LEADER_TRAILER, MetadataValue::from_static("true"));
            return Err(status);
        }
        sleep(RETRY_EVERY).await;
    }
}

/// Whether [`await_leader`] gave up. The status's message then says why.
pub(super) fn found_no_leader(status: &Status) -> bool {
    status.metadata().contains_key(NO_LEADER_TRAILER)
}
