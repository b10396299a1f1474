//! Generated Lua programs give Redis's replies, byte for byte.

use testkit::Value;
use testkit::generator::{Command, Generator};

use crate::subject::Subject;
use crate::{COMMANDS_PER_SEED, seeds, start_redis};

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

#[test]
#[ignore = "needs redis-server"]
fn scripts_agree_with_redis() {
    let (mut redis, mut ours) = (start_redis(), Subject::start(env!("CARGO_BIN_EXE_ebbcache"), &["--shards", "2"]));
    let (mut compared, mut failed, mut differences) = (0, 0, 0);
    for seed in seeds() {
        let programs: Vec<_> = Generator::lua(seed).take(COMMANDS_PER_SEED).collect();
        let eval = |program| {
            let source = [SHOW.as_bytes(), program].concat();
            Command::new([&b"EVAL"[..], &source, b"1", b"key", b"a", b"b", b"c", b"d", b"e"])
        };
        let commands: Vec<_> = programs.iter().map(|program| eval(program)).collect();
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
    println!("{compared} scripts compared, of which {failed} end in an error");
    assert_eq!(differences, 0);
    assert!(failed < compared / 2, "the programs are mostly broken");
}
