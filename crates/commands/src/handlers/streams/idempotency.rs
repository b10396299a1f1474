//! Adding a message only once, however often its producer sends it: XADD's IDMP and IDMPAUTO, and their settings.

use settings::Settings;
use store::types::stream::{MessageId, Stream, Window};
use xxhash_rust::xxh3::Xxh3Default;

use super::effects::StreamLog;
use super::wire::parse_id;
use crate::handlers::prelude::*;

declare! { Stream:
    /// Sets for how long a stream recognises a repeated message, and how many of each producer's.
    "xcfgset" -2 [WRITE FAST] [UPDATE.at(1)] => Data(|cx, mut args| xcfgset(cx, args.key()?, args));
    /// Notes that an entry was added for a producer's message.
    "xidmprecord" 5 [WRITE DENYOOM FAST] [UPDATE.at(1)] => Data(|cx, mut args| xidmprecord(cx, args.key()?, args));
}

pub fn default_window(settings: &Settings) -> Window {
    Window { seconds: settings.stream_idmp_duration, messages: settings.stream_idmp_maxsize }
}

/// `IDMP producer name` or `IDMPAUTO producer`.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    producer: &'a [u8],
    name: Option<&'a [u8]>,
}

impl<'a> Label<'a> {
    /// Reads the next option into `label` if it is one of these.
    pub fn accept(label: &mut Option<Self>, args: &mut Args<'a>) -> Result<bool> {
        let is_named = args.len() > 2 && args.accept("IDMP");
        if !(is_named || (args.len() > 1 && args.accept("IDMPAUTO"))) {
            return Ok(false);
        }
        let (producer, name) = (args.bytes()?, is_named.then(|| args.bytes()).transpose()?);
        Err(Error::Message(match (label.replace(Self { producer, name }), producer, name) {
            (Some(_), ..) => "syntax error, IDMP/IDMPAUTO specified multiple times",
            (_, [], None) => "syntax error, IDMPAUTO requires a non-empty producer ID",
            (_, [], _) => "syntax error, IDMP requires a non-empty producer ID",
            (.., Some([])) => "syntax error, IDMP requires a non-empty idempotent ID",
            _ => return Ok(true),
        }))
    }

    /// A message without a name is known by a digest of its fields, which is kept in `digest`.
    pub fn message<'d>(self, fields: Args, digest: &'d mut [u8; 16]) -> MessageId<'d>
    where
        'a: 'd,
    {
        if self.name.is_none() {
            *digest = digest_of(fields);
        }
        MessageId { producer: self.producer, name: self.name.unwrap_or(digest) }
    }
}

/// The same in any order of the fields. It equals Redis's, so that messages are recognised after a move.
fn digest_of(mut fields: Args) -> [u8; 16] {
    let (mut sums, mut parities) = ([0u64; 2], [0u64; 2]);
    while let Some((name, value)) = fields.next().zip(fields.next()) {
        let mut hasher = Xxh3Default::new();
        [name, &(name.len() as u64).to_le_bytes(), value].into_iter().for_each(|piece| hasher.update(piece));
        let hash = hasher.digest128();
        for (half, bits) in [hash as u64, (hash >> 64) as u64].into_iter().enumerate() {
            sums[half] = sums[half].wrapping_add(bits);
            parities[half] ^= bits;
        }
    }
    let [low, high] = [0, 1].map(|half| u128::from(sums[half] ^ parities[1 - half].rotate_left(1)));
    (high << 64 | low).to_le_bytes()
}

fn parse_bound(args: &mut Args, bound: &mut Option<u32>, (name, most, unit): (&str, u32, &str)) -> Result<()> {
    if bound.is_some() {
        return Err(Error::text(format!("ERR {name} specified multiple times")));
    }
    let value = u32::try_from(args.integer()?).ok().filter(|value| (1..=most).contains(value));
    *bound = Some(value.ok_or_else(|| Error::text(format!("ERR {name} must be between 1 and {most} {unit}")))?);
    Ok(())
}

pub fn xcfgset(cx: &mut Context, key: Key, mut args: Args) -> Result<()> {
    let (default, mut seconds, mut messages) = (default_window(cx.settings()), None, None);
    let effects = StreamLog::new(&cx.keys, key);
    let mut stream = cx.keys.write::<Stream>(key)?.ok_or(Error::NoSuchKey)?;
    if args.is_empty() {
        return Err(Error::Message("At least one parameter must be specified"));
    }
    while let Some(option) = args.option() {
        match &*option {
            b"IDMP-DURATION" if !args.is_empty() => {
                parse_bound(&mut args, &mut seconds, ("IDMP-DURATION", Window::LARGEST.seconds, "seconds"))?
            }
            b"IDMP-MAXSIZE" if !args.is_empty() => {
                parse_bound(&mut args, &mut messages, ("IDMP-MAXSIZE", Window::LARGEST.messages, "entries"))?
            }
            _ => return Err(Error::Syntax),
        }
    }
    let idempotency = Stream::edit(&mut stream).idempotency_or(default);
    let old = idempotency.window();
    let window = Window { seconds: seconds.unwrap_or(old.seconds), messages: messages.unwrap_or(old.messages) };
    idempotency.set_window(window);
    effects.configured(window);
    stream.changed_unobserved();
    cx.reply.ok();
    Ok(())
}

pub fn xidmprecord(cx: &mut Context, key: Key, mut args: Args) -> Result<()> {
    let message = MessageId { producer: args.bytes()?, name: args.bytes()? };
    let (default, now, is_primary) = (default_window(cx.settings()), cx.now(), cx.keys.caller.is_primary);
    let (effects, entry) = (StreamLog::new(&cx.keys, key), parse_id(args.bytes()?)?);
    if message.producer.is_empty() {
        return Err(Error::Message("producer ID must be non-empty"));
    } else if message.name.is_empty() {
        return Err(Error::Message("idempotent ID must be non-empty"));
    }
    let mut stream = cx.keys.write::<Stream>(key)?.ok_or(Error::NoSuchKey)?;
    // A primary may have trimmed the entry as it added it, and its clock decides what has been forgotten.
    let known = stream.view().idempotency().and_then(|it| it.entry_of(message, now)).filter(|_| !is_primary);
    if stream.view().log.get(entry).is_none() && !is_primary {
        return Err(Error::Message("No such message in stream"));
    } else if known.is_some_and(|known| known != entry) {
        return Err(Error::Message("IID already exists for this producer with a different stream ID"));
    } else if known.is_none() {
        Stream::edit(&mut stream).idempotency_or(default).remember(message, entry);
        effects.remembered(message, entry);
        stream.changed_unobserved();
    }
    cx.reply.ok();
    Ok(())
}
