//! How other threads reach the controller's.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use super::{Controller, Health, Roster};
use crate::executor::agents::NodeRegistry;
use crate::model::Settings;
use crate::rpc::CallError;
use crate::sched::PolicyKind;
use crate::store::StoreError;

/// Further calls wait to enter the mailbox. Reads are counted apart, so that they cannot keep changes out.
const MAX_QUEUED_CHANGES: usize = 4096;
const MAX_QUEUED_READS: usize = 1024;
/// How many threads read the store at once, beside the controller's.
const MAX_STORE_READERS: usize = 2;

/// An answer that is held back until the batch is on disk.
pub type Reply = Box<dyn FnOnce() + Send>;

pub type Read = Box<dyn FnOnce(&Controller) -> Reply + Send>;

pub enum Message {
    /// Runs before the batch's pass.
    Change(Box<dyn FnOnce(&mut Controller) -> Reply + Send>),
    /// Runs after a commit, so it shows nothing that could still be lost.
    Read(Read),
    Stop,
}

/// The way to a controller that runs on its own thread.
#[derive(Clone)]
pub struct Handle {
    mailbox: Sender<Message>,
    room_for_changes: Arc<Semaphore>,
    room_for_reads: Arc<Semaphore>,
    store_readers: Arc<Semaphore>,
    pub(super) settings: watch::Receiver<Arc<Settings>>,
    pub health: Arc<Health>,
    pub(super) roster: Option<Roster>,
}

/// The right to read the store on another thread.
pub struct ReadersTurn(OwnedSemaphorePermit);

impl ReadersTurn {
    /// The work goes on, and keeps the turn, even if its caller leaves.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, CallError> {
        let done = tokio::task::spawn_blocking(move || {
            let _permit = self.0;
            work()
        });
        done.await.map_err(|_| CallError::stopping())
    }
}

async fn enter(room: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, CallError> {
    room.clone().acquire_owned().await.map_err(|_| CallError::stopping())
}

impl Controller {
    /// Runs on a thread of its own. The future ends when that does.
    pub fn spawn(self) -> (Handle, tokio::task::JoinHandle<Result<(), StoreError>>) {
        let (sender, mailbox) = mpsc::channel();
        let handle = Handle {
            mailbox: sender,
            room_for_changes: Semaphore::new(MAX_QUEUED_CHANGES).into(),
            room_for_reads: Semaphore::new(MAX_QUEUED_READS).into(),
            store_readers: Semaphore::new(MAX_STORE_READERS).into(),
            settings: self.settings_watch.subscribe(),
            health: self.health.clone(),
            roster: self.roster.clone(),
        };
        (handle, tokio::task::spawn_blocking(move || self.run(&mailbox)))
    }
}

impl Handle {
    /// Ends the thread once what was sent before is stored.
    pub fn stop(&self) {
        self.send(Message::Stop);
    }

    /// Has the controller run a batch, in which it polls its executor. Ends when that has been done.
    pub async fn wake(&self) -> Result<(), CallError> {
        self.change(|_| Ok(())).await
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
        let place = enter(&self.room_for_changes).await?;
        let (sender, answer) = oneshot::channel();
        self.send(Message::Change(Box::new(|controller| reply(sender, change(controller), place))));
        answer.await.map_err(|_| CallError::stopping())?
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Controller) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let place = enter(&self.room_for_reads).await?;
        let (sender, answer) = oneshot::channel();
        self.send(Message::Read(Box::new(|controller| reply(sender, read(controller), place))));
        answer.await.map_err(|_| CallError::stopping())?
    }

    pub(super) async fn turn_to_read_store(&self) -> Result<ReadersTurn, CallError> {
        enter(&self.store_readers).await.map(ReadersTurn)
    }

    /// A change that needs no answer. The caller limits how many of these it has in the mailbox.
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

fn reply<T: Send + 'static>(
    sender: oneshot::Sender<T>,
    answer: T,
    place: OwnedSemaphorePermit,
) -> Reply {
    drop(place);
    Box::new(|| _ = sender.send(answer))
}
