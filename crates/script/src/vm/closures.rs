//! Looking into functions.

use ahash::AHashMap;

use super::{Kind, Slot, Stack, ffi};

/// Where in a source a function is written.
#[derive(Clone, Copy)]
pub struct Place {
    /// The number of the outermost function that it is, or is inside of.
    pub outermost: usize,
    pub is_inside: bool,
}

impl Stack<'_> {
    /// Names the code of a function, which all its closures share. There is none for one that is not written in Lua.
    pub fn code(&self, function: Slot) -> Option<usize> {
        Some(self.code_pointer(function).addr()).filter(|&address| address != 0)
    }

    fn code_pointer(&self, function: Slot) -> *const ffi::Code {
        assert!(self.kind(function) == Kind::Function);
        // SAFETY: the state is live.
        unsafe { ffi::ebb_code(self.state, function) }
    }

    /// The place of each function in a compiled source, by its [code](Self::code).
    pub fn places(&self, source: Slot) -> AHashMap<usize, Place> {
        let inner = |code: *const ffi::Code| {
            assert!(!code.is_null());
            // SAFETY: the source is on the stack, and keeps all its code alive.
            (0..).map(move |index| unsafe { ffi::ebb_inner_code(code, index) }).take_while(|code| !code.is_null())
        };
        let outermost = inner(self.code_pointer(source)).enumerate();
        let mut unseen: Vec<_> =
            outermost.map(|(outermost, code)| (code, Place { outermost, is_inside: false })).collect();
        let mut places = AHashMap::new();
        while let Some((code, place)) = unseen.pop() {
            places.insert(code.addr(), place);
            unseen.extend(inner(code).map(|code| (code, Place { is_inside: true, ..place })));
        }
        places
    }

    /// Pushes a variable from outside that a function uses, and returns whether the function may assign to it.
    pub fn push_upvalue(&mut self, function: Slot, index: u8) -> Option<bool> {
        assert!(self.kind(function) == Kind::Function);
        // SAFETY: the state is live, and the slot holds a function.
        let answer = unsafe { ffi::ebb_push_upvalue(self.state, function, index.into()) };
        (answer >= 0).then_some(answer == 1)
    }
}
