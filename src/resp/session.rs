//! One client's state, and the loop that turns its requests into replies, in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, BytesMut};
use futures_util::future::BoxFuture;

use super::batch::{self, Ids};
use super::buffers::trim;
use super::clients::{Client, Signal};
use super::commands::{self, Answer, Found, Handler, Subscriptions};
use super::reply::{Reply, write_header};
use super::{Resp, request};
use crate::gateway::{Ends, Limits, Role};
use crate::ids::refusal::{Code, Refusal};
use crate::service::{Arrival, Service};

/// With so many bytes of replies unsent, no more commands are run.
pub(super) const FULL: usize = 64 * 1024;
/// Once so many commands have run, other connections get a turn.
pub(super) const TURN: usize = 1024;

/// Why [`Session::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Every whole command has been answered.
    Drained,
    /// Send the replies, let others run, and call again.
    Full,
    /// A command waits for the service, and the task will be woken.
    Waiting,
    Closed,
}

/// A command that has begun and is not yet answered in full.
pub(super) enum Work {
    Reply(BoxFuture<'static, Result<Reply, Refusal>>),
    /// The commands stay in the input meanwhile: how many of the run get an ID is not yet known.
    Ids {
        ids: BoxFuture<'static, Result<Ids, Refusal>>,
        run: Run,
    },
    Bulk(Box<Ids>),
}

/// Commands that follow one another and are the same byte for byte.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub length: usize,
    pub count: usize,
}

impl Run {
    pub fn one(length: usize) -> Self {
        Self { length, count: 1 }
    }

    /// The run that begins `input` with a command of this length. It is no longer than a turn.
    #[inline]
    pub fn at(input: &[u8], length: usize) -> Self {
        let (first, rest) = input.split_at(length);
        if !rest.starts_with(first) {
            return Self::one(length);
        }
        let repeats = (rest.len() / length).min(TURN - 1);
        // Most often the whole pipeline is one run, which one comparison shows.
        if rest[..repeats * length] == input[..repeats * length] {
            return Self { length, count: 1 + repeats };
        }
        Self { length, count: 1 + rest.chunks_exact(length).take_while(|next| *next == first).count() }
    }

    pub fn bytes(self) -> usize {
        self.length * self.count
    }
}

/// What has been answered, from the start of the input.
#[derive(Clone, Copy)]
pub(super) struct Done {
    pub bytes: usize,
    pub commands: usize,
}

impl Done {
    pub const NOTHING: Self = Self { bytes: 0, commands: 0 };

    pub fn and(self, more: impl Into<Self>) -> Self {
        let more = more.into();
        Self { bytes: self.bytes + more.bytes, commands: self.commands + more.commands }
    }
}

impl From<Run> for Done {
    fn from(run: Run) -> Self {
        Self { bytes: run.bytes(), commands: run.count }
    }
}

#[derive(Default)]
pub(super) struct Transaction {
    pub open: bool,
    pub failed: bool,
    pub count: usize,
    /// The commands as they came. After EXEC they run from here, so a large reply needs no more memory than usual.
    pub commands: BytesMut,
}

pub struct Session {
    pub(super) resp: Arc<Resp>,
    pub(super) client: Arc<Client>,
    pub(super) role: Role,
    pub(super) resp3: bool,
    /// It logged in as the user `sentinel`, so ROLE says sentinel.
    pub(super) as_sentinel: bool,
    pub(super) arrival: Arrival,
    /// Bytes of input whose tags the service already expects.
    pub(super) foreseen: usize,
    pub(super) work: Option<Work>,
    pub(super) transaction: Transaction,
    pub(super) subscriptions: Subscriptions,
    pub(super) closed: bool,
}

impl Session {
    pub fn new(resp: Arc<Resp>, ends: Ends) -> Self {
        let service = &resp.gateway.service;
        Self {
            client: resp.clients.add(ends, service.host.monotonic()),
            role: resp.gateway.passwords.anonymous(),
            resp3: false,
            as_sentinel: false,
            arrival: service.arrival(),
            foreseen: 0,
            work: None,
            transaction: Transaction::default(),
            subscriptions: Subscriptions::default(),
            closed: false,
            resp,
        }
    }

    pub(super) fn service(&self) -> &Arc<Service> {
        &self.resp.gateway.service
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.resp.gateway.limits
    }

    /// To be called whenever input has been added.
    pub fn note_arrival(&mut self) {
        (self.arrival, self.foreseen) = (self.service().arrival(), 0);
    }

    pub(super) fn held(&self) -> usize {
        self.transaction.commands.len()
    }

    pub(super) fn close(&mut self, refusal: Refusal, out: &mut BytesMut) {
        self.refuse(refusal, 1, out);
        (self.closed, self.work, self.transaction) = (true, None, Transaction::default());
    }

    /// Answers commands from the start of `input`, and removes them.
    pub fn run(&mut self, cx: &mut Context, input: &mut BytesMut, out: &mut BytesMut) -> Pause {
        let (limits, mut done) = (self.limits().clone(), 0);
        let pause = loop {
            if self.closed {
                input.clear();
                break Pause::Closed;
            }
            if out.len() >= FULL || done >= TURN {
                break Pause::Full;
            }
            let outcome = if self.transaction.open || self.transaction.commands.is_empty() {
                self.step(cx, &limits, input, out, false)
            } else {
                let mut queued = std::mem::take(&mut self.transaction.commands);
                let outcome = self.step(cx, &limits, &mut queued, out, true);
                if !queued.is_empty() || !queued.try_reclaim(2048) {
                    trim(&mut queued);
                    self.transaction.commands = queued;
                }
                outcome
            };
            match outcome {
                Ok(count) => done += count,
                Err(pause) => break pause,
            }
        };
        if done > 0 {
            self.resp.clients.commands.fetch_add(done as u64, Relaxed);
        }
        pause
    }

    /// Returns how many commands it is done with.
    #[inline]
    fn step(
        &mut self,
        cx: &mut Context,
        limits: &Limits,
        input: &mut BytesMut,
        out: &mut BytesMut,
        in_exec: bool,
    ) -> Result<usize, Pause> {
        let done = if let Some(work) = self.work.take() {
            self.resume(work, cx, input, out)?
        } else {
            if !in_exec && self.client.take(Signal::Events) {
                self.subscriptions.deliver(&self.client).write(out, self.resp3);
            }
            match request::parse(input, limits, |words, length| self.execute(words, input, length, out)) {
                Ok(done) => done.ok_or(Pause::Drained)?,
                Err(broken) => {
                    self.close(Code::Err.because(format!("Protocol error: {broken}")), out);
                    return Ok(0);
                }
            }
        };
        input.advance(done.bytes);
        self.foreseen = self.foreseen.saturating_sub(done.bytes);
        Ok(done.commands)
    }

    fn resume(&mut self, mut work: Work, cx: &mut Context, input: &[u8], out: &mut BytesMut) -> Result<Done, Pause> {
        let pause = match &mut work {
            Work::Reply(reply) => match reply.as_mut().poll(cx) {
                Poll::Ready(reply) => {
                    self.answer(reply, out);
                    return Ok(Done::NOTHING);
                }
                Poll::Pending => Pause::Waiting,
            },
            Work::Ids { ids, run } => match ids.as_mut().poll(cx) {
                Poll::Ready(ids) => return Ok(batch::deliver(self, ids, *run, out)),
                Poll::Pending => {
                    batch::foresee(self, input, run.bytes());
                    Pause::Waiting
                }
            },
            Work::Bulk(bulk) => match bulk.write_some(out) {
                true => return Ok(Done::NOTHING),
                false => Pause::Full,
            },
        };
        self.work = Some(work);
        Err(pause)
    }

    #[inline]
    fn execute(&mut self, words: &[&[u8]], input: &[u8], length: usize, out: &mut BytesMut) -> Done {
        let this = Done { bytes: length, commands: 1 };
        if words.is_empty() {
            return this;
        }
        let (command, args) = match commands::find(words).and_then(|found| self.permit(found)) {
            Ok(found) => found,
            Err(refusal) => {
                self.transaction.failed |= self.transaction.open;
                self.refuse(refusal, 1, out);
                return this;
            }
        };
        if self.transaction.open && !matches!(command.handler, Handler::Control(_)) {
            let run = Run::at(input, length);
            self.transaction.commands.put_slice(&input[..run.bytes()]);
            self.transaction.count += run.count;
            (0..run.count).for_each(|_| out.extend_from_slice(b"+QUEUED\r\n"));
            return run.into();
        }
        let answer = match command.handler {
            Handler::Ids(ask) => match ask(args) {
                Ok(Some(ask)) => return batch::answer(self, ask, input, length, out),
                Ok(None) => commands::read_counter(self, args),
                Err(refusal) => Err(refusal),
            },
            Handler::Plain(handler) | Handler::Control(handler) | Handler::Subscription(handler) => handler(self, args),
            Handler::Family(_) | Handler::Refused(_) => unreachable!("`find` goes into the one and refuses the other"),
        };
        match answer {
            Ok(Answer::Now(reply)) => reply.write(out, self.resp3),
            Ok(Answer::Later(reply)) => self.work = Some(Work::Reply(reply)),
            Ok(Answer::Replies(count)) => write_header(out, b'*', count as i64),
            Err(refusal) => self.refuse(refusal, 1, out),
        }
        this
    }

    #[inline(always)]
    pub(super) fn permit<'w, 'a>(&self, found: Found<'w, 'a>) -> Result<Found<'w, 'a>, Refusal> {
        let command = found.0;
        self.require(command.role)?;
        let subscribes = matches!(command.handler, Handler::Subscription(_));
        if subscribes && self.transaction.open {
            return Err(Code::Err.because("Command not allowed inside a transaction"));
        }
        if self.subscriptions.any() && !self.resp3 && !subscribes && !["ping", "quit", "reset"].contains(&command.name)
        {
            return Err(Code::Err.because(format!(
                "Can't execute '{}': only (P)SUBSCRIBE / (P)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
                command.name
            )));
        }
        Ok(found)
    }

    #[inline]
    pub(super) fn require(&self, role: Role) -> Result<(), Refusal> {
        match self.role {
            own if own >= role => Ok(()),
            Role::Nobody => Err(Code::NoAuth.because("Authentication required.")),
            _ => {
                Err(Code::NoPerm
                    .because("this user has no permissions to run this command: it needs the admin password"))
            }
        }
    }

    fn answer(&mut self, reply: Result<Reply, Refusal>, out: &mut BytesMut) {
        match reply {
            Ok(reply) => reply.write(out, self.resp3),
            Err(refusal) => self.refuse(refusal, 1, out),
        }
    }

    #[cold]
    pub(super) fn refuse(&mut self, refusal: Refusal, times: usize, out: &mut BytesMut) {
        if refusal.code == Code::TryAgain {
            self.arrival.give_up();
        }
        self.write_refusal(refusal, times, out);
    }

    /// For a refusal that involved no wait.
    #[cold]
    pub(super) fn write_refusal(&self, refusal: Refusal, times: usize, out: &mut BytesMut) {
        self.service().stats.count_refusals(refusal.code, times as u64);
        let reply = Reply::Error(refusal);
        (0..times).for_each(|_| reply.write(out, self.resp3));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.resp.clients.remove(&self.client);
    }
}
