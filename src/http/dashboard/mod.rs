//! The dashboard: the files of its page, and the JSON that the page asks for.
//!
//! Each section has a route of its own, so that a store or a registry that hangs can't hold back the alarms.

mod nodes;
mod rows;
mod search;
mod status;
mod tags;

use std::sync::Arc;

use axum::http::header;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use leafd_core::Code;

use crate::gateway::Gateway;

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: &str = include_str!("page/index.html");

macro_rules! asset {
    ($name:literal, $kind:expr) => {
        (concat!("/dashboard/", $name), $kind, include_str!(concat!("page/", $name)))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, PAGE),
    // Where Leaf has its two pages.
    ("/cache", HTML, PAGE),
    ("/db", HTML, PAGE),
    asset!("icon.svg", "image/svg+xml"),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("dom.js", SCRIPT),
    asset!("feed.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("summary.js", SCRIPT),
    asset!("tables.js", SCRIPT),
];

pub fn routes() -> Router<Arc<Gateway>> {
    let data = Router::new()
        .route("/dashboard/status.json", get(status::get))
        .route("/dashboard/tags.json", get(tags::get).layer(Extension(Arc::new(tags::Survey::default()))))
        .route("/dashboard/rows.json", get(rows::get).layer(Extension(Arc::new(rows::Names::default()))))
        .route("/dashboard/nodes.json", get(nodes::get))
        .layer(map_response(async |response| uncounted(response)));
    FILES.iter().fold(data, |router, &(path, kind, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}

/// A dashboard that is open during an outage must not pass, in the metrics, for callers who are being refused.
fn uncounted(mut response: Response) -> Response {
    response.extensions_mut().remove::<Code>();
    response
}
