//! The pass over a script's tokens, by Lua 5.1's grammar.

use std::iter::Peekable;
use std::mem;

use ahash::AHashSet;

use super::{Argument, Findings, Judge};
use crate::source::lexer::{Lexer, Token};

const MAX_DEPTH: usize = 200;
/// These keep the pass quick and small.
const MAX_LOCALS: usize = 1024;
const MAX_SOURCE_BYTES: usize = 1 << 20;

pub(super) fn examine(source: &[u8], judge: Judge, is_library: bool) -> Option<(Findings, Vec<Findings>)> {
    if source.len() > MAX_SOURCE_BYTES {
        return None;
    }
    let mut assigned = AHashSet::new();
    let mut pass = |judge| {
        let (tokens, assigned) = (Lexer::new(source).peekable(), &mut assigned);
        let (scope, declared, depth, found, functions) = Default::default();
        let mut pass = Pass { tokens, scope, declared, assigned, depth, judge, found, functions, is_library };
        pass.block().filter(|()| pass.tokens.next().is_none()).map(|()| (pass.found, pass.functions))
    };
    // A function may assign to a local after another has read it, so a first pass only collects the assignments.
    pass(|_| true)?;
    pass(judge)
}

#[derive(Clone, Copy, PartialEq)]
enum Value<'a> {
    /// Harmless wherever it goes.
    Data(Argument<'a>),
    Api,
    Call,
    Keys,
    Unpack,
    /// `pairs` or `ipairs`.
    Iterate,
    /// What those return for KEYS, which includes KEYS itself.
    KeyIterator,
}

const UNKNOWN: Value = Value::Data(Argument::Unknown);
const UNKNOWNS: Value = Value::Data(Argument::Unknowns);

/// What an assignment to an expression would write to.
#[derive(Clone, Copy)]
enum Place {
    Local(usize),
    InKeys,
    Elsewhere,
}

struct Local<'a> {
    name: &'a [u8],
    id: usize,
    value: Value<'a>,
}

/// Every method returns `None` for what is no Lua, or too large.
struct Pass<'a, 'b> {
    tokens: Peekable<Lexer<'a>>,
    scope: Vec<Local<'a>>,
    declared: usize,
    assigned: &'b mut AHashSet<usize>,
    depth: usize,
    judge: Judge,
    found: Findings,
    functions: Vec<Findings>,
    /// At the top of a library, outside its functions.
    is_library: bool,
}

impl<'a> Pass<'a, '_> {
    /// The value as it is handed to code that the pass does not follow.
    fn escape(&mut self, value: Value<'a>) -> Argument<'a> {
        match value {
            Value::Data(argument) => return argument,
            Value::Unpack | Value::Iterate => {}
            Value::Api | Value::Call => self.found.strays = true,
            Value::Keys | Value::KeyIterator => self.found.spoils_keys = true,
        }
        Argument::Unknown
    }

    /// The first of what may be several values.
    fn first(&mut self, value: Value<'a>) -> Value<'a> {
        match value {
            Value::Data(Argument::DeclaredKeys | Argument::Unknowns) => UNKNOWN,
            Value::KeyIterator => Value::Data(self.escape(value)),
            single => single,
        }
    }

    fn peek(&mut self) -> &'a [u8] {
        match self.tokens.peek() {
            Some(Token::Word(text) | Token::Symbol(text)) => text,
            Some(_) => b"<literal>",
            None => b"<end>",
        }
    }

    fn accept(&mut self, text: &str) -> bool {
        self.peek() == text.as_bytes() && self.tokens.next().is_some()
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.accept(text).then_some(())
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        if let Token::Word(name) = self.tokens.next()? { Some(name) } else { None }
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = self.scope.len();
        self.depth += 1;
        let result = if self.depth < MAX_DEPTH { parse(self) } else { None };
        self.depth -= 1;
        self.scope.truncate(outer);
        result
    }

    fn declare(&mut self, name: &'a [u8], mut value: Value<'a>) -> Option<()> {
        self.declared += 1;
        if self.assigned.contains(&self.declared) {
            self.escape(value);
            value = UNKNOWN;
        }
        self.scope.push(Local { name, id: self.declared, value });
        (self.scope.len() <= MAX_LOCALS).then_some(())
    }

    fn block(&mut self) -> Option<()> {
        while !matches!(self.peek(), b"end" | b"else" | b"elseif" | b"until" | b"<end>") {
            self.statement()?;
            self.accept(";");
        }
        Some(())
    }

    fn body(&mut self, opener: &str) -> Option<()> {
        self.expect(opener)?;
        self.nested(Self::block)
    }

    fn statement(&mut self) -> Option<()> {
        if self.accept("if") {
            self.conditional()
        } else if self.accept("while") {
            self.operand()?;
            self.body("do")?;
            self.expect("end")
        } else if self.peek() == b"do" {
            self.body("do")?;
            self.expect("end")
        } else if self.accept("for") {
            self.nested(Self::for_loop)
        } else if self.accept("repeat") {
            self.nested(|pass| pass.block().and_then(|()| pass.expect("until")).and_then(|()| pass.operand()).map(drop))
        } else if self.accept("function") {
            self.function_statement()
        } else if self.accept("local") {
            self.local()
        } else if self.accept("return") {
            let is_bare = matches!(self.peek(), b"end" | b"else" | b"elseif" | b"until" | b"<end>" | b";");
            if is_bare { Some(()) } else { self.list(Self::operand).map(drop) }
        } else if self.accept("break") {
            Some(())
        } else {
            self.call_or_assignment()
        }
    }

    fn conditional(&mut self) -> Option<()> {
        loop {
            self.operand()?;
            self.body("then")?;
            if !self.accept("elseif") {
                break;
            }
        }
        if self.peek() == b"else" {
            self.body("else")?;
        }
        self.expect("end")
    }

    fn for_loop(&mut self) -> Option<()> {
        let names = self.list(Self::name)?;
        let is_generic = self.accept("in");
        if !is_generic {
            self.expect("=")?;
        }
        let values = self.list(Self::expression)?;
        let over_keys = is_generic && values == [Value::KeyIterator];
        if !over_keys {
            for value in values {
                self.escape(value);
            }
        }
        for (index, name) in names.into_iter().enumerate() {
            self.declare(name, if over_keys && index == 1 { Value::Data(Argument::DeclaredKey) } else { UNKNOWN })?;
        }
        self.body("do")?;
        self.expect("end")
    }

    fn local(&mut self) -> Option<()> {
        if self.accept("function") {
            let name = self.name()?;
            self.declare(name, UNKNOWN)?;
            return self.function(false);
        }
        let names = self.list(Self::name)?;
        let mut values = if self.accept("=") { self.list(Self::expression)? } else { Vec::new() }.into_iter();
        names.into_iter().try_for_each(|name| {
            let value = self.first(values.next().unwrap_or(UNKNOWN));
            self.declare(name, value)
        })
    }

    fn function_statement(&mut self) -> Option<()> {
        let (value, place) = self.variable()?;
        self.escape(value);
        self.assign(place);
        while self.accept(".") {
            self.name()?;
        }
        let is_method = self.accept(":");
        if is_method {
            self.name()?;
        }
        self.function(is_method)
    }

    fn function(&mut self, is_method: bool) -> Option<()> {
        if !self.is_library {
            self.found.has_functions = true;
            return self.parameters_and_body(is_method, UNKNOWN);
        }
        (self.found, self.is_library) = (Findings::default(), false);
        self.parameters_and_body(is_method, Value::Keys)?;
        self.functions.push(self.found);
        self.is_library = true;
        Some(())
    }

    fn parameters_and_body(&mut self, is_method: bool, mut next_value: Value<'a>) -> Option<()> {
        self.nested(|pass| {
            if is_method {
                pass.declare(b"self", mem::replace(&mut next_value, UNKNOWN))?;
            }
            pass.expect("(")?;
            while !pass.accept(")") {
                if !pass.accept(",") && !pass.accept("...") {
                    let name = pass.name()?;
                    pass.declare(name, mem::replace(&mut next_value, UNKNOWN))?;
                }
            }
            pass.block()?;
            pass.expect("end")
        })
    }

    fn call_or_assignment(&mut self) -> Option<()> {
        let targets = self.list(Self::suffixed)?;
        if !self.accept("=") {
            // Only a call may stand alone.
            return matches!(targets[..], [(UNKNOWNS, _)]).then_some(());
        }
        targets.into_iter().for_each(|(_, place)| self.assign(place));
        self.list(Self::operand).map(drop)
    }

    fn assign(&mut self, place: Place) {
        match place {
            Place::Local(id) => drop(self.assigned.insert(id)),
            Place::InKeys => self.found.spoils_keys = true,
            Place::Elsewhere => {}
        }
    }

    /// An expression whose value goes where the pass does not follow.
    fn operand(&mut self) -> Option<Argument<'a>> {
        self.expression().map(|value| self.escape(value))
    }

    /// Precedence does not matter: whatever an operator gives is unknown.
    fn expression(&mut self) -> Option<Value<'a>> {
        self.nested(|pass| {
            let mut value = pass.unary()?;
            while is_binary_operator(pass.peek()) {
                pass.tokens.next();
                let right = pass.unary()?;
                pass.escape(value);
                pass.escape(right);
                value = UNKNOWN;
            }
            Some(value)
        })
    }

    fn unary(&mut self) -> Option<Value<'a>> {
        let mut has_operator = false;
        while matches!(self.peek(), b"not" | b"-" | b"#") {
            self.tokens.next();
            has_operator = true;
        }
        let value = self.simple()?;
        Some(if has_operator { UNKNOWN } else { value })
    }

    fn simple(&mut self) -> Option<Value<'a>> {
        let value = match *self.tokens.peek()? {
            Token::Quoted(text) if !text.contains(&b'\\') => Value::Data(Argument::Literal(text)),
            Token::Quoted(_) | Token::LongString | Token::Number | Token::Word(b"nil" | b"true" | b"false") => UNKNOWN,
            Token::Symbol(b"...") => UNKNOWNS,
            Token::Symbol(b"{") => return self.table(),
            Token::Word(b"function") => {
                return self.expect("function").and_then(|()| self.function(false)).map(|()| UNKNOWN);
            }
            _ => return self.suffixed().map(|(value, _)| value),
        };
        self.tokens.next();
        Some(value)
    }

    fn table(&mut self) -> Option<Value<'a>> {
        self.expect("{")?;
        while !self.accept("}") {
            if self.accept("[") {
                self.operand()?;
                self.expect("]")?;
                self.expect("=")?;
            } else if self.tokens.clone().nth(1) == Some(Token::Symbol(b"=")) {
                self.name()?;
                self.expect("=")?;
            }
            self.operand()?;
            if !self.accept(",") && !self.accept(";") && self.peek() != b"}" {
                return None;
            }
        }
        Some(UNKNOWN)
    }

    fn variable(&mut self) -> Option<(Value<'a>, Place)> {
        let name = self.name()?;
        if let Some(local) = self.scope.iter().rev().find(|local| local.name == name) {
            return Some((local.value, Place::Local(local.id)));
        }
        let value = match name {
            b"redis" | b"server" => Value::Api,
            b"KEYS" => Value::Keys,
            b"unpack" => Value::Unpack,
            b"pairs" | b"ipairs" => Value::Iterate,
            // The other ways to the globals.
            b"_G" | b"load" | b"loadstring" => {
                self.found.strays = true;
                UNKNOWN
            }
            _ => UNKNOWN,
        };
        Some((value, Place::Elsewhere))
    }

    /// A name or a parenthesis, with all the indexing and calls that follow it.
    fn suffixed(&mut self) -> Option<(Value<'a>, Place)> {
        let (mut value, mut place) = if self.accept("(") {
            let inner = self.expression().map(|value| self.first(value))?;
            self.expect(")")?;
            (inner, Place::Elsewhere)
        } else {
            self.variable()?
        };
        loop {
            (value, place) = match self.tokens.peek() {
                Some(Token::Symbol(b"." | b"[")) => self.index(value)?,
                Some(Token::Symbol(b":")) => {
                    self.escape(value);
                    self.expect(":")?;
                    self.name()?;
                    (self.call(UNKNOWN)?, Place::Elsewhere)
                }
                Some(Token::Symbol(b"(" | b"{") | Token::Quoted(_) | Token::LongString) => {
                    (self.call(value)?, Place::Elsewhere)
                }
                _ => return Some((value, place)),
            };
        }
    }

    fn index(&mut self, table: Value<'a>) -> Option<(Value<'a>, Place)> {
        let field = if self.accept(".") {
            Argument::Literal(self.name()?)
        } else {
            self.expect("[")?;
            let field = self.operand()?;
            self.expect("]")?;
            field
        };
        Some(match (table, field) {
            (Value::Keys, _) => (Value::Data(Argument::DeclaredKey), Place::InKeys),
            (Value::Api, Argument::Literal(b"call" | b"pcall")) => (Value::Call, Place::Elsewhere),
            (Value::Api, Argument::Literal(_)) => (UNKNOWN, Place::Elsewhere),
            _ => {
                self.escape(table);
                (UNKNOWN, Place::Elsewhere)
            }
        })
    }

    fn call(&mut self, function: Value<'a>) -> Option<Value<'a>> {
        let mut values = Vec::new();
        if !self.accept("(") {
            values.push(self.simple()?);
        } else if !self.accept(")") {
            values = self.list(Self::expression)?;
            self.expect(")")?;
        }
        match (function, &values[..]) {
            (Value::Unpack, [Value::Keys, ..]) => return Some(Value::Data(Argument::DeclaredKeys)),
            (Value::Iterate, [Value::Keys]) => return Some(Value::KeyIterator),
            _ => {}
        }
        let last = values.len().saturating_sub(1);
        let escape = |(index, value)| {
            let value = if index < last { self.first(value) } else { value };
            self.escape(value)
        };
        let arguments: Vec<_> = values.into_iter().enumerate().map(escape).collect();
        if function == Value::Call {
            self.found.strays |= !(self.judge)(&arguments);
            self.found.uses_keys |=
                arguments.iter().any(|it| matches!(it, Argument::DeclaredKey | Argument::DeclaredKeys));
        } else {
            self.escape(function);
        }
        Some(UNKNOWNS)
    }
}

fn is_binary_operator(text: &[u8]) -> bool {
    matches!(
        text,
        [b'+' | b'-' | b'*' | b'/' | b'%' | b'^' | b'<' | b'>']
            | b".."
            | b"=="
            | b"~="
            | b"<="
            | b">="
            | b"and"
            | b"or"
    )
}
