//! The two bounded queues between the controller's thread and one agent's stream.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::rpc::proto::{ControllerMessage, controller_message::Message as Order};

/// Far more than a node's jobs can call for at once. An agent that is this far behind has stopped reading.
const MAX_UNSENT_ORDERS: usize = 65_536;
/// Further reports wait in the network.
const MAX_UNREAD_REPORTS: usize = 256;

/// The controller's end.
pub struct AgentLink {
    orders: mpsc::Sender<ControllerMessage>,
    room_for_reports: Arc<Semaphore>,
}

/// The end that receives the agent's reports.
pub struct ReportGate {
    orders: mpsc::WeakSender<ControllerMessage>,
    room: Arc<Semaphore>,
}

impl AgentLink {
    /// Also returns the orders that are to be sent on.
    pub fn new() -> (Self, ReportGate, mpsc::Receiver<ControllerMessage>) {
        let (orders, to_agent) = mpsc::channel(MAX_UNSENT_ORDERS);
        let room = Arc::new(Semaphore::new(MAX_UNREAD_REPORTS));
        let gate = ReportGate { orders: orders.downgrade(), room: room.clone() };
        (Self { orders, room_for_reports: room }, gate, to_agent)
    }

    /// Returns false if the agent has stopped reading.
    pub(super) fn send(&self, order: Order) -> bool {
        let sent = self.orders.try_send(ControllerMessage { message: Some(order) });
        !matches!(sent, Err(mpsc::error::TrySendError::Full(_)))
    }

    /// Whether the agent has said something that the controller has yet to get to.
    pub(super) fn has_unread_reports(&self) -> bool {
        self.room_for_reports.available_permits() < MAX_UNREAD_REPORTS
    }
}

impl ReportGate {
    /// A report counts as unread for as long as this is held. Absent once the controller has dropped the link.
    pub async fn admit(&self) -> Option<OwnedSemaphorePermit> {
        let place = self.room.clone().acquire_owned().await.ok();
        place.filter(|_| self.orders.strong_count() > 0)
    }
}
