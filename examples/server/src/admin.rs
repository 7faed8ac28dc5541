//! The profiler's page and `/metrics` on the service's own port, behind the service's own authentication.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::map_request_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::any_service;
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tracing_gpu::Profiler;

pub const USER: &str = "admin";

/// Adds `/profile`. A layer that `router` has already does not see those requests, so they make no spans.
pub fn add_profile(router: Router, profiler: &Profiler, password: &str) -> Router {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{password}")));
    let profile = any_service(profiler.http_service());
    router.nest_service("/profile", profile.layer(map_request_with_state(expected, admin_only)))
}

/// It stands for whatever your service has, such as a session or a client certificate.
async fn admin_only(State(expected): State<String>, request: Request) -> Result<Request, Response> {
    let given = request.headers().get(header::AUTHORIZATION);
    if given.is_some_and(|given| given.as_bytes().ct_eq(expected.as_bytes()).into()) {
        return Ok(request);
    }
    let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="profile""#)];
    Err((StatusCode::UNAUTHORIZED, challenge).into_response())
}
