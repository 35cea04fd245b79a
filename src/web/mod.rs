//! The read-only dashboard, `/metrics` and `/healthz`.

mod access;
mod job;
mod metrics;
mod overview;
mod timeline;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use maud::{Markup, html};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::controller::Forecaster;
use crate::report::html::document;
pub use access::Access;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// A connection serves one request, within this time.
const MAX_TIME: Duration = Duration::from_secs(60);
/// For a request to arrive, and for the controller to show that it is alive.
const PATIENCE: Duration = Duration::from_secs(5);

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; \
    img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type Reply = (StatusCode, &'static str, String);

pub async fn serve(listener: TcpListener, access: Access, forecaster: Forecaster) -> Infallible {
    let (room, shared) =
        (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::new((access, forecaster)));
    loop {
        let (place, shared) = (room.clone().acquire_owned().await, shared.clone());
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        tokio::spawn(async move {
            let (access, forecaster) = &*shared;
            let service = hyper::service::service_fn(|request| async move {
                Ok::<_, Infallible>(respond(answer(request, access, forecaster).await))
            });
            let mut server = hyper::server::conn::http1::Builder::new();
            server
                .timer(TokioTimer::new())
                .header_read_timeout(PATIENCE)
                .max_buf_size(MAX_HEAD_BYTES)
                .keep_alive(false);
            _ = timeout(MAX_TIME, server.serve_connection(TokioIo::new(stream), service)).await;
            drop(place);
        });
    }
}

fn respond((status, kind, body): Reply) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let challenge = (status == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"ttcc\""));
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    response.headers_mut().extend(
        headers
            .into_iter()
            .chain(challenge)
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

async fn answer(request: Request<Incoming>, access: &Access, forecaster: &Forecaster) -> Reply {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    let failed = |status, why: &str| (status, TEXT, format!("{why}\n"));
    if let Err((status, why)) = access.check(request.headers(), path != "/healthz") {
        return failed(status, why);
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        return failed(
            StatusCode::METHOD_NOT_ALLOWED,
            "the dashboard is read-only: use ttctl to change anything",
        );
    }
    let totals = async || timeout(PATIENCE, forecaster.totals()).await.ok()?.ok();
    let page = match path {
        "/" => overview::page(forecaster, query).await,
        "/job" => job::page(forecaster, query).await,
        "/live.js" => return (StatusCode::OK, "text/javascript", include_str!("live.js").into()),
        "/metrics" => {
            return (
                StatusCode::OK,
                metrics::KIND,
                metrics::encode(forecaster.health(), totals().await),
            );
        }
        "/healthz" if totals().await.is_some() => return (StatusCode::OK, TEXT, "ok\n".into()),
        "/healthz" => {
            return failed(
                StatusCode::SERVICE_UNAVAILABLE,
                "the scheduler does not answer: see its log",
            );
        }
        _ => return failed(StatusCode::NOT_FOUND, "there is no such page: start from /"),
    };
    match page {
        Ok(page) => (StatusCode::OK, HTML, page),
        Err(refusal) => {
            let is_theirs =
                matches!(refusal.code(), tonic::Code::NotFound | tonic::Code::InvalidArgument);
            let status =
                if is_theirs { StatusCode::NOT_FOUND } else { StatusCode::SERVICE_UNAVAILABLE };
            (status, HTML, frame("ttcc", "", html! { section { p { (refusal.message()) } } }))
        }
    }
}

fn parameter(query: &str, name: &str) -> Option<String> {
    form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).map(|pair| pair.1.into())
}

/// Links are relative, so that a proxy can put the pages under any path.
fn frame(title: &str, search: &str, content: Markup) -> String {
    let body = html! {
        header {
            h1 { a href="./" { "ttcc" } }
            span #stale hidden role="alert" { "The controller does not answer. This is how things last stood." }
            form action="./" { input type="search" name="find" value=(search) placeholder="User or job name" aria-label="User or job name"; }
        }
        main { (content) }
        script src="live.js" {}
    };
    document(title, body)
}

fn job_link(id: impl std::fmt::Display) -> String {
    format!("job?id={id}")
}
