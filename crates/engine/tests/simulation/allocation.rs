//! What the loops ask of the general allocator: nothing on the hot path, and elsewhere only what they have reserved.

use std::time::Duration;

use testkit::encode;

use crate::lockstep::Lockstep;
use crate::world::Server;

#[test]
fn get_and_set_allocate_nothing_in_the_steady_state() {
    const CLIENTS: usize = 4;
    for (shards, depth) in [(1, 1), (1, 32), (2, 1), (2, 32)] {
        let server = Server::new(&format!("shards {shards}"), 0);
        let mut lockstep = Lockstep::new(&server, CLIENTS);
        let keys = (0..depth).map(|index| format!("key:{index}"));
        let sets: Vec<_> = keys.clone().flat_map(|key| encode(["SET", &key, &"v".repeat(32)])).collect();
        let gets: Vec<_> = keys.flat_map(|key| encode(["GET", &key])).collect();
        let mut replies = Vec::new();
        let mut rounds = || {
            for requests in [&sets, &gets].into_iter().cycle().take(40) {
                (0..CLIENTS).for_each(|wire| server.world.lock().write(wire, requests));
                lockstep.settle();
                replies.clear();
                let mut world = server.world.lock();
                for wire in 0..CLIENTS {
                    let len = world.wires[wire].replies.len();
                    world.read(wire, len, &mut replies);
                }
            }
            assert_eq!(replies.len(), CLIENTS * depth * ("$32\r\n\r\n".len() + 32));
        };
        assert!(allocation_counter::measure(&mut rounds).count_total > 0, "the first rounds fill the pools");
        assert_eq!(allocation_counter::measure(rounds).count_total, 0, "{shards} shards, depth {depth}");
    }
}

/// Eight clients each send the same requests and then read nothing. Whatever the loops then hold must be in the books.
#[test]
fn nothing_is_allocated_that_is_not_reserved() {
    const CLIENTS: usize = 8;
    const LIMIT: usize = 32 << 20;
    /// Each loop's batches and queues.
    const UNCOUNTED: usize = 512 << 10;
    let (element, names) = ("e".repeat(1000), (0..20_000).map(|name| format!(" {name}")).collect::<String>());
    let line = |line: &str| encode(line.split(' '));
    let scenarios = [
        line("LRANGE list 0 -1"),
        line("LINDEX list 0").repeat(5000),
        line("DUMP list"),
        line("SORT_RO list ALPHA"),
        line("LPOP list 500"),
        line("MULTI").into_iter().chain(line(&format!("SET key {element}")).repeat(2000)).collect(),
        [line("MULTI"), line("LRANGE list 0 -1"), line("EXEC")].concat(),
        line(&format!("RPUSH other {}", element.repeat(3000)))[..2_000_000].to_vec(),
        line(&format!("DEL{names}"))[..150_000].to_vec(),
        [line("SUBSCRIBE news"), line(&format!("PUBLISH news {element}")).repeat(300)].concat(),
        [line("BLPOP nothing 0"), line("PING").repeat(100_000)].concat(),
    ];
    for (shards, (index, requests)) in
        [1, 3].into_iter().flat_map(|shards| scenarios.iter().enumerate().map(move |it| (shards, it)))
    {
        let server = Server::new(&format!("shards {shards}\nmaxmemory {LIMIT}"), 0);
        let mut lockstep = Lockstep::new(&server, 1);
        (0..4).for_each(|_| _ = lockstep.call(0, ["RPUSH", "list"].into_iter().chain([&*element; 1000])));
        lockstep.pass(Duration::from_secs(1));
        for wire in (0..CLIENTS).map(|_| server.connect(1024)) {
            server.world.lock().write(wire, &[&encode(["HELLO", "3"]), &requests[..]].concat());
        }
        let counted = || server.engine.report().memory().used as i64;
        let (before, mut allocated) = (counted(), 0);
        loop {
            let mut has_run = false;
            let turn = allocation_counter::measure(|| has_run = lockstep.turn());
            let peak = before + allocated + turn.bytes_max as i64;
            allocated += turn.bytes_current;
            let unreserved = allocated - (counted() - before);
            assert!(unreserved < (shards * UNCOUNTED) as i64, "scenario {index} on {shards}: {unreserved} bytes");
            assert!(peak < LIMIT as i64 * 3 / 2, "scenario {index} on {shards}: a peak of {peak} bytes");
            if !has_run {
                break;
            }
        }
    }
}
