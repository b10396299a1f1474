//! The limits of the sandbox. What scripts compute is compared with Redis by the server's transcripts.

use ebbcache_script::{Argument, Cache, Command, Digest, Error, Host, Interpreter, Invocation, Retention};
use resp::Reply;

const MEMORY_LIMIT: usize = 4 << 20;

/// Answers each command with its own words, and stops a script after so many polls.
struct Echo {
    polls_left: u32,
}

impl Host for Echo {
    fn call(&mut self, command: Command, reply: &mut Reply) {
        reply.bulks(command.spans.iter().map(|span| &command.bytes[span.range()]));
    }

    fn is_permitted(&mut self, _: Command) -> Result<bool, &'static str> {
        Ok(true)
    }

    fn log(&mut self, _: log::Level, _: &[u8]) {}

    fn random_seed(&mut self) -> u32 {
        0
    }

    fn must_stop(&mut self) -> bool {
        self.polls_left = self.polls_left.saturating_sub(1);
        self.polls_left == 0
    }
}

/// For these tests, a command's only key is its first argument.
fn cache() -> Cache {
    Cache::new(|call| matches!(call, [Argument::Literal(_), Argument::DeclaredKey | Argument::DeclaredKeys, ..]))
}

fn run_in(interpreter: &mut Interpreter, source: &str, polls: u32) -> String {
    let script = cache().add(source.as_bytes(), Retention::Evaluated).unwrap();
    let words = [&b"key"[..], b"argument"].into_iter();
    let mut reply = Reply::default();
    let invocation = Invocation { script: &script, words, key_count: 1, memory_limit: MEMORY_LIMIT };
    interpreter.run(invocation, &mut Echo { polls_left: polls }, &mut reply);
    String::from_utf8_lossy(reply.make_contiguous()).into_owned()
}

fn run(source: &str) -> String {
    run_in(&mut Interpreter::default(), source, u32::MAX)
}

#[test]
fn commands_reach_the_host() {
    assert_eq!(run("return redis.call(KEYS[1], ARGV[1], 0.5)"), "*3\r\n$3\r\nkey\r\n$8\r\nargument\r\n$3\r\n0.5\r\n");
}

#[test]
fn numbers_print_as_in_lua_5_1() {
    for expression in ["'' .. x", "tostring(x)", "table.concat({x})", "string.format('%s', x)", "string.rep(x, 1)"] {
        assert_eq!(run(&format!("local x = 0.1 + 0.2 * #KEYS return {expression}")), "$3\r\n0.3\r\n", "{expression}");
    }
}

#[test]
fn every_endless_script_can_be_stopped() {
    for source in [
        "while true do end",
        "while true do pcall(function() while true do redis.call('ping') end end) end",
        "local function spin() while true do end end while true do xpcall(spin, spin) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "pcall(function() while true do end end) return 1",
        "return string.find(string.rep('a', 5000), string.rep('.-', 20) .. 'b')",
        "table.sort({3, 2, 1}, function() while true do end end)",
        "load(function() return ' ' end)",
    ] {
        let reply = run_in(&mut Interpreter::default(), source, 5);
        assert!(reply.starts_with("-ERR Script killed by user"), "{source}: {reply}");
    }
}

#[test]
fn memory_is_bounded_and_given_back() {
    let wide = "local t = {'x'} for i = 1, 15 do t = {t, t, t, t, t, t} end ";
    let big = "local s = string.rep('x', 2^20) ";
    for source in [
        "return string.rep('x', 2^29)".to_owned(),
        "local t = {} while true do t[#t + 1] = {} end".to_owned(),
        "return cjson.decode('[' .. string.rep('{},', 2^18) .. '{}]')".to_owned(),
        format!("{wide} return t"),
        format!("{wide} return cjson.encode(t)"),
        format!("{wide} return cmsgpack.pack(t)"),
        format!("{big} return redis.call(s, s, s, s, s)"),
        format!("{big} return struct.pack('sssss', s, s, s, s, s)"),
    ] {
        let mut interpreter = Interpreter::default();
        let reply = run_in(&mut interpreter, &source, u32::MAX);
        assert!(reply.starts_with("-ERR") && reply.contains("memory"), "{source}: {reply}");
        assert!(interpreter.used_memory() < 3 << 20, "{source}: {} bytes stay", interpreter.used_memory());
    }
}

#[test]
fn nesting_is_bounded() {
    for (source, error) in [
        ("local function f() return 1 + f() end return f()", "stack overflow"),
        ("local function f() string.gsub('a', 'a', f) end f()", "stack overflow"),
        ("local t = {} t[1] = t return t", "reached lua stack limit"),
        ("local t = {} t[1] = t cjson.encode_max_depth(1e9) return cjson.encode(t)", "excessive nesting"),
        ("cjson.decode_max_depth(1e9) return cjson.decode(string.rep('[', 1e5))", "too many nested"),
        ("return cmsgpack.unpack(string.rep('\\145', 1e5))", "Too many nested"),
        ("return cmsgpack.unpack('\\221\\255\\255\\255\\255')", "Missing bytes"),
        ("return select(2, loadstring('return ' .. string.rep('(', 1e5)))", "recursion depth"),
        ("return select(2, loadstring('return ' .. string.rep('{', 1e5)))", "recursion depth"),
        ("return select(2, loadstring('return a' .. string.rep('.a', 5e4)))", "recursion depth"),
        ("return select(2, loadstring(string.rep('do ', 1e5)))", "recursion depth"),
    ] {
        let reply = run(source);
        assert!(reply.contains(error), "{source}: {reply}");
    }
}

#[test]
fn nothing_that_scripts_share_can_be_changed() {
    let source = "
        local seen, writable = {[KEYS] = true, [ARGV] = true}, 0
        local function visit(value)
            if type(value) ~= 'table' or seen[value] then return end
            seen[value] = true
            if pcall(rawset, value, 'x', 1) or pcall(setmetatable, value, {}) then writable = writable + 1 end
            for _, member in pairs(value) do visit(member) end
            visit(getmetatable(value))
        end
        visit(_G) visit(getmetatable('')) visit(cjson.new())
        return writable";
    assert_eq!(run(source), ":0\r\n");
    for name in ["require", "getfenv", "setfenv", "debug", "print", "newproxy", "loadfile", "dofile", "io"] {
        assert!(run(&format!("return {name}")).contains("nonexistent global variable"), "{name}");
    }
    assert_eq!(run("return (loadstring('\\6\\3\\0\\0\\1'))"), "$-1\r\n");
}

#[test]
fn confinement_is_proved_only_where_it_holds() {
    let is_confined = |source: &str| cache().add(source.as_bytes(), Retention::Evaluated).unwrap().is_confined;
    for source in [
        "return 1",
        "local n = redis.call('incr', KEYS[1]) if n == 1 then server.pcall('expire', KEYS[1], ARGV[1]) end",
        "local call, key = redis.call, KEYS[#KEYS] local function f(...) return call('get', key, ...) end return f()",
        "for _, key in ipairs(KEYS) do redis.call('del', key) end -- redis.call('get', 'x')",
        "local keys = KEYS for i = 1, #keys do redis.call('del', keys[i]) end return {KEYS = [[ _G ]]}",
        "redis.call('del', unpack(KEYS)) return redis.error_reply('no')",
    ] {
        assert!(is_confined(source), "{source}");
    }
    for source in [
        "redis.call('get', 'x')",
        "redis.call('get', KEYS[1] .. 'x')",
        "redis.call('get', ARGV[1] or KEYS[1])",
        "redis.call(ARGV[1], KEYS[1])",
        "a, KEYS[1], b = 1, 'x', 2 redis.call('get', KEYS[1])",
        "local keys = KEYS keys[1] = 'x' redis.call('get', KEYS[1])",
        "KEYS[1] ..= 'x' redis.call('get', KEYS[1])",
        "table.insert(KEYS, 'x') redis.call('get', KEYS[2])",
        "local _, keys = ipairs(KEYS) keys[1] = 'x' redis.call('get', KEYS[1])",
        "local KEYS = ARGV redis.call('get', KEYS[1])",
        "local function f(KEYS) redis.call('get', KEYS[1]) end f(ARGV)",
        "local key = KEYS[1] local function f() redis.call('get', key) end key = 'x' f()",
        "local key = 'x' do local key = KEYS[1] end redis.call('get', key)",
        "for _, key in ipairs(KEYS) do key = 'x' redis.call('get', key) end",
        "local function unpack() return 'x' end redis.call('get', unpack({}))",
        "local call = redis.call if false then call = nil end call('get', 'x')",
        "pcall(redis.call, 'get', 'x')",
        "redis[ARGV[1]]('get', 'x')",
        "redis['\\99all']('get', 'x')",
        "({redis})[1].call('get', 'x')",
        "_G.redis.call('get', 'x')",
        "loadstring(ARGV[1])()",
        "return `{redis.call('get', 'x')}`",
    ] {
        assert!(!is_confined(source), "{source}");
    }
}

#[test]
fn only_evaluated_scripts_are_evicted_and_the_least_recent_first() {
    let cache = cache();
    let add = |number: u32, retention| cache.add(format!("return {number}").as_bytes(), retention).unwrap();
    let is_cached = |number: u32| cache.get(&Digest::of(format!("return {number}").as_bytes())).is_some();
    let scripts: Vec<_> = (0..500).map(|number| add(number, Retention::Evaluated)).collect();
    add(0, Retention::Loaded);
    assert!(cache.touch(&scripts[1]));
    add(500, Retention::Evaluated);
    add(501, Retention::Evaluated);
    assert_eq!([0, 1, 2, 3].map(is_cached), [true, true, false, true]);
    assert_eq!((cache.statistics().scripts, cache.statistics().evicted), (501, 1));
    cache.flush();
    assert!(!cache.touch(&scripts[0]));
    assert_eq!(cache.add(&vec![b' '; 5 << 20], Retention::Loaded).err(), Some(Error::TooLarge));
}
