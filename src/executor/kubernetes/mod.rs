//! Scheduling the pods of a Kubernetes cluster.
//!
//! The API server is the truth. Watches keep a [`Cache`] of it, every change there is passed on to the
//! engine through a [`Mirror`], and the engine's launches and stops become bindings and evictions. Nothing is stored.

mod api;
mod asks;
mod bindings;
mod cache;
mod calls;
mod chores;
mod evictions;
mod fit;
mod group;
mod layout;
mod neighbours;
mod node;
mod node_rules;
mod notices;
mod pod;
mod quantity;
mod requests;
mod setbacks;
mod sightings;
mod watch;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

use super::mirror::Mirror;
use super::{Deed, Executor, NodeReport, OtherSystem};
use crate::engine::{Effect, Engine, query};
use crate::explain::{self, Audience};
use crate::model::{Invalid, Job, JobId, Millis, Name, NodeId, Time, invalid};
use crate::store::Store;
use api::{Api, News};
use bindings::{Bindings, Unbound};
use cache::Cache;
use evictions::{Cause, Evictions};
use group::{Group, JobKey, Members};
use notices::Notices;
use pod::Pod;
use setbacks::Setbacks;

const CHORES_EVERY: Millis = Millis::secs(1);
/// To lay the waiting gangs out again takes a look at every node for each of them.
const LAYOUT_AT_MOST_EVERY: Millis = Millis::secs(1);
/// A job that could not be preempted is not tried again for this long.
const REPRIEVE: Millis = Millis::secs(30);
/// The same for a gang whose budget gave up only some of its pods. Every try would cost it more of them.
const LONG_REPRIEVE: Millis = Millis::hours(1);
/// At the start, the API server may be silent for this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Kubernetes {
    api: Api,
    news: mpsc::Receiver<News>,
    cache: Cache,
    mirror: Mirror<JobKey>,
    /// What the last pass decided. The next poll acts on it.
    orders: Vec<Order>,
    bindings: Bindings,
    evictions: Evictions,
    notices: Notices,
    setbacks: Setbacks,
    next_chores: Time,
    next_layout: Time,
}

enum Order {
    Bind {
        job: JobKey,
        nodes: Vec<Name>,
    },
    Preempt {
        group: Group,
        why: String,
    },
    /// The engine would preempt it for a pod whose `preemptionPolicy` forbids that.
    Spare(Group),
}

impl Kubernetes {
    /// Reads the whole cluster into a new engine. From then on, `has_news` says when to poll.
    pub async fn start(
        kubeconfig: Option<&Path>,
        has_news: Arc<Notify>,
        engine: &mut Engine,
    ) -> Result<Self, Invalid> {
        let (api, news) = Api::connect(kubeconfig, has_news).await?;
        let mut executor = Self {
            api,
            news,
            cache: Cache::default(),
            mirror: Mirror::new("Kubernetes"),
            orders: Vec::new(),
            bindings: Bindings::default(),
            evictions: Evictions::default(),
            notices: Notices::default(),
            setbacks: Setbacks::default(),
            next_chores: Time::MIN,
            next_layout: Time::MIN,
        };
        let remedy = "check the kubeconfig, and that its account has the rights in packaging/kubernetes.yaml";
        while !executor.cache.is_current() {
            let Ok(Some(news)) = tokio::time::timeout(PATIENCE, executor.news.recv()).await else {
                return Err(invalid!("the API server does not answer: {remedy}"));
            };
            executor.hear(news, engine);
            if let Some(why) = executor.cache.failure() {
                return Err(invalid!("{why}; {remedy}"));
            }
        }
        let now = jiff::Timestamp::now().into();
        executor.catch_up(now, engine);
        executor.notices.note_change(now);
        Ok(executor)
    }

    fn carry_out(&mut self, order: Order, engine: &mut Engine) {
        match order {
            Order::Bind { job, nodes } => {
                if !self.bindings.add(&job, &nodes, &mut self.cache) {
                    self.put_back(&job, engine);
                } else if let JobKey::Joining(_) = job {
                    self.mirror.forget(&job, engine);
                }
            }
            Order::Preempt { group, why } => {
                self.evictions.ask(&group, Cause::Preemption, why, &mut self.cache);
            }
            Order::Spare(group) => self.spare(&group, REPRIEVE, engine),
        }
    }

    fn hear_all(&mut self, engine: &mut Engine) {
        let was_current = self.cache.is_current();
        for _ in 0..self.news.len() {
            if let Ok(news) = self.news.try_recv() {
                self.hear(news, engine);
            }
        }
        match self.cache.failure() {
            Some(why) if was_current => {
                tracing::warn!("{why}; no pod is bound until that works again")
            }
            None if !was_current => tracing::info!("the cluster has been read again"),
            _ => {}
        }
    }

    fn hear(&mut self, news: News, engine: &mut Engine) {
        match news {
            News::Pods(update) => self.cache.update_pods(update),
            News::Nodes(update) => self.cache.update_nodes(update),
            News::Claims(update) => self.cache.update_claims(update),
            News::FreeVolumes(update) => self.cache.update_free_volumes(update),
            News::GangSizes(update) => self.cache.update_gang_sizes(update),
            News::Launched(unbound) => {
                self.bindings.note_launch_over();
                unbound.into_iter().for_each(|unbound| self.take_back(unbound, engine));
            }
            News::Evicted(result) => {
                if self.evictions.note(&result, engine.now()) == Some(Cause::Preemption) {
                    let time = if result.has_taken_any { LONG_REPRIEVE } else { REPRIEVE };
                    self.spare(&result.group, time, engine);
                }
                self.cache.touch(result.group);
            }
            News::Notified => self.notices.note_delivery(),
        }
    }

    fn take_back(&mut self, Unbound { job, pods, is_partial, why }: Unbound, engine: &mut Engine) {
        for pod in &pods {
            self.cache.set_binding(&pod.uid, None);
        }
        if let Some(why) = why {
            let why = format!("its binding failed, and will be tried again: {why}");
            self.setbacks.pause(job.group(), why, engine.now());
        }
        if is_partial {
            self.setbacks.note_broken(job.group(), engine.now());
        } else if Members::of(job.group(), &self.cache).placed.is_empty() {
            self.put_back(&JobKey::Main(job.group().clone()), engine);
        }
    }

    fn put_back(&mut self, job: &JobKey, engine: &mut Engine) {
        self.mirror.put_back(job, engine);
        self.cache.touch(job.group().clone());
    }

    /// Bindings go before notices, which would only compete with them for the API server.
    fn may_send_notices(&self) -> bool {
        self.cache.is_current() && !self.bindings.is_backed_up()
    }

    fn order_to_stop(&self, id: JobId, engine: &Engine) -> Option<Order> {
        let group = self.mirror.key_of(id)?.group().clone();
        let preemption = query::preemption(engine, id)?;
        let claimant = preemption.claim.as_ref().and_then(|claim| self.mirror.key_of(claim.job.id));
        let is_forbidden = claimant.is_some_and(|claimant| {
            self.cache.pods_of(claimant.group()).any(|pod| pod.asks.never_preempts)
        });
        Some(if is_forbidden {
            Order::Spare(group)
        } else {
            let successor = preemption.claim.as_ref().and_then(|claim| engine.job(claim.job.id));
            let successor = successor.map_or("another pod", |job| job.spec.name.as_str());
            let why = format!(
                "it gives way to {successor} (in ttcc, {})",
                explain::preemption(&preemption)
            );
            Order::Preempt { group, why }
        })
    }
}

/// What `ttctl queue` would give as the reason.
fn reason_of(pod: &Pod, mirror: &Mirror<JobKey>, engine: &Engine) -> Option<String> {
    let main = JobKey::Main(Group::of(pod));
    let key = if mirror.is_running(&main) { JobKey::Joining(Group::of(pod)) } else { main };
    if let Some(obstacle) = mirror.obstacle(&key) {
        return Some(obstacle.into());
    }
    let job = mirror.job(&key, engine)?;
    explain::status_note(engine, job, Some(&query::wait_reason(engine, job)?), Audience::Anyone)
}

impl Executor for Kubernetes {
    fn next_poll(&self, engine: &Engine) -> Option<Time> {
        if !self.orders.is_empty() || self.cache.has_changes() {
            return Some(engine.now());
        }
        let notices = self.notices.next_step().filter(|_| self.may_send_notices());
        notices.into_iter().chain([self.next_chores]).min()
    }

    fn poll(&mut self, engine: &mut Engine) {
        let now = engine.now();
        // These two come first, while the cache is still as the last pass saw it.
        for order in std::mem::take(&mut self.orders) {
            self.carry_out(order, engine);
        }
        if self.may_send_notices() {
            let reason = |pod: &Pod| reason_of(pod, &self.mirror, engine);
            self.notices.step(now, &self.cache, &self.api, reason);
        }

        self.hear_all(engine);
        if now >= self.next_chores {
            self.next_chores = now + CHORES_EVERY;
            self.do_chores(engine);
        }
        for unbound in self.bindings.send(&mut self.cache, &self.api) {
            self.take_back(unbound, engine);
        }
        if now >= self.next_layout && self.cache.touch_waiting_gangs() {
            self.next_layout = now + LAYOUT_AT_MOST_EVERY;
        }
        self.pass_on_changes(engine);
        self.evictions.forget_those_over(now, &mut self.cache);
        self.evictions.send(&self.cache, &self.api);
    }

    fn prepare(&mut self, effect: &Effect, engine: &Engine, _: &Store) {
        let order_to_bind = |id| {
            let leases = &engine.job(id)?.running()?.allocation;
            let nodes = leases.iter().map(|lease| engine.cluster().name(lease.node).clone());
            Some(Order::Bind { job: self.mirror.key_of(id)?.clone(), nodes: nodes.collect() })
        };
        let order = match effect {
            Effect::Launch(attempt) => order_to_bind(attempt.job),
            Effect::Stop { attempt, .. } => self.order_to_stop(attempt.job, engine),
            Effect::Amend(_) | Effect::Traded(_) => None,
        };
        self.orders.extend(order);
    }

    fn clock_stepped(&mut self, _: Millis) {
        self.next_chores = Time::MIN;
        self.next_layout = Time::MIN;
    }

    fn node_report(&self, _: NodeId) -> NodeReport {
        NodeReport {
            absence: Some("Kubernetes says that it is not ready"),
            ..NodeReport::default()
        }
    }

    fn other_system(&self) -> Option<&dyn OtherSystem> {
        Some(self)
    }
}

impl OtherSystem for Kubernetes {
    fn name(&self) -> &'static str {
        "Kubernetes"
    }

    fn tool_for(&self, deed: Deed) -> &'static str {
        match deed {
            Deed::Submit => "`kubectl create`, for a pod with `schedulerName: ttcc`",
            Deed::ChangeJob => "`kubectl delete` or `kubectl annotate`",
            Deed::ReachJob => "`kubectl logs` or `kubectl exec`",
            Deed::Reserve => "`kubectl taint` to keep a node for some pods",
            Deed::ChangeNode => "`kubectl cordon`, `kubectl drain` or `kubeadm join`",
            Deed::BackUp => "a backup of the cluster's etcd, since ttcc stores nothing",
        }
    }

    fn wait_reason(&self, job: &Job, _: &Engine) -> Option<String> {
        let key = self.mirror.key_of(job.id)?;
        match self.cache.failure() {
            Some(why) if self.cache.pods_of(key.group()).all(|pod| pod.bound.is_none()) => {
                Some(why.into())
            }
            _ => self.mirror.obstacle(key).map(String::from),
        }
    }
}
