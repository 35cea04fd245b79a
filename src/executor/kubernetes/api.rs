//! The connection to the API server. Watches and calls run as tasks, and what they learn reaches the
//! controller's thread as [`News`].

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::Kubeconfig;
use kube::{Client, Config, ResourceExt};
use tokio::sync::{Notify, mpsc};

use super::bindings::Unbound;
use super::evictions::EvictionResult;
use super::node::Node;
use super::pod::Pod;
use super::watch::{Update, Watch};
use crate::config::shown;
use crate::model::{Invalid, Name, invalid, printable};

/// Watches wait while the controller has this much news unread.
const MAX_UNREAD: usize = 4096;
/// A volume with one of these labels can be reached only from some nodes.
const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

pub enum News {
    Pods(Update<Box<Pod>>),
    Nodes(Update<Box<Node>>),
    /// The volume of each claim that is bound to one.
    Claims(Update<Name>),
    /// Only the volumes that any node can reach.
    FreeVolumes(Update<()>),
    /// The size of each `PodGroup`.
    GangSizes(Update<usize>),
    /// A launch is over, and may have left some of its pods unbound.
    Launched(Option<Unbound>),
    Evicted(EvictionResult),
    Notified,
}

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    news: mpsc::Sender<News>,
    has_news: Arc<Notify>,
}

/// The key of an object that has a namespace.
pub fn qualified(namespace: &str, name: &str) -> Name {
    format!("{namespace}/{name}").as_str().into()
}

/// The server's own words, or else the innermost cause.
pub fn failure(error: &kube::Error) -> String {
    let words = match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => {
            let causes = std::iter::successors(Some(error as &dyn Error), |&it| it.source());
            causes.tail(1).join("")
        }
    };
    printable(&words).into()
}

async fn read_config(kubeconfig: Option<&Path>) -> Result<Config, Invalid> {
    let Some(path) = kubeconfig else {
        return Config::infer().await.map_err(|why| {
            invalid!("cannot find a cluster ({why}): give --kubeconfig, or run ttccd in a pod")
        });
    };
    let unusable = |why| invalid!("cannot use {}: {why}; check it with kubectl", shown(path));
    let file = Kubeconfig::read_from(path).map_err(unusable)?;
    Config::from_custom_kubeconfig(file, &Default::default()).await.map_err(unusable)
}

impl Api {
    /// Starts the watches. `has_news` is notified whenever there is something to receive.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        has_news: Arc<Notify>,
    ) -> Result<(Self, mpsc::Receiver<News>), Invalid> {
        let mut config = read_config(kubeconfig).await?;
        // A disruption budget answers 429, which is no passing fault.
        config.default_retry = false;
        tracing::info!("the API server is {}", config.cluster_url);
        let client = Client::try_from(config)
            .map_err(|why| invalid!("cannot use the kubeconfig: {why}; check it with kubectl"))?;
        let (news, receiver) = mpsc::channel(MAX_UNREAD);
        let api = Self { client, news, has_news };
        api.start_watches();
        Ok((api, receiver))
    }

    fn start_watches(&self) {
        fn by_name(object: &impl ResourceExt) -> Name {
            object.name_any().as_str().into()
        }
        fn by_namespace_and_name(object: &impl ResourceExt) -> Name {
            qualified(&object.namespace().unwrap_or_default(), &object.name_any())
        }
        let client = || self.client.clone();
        let pods = Watch {
            kind: "pods",
            objects: kube::Api::all(client()),
            key: |pod| ResourceExt::uid(pod).unwrap_or_default().as_str().into(),
            read: |pod| Pod::read(pod).map(Box::new),
            news: News::Pods,
        };
        let nodes = Watch {
            kind: "nodes",
            objects: kube::Api::all(client()),
            key: by_name,
            read: |node| Node::read(node).map(Box::new),
            news: News::Nodes,
        };
        let claims = Watch {
            kind: "volume claims",
            objects: kube::Api::all(client()),
            key: by_namespace_and_name,
            read: volume_of,
            news: News::Claims,
        };
        let volumes = Watch {
            kind: "volumes",
            objects: kube::Api::all(client()),
            key: by_name,
            read: |volume| is_reached_from_any_node(&volume).then_some(()),
            news: News::FreeVolumes,
        };
        let pod_group = GroupVersionKind::gvk("scheduling.x-k8s.io", "v1alpha1", "PodGroup");
        let pod_groups = Watch {
            kind: "pod groups",
            objects: kube::Api::all_with(client(), &ApiResource::from_gvk(&pod_group)),
            key: by_namespace_and_name,
            read: |group: DynamicObject| {
                Some(group.data["spec"]["minMember"].as_u64().unwrap_or(1) as usize)
            },
            news: News::GangSizes,
        };
        tokio::spawn(pods.run(self.clone()));
        tokio::spawn(nodes.run(self.clone()));
        tokio::spawn(claims.run(self.clone()));
        tokio::spawn(volumes.run(self.clone()));
        tokio::spawn(pod_groups.run(self.clone()));
    }

    pub async fn tell(&self, news: News) {
        // Nobody listens once the controller has stopped.
        _ = self.news.send(news).await;
        self.has_news.notify_one();
    }

    /// Runs the calls in the background, and passes on what they come to.
    pub fn spawn(&self, calls: impl Future<Output = News> + Send + 'static) {
        let api = self.clone();
        tokio::spawn(async move { api.tell(calls.await).await });
    }
}

fn volume_of(claim: PersistentVolumeClaim) -> Option<Name> {
    let is_bound = claim.status?.phase? == "Bound" && claim.metadata.deletion_timestamp.is_none();
    Some(claim.spec?.volume_name.filter(|_| is_bound)?.as_str().into())
}

fn is_reached_from_any_node(volume: &PersistentVolume) -> bool {
    volume.spec.as_ref().is_some_and(|spec| spec.node_affinity.is_none())
        && !ZONE_LABELS.iter().any(|&label| volume.labels().contains_key(label))
}
