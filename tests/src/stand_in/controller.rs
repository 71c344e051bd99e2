//! The loop that both stand-ins run: reconcile each object that changes, and retry what failed.

use crate::api::Api;
use anyhow::Result;
use serde_json::Value;
use slipway_policy::kubernetes::object::Object;
use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const RETRY_PAUSE: Duration = Duration::from_millis(300);

enum Message {
    /// A new list begins, so whatever is pending may be gone.
    Reset,
    Event(Value),
    Stop,
}

/// A reconcile loop that runs until it is dropped, and writes nothing after that.
pub struct Controller {
    messages: Sender<Message>,
    reconciler: Option<JoinHandle<()>>,
}

impl Controller {
    /// Starts to watch a collection. `reconcile` is called again for an object until it succeeds.
    pub(super) fn start(
        api: &Api,
        collection: String,
        reconcile: impl FnMut(&Object) -> Result<()> + Send + 'static,
    ) -> Self {
        let (messages, inbox) = mpsc::channel();
        let (api, events) = (api.clone(), messages.clone());
        thread::spawn(move || watch(&api, &collection, &events));
        Self { messages, reconciler: Some(thread::spawn(move || work(&inbox, reconcile))) }
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.messages.send(Message::Stop);
        let _ = self.reconciler.take().map(JoinHandle::join);
    }
}

/// Forwards the collection's events to the reconciler, until nobody is left to read them.
fn watch(api: &Api, collection: &str, messages: &Sender<Message>) {
    while messages.send(Message::Reset).is_ok() {
        if let Ok(mut events) = api.list_and_watch(collection) {
            let _ = events.try_for_each(|event| messages.send(Message::Event(event)));
        }
        thread::sleep(RETRY_PAUSE);
    }
}

fn work(inbox: &Receiver<Message>, mut reconcile: impl FnMut(&Object) -> Result<()>) {
    let mut pending = BTreeMap::new();
    loop {
        for message in inbox.recv_timeout(RETRY_PAUSE).into_iter().chain(inbox.try_iter()) {
            match message {
                Message::Stop => return,
                Message::Reset => pending.clear(),
                Message::Event(mut event) => {
                    let object = Object(event["object"].take());
                    if event["type"] == "DELETED" {
                        pending.remove(object.uid());
                    } else {
                        pending.insert(object.uid().to_owned(), object);
                    }
                }
            }
        }
        pending.retain(|_, object| reconcile(object).is_err());
    }
}

pub(super) fn is_terminating(object: &Object) -> bool {
    !object.0["metadata"]["deletionTimestamp"].is_null()
}

/// Returns the current time as Kubernetes writes it, in whole seconds.
pub(super) fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
