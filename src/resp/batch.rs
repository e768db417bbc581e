//! The request path: answers the commands that ask for IDs.
//!
//! A run of equal commands for one ID each is answered under one lock. A batch of runs is read through before any is
//! answered, so that their tags come from memory together. Nothing here waits while the buffer or the grant can
//! answer, and it allocates only to grow a mirror, or for a reply that is long or has several spans.

use std::sync::Arc;

use bytes::BytesMut;
use smallvec::SmallVec;

use super::commands::{Handler, find};
use super::reply::write_header;
use super::request::{Words, framed, parse};
use super::session::{Done, FULL, Run, Session, TURN, Work};
use crate::decimal::{Form, write_id, write_some, write_span};
use crate::ids::buffer::Want;
use crate::ids::name::TagName;
use crate::ids::refusal::Refusal;
use crate::ids::spans::Spans;
use crate::service::{IfMissing, Sought, Tag, Taken};

/// The most runs in a batch.
const BATCH: usize = 16;
/// How many runs of commands behind a waiting one are looked at.
const FORESIGHT: usize = 256;

#[derive(Clone, Copy)]
pub struct Ask<'a> {
    /// `None` for snowflake IDs.
    pub tag: Option<(&'a [u8], IfMissing)>,
    pub shape: Shape,
    pub form: Form,
}

#[derive(Clone, Copy)]
pub enum Shape {
    One,
    Array(u64),
    FirstAndLast(u64),
    Last(u64),
}

impl Shape {
    /// For a run of so many commands, which only `One` comes in.
    fn want(self, commands: usize) -> Want {
        match self {
            Self::One => Want::UpTo(commands as u64),
            Self::Array(count) => Want::Exactly(count),
            Self::FirstAndLast(count) | Self::Last(count) => Want::Consecutive(count),
        }
    }

    #[inline]
    fn run(self, input: &[u8], length: usize) -> Run {
        if let Self::One = self { Run::at(input, length) } else { Run::one(length) }
    }
}

/// IDs that have been taken, and how to write them.
pub struct Ids {
    taken: Taken,
    shape: Shape,
    form: Form,
}

impl Ids {
    /// For an array, whose header is written. Says whether it is complete.
    pub fn write_some(&mut self, out: &mut BytesMut) -> bool {
        let (kind, spans) = self.taken.parts();
        write_some(out, kind, spans, self.form);
        spans.is_empty()
    }
}

/// Answers the command at the start of `input`, and perhaps some that follow it, or leaves the session to wait.
pub fn answer<'a>(session: &mut Session, first: Ask<'a>, input: &'a [u8], length: usize, out: &mut BytesMut) -> Done {
    let service = &session.resp.gateway.service;
    let mut mirror = service.mirror();

    let mut batch = SmallVec::<[(Ask, Run, Option<Sought>); BATCH]>::new();
    let (mut next, mut seen) = (Some((first, length)), Done::NOTHING);
    while let Some((ask, length)) = next {
        let run = ask.shape.run(&input[seen.bytes..], length);
        batch.push((ask, run, ask.tag.map(|(name, _)| mirror.seek(name))));
        seen = seen.and(run);
        if batch.len() == BATCH || seen.commands >= TURN {
            break;
        }
        let mut words = Words::new();
        let length = framed(&input[seen.bytes..], session.limits(), &mut words);
        next = length.and_then(|length| Some((asked(session, &words)?, length)));
    }

    let mut done = Done::NOTHING;
    for &(ask, run, sought) in &batch {
        let want = ask.shape.want(run.count);
        let (tag, taken) = match sought.map(|sought| mirror.get(sought)) {
            None => (None, Ok(service.try_snowflakes(want).map(|ids| ids.runs().collect()))),
            Some(tag) => (tag, tag.map_or(Ok(None), |tag| service.try_take(tag, want, session.arrival))),
        };
        let count = match taken {
            Ok(Some(spans)) => write(&mut session.work, tag, spans, ask.shape, ask.form, out),
            Ok(None) => {
                drop(mirror);
                return done.and(wait(session, ask, run, out));
            }
            Err(refusal) => {
                session.write_refusal(refusal, run.count, out);
                run.count
            }
        };
        done = done.and(Run { count, ..run });
        if count < run.count || session.work.is_some() || out.len() >= FULL {
            break;
        }
    }
    done
}

/// `None` for any command but one for IDs that is in order.
#[inline(always)]
fn asked<'a>(session: &Session, words: &[&'a [u8]]) -> Option<Ask<'a>> {
    let (command, args) = session.permit(find(words).ok()?).ok()?;
    let Handler::Ids(ask) = command.handler else { return None };
    ask(args).ok()?
}

#[cold]
fn wait(session: &mut Session, Ask { tag, shape, form }: Ask, run: Run, out: &mut BytesMut) -> Done {
    let tag = match tag.map(|(name, if_missing)| Ok((TagName::parse(name)?, if_missing))).transpose() {
        Ok(tag) => tag,
        Err(refusal) => return deliver(session, Err(refusal), run, out),
    };
    let (service, arrival, want) = (session.service().clone(), session.arrival, shape.want(run.count));
    let ids = Box::pin(async move { Ok(Ids { taken: service.take_from(tag, want, arrival).await?, shape, form }) });
    session.work = Some(Work::Ids { ids, run });
    Done::NOTHING
}

/// Answers as much of the run as `ids` are for.
pub fn deliver(session: &mut Session, ids: Result<Ids, Refusal>, run: Run, out: &mut BytesMut) -> Done {
    match ids {
        Ok(Ids { taken, shape, form }) => {
            Run { count: write(&mut session.work, taken.tag.as_ref(), taken.spans, shape, form, out), ..run }.into()
        }
        Err(refusal) => {
            session.refuse(refusal, run.count, out);
            run.into()
        }
    }
}

/// Returns the number of commands answered. The rest of a long array is left in `work`.
#[inline(always)]
fn write(
    work: &mut Option<Work>,
    tag: Option<&Arc<Tag>>,
    spans: Spans,
    shape: Shape,
    form: Form,
    out: &mut BytesMut,
) -> usize {
    let kind = tag.map(|tag| tag.numbering());
    match shape {
        Shape::One => {
            let count = spans.total();
            spans.for_each(|span| write_span(out, kind, span, form));
            return count as usize;
        }
        Shape::Array(count) => {
            write_header(out, b'*', count as i64);
            let mut spans = spans;
            write_some(out, kind, &mut spans, form);
            if !spans.is_empty() {
                *work = Some(Work::Bulk(Box::new(Ids { taken: Taken { tag: tag.cloned(), spans }, shape, form })));
            }
        }
        Shape::FirstAndLast(_) => {
            write_header(out, b'*', 2);
            write_id(out, spans.extent().start, form);
            write_id(out, spans.extent().end - 1, form);
        }
        Shape::Last(_) => write_id(out, spans.extent().end - 1, form),
    }
    1
}

/// While the commands before `from` wait, tells the service what those behind them will ask for. It stops at any
/// command that is not for IDs, which might see the difference.
pub fn foresee(session: &mut Session, input: &[u8], from: usize) {
    if session.foreseen >= from {
        return;
    }
    session.foreseen = from;
    let (service, mut may_be_unknown) = (session.service().clone(), false);
    for _ in 0..FORESIGHT {
        let rest = &input[session.foreseen..];
        let expected = parse(rest, session.limits(), |words, length| {
            let Ask { tag, shape, .. } = asked(session, words)?;
            let run = shape.run(rest, length);
            if let Some((name, if_missing)) = tag {
                // An INCR must not make its tag ahead of a NEXTID that is to find it missing.
                if if_missing == IfMissing::Make && may_be_unknown {
                    return None;
                }
                may_be_unknown |= if_missing == IfMissing::Refuse && service.loaded(name).is_none();
                if let want @ (Want::UpTo(_) | Want::Exactly(_)) = shape.want(run.count) {
                    service.expect(name, want.count(), if_missing);
                }
            }
            Some(run.bytes())
        });
        let Ok(Some(Some(bytes))) = expected else { return };
        session.foreseen += bytes;
    }
}
