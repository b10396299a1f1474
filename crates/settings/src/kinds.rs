//! How each type of setting is read from text and shown again. The error texts are Redis's.

use std::fmt::Display;
use std::path::PathBuf;

use crate::values::*;

pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) trait Kind<T> {
    /// Whether the value is several words in a file.
    const LIST: bool = false;

    fn parse(&self, text: &str) -> Parsed<T>;
    fn show(&self, value: &T) -> String;
    /// What may be written, for the reference page.
    fn syntax(&self) -> String;

    /// A regular expression that every valid value matches, in any case. The Helm chart checks values with it.
    fn pattern(&self) -> String {
        ".*".into()
    }

    fn update(&self, value: &mut T, text: &str) -> Parsed<()> {
        self.parse(text).map(|parsed| *value = parsed)
    }
}

pub(crate) const INT_MAX: i64 = i32::MAX as i64;
pub(crate) const UNBOUNDED: i64 = i64::MAX;
pub(crate) const MB: i64 = 1 << 20;
pub(crate) const GB: i64 = 1 << 30;

fn within<T: TryFrom<i64>>(number: i64, min: i64, max: i64) -> Parsed<T> {
    let fitting = (min..=max).contains(&number).then(|| T::try_from(number).ok()).flatten();
    fitting.ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
}

fn range(min: impl Display, max: impl Display, bounded: bool) -> String {
    if bounded { format!("{min} to {max}") } else { format!("{min} or more") }
}

pub(crate) struct Integer(pub i64, pub i64);

impl<T: TryFrom<i64> + Display> Kind<T> for Integer {
    fn parse(&self, text: &str) -> Parsed<T> {
        within(text.parse().or(Err("argument couldn't be parsed into an integer"))?, self.0, self.1)
    }
    fn show(&self, value: &T) -> String {
        value.to_string()
    }
    fn syntax(&self) -> String {
        if self.0 < -1 { "integer".into() } else { range(self.0, self.1, self.1 < INT_MAX) }
    }
    fn pattern(&self) -> String {
        "[-+]?[0-9]+".into()
    }
}

/// Any count is accepted and moved into the range, as Redis does with `hz`.
pub(crate) struct Clamped(pub u32, pub u32);

impl Kind<u32> for Clamped {
    fn parse(&self, text: &str) -> Parsed<u32> {
        Integer(0, INT_MAX).parse(text).map(|number: u32| number.clamp(self.0, self.1))
    }
    fn show(&self, value: &u32) -> String {
        value.to_string()
    }
    fn syntax(&self) -> String {
        range(self.0, self.1, true)
    }
}

pub(crate) struct Size(pub i64, pub i64);

const UNITS: [(&str, i64); 8] =
    [("gb", GB), ("mb", MB), ("kb", 1 << 10), ("", 1), ("b", 1), ("g", 1_000_000_000), ("m", 1_000_000), ("k", 1000)];

fn size(text: &str) -> Option<i64> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let (_, factor) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    digits.parse::<i64>().ok()?.checked_mul(*factor)
}

fn with_unit(bytes: i64) -> String {
    let exact = UNITS.iter().find(|(_, factor)| bytes != 0 && bytes % factor == 0);
    exact.map_or("0".into(), |(unit, factor)| format!("{}{unit}", bytes / factor))
}

impl Kind<usize> for Size {
    fn parse(&self, text: &str) -> Parsed<usize> {
        within(size(text).ok_or("argument must be a memory value")?, self.0, self.1)
    }
    fn show(&self, value: &usize) -> String {
        value.to_string()
    }
    fn syntax(&self) -> String {
        if self.1 == UNBOUNDED { "size".into() } else { range(with_unit(self.0), with_unit(self.1), true) }
    }
    fn pattern(&self) -> String {
        "[0-9]+[kmg]?b?".into()
    }
}

pub(crate) struct SizeOrPercent;

impl Kind<MaxmemoryClients> for SizeOrPercent {
    fn parse(&self, text: &str) -> Parsed<MaxmemoryClients> {
        const MALFORMED: &str = "argument must be a memory or percent value";
        match text.strip_suffix('%').map(str::parse) {
            Some(Ok(0)) => Ok(MaxmemoryClients::Off),
            Some(Ok(percent @ 1..=100)) => Ok(MaxmemoryClients::Percent(percent)),
            Some(Ok(_)) => Err("percentage argument must be less or equal to 100".into()),
            Some(Err(_)) => Err(MALFORMED.into()),
            None => match size(text).ok_or(MALFORMED)? {
                0 => Ok(MaxmemoryClients::Off),
                bytes => Ok(MaxmemoryClients::Bytes(bytes as usize)),
            },
        }
    }
    fn show(&self, value: &MaxmemoryClients) -> String {
        match value {
            MaxmemoryClients::Off => "0".into(),
            MaxmemoryClients::Bytes(bytes) => bytes.to_string(),
            MaxmemoryClients::Percent(percent) => format!("{percent}%"),
        }
    }
    fn syntax(&self) -> String {
        "size or percentage".into()
    }
}

pub(crate) struct Mode;

impl Kind<u32> for Mode {
    fn parse(&self, text: &str) -> Parsed<u32> {
        within(i64::from_str_radix(text, 8).or(Err("argument couldn't be parsed as an octal number"))?, 0, 0o777)
    }
    fn show(&self, value: &u32) -> String {
        format!("{value:o}")
    }
    fn syntax(&self) -> String {
        "octal mode".into()
    }
}

pub(crate) struct Switch;

impl Kind<bool> for Switch {
    fn parse(&self, text: &str) -> Parsed<bool> {
        match text.to_ascii_lowercase().as_str() {
            "yes" => Ok(true),
            "no" => Ok(false),
            _ => Err("argument must be 'yes' or 'no'".into()),
        }
    }
    fn show(&self, value: &bool) -> String {
        if *value { "yes" } else { "no" }.into()
    }
    fn syntax(&self) -> String {
        "yes, no".into()
    }
    fn pattern(&self) -> String {
        "yes|no".into()
    }
}

pub(crate) struct Choice;

impl<T: Named> Kind<T> for Choice {
    fn parse(&self, text: &str) -> Parsed<T> {
        let found = T::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value);
        found.ok_or_else(|| format!("argument(s) must be one of the following: {}", Kind::<T>::syntax(self)))
    }
    fn show(&self, value: &T) -> String {
        value.name().into()
    }
    fn syntax(&self) -> String {
        let shown = T::NAMES.iter().filter(|(name, value)| value.name() == *name);
        shown.map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    }
    fn pattern(&self) -> String {
        T::NAMES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join("|")
    }
}

/// Text or a path; the empty text means none.
pub(crate) struct Text;

impl Kind<Option<String>> for Text {
    fn parse(&self, text: &str) -> Parsed<Option<String>> {
        Ok((!text.is_empty()).then(|| text.into()))
    }
    fn show(&self, value: &Option<String>) -> String {
        value.clone().unwrap_or_default()
    }
    fn syntax(&self) -> String {
        "text".into()
    }
}

impl Kind<Option<PathBuf>> for Text {
    fn parse(&self, text: &str) -> Parsed<Option<PathBuf>> {
        Ok((!text.is_empty()).then(|| text.into()))
    }
    fn show(&self, value: &Option<PathBuf>) -> String {
        value.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
    }
    fn syntax(&self) -> String {
        "path".into()
    }
}

/// An IP address or a host name; the empty text means none.
pub(crate) struct Host;

impl Kind<Option<String>> for Host {
    fn parse(&self, text: &str) -> Parsed<Option<String>> {
        let is_host =
            text.len() < 256 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:_".contains(&byte));
        if is_host { Text.parse(text) } else { Err("argument must be an IP address or a host name".into()) }
    }
    fn show(&self, value: &Option<String>) -> String {
        Text.show(value)
    }
    fn syntax(&self) -> String {
        "host".into()
    }
}

pub(crate) struct Directory;

impl Kind<PathBuf> for Directory {
    fn parse(&self, text: &str) -> Parsed<PathBuf> {
        // The default must hold even where the working directory is gone or its parents are closed to us.
        if text == "." {
            return Ok(std::env::current_dir().unwrap_or_else(|_| text.into()));
        }
        let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
        if path.is_dir() { Ok(path) } else { Err("Not a directory".into()) }
    }
    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }
    fn syntax(&self) -> String {
        "directory".into()
    }
}

pub(crate) struct FileName;

impl Kind<String> for FileName {
    fn parse(&self, text: &str) -> Parsed<String> {
        let plain = !text.is_empty() && !text.contains(['/', '\\']);
        if plain { Ok(text.into()) } else { Err("dbfilename can't be a path, just a filename".into()) }
    }
    fn show(&self, value: &String) -> String {
        value.clone()
    }
    fn syntax(&self) -> String {
        "file name".into()
    }
}

/// Words that each pass a check, with their description.
pub(crate) struct Words(pub &'static str, pub fn(&str) -> bool);

impl Kind<Vec<String>> for Words {
    const LIST: bool = true;

    fn parse(&self, text: &str) -> Parsed<Vec<String>> {
        let check = |word: &str| if self.1(word) { Ok(word.into()) } else { Err(format!("expected {}", self.0)) };
        text.split_ascii_whitespace().map(check).collect()
    }
    fn show(&self, value: &Vec<String>) -> String {
        value.join(" ")
    }
    fn syntax(&self) -> String {
        self.0.into()
    }
}

pub(crate) struct HostAndPort;

impl Kind<Option<Address>> for HostAndPort {
    const LIST: bool = true;

    fn parse(&self, text: &str) -> Parsed<Option<Address>> {
        match *text.split_ascii_whitespace().collect::<Vec<_>>() {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => Ok(None),
            [host, port] => Ok(Some(Address {
                host: Address::parse_host(host.as_bytes()).ok_or("Invalid master host")?,
                port: port.parse().or(Err("Invalid master port"))?,
            })),
            _ => Err("expected a host and a port, or `no one`".into()),
        }
    }

    fn show(&self, value: &Option<Address>) -> String {
        value.as_ref().map(|Address { host, port }| format!("{host} {port}")).unwrap_or_default()
    }

    fn syntax(&self) -> String {
        "host and port".into()
    }
}

pub(crate) struct Percentiles;

impl Kind<Vec<f64>> for Percentiles {
    const LIST: bool = true;

    fn parse(&self, text: &str) -> Parsed<Vec<f64>> {
        let percentile = |word: &str| match word.parse() {
            Ok(percentile @ 0.0..=100.0) => Ok(percentile),
            Ok(_) => Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]".into()),
            Err(_) => Err("Invalid latency-tracking-info-percentiles parameters".into()),
        };
        text.split_ascii_whitespace().map(percentile).collect()
    }
    fn show(&self, value: &Vec<f64>) -> String {
        value.iter().map(f64::to_string).collect::<Vec<_>>().join(" ")
    }
    fn syntax(&self) -> String {
        "numbers from 0 to 100".into()
    }
}

pub(crate) struct Schedule;

impl Kind<Vec<SavePoint>> for Schedule {
    const LIST: bool = true;

    fn parse(&self, text: &str) -> Parsed<Vec<SavePoint>> {
        let numbers: Vec<_> = text.split_ascii_whitespace().map(str::parse).collect();
        let point = |pair: &[Result<u64, _>]| match *pair {
            [Ok(seconds @ 1..), Ok(changes)] => Ok(SavePoint { seconds, changes }),
            _ => Err("Invalid save parameters".into()),
        };
        numbers.chunks(2).map(point).collect()
    }
    fn show(&self, value: &Vec<SavePoint>) -> String {
        value.iter().map(|point| format!("{} {}", point.seconds, point.changes)).collect::<Vec<_>>().join(" ")
    }
    fn syntax(&self) -> String {
        "pairs of seconds and changes".into()
    }
}

pub(crate) struct BufferLimits;

impl Kind<OutputLimits> for BufferLimits {
    const LIST: bool = true;

    fn parse(&self, text: &str) -> Parsed<OutputLimits> {
        let mut limits = OutputLimits::default();
        self.update(&mut limits, text).map(|()| limits)
    }

    /// Classes that `text` does not name keep their limits.
    fn update(&self, limits: &mut OutputLimits, text: &str) -> Parsed<()> {
        let words: Vec<_> = text.split_ascii_whitespace().collect();
        let (groups, []) = words.as_chunks() else {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        };
        for [class, hard, soft, seconds] in groups {
            let limit = match class.to_ascii_lowercase().as_str() {
                "normal" => &mut limits.normal,
                "replica" | "slave" => &mut limits.replica,
                "pubsub" => &mut limits.pubsub,
                _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
            };
            let (Some(hard), Some(soft), Ok(seconds)) = (size(hard), size(soft), seconds.parse::<u32>()) else {
                return Err("Error in hard, soft or soft_seconds setting in buffer limit configuration.".into());
            };
            *limit = OutputLimit { hard: hard as usize, soft: soft as usize, seconds: seconds.into() };
        }
        Ok(())
    }
    fn show(&self, limits: &OutputLimits) -> String {
        [("normal", limits.normal), ("slave", limits.replica), ("pubsub", limits.pubsub)]
            .map(|(class, limit)| format!("{class} {} {} {}", limit.hard, limit.soft, limit.seconds))
            .join(" ")
    }
    fn syntax(&self) -> String {
        "class, hard size, soft size, seconds".into()
    }
}

pub(crate) struct Events;

/// In the order in which Redis shows them. `A` stands for the ten that follow it.
const EVENT_LETTERS: [(char, EventClasses); 17] = {
    use EventClasses as E;
    [
        ('A', E::all().difference(E::KEYSPACE.union(E::KEYEVENT).union(E::KEY_MISS).union(OPT_IN))),
        ('g', E::GENERIC),
        ('$', E::STRING),
        ('l', E::LIST),
        ('s', E::SET),
        ('h', E::HASH),
        ('z', E::ZSET),
        ('x', E::EXPIRED),
        ('e', E::EVICTED),
        ('t', E::STREAM),
        ('d', E::MODULE),
        ('n', E::NEW),
        ('o', E::OVERWRITTEN),
        ('c', E::TYPE_CHANGED),
        ('K', E::KEYSPACE),
        ('E', E::KEYEVENT),
        ('m', E::KEY_MISS),
    ]
};
const OPT_IN: EventClasses = EventClasses::NEW.union(EventClasses::OVERWRITTEN).union(EventClasses::TYPE_CHANGED);

impl Kind<EventClasses> for Events {
    fn parse(&self, text: &str) -> Parsed<EventClasses> {
        let class = |letter| EVENT_LETTERS.iter().find(|(known, _)| *known == letter).map(|(_, class)| *class);
        let classes: Option<EventClasses> = text.chars().map(class).collect();
        classes.ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnoc'.".into())
    }
    fn show(&self, value: &EventClasses) -> String {
        let (mut left, mut text) = (*value, String::new());
        for (letter, class) in EVENT_LETTERS {
            if left.contains(class) {
                left.remove(class);
                text.push(letter);
            }
        }
        text
    }
    fn syntax(&self) -> String {
        "letters of `KEAg$lshzxetdmnoc`".into()
    }
}
