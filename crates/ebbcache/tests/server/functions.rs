//! What transcripts cannot show of functions: several loops, long runs, restarts and memory.

use std::time::Duration;

use testkit::{Client, Server, Signal, wait_until};

use crate::start;

/// Adds or replaces the library `name`.
#[track_caller]
fn load(client: &mut Client, name: &str, code: &str) {
    assert_eq!(client.call(["FUNCTION", "LOAD", "REPLACE", &format!("#!lua name={name}\n{code}")]).text(), name);
}

/// Adds or replaces a library whose one function has its name.
#[track_caller]
fn define(client: &mut Client, name: &str, body: &str) {
    load(client, name, &format!("redis.register_function('{name}', function(keys, words) {body} end)"));
}

#[test]
fn every_loop_sees_one_state_of_a_library() {
    let server = start("--shards 4");
    for (state, step) in [
        ("local count = 0", "count = count + 1 return count"),
        ("local count = 0", "pcall(function() count = count + 1 end) return count"),
        ("local calls = {}", "table.insert(calls, true) return #calls"),
        ("local count = 0 local function step() count = count + 1 return count end", "return step()"),
    ] {
        load(
            &mut server.client(),
            "counter",
            &format!("{state} redis.register_function('count', function() {step} end)"),
        );
        let mut counts: Vec<_> = std::thread::scope(|scope| {
            let count =
                |mut client: Client| (0..100).map(|_| client.run("FCALL count 0").integer()).collect::<Vec<_>>();
            let callers = [(); 4].map(|()| server.client()).map(|client| scope.spawn(move || count(client)));
            callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
        });
        counts.sort_unstable();
        assert!(counts.into_iter().eq(1..=400), "{step}");
    }
}

#[test]
fn a_function_that_keeps_to_its_keys_leaves_other_shards_free() {
    let server = start("--shards 16 --busy-reply-threshold 0");
    let (mut runner, mut killer) = (server.client(), server.client());
    let mut readers: Vec<_> = (0..8).map(|_| server.client()).collect();
    let code = "local function forever() return true end
        redis.register_function('roam', function() return redis.call('keys', '*') end)
        redis.register_function('spin', function(keys) while forever() do redis.call('get', keys[1]) end end)";
    load(&mut runner, "loops", code);
    runner.send(["FCALL", "spin", "1", "key"]);
    wait_until("it runs", || !killer.run("FUNCTION STATS").items()[1].is_null());
    readers.iter_mut().zip(0..).for_each(|(reader, number)| reader.send(["GET", &format!("other{number}")]));
    wait_until("one is answered", || readers.iter_mut().any(|reader| reader.has_input(Duration::from_millis(1))));
    killer.check("FUNCTION KILL", "+OK");
    assert!(runner.read().text().starts_with("ERR Script killed"));
}

#[test]
fn a_function_may_be_replaced_by_one_that_reaches_further() {
    let server = start("--shards 4");
    let near = "return redis.call('exists', keys[1])";
    let far = "for key = 1, 20 do redis.call('get', key) end return 0";
    let mut client = server.client();
    define(&mut client, "look", near);
    std::thread::scope(|scope| {
        let callers = [&["FCALL look 1 a"][..], &["MULTI", "FCALL look 1 b", "EXEC"]].map(|lines| {
            let mut client = server.client();
            scope.spawn(move || {
                for reply in lines.iter().cycle().take(3000).map(|line| client.run(line).to_string()) {
                    assert!(!reply.contains("ERR"), "{reply}");
                }
            })
        });
        while !callers.iter().all(|caller| caller.is_finished()) {
            [far, near].into_iter().for_each(|body| define(&mut client, "look", body));
        }
    });
}

#[test]
fn a_long_function_is_shown_and_killed_only_as_a_function() {
    for shards in [1, 3] {
        let server = start(&format!("--shards {shards} --busy-reply-threshold 20"));
        let (mut runner, mut other) = (server.client(), server.client());
        define(&mut runner, "spin", "while true do end");
        runner.send(["FCALL", "spin", "1", "key", "word"]);
        wait_until("the server is busy", || other.run("GET key").is_error());
        for line in ["PING", "SCRIPT KILL"] {
            assert!(other.run(line).text().ends_with("only call FUNCTION KILL or SHUTDOWN NOSAVE."), "{line}");
        }
        let running = other.run("FUNCTION STATS").items()[1].to_string();
        assert!(running.contains(r#""name" "spin" "command" [ "fcall" "spin" "1" "key" "word" ]"#), "{running}");
        other.check("FUNCTION KILL", "+OK");
        assert!(runner.read().text().starts_with("ERR Script killed"));
        assert!(other.run("FUNCTION STATS").items()[1].is_null());
    }
}

#[test]
fn libraries_alone_make_a_snapshot_due_and_outlast_a_restart() {
    let mut server = Server::start(crate::BINARY, ["--shards", "2", "--save", "1 1"]);
    define(&mut server.client(), "greet", "return 'hello ' .. words[1]");
    wait_until("it has saved", || server.dir().join("dump.rdb").exists());
    server.signal(Signal::KILL);
    server.respawn();
    server.wait_ready();
    server.client().check("FCALL greet 0 Ada", r#""hello Ada""#);
}

#[test]
fn a_library_that_needs_a_deep_stack_loads_on_every_thread() {
    // Each `?` takes a frame, and together they take more than a thread has by default.
    const DEEP: &str = "('a'):rep(4e4):find(('a?'):rep(4e4)) redis.register_function('deep', function() return 1 end)";
    let mut server = start("--shards 2");
    let mut client = server.client();
    load(&mut client, "deep", DEEP);
    // MIGRATE takes the whole transaction to another thread.
    client.check("MULTI", "+OK");
    client.call(["FUNCTION", "LOAD", "REPLACE", &format!("#!lua name=deep\n{DEEP}")]);
    client.run(&format!("MIGRATE 127.0.0.1 {} absent 0 1000", server.port()));
    client.check("EXEC", r#"[ "deep" +NOKEY ]"#);
    client.check("SAVE", "+OK");
    server.signal(Signal::KILL);
    server.respawn();
    server.wait_ready();
    server.client().check("FCALL deep 0", ":1");
}

#[test]
fn what_a_library_keeps_counts_as_data_and_is_bounded() {
    let server = start("--shards 2 --maxmemory 64mb --maxmemory-policy allkeys-lru");
    let mut client = server.client();
    let hoard = "local kept = {}
        redis.register_function('hoard', function() kept[#kept + 1] = string.rep('x', 1e5) .. #kept return #kept end)";
    load(&mut client, "hoard", hoard);
    let before = client.info("used_memory");
    let refusal = (0..1000).map(|_| client.run("FCALL hoard 0")).find(|reply| reply.is_error());
    assert!(refusal.expect("a refusal").text().starts_with("OOM"));
    let kept = client.info("used_memory_vm_functions");
    assert!((15e6..40e6).contains(&kept) && client.info("used_memory") > before + kept * 0.9, "{kept}");
    client.check("SET key value", "+OK");
    load(&mut client, "hoard", hoard);
    client.check("FCALL hoard 0", ":1");
    assert!(client.info("used_memory_vm_functions") < 1e6);
}

#[test]
fn the_interpreters_of_many_libraries_stay_inside_the_limit() {
    let server = start("--shards 1 --maxmemory 32mb");
    let mut client = server.client();
    for number in 0..200 {
        define(&mut client, &format!("f{number}"), "return #string.rep('x', 2e5)");
        client.check(&format!("FCALL f{number} 0"), ":200000");
    }
    assert!(client.info("used_memory_vm_functions") < 20e6);
}
