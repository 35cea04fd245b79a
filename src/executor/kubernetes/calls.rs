//! The requests that change something in the API server.

use std::time::Duration;

use k8s_openapi::api::core::v1;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::failure;
use super::pod::{LAST_OF_GANG, PodRef, SCHEDULER_NAME, Uid};
use crate::model::Name;

/// No call may take longer.
const PATIENCE: Duration = Duration::from_secs(30);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// The API server refuses an event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// The calls that concern one pod.
pub struct PodCalls<'a> {
    pub client: &'a Client,
    pub pod: &'a PodRef,
}

struct Failure {
    /// The HTTP status, if the server answered.
    code: Option<u16>,
    why: String,
}

async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(PATIENCE, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) => {
            let code = if let kube::Error::Api(status) = &error { Some(status.code) } else { None };
            Err(Failure { code, why: failure(&error) })
        }
        Err(_) => Err(Failure { code: None, why: "the API server does not answer".into() }),
    }
}

impl PodCalls<'_> {
    fn pods(&self) -> kube::Api<v1::Pod> {
        kube::Api::namespaced(self.client.clone(), &self.pod.namespace)
    }

    async fn post(&self, subresource: &str, body: Value) -> Result<(), Failure> {
        let pods = self.pods();
        let options = PostParams::default();
        let call = pods.create_subresource(subresource, &self.pod.name, &options, &body);
        in_time(call).await.map(|IgnoredAny| ())
    }

    /// Succeeds if the pod has a node afterwards, even one that another has given it.
    pub async fn bind(&self, node: &Name, last_of_gang: Option<&Uid>) -> Result<(), String> {
        let annotations = last_of_gang.map(|uid| json!({ LAST_OF_GANG: uid }));
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": { "name": self.pod.name, "uid": self.pod.uid, "annotations": annotations },
            "target": { "kind": "Node", "name": node },
        });
        match self.post("binding", binding).await {
            Err(failure) if !self.has_node().await => Err(failure.why),
            _ => Ok(()),
        }
    }

    /// A binding that seems to have failed may have been applied. Its room cannot be given to another
    /// pod until that is known, so this asks for as long as it takes.
    async fn has_node(&self) -> bool {
        loop {
            if let Ok(found) = in_time(self.pods().get_opt(&self.pod.name)).await {
                let same = found.filter(|pod| pod.metadata.uid.as_deref() == Some(&self.pod.uid));
                return same.and_then(|pod| pod.spec?.node_name).is_some();
            }
            tokio::time::sleep(ASK_AGAIN_AFTER).await;
        }
    }

    /// Fails if the pod's disruption budget does not allow it.
    pub async fn evict(&self, why: &str) -> Result<(), String> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": self.pod.name },
            "deleteOptions": { "preconditions": { "uid": self.pod.uid } },
        });
        match self.post("eviction", eviction).await {
            Ok(()) => self.record_event("Evicted", "Evicting", why).await,
            Err(Failure { code: Some(404), .. }) => {}
            Err(failure) => return Err(failure.why),
        }
        Ok(())
    }

    /// Does nothing if the pod has changed since `resource_version`, as it may have been bound meanwhile.
    pub async fn say_why_it_waits(&self, resource_version: &str, why: &str) {
        let condition = json!({
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": why,
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let patch = Patch::Strategic(json!({
            "metadata": { "resourceVersion": resource_version },
            "status": { "conditions": [condition] },
        }));
        match in_time(self.pods().patch_status(&self.pod.name, &PatchParams::default(), &patch))
            .await
        {
            Ok(_) => self.record_event("FailedScheduling", "Scheduling", why).await,
            Err(Failure { code: None | Some(404 | 409), .. }) => {}
            Err(failure) => tracing::warn!("cannot tell a pod why it waits: {}", failure.why),
        }
    }

    async fn record_event(&self, reason: &str, action: &str, note: &str) {
        let PodRef { namespace, name, uid } = self.pod;
        let event = json!({
            "metadata": { "generateName": "ttcc-" },
            "eventTime": format!("{:.6}", Timestamp::now()),
            "type": "Warning",
            "reason": reason,
            "action": action,
            "note": note[..note.floor_char_boundary(MAX_NOTE_BYTES)],
            "regarding": { "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid },
            "reportingController": SCHEDULER_NAME,
            "reportingInstance": SCHEDULER_NAME,
        });
        let record = async {
            let event: Event = serde_json::from_value(event).map_err(kube::Error::SerdeError)?;
            let events = kube::Api::namespaced(self.client.clone(), namespace);
            events.create(&PostParams::default(), &event).await
        };
        if let Err(failure) = in_time(record).await {
            tracing::warn!("cannot record an event: {}", failure.why);
        }
    }
}
