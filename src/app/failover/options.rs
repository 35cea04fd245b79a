//! The options that say where etcd is.

use std::path::PathBuf;

use crate::model::{Invalid, Memory, Name, invalid};
use crate::rpc::{EtcdClient, EtcdTls, EtcdUrl};

const MAX_MEMBERS: usize = 16;
const MIN_QUOTA: Memory = Memory(1);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Failover")]
pub struct Options {
    /// Be one of several controllers, which share their state through these members of etcd; no jobs run here
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        requires = "listen",
        conflicts_with_all = ["simulate", "leases", "virtual_clock"]
    )]
    etcd: Vec<EtcdUrl>,
    /// What this cluster's keys in etcd start with
    #[arg(long, value_name = "PREFIX", default_value = "/ttcc", requires = "etcd")]
    etcd_prefix: Name,
    /// The authority that etcd's certificates come from, as a PEM file
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_cert", "etcd_key"])]
    etcd_ca: Option<PathBuf>,
    /// The certificate that this controller shows to etcd
    #[arg(long, value_name = "FILE", requires = "etcd_ca")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_ca")]
    etcd_key: Option<PathBuf>,
    /// etcd's --quota-backend-bytes; when it is nine tenths used, no job is accepted
    #[arg(long, value_name = "SIZE", default_value = "2G", requires = "etcd")]
    pub(super) etcd_quota: Memory,
}

impl Options {
    pub fn is_asked_for(&self) -> bool {
        !self.etcd.is_empty()
    }

    pub(super) fn client(&self) -> Result<EtcdClient, Invalid> {
        if self.etcd.len() > MAX_MEMBERS {
            return Err(invalid!("--etcd takes at most {MAX_MEMBERS} members: name fewer"));
        }
        if self.etcd_quota < MIN_QUOTA {
            return Err(invalid!(
                "--etcd-quota is at least {MIN_QUOTA}: give etcd's own, as in 2G"
            ));
        }
        let tls = match (&self.etcd_ca, &self.etcd_cert, &self.etcd_key) {
            (Some(authority), Some(certificate), Some(key)) => {
                Some(EtcdTls::read(authority, certificate, key)?)
            }
            _ => None,
        };
        if let Some(url) = self.etcd.iter().find(|url| url.is_tls() != tls.is_some()) {
            let remedy = match tls {
                Some(_) => "is plain http, for which no certificate is used: make it https",
                None => {
                    "is https, which needs a client certificate: add --etcd-ca, --etcd-cert and --etcd-key"
                }
            };
            return Err(invalid!("the URL of {url} {remedy}"));
        }
        Ok(EtcdClient::new(&self.etcd, tls.as_ref(), &self.etcd_prefix))
    }
}
