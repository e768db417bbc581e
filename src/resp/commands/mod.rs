//! The commands. [`table`] lists each once; the other files hold their handlers.

mod connection;
mod counters;
mod help;
pub mod ids;
mod info;
mod sentinel;
mod table;
mod tags;
mod workers;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use self::counters::read_counter;
pub use self::sentinel::{Subscriptions, split_address};
use self::table::COMMANDS;
use super::args::{Args, quote};
use super::reply::Reply;
use super::session::Session;
use crate::gateway::Role;
use crate::ids::refusal::{Code, Refusal};
use crate::service::{Arrival, Service};

pub enum Answer {
    Now(Reply),
    Later(BoxFuture<'static, Result<Reply, Refusal>>),
    /// The replies to the next so many commands, as one array.
    Replies(usize),
}

pub type Found<'w, 'a> = (&'static Command, Args<'w, 'a>);
pub type Outcome = Result<Answer, Refusal>;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Says which IDs it asks for, so that runs of it can be answered at once. `None` asks only to read the counter.
    Ids(for<'a> fn(Args<'_, 'a>) -> ids::Asked<'a>),
    Plain(fn(&mut Session, Args) -> Outcome),
    /// Runs at once, even inside a MULTI.
    Control(fn(&mut Session, Args) -> Outcome),
    Subscription(fn(&mut Session, Args) -> Outcome),
    /// Its subcommands. One named "" is for when none is given.
    Family(&'static [Command]),
    /// A Redis command that would be unsafe or meaningless here: why, and what to use.
    Refused(&'static str),
}

pub struct Command {
    pub name: &'static str,
    /// The arguments, with the optional ones in brackets. The arity follows from it.
    syntax: &'static str,
    summary: &'static str,
    pub role: Role,
    pub handler: Handler,
    least: usize,
    most: usize,
}

impl Command {
    const fn new(
        name: &'static str,
        syntax: &'static str,
        role: Role,
        handler: Handler,
        summary: &'static str,
    ) -> Self {
        let (bytes, mut at, mut optional) = (syntax.as_bytes(), 0, false);
        let (mut least, mut most) = (0, 0usize);
        while at < bytes.len() {
            optional |= bytes[at] == b'[';
            if at == 0 || bytes[at - 1] == b' ' {
                least += !optional as usize;
                most = if bytes[at] == b'.' { usize::MAX } else { most.saturating_add(1) };
            }
            optional &= bytes[at] != b']';
            at += 1;
        }
        Self { name, syntax, summary, role, handler, least, most }
    }
}

#[inline]
fn named(commands: &'static [Command], name: &[u8]) -> Option<&'static Command> {
    commands.iter().find(|command| command.name.as_bytes().eq_ignore_ascii_case(name))
}

/// The command that `words` name, and its arguments, of which there are the right number.
#[inline(always)]
pub fn find<'w, 'a>(words: &'w [&'a [u8]]) -> Result<Found<'w, 'a>, Refusal> {
    let mut args = Args(words);
    let name = args.optional().unwrap_or_default();
    let family =
        named(COMMANDS, name).ok_or_else(|| Code::Err.because(format!("unknown command '{}'", quote(name))))?;
    let command = match family.handler {
        Handler::Family(members) => {
            let name = args.optional().unwrap_or_default();
            named(members, name).ok_or_else(|| help::unknown_member(family, name))?
        }
        Handler::Refused(why) => return Err(help::refused(family, why)),
        _ => family,
    };
    if !(command.least..=command.most).contains(&args.left()) {
        return Err(help::wrong_arity(family, command));
    }
    Ok((command, args))
}

fn now(reply: Reply) -> Outcome {
    Ok(Answer::Now(reply))
}

fn later<F>(session: &Session, work: impl FnOnce(Arc<Service>, Arrival) -> F) -> Outcome
where
    F: Future<Output = Result<Reply, Refusal>> + Send + 'static,
{
    Ok(Answer::Later(Box::pin(work(session.service().clone(), session.arrival))))
}
