//! The node's end of a client's connection to a job.

mod exec;
pub mod reader;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

use super::spool::SupervisorDir;
use crate::rpc::proto::agents_client::AgentsClient;
use crate::rpc::proto::{self, frame::Frame, open::What};

const CHUNK_BYTES: usize = 64 << 10;

type ToClient = mpsc::Sender<proto::Frame>;

/// Calls the controller back, and does what the client asked.
pub async fn serve(channel: Channel, open: proto::Open, dir: Option<SupervisorDir>) {
    let (to_client, frames) = mpsc::channel(4);
    _ = to_client.try_send(Frame::Ticket(open.ticket).into());
    let Ok(reply) = AgentsClient::new(channel).serve(ReceiverStream::new(frames)).await else {
        return;
    };
    let mut from_client = reply.into_inner();
    let outcome = match open.what {
        Some(What::Read(file)) => tokio::select! {
            outcome = reader::read(&open.user, &file, &to_client) => outcome,
            () = async { while let Ok(Some(_)) = from_client.message().await {} } => return,
        },
        Some(What::Enter(what)) => {
            exec::run(dir, open.attempt.into(), &what, &mut from_client, &to_client).await
        }
        None => Err(std::io::Error::other("the job's node cannot do that: upgrade ttagent")),
    };
    let last = match outcome {
        Ok(status) => Frame::Exit(status),
        Err(why) => Frame::Failure(why.to_string()),
    };
    _ = to_client.send(last.into()).await;
    drop(to_client);
    // Dropping the reply would cut off the last frames, so wait until the other end closes it.
    while let Ok(Some(_)) = from_client.message().await {}
}
