//! Commands about the connection: the handshake, passwords and names.

use leafd_core::{Code, Refusal};

use super::info::REDIS_VERSION;
use super::{Args, ClientState, Outcome, Reply, now};
use crate::gateway::Role;
use crate::resp::args::unexpected;
use crate::resp::clients::{Client, Labels};

pub fn ok(_: &mut ClientState, _: Args) -> Outcome {
    now(Reply::OK)
}

pub fn ping(state: &mut ClientState, mut args: Args) -> Outcome {
    let message = args.optional();
    now(match message {
        _ if state.subscriptions.any() && !state.resp3 => {
            Reply::Array(vec![Reply::text("pong"), Reply::Bulk(message.unwrap_or_default().into())])
        }
        Some(message) => Reply::Bulk(message.into()),
        None => Reply::Simple("PONG"),
    })
}

pub fn echo(_: &mut ClientState, mut args: Args) -> Outcome {
    now(Reply::Bulk(args.bytes()?.into()))
}

pub fn quit(state: &mut ClientState, _: Args) -> Outcome {
    state.closed = true;
    now(Reply::OK)
}

pub fn reset(state: &mut ClientState, _: Args) -> Outcome {
    (state.role, state.resp3, state.as_sentinel) = (state.resp.gateway.passwords.anonymous(), false, false);
    (state.transaction, state.subscriptions) = Default::default();
    state.client.labels.lock().name.clear();
    now(Reply::Simple("RESET"))
}

pub fn select(_: &mut ClientState, mut args: Args) -> Outcome {
    match args.integer()? {
        0..16 => now(Reply::OK),
        _ => Err(Code::Err.because("DB index is out of range")),
    }
}

/// The password alone decides the role, so a client may keep whatever user name it has.
fn log_in(state: &mut ClientState, user: &[u8], password: &[u8]) -> Result<(), Refusal> {
    let passwords = &state.resp.gateway.passwords;
    let wrong = || Code::WrongPass.because("invalid username-password pair or user is disabled.");
    // redis-rs asks a sentinel for its ROLE, and can mark that connection only by logging in.
    let as_sentinel = user == b"sentinel";
    let open = !passwords.any() || as_sentinel && passwords.anonymous() > Role::Nobody;
    state.role = passwords.role(password).or(open.then(|| passwords.anonymous())).ok_or_else(wrong)?;
    state.as_sentinel = as_sentinel;
    Ok(())
}

pub fn auth(state: &mut ClientState, args: Args) -> Outcome {
    match *args.0 {
        [user, password] => log_in(state, user, password)?,
        [password] if state.resp.gateway.passwords.any() => log_in(state, b"default", password)?,
        _ => {
            return Err(Code::Err.because(
                "AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
    }
    now(Reply::OK)
}

pub fn hello(state: &mut ClientState, mut args: Args) -> Outcome {
    let resp3 = match args.optional() {
        None => state.resp3,
        Some(b"2") => false,
        Some(b"3") => true,
        Some(_) => return Err(Code::NoProto.because("unsupported protocol version")),
    };
    let mut name = None;
    while let Some(keyword) = args.keyword() {
        match keyword.as_str() {
            "AUTH" => log_in(state, args.bytes()?, args.bytes()?)?,
            "SETNAME" => name = Some(word(&mut args)?),
            // Not quoted, since it may be a password in the wrong place.
            _ => return Err(Code::Err.because("Syntax error in HELLO option: use AUTH user password, or SETNAME name")),
        }
    }
    if state.role == Role::Nobody {
        return Err(Code::NoAuth.because(
            "HELLO must be called with the client already authenticated, otherwise use HELLO <proto> AUTH <user> <pass>",
        ));
    }
    state.resp3 = resp3;
    if let Some(name) = name {
        state.client.labels.lock().name = name;
    }
    now(Reply::map([
        ("server", Reply::text("redis")),
        ("version", Reply::text(REDIS_VERSION)),
        ("proto", Reply::Integer(if resp3 { 3 } else { 2 })),
        ("id", Reply::Number(state.client.id)),
        ("mode", Reply::text("standalone")),
        ("role", Reply::text("master")),
        ("modules", Reply::Array(Vec::new())),
    ]))
}

/// A name that can stand in a line of CLIENT LIST.
fn word(args: &mut Args) -> Result<String, Refusal> {
    Some(args.label()?)
        .filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic()))
        .ok_or_else(|| Code::Err.because("Client names cannot contain spaces, newlines or special characters."))
}

pub fn client_id(state: &mut ClientState, _: Args) -> Outcome {
    now(Reply::Number(state.client.id))
}

pub fn set_name(state: &mut ClientState, mut args: Args) -> Outcome {
    state.client.labels.lock().name = word(&mut args)?;
    now(Reply::OK)
}

pub fn get_name(state: &mut ClientState, _: Args) -> Outcome {
    now(Reply::or_nil(Some(&state.client.labels.lock().name).filter(|name| !name.is_empty()), Reply::text))
}

pub fn set_info(state: &mut ClientState, mut args: Args) -> Outcome {
    let (keyword, value) = (args.keyword().unwrap_or_default(), word(&mut args)?);
    match keyword.as_str() {
        "LIB-NAME" => state.client.labels.lock().library = value,
        "LIB-VER" => state.client.labels.lock().version = value,
        _ => return Err(unexpected(&keyword)),
    }
    now(Reply::OK)
}

fn describe(state: &ClientState, client: &Client) -> String {
    let Labels { name, library, version } = &*client.labels.lock();
    format!(
        "id={} addr={} laddr={} name={name} age={} db=0 qbuf={} user=default lib-name={library} lib-ver={version}\n",
        client.id,
        client.ends.remote,
        client.ends.local,
        state.node().env.host.monotonic().saturating_sub(client.connected).as_secs(),
        client.backlog()
    )
}

pub fn client_info(state: &mut ClientState, _: Args) -> Outcome {
    now(Reply::text(describe(state, &state.client)))
}

pub fn client_list(state: &mut ClientState, _: Args) -> Outcome {
    now(Reply::text(state.resp.clients.list().iter().map(|client| describe(state, client)).collect::<String>()))
}
