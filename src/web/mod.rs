//! The read-only dashboard, `/metrics` and `/healthz`.

mod access;
mod job;
mod metrics;
mod overview;
mod timeline;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use maud::{Markup, html};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::controller::Forecaster;
use crate::report::html::document;
use crate::rpc::{CallError, CallErrorKind};
pub use access::Access;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// A connection serves one request, within this time.
const MAX_TIME: Duration = Duration::from_secs(60);
/// How long a request's head may take to arrive.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `/healthz` and `/metrics` wait for the controller.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(5);

const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; \
    img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub async fn serve(listener: TcpListener, access: Access, forecaster: Forecaster) -> Infallible {
    let router = router(access, forecaster);
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let router = router.clone();
        tokio::spawn(async move {
            serve_connection(stream, router).await;
            drop(permit);
        });
    }
}

/// Answers one request. This uses hyper directly because `axum::serve` has none of these limits.
async fn serve_connection(stream: TcpStream, router: Router) {
    let mut server = hyper::server::conn::http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false);
    let connection =
        server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    _ = timeout(MAX_TIME, connection).await;
}

fn router(access: Access, forecaster: Forecaster) -> Router {
    Router::new()
        .route("/", get(overview_page))
        .route("/job", get(job_page))
        .route("/live.js", get(script))
        .route("/metrics", get(metrics_page))
        .route("/healthz", get(health))
        .fallback(not_found)
        // A layer wraps all that is above it, so refusals get the common headers too.
        .layer(middleware::from_fn_with_state(Arc::new(access), check_request))
        .layer(middleware::map_response(add_common_headers))
        .with_state(forecaster)
}

/// Applies the access rules and then refuses writes, whether or not the path exists.
async fn check_request(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let needs_token = request.uri().path() != "/healthz";
    if let Err((status, why)) = access.check(request.headers(), needs_token) {
        return plain_text(status, why);
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return plain_text(
            StatusCode::METHOD_NOT_ALLOWED,
            "the dashboard is read-only: use ttctl to change anything",
        );
    }
    next.run(request).await
}

async fn add_common_headers(mut response: Response) -> Response {
    let unauthorized = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
    if unauthorized {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"ttcc\""));
    }
    response
}

async fn overview_page(State(forecaster): State<Forecaster>, uri: Uri) -> Response {
    page_or_error(overview::page(&forecaster, uri.query().unwrap_or_default()).await)
}

async fn job_page(State(forecaster): State<Forecaster>, uri: Uri) -> Response {
    page_or_error(job::page(&forecaster, uri.query().unwrap_or_default()).await)
}

async fn script() -> Response {
    ([(header::CONTENT_TYPE, "text/javascript")], include_str!("live.js")).into_response()
}

async fn metrics_page(State(forecaster): State<Forecaster>) -> Response {
    let (totals, consumption) =
        tokio::join!(in_time(forecaster.totals()), in_time(forecaster.consumption()));
    let text = metrics::encode(forecaster.health(), totals, consumption);
    ([(header::CONTENT_TYPE, metrics::KIND)], text).into_response()
}

async fn health(State(forecaster): State<Forecaster>) -> Response {
    if in_time(forecaster.totals()).await.is_some() {
        plain_text(StatusCode::OK, "ok")
    } else {
        plain_text(StatusCode::SERVICE_UNAVAILABLE, "the scheduler does not answer: see its log")
    }
}

async fn not_found() -> Response {
    plain_text(StatusCode::NOT_FOUND, "there is no such page: start from /")
}

/// The controller's answer, or `None` if it does not come in time.
async fn in_time<T>(answer: impl Future<Output = Result<T, CallError>>) -> Option<T> {
    timeout(CONTROLLER_TIMEOUT, answer).await.ok()?.ok()
}

fn plain_text(status: StatusCode, line: &str) -> Response {
    (status, format!("{line}\n")).into_response()
}

fn page_or_error(page: Result<String, CallError>) -> Response {
    let error = match page {
        Ok(page) => return Html(page).into_response(),
        Err(error) => error,
    };
    let status = match error.kind {
        CallErrorKind::NotFound | CallErrorKind::InvalidArgument => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let page = frame("ttcc", "", html! { section { p { (error.message) } } });
    (status, Html(page)).into_response()
}

/// The first value that the query string gives for `name`.
fn parameter(query: &str, name: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?;
    Some(value.into())
}

/// Wraps `content` in a whole page. Links are relative, so that a proxy can put the pages under any path.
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
