//! Generated Lua programs give Redis's replies, byte for byte.

use testkit::Value;
use testkit::generator::{Command, Generator};

use crate::subject::Subject;
use crate::{seeds, start_redis};

const PROGRAMS_PER_SEED: usize = 100;

/// It shows the order of `pairs` too, and of each number all its digits.
const SHOW: &str = "local object = {}
local function show(...)
    local texts = {}
    for index = 1, select('#', ...) do
        local value = select(index, ...)
        local text = type(value)
        if text == 'table' then
            for key, member in pairs(value) do text = text .. '{' .. show(key, member) .. '}' end
        elseif text == 'number' then
            text = string.format('%.17g', value)
        elseif text == 'string' or text == 'boolean' then
            text = text .. ' ' .. tostring(value)
        end
        texts[index] = text
    end
    return table.concat(texts, ', ')
end
";

/// Addresses differ, and ebbcache keeps an error on one line and a syntax error in UTF-8.
fn normalized(reply: &Value) -> Value {
    let Value::Error(text) = reply else { return reply.clone() };
    let text = String::from_utf8_lossy(text).replace('\n', " ");
    let is_address = |word: &&str| word.starts_with("0x") && word.len() > 10;
    Value::Error(text.split(' ').filter(|word| !is_address(word)).collect::<Vec<_>>().join(" ").into())
}

/// The commands that run a program, as a script or as a function.
fn commands_for(program: &[u8], as_function: bool) -> Vec<Command> {
    let source = [SHOW.as_bytes(), program].concat();
    let call = |command: &'static str, name: &[u8]| {
        Command::new([command.as_bytes(), name, b"1", b"key", b"a", b"b", b"c", b"d", b"e"])
    };
    if !as_function {
        return vec![call("EVAL", &source)];
    }
    let head = b"#!lua name=generated\nredis.register_function('run', function(KEYS, ARGV, ...) ";
    vec![
        Command::new([&b"FUNCTION"[..], b"LOAD", b"REPLACE", &[head, &*source, b"\nend)"].concat()]),
        call("FCALL", b"run"),
    ]
}

#[test]
#[ignore = "needs redis-server"]
fn scripts_agree_with_redis() {
    let (mut redis, mut ours) = (start_redis(), Subject::start(env!("CARGO_BIN_EXE_ebbcache"), &["--shards", "2"]));
    let (mut compared, mut failed, mut differences) = (0, 0, 0);
    for seed in seeds() {
        let steps_of = |program: Vec<u8>| {
            commands_for(&program, seed % 8 == 7).into_iter().map(move |command| (program.clone(), command))
        };
        let (programs, commands): (Vec<_>, Vec<_>) =
            Generator::lua(seed).take(PROGRAMS_PER_SEED).flat_map(steps_of).unzip();
        let [expected, actual] = [&mut redis, &mut ours].map(|it| it.run(&commands, 40).expect("every reply"));
        for ((program, expected), actual) in programs.iter().zip(expected).zip(actual) {
            (compared, failed) = (compared + 1, failed + usize::from(expected.is_error()));
            if normalized(&expected) != normalized(&actual) {
                differences += 1;
                println!("DIFFERENTIAL_SEED={seed}: {}", String::from_utf8_lossy(program));
                println!("    redis:    {expected}\n    ebbcache: {actual}");
            }
        }
    }
    println!("{compared} replies compared, of which {failed} are errors");
    assert_eq!(differences, 0);
    assert!(failed < compared / 2, "the programs are mostly broken");
}
