//! What the table says of each command: usage lines, COMMAND INFO and DOCS, and the errors that quote them.

use leafd_core::{Code, Refusal};

use super::table::COMMANDS;
use super::{Args, ClientState, Command, Handler, Outcome, Reply, named, now};
use crate::resp::args::quote;

const MOST_NAMES: usize = 64;

fn members(family: &Command) -> impl Iterator<Item = &'static Command> + use<> {
    let members = if let Handler::Family(members) = family.handler { members } else { &[] };
    members.iter().filter(|member| !member.name.is_empty())
}

fn offered() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().filter(|command| !matches!(command.handler, Handler::Refused))
}

/// `tag|create`, as Redis names a subcommand.
fn full_name(family: &Command, command: &Command) -> String {
    if std::ptr::eq(family, command) { command.name.into() } else { format!("{}|{}", family.name, command.name) }
}

fn usage_line(family: &Command, command: &Command) -> String {
    format!("{} {}", full_name(family, command).replace('|', " ").to_uppercase(), command.syntax).trim_end().into()
}

#[cold]
pub fn unknown_member(family: &Command, name: &[u8]) -> Refusal {
    let help = format!("Try {} HELP.", family.name.to_uppercase());
    Code::Err.because(match name {
        b"" => format!("wrong number of arguments for '{}' command. {help}", family.name),
        _ => format!("unknown subcommand '{}'. {help}", quote(name)),
    })
}

#[cold]
pub fn refused(command: &Command) -> Refusal {
    Code::Err.because(format!("{} is not supported: {}", command.name.to_uppercase(), command.summary))
}

#[cold]
pub fn wrong_arity(family: &Command, command: &Command) -> Refusal {
    let mut message = format!("wrong number of arguments for '{}' command", full_name(family, command));
    // Redis's own commands keep Redis's exact words.
    if !command.syntax.starts_with("key") && !command.syntax.is_empty() {
        message += &format!(": use {}", usage_line(family, command));
    }
    Code::Err.because(message)
}

pub fn usage(name: &str) -> Outcome {
    let family = named(COMMANDS, name.as_bytes()).expect("only the table asks");
    now(Reply::texts(
        members(family).flat_map(|member| [usage_line(family, member), format!("    {}", member.summary)]),
    ))
}

pub fn count(_: &mut ClientState, _: Args) -> Outcome {
    now(Reply::Integer(offered().count() as i64))
}

/// The commands that `args` name, or all.
fn chosen(args: Args) -> Result<Vec<Option<&'static Command>>, Refusal> {
    let find = |name: &&[u8]| offered().find(|command| command.name.as_bytes().eq_ignore_ascii_case(name));
    match args.0 {
        [] => Ok(offered().map(Some).collect()),
        // A few bytes of name ask for kilobytes of reply.
        names if names.len() > MOST_NAMES => {
            Err(Code::Err.because(format!("name at most {MOST_NAMES} commands, or none to get them all")))
        }
        names => Ok(names.iter().map(find).collect()),
    }
}

pub fn info(_: &mut ClientState, args: Args) -> Outcome {
    let describe = |command| Reply::or_nil(command, |command| command_info(command, command));
    now(Reply::Array(chosen(args)?.into_iter().map(describe).collect()))
}

fn command_info(family: &'static Command, command: &'static Command) -> Reply {
    let is_family = matches!(command.handler, Handler::Family(_));
    let words = (command.least + 1 + usize::from(is_family || !std::ptr::eq(family, command))) as i64;
    let first_key = i64::from(command.syntax.starts_with("key"));
    let last_key = if command.syntax.contains("key ...") { -1 } else { first_key };
    Reply::Array(vec![
        Reply::text(full_name(family, command)),
        Reply::Integer(if command.least == command.most && !is_family { words } else { -words }),
        Reply::Array(
            matches!(command.handler, Handler::Ids(_)).then_some(Reply::Simple("write")).into_iter().collect(),
        ),
        Reply::Integer(first_key),
        Reply::Integer(last_key),
        Reply::Integer(first_key),
        // ACL categories, tips and key specifications.
        Reply::Array(Vec::new()),
        Reply::Array(Vec::new()),
        Reply::Array(Vec::new()),
        Reply::Array(members(command).map(|member| command_info(command, member)).collect()),
    ])
}

pub fn docs(_: &mut ClientState, args: Args) -> Outcome {
    let commands = chosen(args)?.into_iter().flatten();
    now(Reply::Map(commands.map(|command| (command.name.into(), command_docs(command))).collect()))
}

fn command_docs(command: &'static Command) -> Reply {
    let mut fields = vec![("summary", Reply::text(command.summary)), ("group", Reply::text("leafd"))];
    if !command.syntax.is_empty() {
        fields.push(("arguments", Reply::Array(arguments(command.syntax))));
    }
    if let Handler::Family(_) = command.handler {
        let members = members(command).map(|member| (full_name(command, member).into(), command_docs(member)));
        fields.push(("subcommands", Reply::Map(members.collect())));
    }
    Reply::map(fields)
}

fn arguments(syntax: &str) -> Vec<Reply> {
    // Splitting at the brackets leaves required words in the even pieces and an optional argument in each odd one.
    let pieces = syntax.split(['[', ']']).zip([false, true].into_iter().cycle());
    let each = pieces.flat_map(|(piece, optional)| match optional {
        true => vec![argument(piece, true)],
        false => piece.split_whitespace().map(|word| argument(word, false)).collect(),
    });
    each.collect()
}

fn argument(text: &str, optional: bool) -> Reply {
    let (text, multiple) = text.strip_suffix(" ...").map_or((text, false), |text| (text, true));
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let token = first.bytes().all(|byte| byte.is_ascii_uppercase());
    let (name, kind) = match (token, rest) {
        (true, "") => (first, "pure-token"),
        (true, _) => (rest, "string"),
        (false, _) => (text, "string"),
    };
    let mut fields = vec![("name", Reply::text(name)), ("type", Reply::text(kind))];
    fields.extend(token.then(|| ("token", Reply::text(first))));
    // redis-cli aborts on flags that are not simple strings.
    let flags = [optional.then_some("optional"), multiple.then_some("multiple")];
    fields.push(("flags", Reply::Array(flags.into_iter().flatten().map(Reply::Simple).collect())));
    Reply::map(fields)
}
