//! Judges the commands that a script's source shows it may send.

use script::Argument::{self, DeclaredKey, DeclaredKeys, Literal, Unknowns};

use crate::table::{Command, TABLE};
use services::spec::{Flags, Place};

/// Whether every word that could be a key comes from KEYS.
pub fn reaches_only_declared_keys(words: &[Argument]) -> bool {
    let Some(command) = named_by(words) else { return false };
    let is_open_ended = matches!(words.last(), Some(DeclaredKeys | Unknowns));
    let is_declared = |position: usize| match words.get(position) {
        Some(word) => matches!(word, DeclaredKey | DeclaredKeys),
        None => !is_open_ended || words.last() == Some(&DeclaredKeys),
    };
    let has_only_declared_keys = |place| match place {
        Place::Range { first, last: last @ 0.., step } => (first..=last as usize).step_by(step).all(is_declared),
        // One step past the known words stands for all that may follow them.
        Place::Range { first, step, .. } if is_open_ended => {
            (first..words.len().max(first) + step).step_by(step).all(is_declared)
        }
        Place::Range { first, last, step } => {
            (first..words.len().saturating_add_signed(last + 1)).step_by(step).all(is_declared)
        }
        Place::Counted { .. } | Place::Parsed(_) => false,
    };
    !command.is(Flags::ALL_SHARDS)
        && command.reach.is_none()
        && command.keys.iter().all(|spec| has_only_declared_keys(spec.place))
}

fn named_by(words: &[Argument]) -> Option<&'static Command> {
    let [Literal(name), rest @ ..] = words else { return None };
    match (TABLE.find(None, name)?, rest) {
        (command, _) if !command.has_subcommands => Some(command),
        (parent, [Literal(name), ..]) => TABLE.find(Some(parent), name),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_confined(line: &str) -> bool {
        let words = line.split(' ').map(|word| match word {
            "KEY" => DeclaredKey,
            "KEYS..." => DeclaredKeys,
            "?" => Argument::Unknown,
            "..." => Unknowns,
            _ => Literal(word.as_bytes()),
        });
        reaches_only_declared_keys(&words.collect::<Vec<_>>())
    }

    #[test]
    fn each_key_position_must_be_declared() {
        for line in ["time", "SET KEY ...", "mset KEY ? KEY ?", "del KEY KEYS...", "rename KEYS...", "object freq KEY"]
        {
            assert!(is_confined(line), "{line}");
        }
        for line in ["get ?", "get ...", "mset KEY ? ? ?", "mset KEY ...", "rename KEY ...", "keys ?", "object ? KEY"] {
            assert!(!is_confined(line), "{line}");
        }
    }
}
