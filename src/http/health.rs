//! What a balancer asks.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use leafd_core::segment::TagName;

use super::{access, parameter};
use crate::gateway::{Gateway, Role};

/// Anyone gets the verdict. The cause can name peers and the store, so it is for those who may see the dashboard.
pub async fn ready(State(gateway): State<Arc<Gateway>>, uri: Uri, headers: HeaderMap) -> (StatusCode, String) {
    let node = &gateway.node;
    let check = async {
        node.readiness()?;
        let Some(tag) = parameter(&uri, "tag") else { return Ok(()) };
        let servable = async { node.segments.check(&TagName::parse(tag.as_bytes())?).await };
        servable.await.map_err(|refusal| refusal.to_string())
    };
    match check.await {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(cause) if access::require(&gateway, &headers, Role::Admin).is_ok() => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {cause}\n"))
        }
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n".into()),
    }
}
