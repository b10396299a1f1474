//! The commands' arguments in words, for redis-cli's hints and the reference. Handlers do not parse by this.
//!
//! In `syntax.txt`, `[ ]` is optional, `< >` groups, `|` separates choices and `...` repeats what it follows.

use std::sync::LazyLock;

use resp::Reply;

use services::Map;
use services::spec::Spec;

static SYNTAX: LazyLock<Map<&str, &str>> =
    LazyLock::new(|| include_str!("syntax.txt").lines().filter_map(|line| line.split_once(' ')).collect());

enum Shape {
    Word(&'static str),
    Block(Vec<Argument>),
    OneOf(Vec<Argument>),
}

struct Argument {
    shape: Shape,
    is_optional: bool,
    repeats: bool,
}

impl Argument {
    fn new(shape: Shape) -> Self {
        Self { shape, is_optional: false, repeats: false }
    }

    /// `parts` as one argument.
    fn joined(mut parts: Vec<Self>, join: fn(Vec<Self>) -> Shape) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { Self::new(join(parts)) }
    }
}

/// Reads up to the next `|` or closing bracket, or to the end.
fn parse_sequence(text: &mut &'static str) -> Vec<Argument> {
    let mut arguments = Vec::new();
    loop {
        *text = text.trim_start();
        let mut argument = match text.bytes().next() {
            None | Some(b'|' | b']' | b'>') => return arguments,
            Some(b'[') => Argument { is_optional: true, ..parse_group(text) },
            Some(b'<') => parse_group(text),
            Some(_) => {
                let word = text.split([' ', ']', '>']).next().unwrap_or_default().trim_end_matches("...");
                *text = &text[word.len()..];
                Argument::new(Shape::Word(word))
            }
        };
        if let Some(rest) = text.strip_prefix("...") {
            (*text, argument.repeats) = (rest, true);
        }
        arguments.push(argument);
    }
}

fn parse_group(text: &mut &'static str) -> Argument {
    let mut choices = Vec::new();
    while choices.is_empty() || text.starts_with('|') {
        *text = &text[1..];
        choices.push(Argument::joined(parse_sequence(text), Shape::Block));
    }
    *text = &text[1..];
    Argument::joined(choices, Shape::OneOf)
}

fn write(reply: &mut Reply, arguments: &[Argument]) {
    reply.array(arguments.len());
    for Argument { shape, is_optional, repeats } in arguments {
        let (name, kind, last_field) = match *shape {
            Shape::Word(word) if !word.contains(char::is_lowercase) => (word, "pure-token", "token"),
            Shape::Word(word) => (word, if word == "key" { "key" } else { "string" }, "display_text"),
            Shape::Block(_) => ("block", "block", "arguments"),
            Shape::OneOf(_) => ("choice", "oneof", "arguments"),
        };
        reply.map(4);
        ["name", &name.to_lowercase(), "type", kind, "flags"].into_iter().for_each(|word| reply.bulk(word));
        reply.set(usize::from(*is_optional) + usize::from(*repeats));
        is_optional
            .then_some("optional")
            .into_iter()
            .chain(repeats.then_some("multiple"))
            .for_each(|it| reply.status(it));
        reply.bulk(last_field);
        match shape {
            Shape::Word(word) => reply.bulk(word),
            Shape::Block(parts) | Shape::OneOf(parts) => write(reply, parts),
        }
    }
}

pub fn syntax(command: &Spec) -> &'static str {
    SYNTAX.get(command.name).copied().unwrap_or_default()
}

/// As COMMAND DOCS shows them.
pub fn write_arguments(command: &Spec, reply: &mut Reply) {
    write(reply, &parse_sequence(&mut syntax(command)));
}

#[test]
fn each_line_names_a_command_and_parses() {
    for (name, mut text) in SYNTAX.iter().map(|(name, text)| (*name, *text)) {
        assert!(super::commands().iter().any(|command| command.name == name), "{name}");
        assert!(!parse_sequence(&mut text).is_empty() && text.is_empty(), "{name}");
    }
}
