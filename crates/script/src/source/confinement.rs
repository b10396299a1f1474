//! Proves, where it is easy, that a script reaches no key but those in KEYS.
//!
//! One pass over Lua 5.1's grammar follows the few values that matter: the `redis` table, its `call` and `pcall`,
//! KEYS, its elements and string literals, directly or through locals that are never assigned again. The proof is
//! given up as soon as `redis.call` or KEYS goes anywhere that the pass cannot follow.
//! Giving up is always safe: the script then runs with every shard.

use std::iter::Peekable;

use ahash::AHashSet;

use super::lexer::{Lexer, Token};

const MAX_DEPTH: usize = 200;
/// These keep the pass quick and small.
const MAX_LOCALS: usize = 1024;
const MAX_SOURCE_BYTES: usize = 1 << 20;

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

/// The answer holds if `source` compiles. `call_is_confined` judges each command that it may send.
pub fn is_confined(source: &[u8], call_is_confined: fn(&[Argument]) -> bool) -> bool {
    if source.len() > MAX_SOURCE_BYTES {
        return false;
    }
    // A function may assign to a local after another has read it, so a first pass only collects the assignments.
    let mut assigned = AHashSet::new();
    [|_: &[Argument]| true, call_is_confined].into_iter().all(|judge| {
        let tokens = Lexer::new(source).peekable();
        let mut pass = Pass { tokens, scope: Vec::new(), declared: 0, assigned: &mut assigned, depth: 0, judge };
        pass.block().is_some() && pass.tokens.next().is_none()
    })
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

impl<'a> Value<'a> {
    /// The value as it is handed to code that the pass does not follow.
    fn escape(self) -> Option<Argument<'a>> {
        match self {
            Self::Data(argument) => Some(argument),
            Self::Unpack | Self::Iterate => Some(Argument::Unknown),
            Self::Api | Self::Call | Self::Keys | Self::KeyIterator => None,
        }
    }

    /// The first of what may be several values.
    fn first(self) -> Option<Self> {
        match self {
            Self::Data(Argument::DeclaredKeys | Argument::Unknowns) => Some(UNKNOWN),
            Self::KeyIterator => None,
            single => Some(single),
        }
    }
}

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

/// Every method returns `None` to give up.
struct Pass<'a, 'b> {
    tokens: Peekable<Lexer<'a>>,
    scope: Vec<Local<'a>>,
    declared: usize,
    assigned: &'b mut AHashSet<usize>,
    depth: usize,
    judge: fn(&[Argument]) -> bool,
}

impl<'a> Pass<'a, '_> {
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
            value.escape()?;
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
            values.into_iter().try_for_each(|value| value.escape().map(drop))?;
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
        names.into_iter().try_for_each(|name| self.declare(name, values.next().unwrap_or(UNKNOWN).first()?))
    }

    fn function_statement(&mut self) -> Option<()> {
        let (value, place) = self.variable()?;
        value.escape()?;
        self.assign(place)?;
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
        self.nested(|pass| {
            if is_method {
                pass.declare(b"self", UNKNOWN)?;
            }
            pass.expect("(")?;
            while !pass.accept(")") {
                if !pass.accept(",") && !pass.accept("...") {
                    let name = pass.name()?;
                    pass.declare(name, UNKNOWN)?;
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
        targets.into_iter().try_for_each(|(_, place)| self.assign(place))?;
        self.list(Self::operand).map(drop)
    }

    fn assign(&mut self, place: Place) -> Option<()> {
        match place {
            Place::Local(id) => drop(self.assigned.insert(id)),
            Place::InKeys => return None,
            Place::Elsewhere => {}
        }
        Some(())
    }

    /// An expression whose value goes where the pass does not follow.
    fn operand(&mut self) -> Option<Argument<'a>> {
        self.expression()?.escape()
    }

    /// Precedence does not matter: whatever an operator gives is unknown.
    fn expression(&mut self) -> Option<Value<'a>> {
        self.nested(|pass| {
            let mut value = pass.unary()?;
            while is_binary_operator(pass.peek()) {
                pass.tokens.next();
                value.escape()?;
                pass.unary()?.escape()?;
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
            b"_G" | b"load" | b"loadstring" => return None,
            _ => UNKNOWN,
        };
        Some((value, Place::Elsewhere))
    }

    /// A name or a parenthesis, with all the indexing and calls that follow it.
    fn suffixed(&mut self) -> Option<(Value<'a>, Place)> {
        let (mut value, mut place) = if self.accept("(") {
            let inner = self.expression()?.first()?;
            self.expect(")")?;
            (inner, Place::Elsewhere)
        } else {
            self.variable()?
        };
        loop {
            (value, place) = match self.tokens.peek() {
                Some(Token::Symbol(b"." | b"[")) => self.index(value)?,
                Some(Token::Symbol(b":")) => {
                    value.escape()?;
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
            _ => table.escape().map(|_| (UNKNOWN, Place::Elsewhere))?,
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
        let escape = |(index, value): (usize, Value<'a>)| if index < last { value.first()? } else { value }.escape();
        let arguments = values.into_iter().enumerate().map(escape).collect::<Option<Vec<_>>>()?;
        let is_safe = if function == Value::Call { (self.judge)(&arguments) } else { function.escape().is_some() };
        is_safe.then_some(UNKNOWNS)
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
