//! How other threads reach the controller's.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use tokio::sync::{oneshot, watch};

use super::{Controller, Health};
use crate::executor::agents::NodeRegistry;
use crate::model::Settings;
use crate::rpc::CallError;
use crate::sched::PolicyKind;
use crate::store::StoreError;

/// An answer that is held back until the batch is on disk.
pub type Reply = Box<dyn FnOnce() + Send>;

pub enum Message {
    /// Runs before the batch's pass.
    Change(Box<dyn FnOnce(&mut Controller) -> Reply + Send>),
    /// Runs after the batch's commit, so it shows nothing that could still be lost.
    Read(Box<dyn FnOnce(&Controller) -> Reply + Send>),
    Stop,
}

/// The way to a controller that runs on its own thread.
#[derive(Clone)]
pub struct Handle {
    mailbox: Sender<Message>,
    pub(super) settings: watch::Receiver<Arc<Settings>>,
    pub(super) health: Arc<Health>,
}

impl Controller {
    /// Runs on a thread of its own. The future ends when that does.
    pub fn spawn(self) -> (Handle, tokio::task::JoinHandle<Result<(), StoreError>>) {
        let (sender, mailbox) = mpsc::channel();
        let handle = Handle {
            mailbox: sender,
            settings: self.settings_watch.subscribe(),
            health: self.health.clone(),
        };
        (handle, tokio::task::spawn_blocking(move || self.run(&mailbox)))
    }
}

impl Handle {
    /// Ends the thread once what was sent before is stored.
    pub fn stop(&self) {
        self.send(Message::Stop);
    }

    /// Goes on under a new cluster file. On an error, the old one stays.
    pub async fn reconfigure(
        &self,
        settings: Settings,
        policy: PolicyKind,
        registry: NodeRegistry,
    ) -> Result<(), CallError> {
        self.change(move |controller| controller.reconfigure(settings.into(), policy, registry))
            .await
    }

    pub(super) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Controller) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let (sender, answer) = oneshot::channel();
        self.send(Message::Change(Box::new(|controller| reply(sender, change(controller)))));
        answer.await.map_err(|_| CallError::stopping())?
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Controller) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let (sender, answer) = oneshot::channel();
        self.send(Message::Read(Box::new(|controller| reply(sender, read(controller)))));
        answer.await.map_err(|_| CallError::stopping())?
    }

    /// A change that needs no answer.
    pub(super) fn tell(&self, change: impl FnOnce(&mut Controller) + Send + 'static) {
        self.send(Message::Change(Box::new(|controller| {
            change(controller);
            Box::new(|| {})
        })));
    }

    /// If the controller has stopped, the message is dropped, and its sender finds out by that.
    fn send(&self, message: Message) {
        _ = self.mailbox.send(message);
    }
}

fn reply<T: Send + 'static>(sender: oneshot::Sender<T>, answer: T) -> Reply {
    Box::new(|| _ = sender.send(answer))
}
