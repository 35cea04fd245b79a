//! Handing notices to an administrator's program, which must never delay the controller.

use std::sync::mpsc::{SyncSender, sync_channel};

use crate::model::printable;

/// How many notices may wait for a slow program before further ones are dropped.
const BACKLOG: usize = 10_000;

/// Runs the program for one notice, and says how it failed.
type Delivery = Box<dyn FnOnce() -> Result<(), String> + Send>;

pub struct Courier {
    /// The program, as the log names it.
    name: &'static str,
    /// The way to its thread, which starts with the first notice and makes one delivery at a time.
    thread: Option<SyncSender<Delivery>>,
    /// Held until the next commit.
    unsent: Vec<Delivery>,
}

impl Courier {
    pub fn new(name: &'static str) -> Self {
        Self { name, thread: None, unsent: Vec::new() }
    }

    pub fn prepare(&mut self, delivery: impl FnOnce() -> Result<(), String> + Send + 'static) {
        self.unsent.push(Box::new(delivery));
    }

    pub fn send(&mut self) {
        let mut dropped = 0;
        for delivery in self.unsent.drain(..) {
            if self.thread.get_or_insert_with(start_thread).try_send(delivery).is_err() {
                dropped += 1;
            }
        }
        if dropped > 0 {
            tracing::warn!("{} is too slow: {dropped} jobs go unannounced", self.name);
        }
    }
}

fn start_thread() -> SyncSender<Delivery> {
    let (sender, deliveries) = sync_channel::<Delivery>(BACKLOG);
    std::thread::spawn(move || {
        for delivery in deliveries {
            if let Err(why) = delivery() {
                tracing::warn!("{}", printable(&why));
            }
        }
    });
    sender
}
