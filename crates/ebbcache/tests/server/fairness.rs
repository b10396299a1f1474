//! Whoever waits for a shard or for memory goes ahead in the end, whatever the others do.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use testkit::{Client, Server, Value, encode, wait_until};

use crate::{HOLD_SHARD, fill, start};

/// Runs `check` while so many connections each run `begin`, and then `again` over and over.
fn beside(
    server: &Server,
    count: usize,
    begin: impl Fn(&mut Client) + Sync,
    again: impl Fn(&mut Client) + Sync,
    check: impl FnOnce(),
) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_done, begin, again) = (&AtomicBool::new(false), &begin, &again);
    std::thread::scope(|scope| {
        for mut client in (0..count).map(|_| server.client()) {
            scope.spawn(move || {
                begin(&mut client);
                while !is_done.load(Relaxed) {
                    again(&mut client);
                }
            });
        }
        let _stop = Stop(is_done);
        check();
    });
}

/// A full cache, with a list of 300 elements and 3 MB.
fn start_full(shards: usize) -> (Server, Client) {
    let server = start(&format!("--shards {shards} --maxmemory 32mb --maxmemory-policy allkeys-lru"));
    let mut client = server.client();
    fill(&mut client, "key", 3500, 10_000);
    client.pipeline(vec![["RPUSH", "list", &"x".repeat(10_000)]; 300]);
    (server, client)
}

fn all_at_once(server: &Server, count: usize, run: impl Fn(&mut Client) + Sync) {
    let (clients, run) = ((0..count).map(|_| server.client()).collect::<Vec<_>>(), &run);
    std::thread::scope(|scope| clients.into_iter().for_each(|mut client| _ = scope.spawn(move || run(&mut client))));
}

#[test]
fn a_joint_step_gets_its_turn_between_slow_scripts() {
    let server = start("--shards 2 --busy-reply-threshold 600000");
    let (mut client, slow) = (server.client(), ["EVAL", HOLD_SHARD, "1", "hot", "0.3"]);
    let again = |hog: &mut Client| _ = hog.call(slow);
    let check = || {
        wait_until("the scripts run", || !client.run("GET hot").is_null());
        // One needs that shard alone, and one all.
        for (step, most) in [("BLPOP hot 1", 5), ("KEYS none", 10)] {
            let before = client.run("GET hot").as_number().unwrap();
            client.run(step);
            let scripts = client.run("GET hot").as_number().unwrap() - before;
            assert!(scripts <= most.into(), "{step} waited for {scripts} scripts");
        }
    };
    beside(&server, 1, |hog| hog.send(slow), again, check);
}

#[test]
fn long_pipelines_of_large_replies_do_not_keep_the_overdraft() {
    const PIPELINE: usize = 5000;
    let (server, mut client) = start_full(1);
    let (read, sent) = (["LRANGE", "list", "0", "-1"], client.info("total_net_output_bytes"));
    let check = || {
        wait_until("the pipelines run", || client.info("total_net_output_bytes") > sent + 30e6);
        assert_eq!(client.call(read).items().len(), 300);
        assert_eq!(client.call(["SET", "large", &"x".repeat(5_000_000)]), Value::ok());
        assert!(client.info("total_net_output_bytes") < sent + 3e6 * (PIPELINE / 5) as f64);
    };
    beside(&server, 5, |hog| hog.send_raw(encode(read).repeat(PIPELINE)), |hog| _ = hog.read(), check);
}

#[test]
fn requests_that_have_half_arrived_do_not_wait_for_each_other() {
    let ((server, _), text) = (start_full(3), "x".repeat(2 << 20));
    all_at_once(&server, 20, |client| {
        let request = encode(["ECHO", &text]);
        client.send_raw(&request[..text.len() / 4]);
        // Long enough for others to be lent what is left.
        std::thread::sleep(std::time::Duration::from_millis(150));
        client.send_raw(&request[text.len() / 4..]);
        assert_eq!(client.read().as_bytes().map(<[u8]>::len), Some(text.len()));
    });
}

#[test]
fn a_transaction_larger_than_the_overdraft_is_read_to_its_end() {
    let (server, mut client) = start_full(1);
    let (value, mut writer) = ("x".repeat(1000), server.client());
    for (policy, count) in [("noeviction", 20_000), ("allkeys-lru", 14_000)] {
        client.check(&format!("CONFIG SET maxmemory-policy {policy}"), "+OK");
        writer.check("MULTI", "+OK");
        writer.pipeline(vec![["GET", &value]; count]);
        let reply = writer.run("EXEC");
        assert_eq!(reply.as_items().map(<[Value]>::len), (policy != "noeviction").then_some(count), "{policy}");
    }
}

#[test]
fn scripts_wait_for_the_memory_that_they_are_known_to_need() {
    let (server, mut client) = start_full(3);
    let read = |client: &mut Client| {
        let reply = client.call(["EVAL", "return redis.call('LRANGE', KEYS[1], 0, -1)", "1", "list"]);
        assert_eq!(reply.items().len(), 300);
    };
    read(&mut client);
    all_at_once(&server, 30, read);
}
