//! Who may ask for what: passwords, and the rules that keep other sites' pages out.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leafd_core::{Code, Refusal};

use super::failure::Failure;
use crate::gateway::{Gateway, Role};

static SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub async fn users(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Result<Response, Failure> {
    require(&gateway, request.headers(), Role::User)?;
    Ok(next.run(request).await)
}

pub async fn admins(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Result<Response, Failure> {
    require(&gateway, request.headers(), Role::Admin)?;
    Ok(next.run(request).await)
}

pub fn require(gateway: &Gateway, headers: &HeaderMap, needed: Role) -> Result<(), Failure> {
    let passwords = &gateway.passwords;
    if needed == Role::Admin && !passwords.any() && !gateway.no_auth {
        return Ok(check_host(headers)?);
    }
    if passwords.anonymous() >= needed {
        return Ok(());
    }
    let missing = || Code::NoAuth.because("this needs a password, as Basic (with any user name) or Bearer");
    match passwords.role(&password(headers).ok_or_else(missing)?) {
        Some(role) if role >= needed => Ok(()),
        Some(_) => {
            // After anything but a 401, a browser would keep sending the password it has and never ask again.
            let browser = headers.get(header::ACCEPT).is_some_and(|types| types.as_bytes().starts_with(b"text/html"));
            let status = if browser { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN };
            Err(Failure::new(status, Code::NoPerm.because("this needs the admin password")))
        }
        None => Err(Code::WrongPass.because("the password is wrong").into()),
    }
}

fn password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.trim_ascii_start().into());
    }
    let pair = BASE64_STANDARD.decode(credentials.trim_ascii_start()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| pair[colon + 1..].into())
}

/// Any site can point a name of its own at 127.0.0.1, and then read what is served under that name.
fn check_host(headers: &HeaderMap) -> Result<(), Refusal> {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = authority.as_ref().map_or("", Authority::host);
    if host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
        return Ok(());
    }
    Err(Code::NoPerm.because("with no password set, the Host must be localhost or an IP address: set a password"))
}

/// Another site's page can't read the reply, but it could use up a tag with the browser's place or password.
pub fn check_site(headers: &HeaderMap) -> Result<(), Refusal> {
    match headers.get(&SEC_FETCH_SITE) {
        Some(site) if site == "cross-site" => Err(Code::NoPerm.because("a page of another site may not take IDs")),
        _ => Ok(()),
    }
}
