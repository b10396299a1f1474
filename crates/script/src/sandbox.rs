//! A Lua state with Redis's globals, and one run in it.

use std::ffi::CStr;
use std::fmt::Display;
use std::io::Write;

use resp::{Protocol, Reply};

use crate::context::{Context, Scratch};
use crate::convert::{self, ALREADY_COUNTED, until_nul};
use crate::libraries::{self, JsonSettings, Registered};
use crate::limits::Limits;
use crate::vm::{Failure, GLOBALS, Kept, Kind, Runner, Stack, Vm};
use crate::{Command, Error, Host};

/// Garbage beyond this much is freed as soon as the run that left it ends.
const SLACK: usize = 256 << 10;

pub struct Invocation<Words> {
    /// The keys, then the other arguments.
    pub words: Words,
    pub key_count: usize,
    /// Bounds the memory of the run, whatever the host would grant.
    pub memory_limit: usize,
}

/// How a run ended. Its reply has been written in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Replied,
    Failed,
    /// With the error of one of its commands.
    PassedOnError,
}

/// As much of a [`Host`] as code needs that sends no commands.
pub struct Loading<'a> {
    pub memory_limit: usize,
    /// See [`Host::reserve`].
    pub reserve: &'a mut dyn FnMut(usize) -> bool,
    pub must_stop: &'a mut dyn FnMut() -> bool,
}

impl Host for Loading<'_> {
    fn call(&mut self, _: Command, _: &mut Reply) {
        unreachable!("no command can be sent while code loads");
    }

    fn is_permitted(&mut self, _: Command) -> Result<bool, &'static str> {
        unreachable!("no command can be named while code loads");
    }

    fn random_seed(&mut self) -> u32 {
        0
    }

    fn must_stop(&mut self) -> bool {
        (self.must_stop)()
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        (self.reserve)(bytes)
    }
}

/// Something to run.
pub struct Callee<'a> {
    pub function: Kept,
    /// What errors call it.
    pub name: &'a dyn Display,
    pub json: &'a JsonSettings,
}

pub struct Sandbox {
    vm: Vm,
    scratch: Scratch,
    shrink_above: usize,
    /// A function gets its keys and arguments as parameters, and a script as globals.
    is_library: bool,
}

impl Sandbox {
    fn new(is_library: bool) -> Self {
        Self { vm: Vm::new(), scratch: Scratch::default(), shrink_above: 0, is_library }
    }

    pub fn for_scripts() -> Self {
        let mut sandbox = Self::new(false);
        let mut host = Loading { memory_limit: usize::MAX, reserve: &mut |_| true, must_stop: &mut || false };
        let open = |runner: &mut Runner| libraries::open(runner, false);
        sandbox.load(&Limits::new(&mut host, usize::MAX), None, false, open).expect("the prelude runs");
        sandbox
    }

    /// It has only the globals for a library's own code, which can change nothing in it. The function adds the others.
    pub fn for_libraries(limits: &Limits) -> Result<(Self, Kept), Error> {
        let (mut sandbox, mut add_other_globals) = (Self::new(true), None);
        sandbox.load(limits, None, false, |runner| {
            libraries::open(runner, true)?;
            add_other_globals = Some(runner.stack.keep());
            Ok(())
        })?;
        Ok((sandbox, add_other_globals.expect("it was kept")))
    }

    /// Runs a library's own code, and then `after`. Returns what it registered, and that code as a function.
    pub fn run_library(
        &mut self,
        source: &[u8],
        limits: &Limits,
        after: Option<Kept>,
    ) -> Result<(Registered, Kept), Error> {
        // Code that is made ready for calls has run before, and has logged what it had to.
        let (mut registered, mut main, is_quiet) = (Registered::default(), None, after.is_some());
        let outcome = self.load(limits, Some(&mut registered), is_quiet, |runner| {
            runner.compile(source, c"@user_function")?;
            runner.stack.push_copy(runner.stack.top());
            main = Some(runner.stack.keep());
            runner.call(0);
            if let Some(after) = after {
                runner.stack.push_kept(after);
                runner.call(0);
            }
            Ok(())
        });
        match outcome {
            Ok(()) => Ok((registered, main.expect("it was kept"))),
            Err(Error::Syntax(problem)) => Err(Error::LibrarySyntax(problem)),
            Err(other) => Err(other),
        }
    }

    pub fn stack(&mut self) -> Stack<'_> {
        self.vm.stack()
    }

    pub fn used_memory(&self) -> usize {
        self.vm.heap_bytes() + self.scratch.heap_bytes()
    }

    /// Returns the function and about how many bytes it takes.
    pub fn compile(&mut self, source: &[u8], name: &CStr, limits: &Limits) -> Result<(Kept, usize), Error> {
        let (before, mut function) = (self.vm.heap_bytes(), None);
        let outcome = self.load(limits, None, false, |runner| {
            runner.compile(source, name)?;
            function = Some(runner.stack.keep());
            Ok(())
        });
        let bytes = self.vm.heap_bytes().saturating_sub(before).max(source.len());
        outcome.map(|()| (function.expect("it was kept"), bytes))
    }

    pub fn forget(&mut self, function: Kept) {
        self.vm.forget(function);
    }

    fn load(
        &mut self,
        limits: &Limits,
        registered: Option<&mut Registered>,
        is_quiet: bool,
        work: impl FnMut(&mut Runner) -> Result<(), Failure>,
    ) -> Result<(), Error> {
        let json = JsonSettings::default();
        let mut context = Context { registered, is_quiet, ..Context::new(limits, &mut self.scratch, &json) };
        let outcome = self.vm.run(&mut context, work);
        let text = |stack: &mut Stack| String::from_utf8_lossy(&error_text(stack)).into_owned();
        let outcome = outcome.map_err(|failure| match failure {
            Failure::Memory => Error::OutOfMemory,
            Failure::Stopped => Error::Killed,
            Failure::Raised if self.is_library => Error::Registering(text(&mut self.vm.stack())),
            Failure::Syntax | Failure::Raised => Error::Syntax(text(&mut self.vm.stack()).split_off("ERR ".len())),
        });
        self.end_run(limits);
        outcome
    }

    /// Writes one reply.
    #[inline]
    pub fn call<'w>(
        &mut self,
        callee: Callee,
        invocation: Invocation<impl ExactSizeIterator<Item = &'w [u8]>>,
        limits: &Limits,
        reply: &mut Reply,
    ) -> Outcome {
        let Invocation { mut words, key_count, .. } = invocation;
        let (start, is_library) = (reply.mark(), self.is_library);
        self.scratch.reply.protocol = Protocol::Resp2;
        let result = self.vm.run(&mut Context::new(limits, &mut self.scratch, callee.json), |runner| {
            let stack = &mut runner.stack;
            stack.push_kept(callee.function);
            push_list(stack, words.by_ref().take(key_count));
            push_list(stack, words.by_ref());
            if !is_library {
                stack.set_field(GLOBALS, "ARGV");
                stack.set_field(GLOBALS, "KEYS");
            }
            runner.call(if is_library { 2 } else { 0 });
            runner.with_scratch(|stack, scratch| {
                scratch.trim(stack);
                convert::write_reply(stack, reply, scratch.reply.protocol);
            });
            Ok(())
        });
        if let Err(failure) = result {
            reply.rewind(start);
            reply.error(self.describe(failure, limits, callee.name));
        }
        let outcome = match reply.between(start, reply.mark()) {
            [b'-', ..] if result != Err(Failure::Stopped) && is_counted(&mut self.vm.stack()) => Outcome::PassedOnError,
            [b'-', ..] => Outcome::Failed,
            _ => Outcome::Replied,
        };
        self.end_run(limits);
        outcome
    }

    #[cold]
    fn describe(&mut self, failure: Failure, limits: &Limits, name: &dyn Display) -> Vec<u8> {
        let mut text = match failure {
            Failure::Memory => return Error::OutOfMemory.to_string().into(),
            Failure::Stopped => Error::Killed.to_string().into(),
            Failure::Raised | Failure::Syntax => error_text(&mut self.vm.stack()),
        };
        if let Some(position) = limits.take_position() {
            write!(text, " script: {name}, on ").expect("a Vec takes any write");
            text.extend(position.into_iter().chain([b'.']));
        }
        text
    }

    /// The collector works only while scripts allocate, and there may never be another script.
    #[inline]
    fn end_run(&mut self, limits: &Limits) {
        self.scratch.end_run();
        if limits.has_grown() || self.vm.heap_bytes() > self.shrink_above {
            self.shrink();
        }
    }

    pub fn shrink(&mut self) {
        let mut stack = self.vm.stack();
        for name in ["KEYS", "ARGV"] {
            stack.push_nil();
            stack.set_field(GLOBALS, name);
        }
        self.vm.shrink();
        self.shrink_above = 2 * self.vm.heap_bytes() + SLACK;
    }
}

#[inline]
fn push_list<'a>(stack: &mut Stack, words: impl ExactSizeIterator<Item = &'a [u8]>) {
    let list = stack.push_table(convert::grown_size(words.len()));
    for (word, index) in words.zip(1..) {
        stack.push_bytes(word);
        stack.set_element(list, index);
    }
}

/// The text of an error reply, for the error on top of the stack.
fn error_text(stack: &mut Stack) -> Vec<u8> {
    let error = stack.top();
    let text = match stack.kind(error) {
        Kind::Table => {
            let field = [Kind::String, Kind::Number].into_iter().find_map(|kind| stack.push_field(error, "err", kind));
            until_nul(field.and_then(|field| stack.bytes(field)).unwrap_or(b"ERR unknown error")).to_vec()
        }
        Kind::String | Kind::Number => [b"ERR ", until_nul(stack.bytes(error).unwrap_or_default())].concat(),
        Kind::Boolean => format!("ERR {}", stack.is_true(error)).into(),
        Kind::Nil | Kind::Absent => "ERR nil".into(),
        Kind::Null => "ERR userdata: (nil)".into(),
        Kind::Function | Kind::Other => format!("ERR {}: {:#x}", stack.type_name(error), stack.address(error)).into(),
    };
    stack.truncate(error);
    text
}

/// Whether the value on top of the stack is the error of a command.
#[cold]
fn is_counted(stack: &mut Stack) -> bool {
    let error = stack.top();
    stack.kind(error) == Kind::Table
        && stack.push_field(error, ALREADY_COUNTED, Kind::Boolean).is_some_and(|mark| stack.is_true(mark))
}
