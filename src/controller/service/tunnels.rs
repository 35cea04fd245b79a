//! Joining a client to a job's node. Agents only ever dial out, so the node is sent a ticket and
//! calls back with it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tonic::{Status, Streaming};
use uuid::Uuid;

use super::{Pages, Service};
use crate::model::Caller;
use crate::rpc::proto::{self, frame::Frame};

const CALL_BACK_TIME: Duration = Duration::from_secs(10);

/// An agent's frames, and the way to it.
type Call = (Streaming<proto::Frame>, mpsc::Sender<Result<proto::Frame, Status>>);

/// The clients that wait for an agent to call back, by the ticket that it will show.
#[derive(Clone, Default)]
pub(super) struct Tickets(Arc<Mutex<BTreeMap<Uuid, oneshot::Sender<Call>>>>);

impl Tickets {
    fn all(&self) -> std::sync::MutexGuard<'_, BTreeMap<Uuid, oneshot::Sender<Call>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn pump(mut from: Streaming<proto::Frame>, to: mpsc::Sender<Result<proto::Frame, Status>>) {
    while let Ok(Some(frame)) = from.message().await
        && to.send(Ok(frame)).await.is_ok()
    {}
}

impl Service {
    pub(super) async fn tunnel(
        &self,
        caller: Caller,
        mut from_client: Streaming<proto::Frame>,
    ) -> Result<Pages<proto::Frame>, Status> {
        let first = from_client.message().await?.and_then(|frame| frame.frame);
        let Some(Frame::Target(proto::Target { id, what: Some(what), node })) = first else {
            return Err(Status::invalid_argument(
                "a connection's first frame is a Target: send one",
            ));
        };
        let target = id.parse()?;
        let ticket = Uuid::new_v4();
        let (expected, call) = oneshot::channel();
        self.tickets.all().retain(|_, expected| !expected.is_closed());
        self.tickets.all().insert(ticket, expected);
        self.controller
            .change(move |controller| controller.invite(&caller, target, node, what, ticket))
            .await?;
        let Ok(Ok((from_agent, to_agent))) = tokio::time::timeout(CALL_BACK_TIME, call).await
        else {
            return Err(Status::aborted("the job's node does not answer: check `ttctl nodes`"));
        };
        let (to_client, frames) = mpsc::channel(4);
        tokio::spawn(async move {
            tokio::select! {
                () = to_client.closed() => {}
                () = pump(from_agent, to_client.clone()) => {}
                // The client's last frame does not end the agent's.
                () = async { pump(from_client, to_agent.clone()).await; std::future::pending().await } => {}
            }
        });
        Ok(frames.into())
    }

    pub(super) async fn answer_ticket(
        &self,
        mut frames: Streaming<proto::Frame>,
    ) -> Result<Pages<proto::Frame>, Status> {
        let ticket = match frames.message().await?.and_then(|frame| frame.frame) {
            Some(Frame::Ticket(ticket)) => Uuid::from_slice(&ticket).ok(),
            _ => None,
        };
        let expected = ticket.and_then(|ticket| self.tickets.all().remove(&ticket));
        let (to_agent, stream) = mpsc::channel(4);
        let taken = expected.and_then(|expected| expected.send((frames, to_agent)).ok());
        taken
            .map(|()| stream.into())
            .ok_or_else(|| Status::not_found("nobody waits on that ticket"))
    }
}
