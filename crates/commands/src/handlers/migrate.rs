//! MIGRATE. A key is removed only once the target has said that it has it.

use std::time::Duration;

use resp::number::parse_integer;
use resp::{Protocol, Reply};
use services::error::quoted;
use services::spec::Positions;
use services::words::{Word, Words};
use settings::Address;

use super::dump::write_payload;
use super::prelude::*;
use crate::args::Keys;
use crate::outbound::{self, ExchangeError, Target};

declare! { Generic:
    /// Moves or copies keys to another server.
    "migrate" -6 [WRITE DANGEROUS OUTBOUND] [READ_DELETE.parsed(key_positions)] => Session(migrate),
        is_secret: Some(is_credential);
}

const SINGLE_KEY: usize = 3;
const FIRST_OPTION: usize = 6;
/// The target's answers are awaited after this much, which bounds the memory at both ends.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_KEYS: usize = 1024;

/// The position of each option up to KEYS, with the number of its credentials.
fn options(words: Words<'_>) -> impl Iterator<Item = (usize, Word<'_>, usize)> {
    let option = move |at| {
        let word = Word::new(words.get(at)?);
        let credentials = [&b"AUTH"[..], b"AUTH2"].iter().position(|name| **name == *word).map_or(0, |it| it + 1);
        Some((at, word, credentials))
    };
    std::iter::successors(option(FIRST_OPTION), move |(at, word, credentials)| {
        option(at + 1 + credentials).filter(|_| **word != *b"KEYS")
    })
}

fn key_positions(words: Words) -> Positions {
    match options(words).find(|(_, word, _)| **word == *b"KEYS") {
        Some((at, ..)) => (at + 1..words.len()).collect(),
        None => Positions::from_slice(&[SINGLE_KEY]),
    }
}

fn is_credential(words: Words, index: usize) -> bool {
    options(words).any(|(at, _, credentials)| (at + 1..=at + credentials).contains(&index))
}

struct Request<'a> {
    /// `None` if nothing could listen there.
    target: Option<Target>,
    timeout: Duration,
    copies: bool,
    replaces: bool,
    keys: Keys<'a>,
}

impl<'a> Request<'a> {
    fn parse(mut args: Args<'a>) -> Result<Self> {
        let (host, port, mut keys) = (args.bytes()?, args.bytes()?, args.split(1)?.keys());
        let (mut numbers, mut copies, mut replaces, mut credentials) = (args.split(2)?, false, false, None);
        while let Some(option) = args.option() {
            match &*option {
                b"COPY" => copies = true,
                b"REPLACE" => replaces = true,
                b"AUTH" => credentials = Some(args.split(1)?),
                b"AUTH2" => credentials = Some(args.split(2)?),
                b"KEYS" if keys[0].name.is_empty() => keys = args.split(args.len())?.keys(),
                b"KEYS" => {
                    return Err(Error::Message(
                        "When using MIGRATE KEYS option, the key argument must be set to the empty string",
                    ));
                }
                _ => return Err(Error::Syntax),
            }
        }
        let (db, millis) = (numbers.integer()?, numbers.integer()?);
        let log_in = credentials.map(|words| [&b"AUTH"[..]].into_iter().chain(words).map(Vec::from).collect());
        let greeting = log_in.into_iter().chain([vec!["SELECT".into(), db.to_string().into()]]).collect();
        let address = str::from_utf8(host).ok().zip(parse_integer(port).and_then(|port| port.try_into().ok()));
        let target = address.map(|(host, port)| Target { address: Address { host: host.into(), port }, greeting });
        let timeout = Duration::from_millis(if millis > 0 { millis as u64 } else { 1000 });
        Ok(Self { target, timeout, copies, replaces, keys })
    }
}

fn migrate(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    let request = Request::parse(args.clone())?;
    if !cx.is_outbound && !cx.is_atomic && request.keys.iter().any(|&key| cx.keys.peek_any(key).is_some()) {
        return outbound::hand_over(cx, session, args);
    }
    let (mut rest, mut refusal, mut has_found_any) = (&request.keys[..], None, false);
    while !rest.is_empty() {
        let (restores, keys) = next_batch(cx, &mut rest, request.replaces)?;
        has_found_any |= !keys.is_empty();
        let outcome = if keys.is_empty() { Ok(()) } else { send(cx, &request, (&restores, &keys), &mut refusal) };
        if let Err(error) = outcome {
            return Err(describe(refusal.map_or(error, ExchangeError::Refused)));
        }
    }
    refusal.map_or(Ok(()), |line| Err(describe(ExchangeError::Refused(line))))?;
    cx.reply.status(if has_found_any { "OK" } else { "NOKEY" });
    Ok(())
}

/// The RESTORE commands for the next keys, and those of the keys that exist.
fn next_batch<'a>(cx: &mut Context, rest: &mut &[Key<'a>], replaces: bool) -> Result<(Reply, Keys<'a>)> {
    let (env, mut keys) = (cx.keys.env, Keys::new());
    let mut restores = Reply::metered(Protocol::Resp2, env.local.reservation());
    while restores.len() < BATCH_BYTES && keys.len() < BATCH_KEYS {
        let Some(&key) = rest.split_off_first() else { break };
        let Some(entry) = cx.keys.read_any(key) else { continue };
        restores.array(4 + usize::from(replaces));
        restores.bulk("RESTORE");
        restores.bulk(key.name);
        restores.bulk_integer(entry.deadline.time().map_or(0, |time| (time.0 - env.now.0).max(1)));
        write_payload(&mut restores, &env, &entry)?;
        if replaces {
            restores.bulk("REPLACE");
        }
        keys.push(key);
    }
    Ok((restores, keys))
}

/// Removes the keys that the target takes, and notes the first answer that it gives in place of that.
fn send(
    cx: &mut Context,
    request: &Request,
    (restores, keys): (&Reply, &[Key]),
    refusal: &mut Option<Vec<u8>>,
) -> std::result::Result<(), ExchangeError> {
    let (dialer, target) = cx.dialer.as_mut().zip(request.target.as_ref()).ok_or(ExchangeError::Connecting)?;
    let (effects, mut unanswered) = (cx.keys.rewrite(), keys.iter());
    dialer.exchange(target, request.timeout, (restores, keys.len()), &mut |line| {
        let &key = unanswered.next().expect("a request has one answer");
        if line != b"+OK" {
            refusal.get_or_insert_with(|| line.into());
        } else if !request.copies && cx.keys.delete(key) {
            effects.inspect(|log| log.delete(key.name));
        }
    })
}

fn describe(error: ExchangeError) -> Error {
    Error::text(match error {
        ExchangeError::Connecting => "IOERR error or timeout connecting to the client".into(),
        ExchangeError::Writing => "IOERR error or timeout writing to target instance".into(),
        ExchangeError::Reading => "IOERR error or timeout reading to target instance".into(),
        ExchangeError::Refused(line) => {
            format!("ERR Target instance replied with error: {}", quoted(line.strip_prefix(b"-").unwrap_or(&line)))
        }
    })
}
