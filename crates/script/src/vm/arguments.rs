//! Reading a native's arguments and raising errors, in the words of Lua 5.1.

use std::fmt::Display;
use std::io::{Cursor, Write};

use super::{Kind, Raised, Result, Slot, Stack, ffi};

impl<'frame> Stack<'frame> {
    /// Pushes an error message that begins with the caller's position.
    #[cold]
    pub fn fail(&mut self, message: impl Display) -> Raised {
        let (text, len) = short_text(message);
        self.push_position();
        self.push_bytes(&text[..len]);
        self.concatenate(2);
        Raised
    }

    #[cold]
    pub fn bad_argument(&mut self, slot: Slot, problem: impl Display) -> Raised {
        // SAFETY: the state is live, the text ends in NUL, and callers own nothing that needs dropping.
        unsafe { ffi::luaL_argerror(self.state, slot, short_text(problem).0.as_ptr()) }
    }

    #[cold]
    fn wrong_type(&mut self, slot: Slot, expected: &str) -> Raised {
        let found = if slot <= self.top() { self.type_name(slot) } else { "no value" };
        self.bad_argument(slot, format_args!("{expected} expected, got {found}"))
    }

    pub fn is_given(&self, slot: Slot) -> bool {
        slot <= self.argument_count() && self.kind(slot) != Kind::Nil
    }

    pub fn number_argument(&mut self, slot: Slot) -> Result<f64> {
        let number = if slot <= self.argument_count() { self.number(slot) } else { None };
        number.ok_or_else(|| self.wrong_type(slot, "number"))
    }

    pub fn integer_argument(&mut self, slot: Slot) -> Result<i64> {
        Ok(super::number::truncate(self.number_argument(slot)?))
    }

    /// C's `int`, which keeps the low bits.
    pub fn int_argument(&mut self, slot: Slot) -> Result<i32> {
        Ok(self.integer_argument(slot)? as i32)
    }

    pub fn integer_argument_or(&mut self, slot: Slot, default: i64) -> Result<i64> {
        if self.is_given(slot) { self.integer_argument(slot) } else { Ok(default) }
    }

    pub fn string_argument(&mut self, slot: Slot) -> Result<&'frame [u8]> {
        self.argument_bytes(slot).ok_or_else(|| self.wrong_type(slot, "string"))
    }
}

/// Not a `String`, which an error would leak. Text that does not fit is cut off, and a NUL follows in any case.
fn short_text(message: impl Display) -> ([u8; 512], usize) {
    let mut text = [0; _];
    let mut cursor = Cursor::new(&mut text[..511]);
    let _ = write!(cursor, "{message}");
    let len = cursor.position() as usize;
    (text, len)
}
