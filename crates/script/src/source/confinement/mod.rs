//! Proves, where it is easy, that a script reaches no key but those in KEYS.
//!
//! One pass over Lua 5.1's grammar follows the few values that matter: the `redis` table, its `call` and `pcall`,
//! KEYS, its elements and string literals, directly or through locals that are never assigned again. The proof is
//! lost as soon as `redis.call` or KEYS goes anywhere that the pass cannot follow. That is always safe: the script then
//! runs with every shard.
//!
//! In a library, each outermost function is judged by itself, with its first parameter in the place of KEYS.

mod pass;

use self::pass::examine;

/// What is known of one argument of `redis.call`, the command's name included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument<'a> {
    Literal(&'a [u8]),
    DeclaredKey,
    Unknown,
    /// Any number of declared keys. Only in last place.
    DeclaredKeys,
    /// Any number of unknown values. Only in last place.
    Unknowns,
}

/// Says whether a command with these arguments reaches no key but those marked as declared.
pub type Judge = fn(&[Argument]) -> bool;

/// What the pass finds in a script, or in a function with all that is written inside it.
#[derive(Clone, Copy, Default)]
pub struct Findings {
    /// It may reach any key.
    strays: bool,
    uses_keys: bool,
    /// Its table of keys may be changed.
    spoils_keys: bool,
    has_functions: bool,
}

impl Findings {
    /// When the server calls it.
    pub fn keeps_to_its_keys(self) -> bool {
        !(self.strays || (self.uses_keys && self.spoils_keys))
    }

    /// Whoever calls it.
    pub fn reaches_no_key(self) -> bool {
        !self.strays && !self.uses_keys
    }

    /// A function that it makes could take its keys into a later call.
    pub fn may_leave_keys_behind(self) -> bool {
        self.uses_keys && self.has_functions
    }
}

/// The answer holds if `source` compiles.
pub fn is_confined(source: &[u8], judge: Judge) -> bool {
    examine(source, judge, false).is_some_and(|(script, _)| script.keeps_to_its_keys())
}

/// The findings in each outermost function, in their order.
pub fn examine_library(source: &[u8], judge: Judge) -> Option<Vec<Findings>> {
    examine(source, judge, true).map(|(_, functions)| functions)
}
