//! Following one kind of object in the API server.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use kube::Resource;
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio_stream::StreamExt;

use super::api::{Api, News, failure};
use crate::model::Name;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How often to look for a custom resource whose definition is not installed.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub enum Update<Item> {
    /// All that there are.
    Listed(BTreeMap<Name, Item>),
    /// Without an item, it has gone or is of no more interest.
    Changed(Name, Option<Item>),
    /// Changes may be missed until the next list, for this reason.
    Broken(String),
}

pub struct Watch<Object, Item> {
    /// As in "pods".
    pub kind: &'static str,
    pub objects: kube::Api<Object>,
    pub key: fn(&Object) -> Name,
    pub read: fn(Object) -> Option<Item>,
    pub news: fn(Update<Item>) -> News,
}

impl<Object, Item> Watch<Object, Item>
where
    Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    /// After a failure it lists the objects again. To resume would be cheaper, but nothing would then
    /// say when we had caught up, and could safely bind pods again.
    pub async fn run(self, api: Api) {
        loop {
            let why = match self.follow(&api).await {
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                    if status.code == 404 =>
                {
                    api.tell((self.news)(Update::Listed(BTreeMap::new()))).await;
                    tokio::time::sleep(LOOK_AGAIN_AFTER).await;
                    continue;
                }
                watcher::Error::InitialListFailed(why)
                | watcher::Error::WatchStartFailed(why)
                | watcher::Error::WatchFailed(why) => failure(&why),
                other => other.to_string(),
            };
            api.tell((self.news)(Update::Broken(format!("cannot watch {}: {why}", self.kind))))
                .await;
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Goes on until the first failure. A watch that the server merely closes is resumed.
    async fn follow(&self, api: &Api) -> watcher::Error {
        let mut events = std::pin::pin!(watcher(self.objects.clone(), watcher::Config::default()));
        let mut listed = BTreeMap::new();
        loop {
            let update = match events.next().await {
                Some(Ok(Event::InitApply(object))) => {
                    let key = (self.key)(&object);
                    listed.extend((self.read)(object).map(|item| (key, item)));
                    continue;
                }
                Some(Ok(Event::InitDone)) => Update::Listed(std::mem::take(&mut listed)),
                Some(Ok(Event::Apply(object))) => {
                    Update::Changed((self.key)(&object), (self.read)(object))
                }
                Some(Ok(Event::Delete(object))) => Update::Changed((self.key)(&object), None),
                Some(Ok(Event::Init)) => continue,
                Some(Err(why)) => return why,
                None => return std::future::pending().await,
            };
            api.tell((self.news)(update)).await;
        }
    }
}

/// What a watch has told so far.
pub struct Table<Item> {
    pub items: BTreeMap<Name, Item>,
    /// Whether the watch has listed them, and has not failed since.
    pub is_current: bool,
    /// Why it last failed, until it lists them again.
    pub failure: Option<String>,
}

impl<Item> Default for Table<Item> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), is_current: false, failure: None }
    }
}

impl<Item> Table<Item> {
    /// Notes the state of the watch. Returns the items that are to be put in or taken out.
    pub fn changes(&mut self, update: Update<Item>) -> Vec<(Name, Option<Item>)> {
        match update {
            Update::Changed(key, item) => vec![(key, item)],
            Update::Broken(why) => {
                self.is_current = false;
                self.failure = Some(why);
                Vec::new()
            }
            Update::Listed(items) => {
                self.is_current = true;
                self.failure = None;
                let gone = self.items.keys().filter(|&key| !items.contains_key(key));
                let mut changes: Vec<_> = gone.map(|key| (key.clone(), None)).collect();
                changes.extend(items.into_iter().map(|(key, item)| (key, Some(item))));
                changes
            }
        }
    }

    /// Returns the keys whose items differ from before.
    pub fn apply(&mut self, update: Update<Item>) -> Vec<Name>
    where
        Item: PartialEq,
    {
        let mut changed = Vec::new();
        for (key, item) in self.changes(update) {
            if self.items.get(&key) != item.as_ref() {
                changed.push(key.clone());
            }
            match item {
                Some(item) => self.items.insert(key, item),
                None => self.items.remove(&key),
            };
        }
        changed
    }
}
