//! Data moves in from the real servers and out to them again, unchanged.

use super::*;

const PEER_FLAGS: &str = "--enable-debug-command yes";

fn populate(client: &mut Client, has_field_ttls: bool) {
    let mut commands: Vec<_> =
        ["SET number -7", "SET ttl x PXAT 4000000000000", "XGROUP CREATE empty g 0 MKSTREAM"].map(words).into();
    for (size, count) in [("small", 5), ("large", 12_000)] {
        for index in 1..=count {
            let (text, number) =
                (format!("element-{index}"), (index * index * index) as i64 * if index % 2 == 0 { 1 } else { -1 });
            commands.extend(
                [
                    format!("RPUSH list:{size} {text} {number}"),
                    format!("SADD set:{size} {text}"),
                    format!("SADD numbers:{size} {number}"),
                    format!("HSET hash:{size} {text} {number}"),
                    format!("ZADD zset:{size} {} {text}", number as f64 / 7.0),
                    format!("XADD stream:{size} {}-{index} field-{} {text} n {number}", index / 3, index % 50 / 49),
                ]
                .map(words),
            );
            if has_field_ttls && index % 3 == 0 {
                commands
                    .push(words(format!("HPEXPIREAT hash:{size} {} FIELDS 1 {text}", 4_000_000_000_000u64 + index)));
            }
        }
        commands.push(words(format!("XGROUP CREATE stream:{size} readers 0")));
        for consumer in ["ann", "bob"] {
            commands.push(words(format!(
                "XREADGROUP GROUP readers {consumer} COUNT {} STREAMS stream:{size} >",
                count / 3
            )));
        }
        commands.push(words(format!("XDEL stream:{size} 0-2")));
    }
    // A listpack changes form at about these lengths.
    for len in [63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379, 2_097_145, 2_097_146, 2_097_147] {
        let text = "x".repeat(len);
        commands.extend([format!("SET text:{len} {text}"), format!("XADD lengths {len}-0 a {text} b c")].map(words));
    }
    let library = "#!lua name=greetings\nredis.register_function('greet', function(_, words) return words[1] end)";
    commands.push(["FUNCTION", "LOAD", library].map(String::from).into());
    for batch in commands.chunks(1000) {
        client.pipeline(batch).iter().for_each(|reply| assert!(!reply.is_error(), "{reply}"));
    }
}

/// The peer's own digest of its keys, and what that leaves out.
fn fingerprint(client: &mut Client) -> Vec<String> {
    let mut parts = vec![client.run("DEBUG DIGEST").to_string(), client.run("PEXPIRETIME ttl").to_string()];
    parts.extend(["FUNCTION LIST WITHCODE", "FCALL greet 0 hello"].map(|line| client.run(line).to_string()));
    for size in ["small", "large"] {
        parts.push(
            client.run(&format!("HPEXPIRETIME hash:{size} FIELDS 3 element-3 element-4 element-9000")).to_string(),
        );
        let stream = client.run(&format!("XINFO STREAM stream:{size} FULL COUNT 0"));
        let kept = stream.items().chunks(2).filter(|pair| !pair[0].text().starts_with("radix-tree"));
        parts.extend(kept.map(|pair| pair[1].to_string()));
    }
    parts
}

fn copy_data(from: &mut Client, to: &mut Client) {
    let libraries = from.run("FUNCTION DUMP");
    assert_eq!(to.call([&b"FUNCTION"[..], b"RESTORE", libraries.as_bytes().unwrap(), b"FLUSH"]), Value::ok());
    for key in from.run("KEYS *").items().iter().map(Value::text) {
        let (payload, time) =
            (from.call(["DUMP", &key]), from.call(["PEXPIRETIME", &key]).integer().max(0).to_string());
        let restore = [b"RESTORE", key.as_bytes(), time.as_bytes(), payload.as_bytes().unwrap(), b"ABSTTL"];
        assert_eq!(to.call(restore), Value::ok(), "{key}");
    }
}

fn round_trip(binary: &str, has_field_ttls: bool) {
    let peer = Server::start(binary, words(PEER_FLAGS));
    populate(&mut peer.client(), has_field_ttls);
    let expected = fingerprint(&mut peer.client());

    let ours = start_with(BINARY, "--shards 3", &save(&peer));
    ours.client().check("HGET hash:large element-9", r#""-729""#);
    assert!(fingerprint(&mut start_with(binary, PEER_FLAGS, &save(&ours)).client()) == expected);

    let ours = start("--shards 2");
    copy_data(&mut peer.client(), &mut ours.client());
    peer.client().check("FLUSHALL", "+OK");
    copy_data(&mut ours.client(), &mut peer.client());
    assert!(fingerprint(&mut peer.client()) == expected);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_gets_its_data_back() {
    round_trip("redis-server", true);
}

#[test]
#[ignore = "needs valkey-server"]
fn valkey_gets_its_data_back() {
    round_trip("valkey-server", false);
}

#[test]
#[ignore = "needs valkey-server"]
fn field_ttls_come_in_from_valkey() {
    let peer = Server::start("valkey-server", words(PEER_FLAGS));
    peer.client().pipeline(["HSET hash a 1 b 2", "HPEXPIREAT hash 4000000000000 FIELDS 1 a"].map(words));
    let (loaded, restored) = (start_with(BINARY, "", &save(&peer)), start(""));
    copy_data(&mut peer.client(), &mut restored.client());
    for server in [loaded, restored] {
        server.client().check("HPEXPIRETIME hash FIELDS 2 a b", "[ :4000000000000 :-1 ]");
    }
}
