//! The read-only dashboard, `/metrics` and `/healthz`.

mod access;
mod frame;
mod history;
mod job;
mod job_table;
mod metrics;
mod nodes;
mod overview;
mod period;
mod query;
mod search;
mod standby;
mod timeline;
mod usage;
mod usage_chart;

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
use maud::html;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::controller::Forecaster;
use crate::controller::dashboard::Dashboard;
use crate::rpc::{CallError, CallErrorKind};
pub use access::Access;
use frame::{Frame, Tab};
use query::Query;
pub use standby::serve_standby;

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

/// Where the pages are served, and to whom.
#[derive(Clone)]
pub struct Port {
    pub listener: Arc<TcpListener>,
    pub access: Arc<Access>,
}

pub async fn serve(port: Port, forecaster: Forecaster) -> Infallible {
    let dashboard = Dashboard::new(forecaster);
    tokio::spawn(dashboard.clone().follow_history());
    serve_routes(port, routes(dashboard)).await
}

async fn serve_routes(Port { listener, access }: Port, routes: Router) -> Infallible {
    // A layer wraps all that comes before it, so refusals get the common headers too.
    let router = routes
        .layer(middleware::from_fn_with_state(access, check_request))
        .layer(middleware::map_response(add_common_headers));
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

fn routes(dashboard: Dashboard) -> Router {
    Router::new()
        .route("/", get(front_page))
        .route("/job", get(job_page))
        .route("/history", get(history_page))
        .route("/usage", get(usage_page))
        .route("/usage.csv", get(usage_csv))
        .route("/live.js", get(script))
        .route("/metrics", get(metrics_page))
        .route("/healthz", get(health))
        .fallback(not_found)
        .with_state(dashboard)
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

async fn front_page(State(dashboard): State<Dashboard>, uri: Uri) -> Response {
    let query = Query::of(&uri);
    page_or_error(match query.get("find") {
        "" => overview::page(&dashboard, &query).await,
        text => search::page(&dashboard, text, &query).await,
    })
}

async fn job_page(State(dashboard): State<Dashboard>, uri: Uri) -> Response {
    page_or_error(job::page(&dashboard, &Query::of(&uri)).await)
}

async fn history_page(State(dashboard): State<Dashboard>, uri: Uri) -> Response {
    page_or_error(history::page(&dashboard, &Query::of(&uri)).await)
}

async fn usage_page(State(dashboard): State<Dashboard>, uri: Uri) -> Response {
    page_or_error(usage::page(&dashboard, &Query::of(&uri)).await)
}

async fn usage_csv(State(dashboard): State<Dashboard>, uri: Uri) -> Response {
    match usage::csv(&dashboard, &Query::of(&uri)).await {
        Ok(usage::Download { file_name, csv }) => {
            let headers = [
                (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
                (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{file_name}\"")),
            ];
            (headers, csv).into_response()
        }
        Err(error) => page_or_error(Err(error)),
    }
}

async fn script() -> Response {
    ([(header::CONTENT_TYPE, "text/javascript")], include_str!("live.js")).into_response()
}

async fn metrics_page(State(dashboard): State<Dashboard>) -> Response {
    let (totals, consumption) =
        tokio::join!(in_time(dashboard.totals()), in_time(dashboard.consumption()));
    let text = metrics::encode(dashboard.health(), totals, consumption, dashboard.controllers());
    ([(header::CONTENT_TYPE, metrics::KIND)], text).into_response()
}

async fn health(State(dashboard): State<Dashboard>) -> Response {
    if in_time(dashboard.totals()).await.is_some() {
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
        CallErrorKind::NotFound => StatusCode::NOT_FOUND,
        CallErrorKind::InvalidArgument => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let page = Frame::new(Tab::None, "ttcc").around(html! { section { p { (error.message) } } });
    (status, Html(page)).into_response()
}
