//! How the gRPC handlers reach the controller's thread.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use tokio::sync::{oneshot, watch};
use tonic::Status;

use super::{Controller, Health, NodeRegistry};
use crate::model::Settings;
use crate::sched::PolicyKind;
use crate::store::StoreError;

/// An answer that is held back until the batch is on disk.
pub type Reply = Box<dyn FnOnce() + Send>;
type Request = Box<dyn FnOnce(&mut Controller) -> Reply + Send>;

pub enum Message {
    /// Runs before the batch's pass.
    Change(Request),
    /// Runs after the batch's commit, so it shows nothing that could still be lost.
    Read(Request),
    Stop,
}

#[derive(Clone)]
pub struct Handle {
    mailbox: Sender<Message>,
    pub(super) settings: watch::Receiver<Arc<Settings>>,
    pub(super) health: Arc<Health>,
}

pub fn stopping() -> Status {
    Status::unavailable("the controller is stopping")
}

impl Controller {
    /// Runs on a thread of its own. The future ends when that does.
    pub fn spawn(self) -> (Handle, tokio::task::JoinHandle<Result<(), StoreError>>) {
        let (sender, mailbox) = mpsc::channel();
        let handle = Handle {
            mailbox: sender,
            settings: self.published.subscribe(),
            health: self.health.clone(),
        };
        (handle, tokio::task::spawn_blocking(move || self.run(&mailbox)))
    }
}

impl Handle {
    /// Ends the thread once what was sent before is stored.
    pub fn stop(&self) {
        _ = self.mailbox.send(Message::Stop);
    }

    /// Goes on under a new cluster file. On an error, the old one stays.
    pub async fn reconfigure(
        &self,
        settings: Settings,
        policy: PolicyKind,
        registry: NodeRegistry,
    ) -> Result<(), Status> {
        self.change(move |controller| {
            Ok(controller.reconfigure(settings.into(), policy, registry)?)
        })
        .await
    }

    pub(super) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Controller) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.ask(Message::Change, change).await
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Controller) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.ask(Message::Read, read).await
    }

    /// A change that needs no answer.
    pub(super) fn tell(&self, change: impl FnOnce(&mut Controller) + Send + 'static) {
        _ = self.mailbox.send(Message::Change(Box::new(|controller| {
            change(controller);
            Box::new(|| {})
        })));
    }

    async fn ask<T: Send + 'static>(
        &self,
        kind: fn(Request) -> Message,
        work: impl FnOnce(&mut Controller) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (sender, answer) = oneshot::channel();
        _ = self.mailbox.send(kind(Box::new(|controller| {
            let result = work(controller);
            Box::new(|| _ = sender.send(result))
        })));
        answer.await.map_err(|_| stopping())?
    }
}
