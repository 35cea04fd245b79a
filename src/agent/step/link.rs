//! Messages that arrive once each and in order, over one connection after another.
//!
//! Each end counts the messages that it has received, and keeps those that it has sent until the other end
//! has counted them. A connection opens with both counts, so each end knows where to go on from.

use std::collections::VecDeque;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{mpsc, watch};

/// With this much unconfirmed, an end takes no more messages, and so tasks wait to write.
const MAX_UNCONFIRMED_BYTES: usize = 8 << 20;
const MAX_MESSAGE_BYTES: u64 = 256 << 20;

/// Each packet is one of these bytes and a 64-bit number. For a count, that is the count. For a message, it
/// is the length of the CBOR that follows. A farewell says that its sender will not connect again.
const COUNT: u8 = b'c';
const MESSAGE: u8 = b'm';
const FAREWELL: u8 = b'f';

/// One end of a link, which sends `Out` and receives `In`.
pub struct Link<Out, In> {
    sending: Sending<Out>,
    inbox: mpsc::Sender<In>,
    received: watch::Sender<u64>,
    has_connected: bool,
}

struct Sending<Out> {
    outbox: mpsc::Receiver<Out>,
    /// How many messages the other end is known to have. The rest follow, oldest first.
    confirmed: u64,
    unconfirmed: VecDeque<Vec<u8>>,
    unconfirmed_bytes: usize,
}

fn out_of_step() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the two ends of the step's link disagree")
}

impl<Out: Serialize, In: DeserializeOwned> Link<Out, In> {
    pub fn new(outbox: mpsc::Receiver<Out>, inbox: mpsc::Sender<In>) -> Self {
        Self {
            sending: Sending {
                outbox,
                confirmed: 0,
                unconfirmed: VecDeque::new(),
                unconfirmed_bytes: 0,
            },
            inbox,
            received: watch::Sender::new(0),
            has_connected: false,
        }
    }

    /// Whether the other end has ever answered.
    pub fn has_connected(&self) -> bool {
        self.has_connected
    }

    /// Whether this end will be given nothing more to send.
    pub fn is_closed(&self) -> bool {
        self.sending.outbox.is_closed()
    }

    /// Takes in messages to send while there is no connection. It never returns.
    pub async fn hold(&mut self) {
        while self.sending.has_room()
            && let Some(message) = self.sending.outbox.recv().await
        {
            self.sending.keep(&message);
        }
        std::future::pending().await
    }

    /// Carries messages both ways. It returns once either end is closed and all its messages have arrived, or
    /// with an error if the connection breaks. It may be dropped at any point, and nothing is lost.
    pub async fn carry(&mut self, connection: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(connection);
        let mut reader = BufReader::new(reader);
        let mut writer = BufWriter::new(writer);
        let mut received = self.received.subscribe();
        write_count(&mut writer, &mut received).await?;
        writer.flush().await?;
        if reader.read_u8().await? != COUNT {
            return Err(out_of_step());
        }
        let (confirm, confirmed) = watch::channel(reader.read_u64().await?);
        self.has_connected = true;
        tokio::select! {
            sent = self.sending.run(writer, received, confirmed) => sent,
            heard = receive(reader, &self.inbox, &self.received, &confirm) => heard,
        }
    }
}

async fn write_count(
    writer: &mut (impl AsyncWrite + Unpin),
    received: &mut watch::Receiver<u64>,
) -> io::Result<()> {
    let count = *received.borrow_and_update();
    writer.write_u8(COUNT).await?;
    writer.write_u64(count).await
}

/// Returns at the other end's farewell.
async fn receive<In: DeserializeOwned>(
    mut reader: impl AsyncRead + Unpin,
    inbox: &mpsc::Sender<In>,
    received: &watch::Sender<u64>,
    confirm: &watch::Sender<u64>,
) -> io::Result<()> {
    loop {
        match (reader.read_u8().await?, reader.read_u64().await?) {
            (COUNT, count) => _ = confirm.send_replace(count),
            (FAREWELL, _) => return Ok(()),
            (MESSAGE, length @ ..=MAX_MESSAGE_BYTES) => {
                let mut bytes = vec![0; length as usize];
                reader.read_exact(&mut bytes).await?;
                // A message that only a newer release knows is counted, and dropped.
                if let Ok(message) = minicbor_serde::from_slice(&bytes) {
                    _ = inbox.send(message).await;
                }
                received.send_modify(|count| *count += 1);
            }
            _ => return Err(out_of_step()),
        }
    }
}

impl<Out: Serialize> Sending<Out> {
    fn has_room(&self) -> bool {
        self.unconfirmed_bytes < MAX_UNCONFIRMED_BYTES
    }

    fn keep(&mut self, message: &Out) {
        let bytes = minicbor_serde::to_vec(message).unwrap_or_default();
        self.unconfirmed_bytes += bytes.len();
        self.unconfirmed.push_back(bytes);
    }

    /// The other end has received `count` messages in all.
    fn confirm(&mut self, count: u64) -> io::Result<()> {
        let news =
            count.checked_sub(self.confirmed).filter(|&news| news <= self.unconfirmed.len() as u64);
        for bytes in self.unconfirmed.drain(..news.ok_or_else(out_of_step)? as usize) {
            self.unconfirmed_bytes -= bytes.len();
        }
        self.confirmed = count;
        Ok(())
    }

    async fn run(
        &mut self,
        mut writer: impl AsyncWrite + Unpin,
        mut received: watch::Receiver<u64>,
        mut confirmed: watch::Receiver<u64>,
    ) -> io::Result<()> {
        let mut written: u64 = 0;
        let mut is_open = true;
        loop {
            self.confirm(*confirmed.borrow_and_update())?;
            let on_their_way = written.saturating_sub(self.confirmed) as usize;
            for bytes in self.unconfirmed.iter().skip(on_their_way) {
                writer.write_u8(MESSAGE).await?;
                writer.write_u64(bytes.len() as u64).await?;
                writer.write_all(bytes).await?;
            }
            written = self.confirmed + self.unconfirmed.len() as u64;
            if !is_open && self.unconfirmed.is_empty() {
                write_count(&mut writer, &mut received).await?;
                writer.write_u8(FAREWELL).await?;
                writer.write_u64(0).await?;
                return writer.flush().await;
            }
            writer.flush().await?;
            tokio::select! {
                _ = received.changed() => write_count(&mut writer, &mut received).await?,
                _ = confirmed.changed() => {}
                message = self.outbox.recv(), if is_open && self.has_room() => match message {
                    Some(message) => self.keep(&message),
                    None => is_open = false,
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Carries at most `bytes` each way, and then breaks.
    async fn carry_briefly(near: &mut Link<u32, u32>, far: &mut Link<u32, u32>, bytes: u64) {
        let (near_end, near_wire) = tokio::io::duplex(7);
        let (far_end, far_wire) = tokio::io::duplex(7);
        let (from_near, mut to_near) = tokio::io::split(near_wire);
        let (from_far, mut to_far) = tokio::io::split(far_wire);
        let wire = async move {
            let mut from_near = from_near.take(bytes);
            let mut from_far = from_far.take(bytes);
            tokio::select! {
                _ = tokio::io::copy(&mut from_near, &mut to_far) => {}
                _ = tokio::io::copy(&mut from_far, &mut to_near) => {}
            }
        };
        _ = tokio::join!(near.carry(near_end), far.carry(far_end), wire);
    }

    /// A step's server that took this for a break would wait for `srun`, and keep its job from ending.
    #[tokio::test]
    async fn an_end_that_has_finished_is_not_taken_for_a_broken_connection() {
        let (_, closed_outbox) = mpsc::channel::<u32>(1);
        let (_outgoing, open_outbox) = mpsc::channel::<u32>(1);
        let (inbox, _incoming) = mpsc::channel::<u32>(1);
        let mut finished = Link::new(closed_outbox, inbox.clone());
        let mut still_open = Link::new(open_outbox, inbox);
        let (near, far) = tokio::io::duplex(64);

        let (first, second) = tokio::join!(finished.carry(near), still_open.carry(far));

        first.unwrap();
        second.unwrap();
    }

    #[tokio::test]
    async fn every_message_arrives_once_and_in_order_wherever_connections_break() {
        const MESSAGES: u32 = 1000;
        let end = || {
            let (outgoing, outbox) = mpsc::channel(MESSAGES as usize);
            let (inbox, incoming) = mpsc::channel(MESSAGES as usize + 1);
            (0..MESSAGES).for_each(|number| outgoing.try_send(number).unwrap());
            (Link::new(outbox, inbox), outgoing, incoming)
        };
        // The senders are kept, since an end that is closed stops once its own messages have arrived.
        let (mut near, _near_outgoing, near_incoming) = end();
        let (mut far, _far_outgoing, far_incoming) = end();
        let breaking = async {
            for bytes in (1..200).cycle() {
                carry_briefly(&mut near, &mut far, bytes).await;
            }
        };
        let receiving = async {
            for mut incoming in [near_incoming, far_incoming] {
                for number in 0..MESSAGES {
                    assert_eq!(incoming.recv().await, Some(number));
                }
            }
        };
        tokio::select! {
            () = breaking => unreachable!(),
            () = receiving => {}
        }
    }
}
