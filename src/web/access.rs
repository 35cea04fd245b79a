//! Who may see the pages.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::{Digest, Invalid, invalid};
use crate::store::digest;

/// The dashboard's token. Only its hash is kept, so that the time a comparison takes reveals nothing.
#[derive(Clone, Copy, PartialEq)]
pub struct Secret(Digest);

impl FromStr for Secret {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !(16..=1024).contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid!(
                "a token has 16 to 1024 ASCII characters and no spaces: make one with `openssl rand -hex 16`"
            ));
        }
        Ok(Self(digest(text.as_bytes())))
    }
}

pub struct Access {
    pub token: Option<Secret>,
    /// The names by which the dashboard may be reached, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    /// Whether the dashboard listens only on loopback, so that no other address can be its own.
    pub loopback: bool,
}

impl Access {
    /// The error is the status and the text with which to refuse the request.
    pub fn check(
        &self,
        headers: &HeaderMap,
        needs_token: bool,
    ) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        // Checking the host stops DNS rebinding, in which another site points its own name at this port.
        let host = text(header::HOST).and_then(|host| host.parse().ok());
        if !host.is_some_and(|host| self.is_ours(&host)) {
            return Err((
                StatusCode::FORBIDDEN,
                "this is not one of the dashboard's names: use its address, or add the name with --http-host",
            ));
        }
        if needs_token
            && let Some(token) = self.token
            && text(header::AUTHORIZATION).and_then(offered) != Some(token)
        {
            return Err((
                StatusCode::UNAUTHORIZED,
                "this needs the dashboard's token: give it as a bearer token, or as the password of any user",
            ));
        }
        Ok(())
    }

    fn is_ours(&self, host: &Authority) -> bool {
        let name = host.host().trim_matches(['[', ']']).trim_end_matches('.');
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        names.any(|ours| ours.eq_ignore_ascii_case(name))
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || !self.loopback)
    }
}

/// The token in an `Authorization` header, as a bearer token or as any user's password.
fn offered(header: &str) -> Option<Secret> {
    let (scheme, credentials) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        credentials.parse().ok()
    } else if scheme.eq_ignore_ascii_case("basic") {
        let decoded = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
        let (_user, password) = decoded.split_once(':')?;
        password.parse().ok()
    } else {
        None
    }
}
