//! The limits of the sandbox. What scripts compute is compared with Redis by the server's transcripts.

use ebbcache_script::{Argument, Cache, Command, Digest, Host, Interpreter, Invocation, Loading, Retention};
use resp::Reply;

const FREE_MEMORY: usize = 8 << 20;

/// Answers each command with its own words, and stops a script after so many polls.
struct Echo {
    polls_left: u32,
    /// Every total that was asked for.
    asked: Vec<usize>,
}

impl Host for Echo {
    fn call(&mut self, command: Command, reply: &mut Reply) {
        reply.bulks(command.spans.iter().map(|span| &command.bytes[span.range()]));
    }

    fn is_permitted(&mut self, _: Command) -> Result<bool, &'static str> {
        Ok(true)
    }

    fn random_seed(&mut self) -> u32 {
        0
    }

    fn must_stop(&mut self) -> bool {
        self.polls_left = self.polls_left.saturating_sub(1);
        self.polls_left == 0
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        self.asked.push(bytes);
        bytes <= FREE_MEMORY
    }
}

/// For these tests, a command's only key is its first argument.
fn cache() -> Cache {
    Cache::new(|call| matches!(call, [Argument::Literal(_), Argument::DeclaredKey | Argument::DeclaredKeys, ..]))
}

struct Run {
    reply: String,
    asked: Vec<usize>,
    /// What the interpreter holds afterwards.
    held: usize,
}

fn run_within(source: &str, polls_left: u32, memory_limit: usize) -> Run {
    let run = || {
        let (cache, mut interpreter, mut reply) = (cache(), Interpreter::default(), Reply::default());
        let script = cache.prepare(source.as_bytes()).unwrap();
        let invocation = Invocation { words: [&b"key"[..], b"argument"].into_iter(), key_count: 1, memory_limit };
        let mut host = Echo { polls_left, asked: Vec::new() };
        interpreter.run(&cache, &script, invocation, &mut host, &mut reply);
        let reply = String::from_utf8_lossy(reply.make_contiguous()).into_owned();
        Run { reply, asked: host.asked, held: interpreter.used_memory() }
    };
    let thread = std::thread::Builder::new().stack_size(ebbcache_script::STACK_BYTES);
    std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().unwrap())
}

fn run(source: &str) -> String {
    run_within(source, u32::MAX, usize::MAX).reply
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
        "local function again() return again() end again()",
        "repeat until false",
        // Each of these is one call that would outlast the polls.
        "return string.find(string.rep('(', 2e4), '%b()')",
        "return string.find(string.rep('a', 2e4), '[' .. string.rep('b', 1e4) .. 'a]*c')",
        "return string.find(string.rep('a', 2e4), '(a*)%1b')",
        "return #string.gsub(string.rep('a', 5e4), '.', 'bb')",
        "return #string.rep('x', 3e6)",
        "local t = {string.byte(string.rep('ba', 1e4), 1, -1)} table.sort(t)",
        "table.insert({}, -2^31 + 1, 1)",
        "local t = {} for i = 1, 15 do t = {t, t, t, t, t, t} end return #cjson.encode(t)",
        "local t = {} for i = 1, 15 do t = {t, t, t, t, t, t} end return #cmsgpack.pack(t)",
        "local t = {} for i = 1, 15 do t = {t, t, t, t, t, t} end return t",
    ] {
        let reply = run_within(source, 5, usize::MAX).reply;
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
        "local s = 'x' while true do s = s .. s end".to_owned(),
        "return loadstring('return {' .. string.rep('function() end,', 1e5) .. '}') or string.rep('x', 2^29)"
            .to_owned(),
        "local t = {} for i = 1, 1e9 do t[i] = coroutine.create(function() end) end".to_owned(),
        format!("return {{{}}}", "function() end,".repeat(100_000)),
        format!("{wide} return t"),
        format!("{wide} return cjson.encode(t)"),
        format!("{wide} return cmsgpack.pack(t)"),
        format!("{big} return redis.call(s, s, s, s, s, s, s, s)"),
        format!("{big} return struct.pack('ssssssss', s, s, s, s, s, s, s, s)"),
    ] {
        let Run { reply, held, .. } = run_within(&source, u32::MAX, usize::MAX);
        assert_eq!(reply, "-OOM not enough memory for the script\r\n", "{source:.100}");
        assert!(held < 100 << 10, "{source:.100}: {held} bytes stay");
    }
}

#[test]
fn garbage_does_not_count() {
    // Over half of what is free stays alive, so the collector's own pace would be too slow.
    let kept = "local kept = {} for i = 1, 9 do kept[i] = string.rep(i, 2^19) end ";
    for work in [
        "for i = 1, 50 do local s = string.rep('x', 2^20) .. '' end",
        "local s = string.rep('x', 2^19) for i = 1, 50 do local joined = s .. i end",
        "for i = 1, 3e5 do local small = {'entry:' .. i, function() return i end} end",
        "for i = 1, 20 do local t = {} for j = 1, 6e4 do t[j] = j end end",
        "for i = 1, 20 do local t = {} for j = 1, 1e4 do t['k' .. j] = j end end",
        "for i = 1, 30 do redis.call(string.rep('x', 2^19 + i)) end",
        "local text = '[' .. string.rep('{},', 2e4) .. '1]' for i = 1, 20 do cjson.decode(text) end",
        "for i = 1, 30 do cjson.encode({kept[1], i}) cmsgpack.pack(kept[2], i) end",
        "local function down(n) return n > 0 and 1 + down(n - 1) or 0 end for i = 1, 20 do coroutine.wrap(down)(1e4) end",
        "for i = 1, 5 do pcall(function() local t while true do t = {t} end end) end",
    ] {
        for collector in ["", "collectgarbage('stop')"] {
            assert_eq!(run(&format!("{kept} {collector} {work} return #kept")), ":9\r\n", "{collector} {work}");
        }
    }
    let reply = run(&format!("{kept} for i = 1, 5 do kept[i + 4] = nil end return kept"));
    assert!(reply.starts_with("*4\r\n") && reply.len() > 2 << 20);
}

#[test]
fn memory_is_asked_for_in_few_steps_and_a_limit_caps_it() {
    let asked = |source, limit| run_within(source, u32::MAX, limit).asked;
    assert_eq!(asked("for i = 1, 1e5 do redis.call('get', 'key' .. i) end", usize::MAX), []);
    let grow = "local t while true do t = {t} end";
    let steps = asked(grow, usize::MAX);
    assert!(steps.len() < 40 && steps.contains(&FREE_MEMORY), "{steps:?}");
    assert!(asked(grow, 2 << 20).iter().all(|&bytes| bytes < 3 << 20));
}

#[test]
fn compiled_copies_are_bounded() {
    let (cache, mut interpreter) = (cache(), Interpreter::default());
    let mut load = |number, retention: Option<Retention>| {
        let script = cache.prepare(format!("return '{number}{}'", "x".repeat(2000)).as_bytes()).unwrap();
        interpreter
            .load(&script, Loading { memory_limit: usize::MAX, reserve: &mut |_| true, must_stop: &mut || false })
            .unwrap();
        let before = cache.statistics().bytes;
        if let Some(retention) = retention {
            cache.insert(&script, retention);
            assert_eq!(cache.statistics().bytes, before + script.size());
        }
        interpreter.used_memory()
    };
    assert!((0..2000).all(|number| load(number, None) < 1 << 20));
    assert!((0..5000).all(|number| load(number, Some(Retention::Loaded)) < 6 << 20));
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
        ("return select(2, loadstring('return ' .. string.rep('(', 1e5)))", "too many syntax levels"),
        ("return select(2, loadstring(string.rep('do ', 1e5)))", "too many syntax levels"),
        ("return string.find(string.rep('a', 5e5), string.rep('a?', 5e5))", "pattern too complex"),
        ("return unpack({}, -2^31, 2^31 - 1)", "too many results"),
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
        visit(_G) visit(getmetatable(''))
        return writable";
    assert_eq!(run(source), ":0\r\n");
    for name in ["require", "getfenv", "setfenv", "debug", "print", "newproxy", "loadfile", "dofile", "io"] {
        assert!(run(&format!("return {name}")).contains("nonexistent global variable"), "{name}");
    }
    assert_eq!(run("return (loadstring(string.dump(function() end)))"), "$-1\r\n");
}

#[test]
fn confinement_is_proved_only_where_it_holds() {
    let is_confined = |source: &str| cache().prepare(source.as_bytes()).unwrap().is_confined;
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
    ] {
        assert!(!is_confined(source), "{source}");
    }
}

#[test]
fn only_evaluated_scripts_are_evicted_and_the_least_recent_first() {
    let cache = cache();
    let add = |number: u32, retention| {
        let script = cache.prepare(format!("return {number}").as_bytes()).unwrap();
        cache.insert(&script, retention);
        script
    };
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
}
