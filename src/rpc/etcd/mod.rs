//! etcd, over gRPC. A call goes to one member, and after a failure the next call goes to another.

mod members;

use std::error::Error;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use itertools::Itertools;
use tokio::runtime::Handle;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::model::printable;
use crate::store::log::etcd::{Etcd, EtcdError, KeyValue, LeaseId, Revision, Space, Transaction};
pub use members::{EtcdTls, EtcdUrl};
use wire::kv_client::KvClient;
use wire::lease_client::LeaseClient;
use wire::maintenance_client::MaintenanceClient;
use wire::request_op::Request as Operation;

#[allow(clippy::all, dead_code, reason = "generated")]
mod wire {
    tonic::include_proto!("etcdserverpb");
}

/// When etcd's own leader dies, the calls that are under way hang for longer than our lease lasts.
const DEADLINE: Duration = Duration::from_secs(1);
/// For a read of many keys, on which no lease depends.
const LONG_DEADLINE: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub struct EtcdClient {
    members: Vec<Member>,
    /// The member at this place, counted round and round, gets the next call.
    turn: AtomicUsize,
    prefix: String,
    runtime: Handle,
}

struct Member {
    url: EtcdUrl,
    channel: Channel,
}

/// A member that is cut off from the others refuses such a request at once, and does not let it time out.
fn request<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}

impl EtcdClient {
    /// It connects when it is first used, on the present runtime. `urls` is not empty.
    pub fn new(urls: &[EtcdUrl], tls: Option<&EtcdTls>, prefix: &str) -> Self {
        let member = |url: &EtcdUrl| Member { url: url.clone(), channel: url.channel(tls) };
        Self {
            members: urls.iter().map(member).collect(),
            turn: AtomicUsize::new(0),
            prefix: format!("{}/", prefix.trim_end_matches('/')),
            runtime: Handle::current(),
        }
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn call<T>(
        &self,
        deadline: Duration,
        call: impl AsyncFnOnce(Channel) -> Result<Response<T>, Status>,
    ) -> Result<T, EtcdError> {
        let turn = self.turn.load(Ordering::Relaxed);
        let Member { url, channel } = &self.members[turn % self.members.len()];
        let in_time = async { tokio::time::timeout(deadline, call(channel.clone())).await };
        let why = match tokio::task::block_in_place(|| self.runtime.block_on(in_time)) {
            Ok(Ok(reply)) => return Ok(reply.into_inner()),
            Ok(Err(status)) if is_full(&status) => return Err(EtcdError::Full),
            Ok(Err(status)) => first_cause(&status),
            Err(_) => "no answer".into(),
        };
        // Several threads may fail on one member, and together they move on by only one.
        _ = self.turn.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
        Err(EtcdError::Unavailable(format!("{url}: {}", printable(&why))))
    }
}

fn is_full(status: &Status) -> bool {
    status.code() == Code::ResourceExhausted && status.message().contains("space exceeded")
}

/// The outer layers say only "transport error".
fn first_cause(status: &Status) -> String {
    let causes = std::iter::successors(status.source(), |&cause| cause.source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}

impl Etcd for EtcdClient {
    fn read(&self, keys: Range<String>, most: usize) -> Result<Vec<KeyValue>, EtcdError> {
        let range = wire::RangeRequest {
            key: self.full(&keys.start),
            range_end: self.full(&keys.end),
            limit: most as i64,
        };
        let deadline = if most == 1 { DEADLINE } else { LONG_DEADLINE };
        let reply = self.call(deadline, async |channel| {
            KvClient::new(channel)
                .max_decoding_message_size(MAX_REPLY_BYTES)
                .range(request(range))
                .await
        })?;
        let ours = |found: wire::KeyValue| {
            let key = found.key.strip_prefix(&self.prefix)?.into();
            Some(KeyValue { key, value: found.value, modified: Revision(found.mod_revision) })
        };
        Ok(reply.kvs.into_iter().filter_map(ours).collect())
    }

    fn transact(&self, transaction: &Transaction) -> Result<Option<Revision>, EtcdError> {
        let compare = transaction.guards.iter().map(|guard| wire::Compare {
            target: wire::compare::Target::ModRevision.into(),
            key: self.full(&guard.key),
            mod_revision: Some(guard.modified.0),
        });
        let put = Operation::Put(wire::PutRequest {
            key: self.full(&transaction.key),
            value: transaction.value.clone(),
            lease: transaction.lease.map_or(0, |lease| lease.0),
        });
        let deletions = transaction.deletions.iter().map(|keys| {
            Operation::DeleteRange(wire::DeleteRangeRequest {
                key: self.full(&keys.start),
                range_end: self.full(&keys.end),
            })
        });
        let success = deletions.chain([put]).map(|it| wire::RequestOp { request: Some(it) });
        let txn =
            wire::TxnRequest { compare: compare.collect_vec(), success: success.collect_vec() };
        let reply =
            self.call(DEADLINE, async |channel| KvClient::new(channel).txn(request(txn)).await)?;
        Ok(reply.header.filter(|_| reply.succeeded).map(|header| Revision(header.revision)))
    }

    fn grant(&self, life: Duration) -> Result<LeaseId, EtcdError> {
        let grant = request(wire::LeaseGrantRequest { ttl_seconds: life.as_secs() as i64 });
        let reply = self
            .call(DEADLINE, async |channel| LeaseClient::new(channel).lease_grant(grant).await)?;
        Ok(LeaseId(reply.id))
    }

    fn renew(&self, lease: LeaseId) -> Result<bool, EtcdError> {
        let renewals = request(tokio_stream::once(wire::LeaseRequest { id: lease.0 }));
        let reply = self.call(DEADLINE, async |channel| {
            let mut replies =
                LeaseClient::new(channel).lease_keep_alive(renewals).await?.into_inner();
            replies
                .message()
                .await?
                .map(Response::new)
                .ok_or_else(|| Status::unavailable("it hung up"))
        })?;
        Ok(reply.ttl_seconds > 0)
    }

    fn revoke(&self, lease: LeaseId) -> Result<(), EtcdError> {
        let revoke = request(wire::LeaseRequest { id: lease.0 });
        self.call(DEADLINE, async |channel| LeaseClient::new(channel).lease_revoke(revoke).await)
            .map(drop)
    }

    fn space(&self) -> Result<Space, EtcdError> {
        let ask = request(wire::StatusRequest {});
        let status =
            self.call(DEADLINE, async |channel| MaintenanceClient::new(channel).status(ask).await)?;
        Ok(Space {
            used_bytes: status.db_size_in_use.max(0) as u64,
            is_exhausted: status.errors.iter().any(|alarm| alarm.contains("NOSPACE")),
        })
    }
}
