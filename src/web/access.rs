//! Who may see the pages.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::{Digest, Invalid, invalid};
use crate::store::digest;

/// Only its hash is kept, so that the time of a comparison says nothing of it.
#[derive(Clone, Copy, PartialEq)]
pub struct Secret(Digest);

impl FromStr for Secret {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match (16..=1024).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
        {
            true => Ok(Self(digest(text.as_bytes()))),
            false => Err(invalid!(
                "a token has 16 to 1024 ASCII characters and no spaces: make one with `openssl rand -hex 16`"
            )),
        }
    }
}

pub struct Access {
    pub token: Option<Secret>,
    /// The names by which it may be reached, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    pub loopback: bool,
}

impl Access {
    pub fn check(
        &self,
        headers: &HeaderMap,
        private: bool,
    ) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        // Another site's page can reach this port under that site's own name, by changing where the name points.
        if !text(header::HOST)
            .and_then(|host| host.parse().ok())
            .is_some_and(|host| self.is_ours(&host))
        {
            return Err((
                StatusCode::FORBIDDEN,
                "this is not one of the dashboard's names: use its address, or add the name with --http-host",
            ));
        }
        match self.token.filter(|_| private) {
            Some(token) if text(header::AUTHORIZATION).and_then(offered) != Some(token) => Err((
                StatusCode::UNAUTHORIZED,
                "this needs the dashboard's token: give it as a bearer token, or as the password of any user",
            )),
            _ => Ok(()),
        }
    }

    fn is_ours(&self, host: &Authority) -> bool {
        let name = host.host().trim_matches(['[', ']']).trim_end_matches('.');
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        names.any(|ours| ours.eq_ignore_ascii_case(name))
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || !self.loopback)
    }
}

fn offered(header: &str) -> Option<Secret> {
    match header.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => token.parse().ok(),
        (scheme, both) if scheme.eq_ignore_ascii_case("basic") => {
            String::from_utf8(BASE64_STANDARD.decode(both).ok()?)
                .ok()?
                .split_once(':')?
                .1
                .parse()
                .ok()
        }
        _ => None,
    }
}
