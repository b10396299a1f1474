//! Several servers that share a map in a directory. `transcripts/cluster.txt` has the rules that one node shows.

mod faults;
mod moves;

use std::process::Command;

use testkit::cluster::{Cluster, ClusterClient};
use testkit::{Client, Server, Value, wait_until};

use crate::BINARY;

/// Keys of the slots 3300 and 15495. Only the second moves when a second cache comes.
const LOW: &str = "b";
const HIGH: &str = "a";

fn cluster(caches: usize, flags: &str) -> Cluster {
    Cluster::start(BINARY, caches, &format!("--shards 2 {flags}"))
}

fn moved(server: &Server) -> String {
    format!("-\"MOVED 15495 {}\"", server.address())
}

#[track_caller]
fn expect(client: &mut Client, reply: &str) {
    assert_eq!(client.read(), reply.parse().unwrap());
}

fn keys(count: usize) -> impl Iterator<Item = String> + Clone {
    (0..count).map(|index| format!("key:{index}"))
}

/// Each key holds its own name, `times` over.
#[track_caller]
fn fill(client: &mut ClusterClient, count: usize, times: usize) {
    for names in keys(count).collect::<Vec<_>>().chunks(500) {
        let replies = client.pipeline(names.iter().map(|key| ["SET".into(), key.clone(), key.repeat(times)]));
        assert!(replies.iter().all(|reply| *reply == Value::ok()), "{:?}", replies.iter().max());
    }
}

/// How many of those are there. None may hold anything else.
#[track_caller]
fn count_intact(client: &mut ClusterClient, count: usize, times: usize) -> usize {
    let replies = client.pipeline(keys(count).map(|key| ["GET".into(), key]));
    let present = keys(count).zip(replies).filter(|(_, reply)| !reply.is_null());
    present.inspect(|(key, reply)| assert_eq!(*reply, Value::bulk(key.repeat(times)))).count()
}

#[test]
fn one_node_names_the_address_that_it_was_reached_at() {
    let server = crate::start("--cluster-enabled yes");
    let (mut client, port) = (server.client(), server.port());
    let id = client.run("CLUSTER MYID").text();
    client.check("CLUSTER SLOTS", &format!(r#"[ [ :0 :16383 [ "127.0.0.1" :{port} "{id}" [ ] ] ] ]"#));
    let line = format!("{id} 127.0.0.1:{port}@{port} myself,master - 0 0 0 connected 0-16383\n");
    assert_eq!((id.len(), client.run("CLUSTER NODES").text()), (40, line));

    client.check("CONFIG SET cluster-announce-hostname cache.test cluster-preferred-endpoint-type hostname", "+OK");
    client
        .check("CLUSTER SLOTS", &format!(r#"[ [ :0 :16383 [ "cache.test" :{port} "{id}" [ "ip" "127.0.0.1" ] ] ] ]"#));
    let node = format!(
        r#"[ "id" "{id}" "port" :{port} "ip" "127.0.0.1" "endpoint" "cache.test" "hostname" "cache.test" "role" "master"
             "replication-offset" :0 "health" "online" ]"#
    );
    client.check("CLUSTER SHARDS", &format!(r#"[ [ "slots" [ :0 :16383 ] "nodes" [ {node} ] ] ]"#));
    assert!(client.run("CONFIG SET cluster-announce-hostname 'two words'").is_error());
}

#[test]
fn three_caches_share_the_slots_and_redirect() {
    let cluster = cluster(3, "");
    let (mut first, moved) = (cluster.direct(0), moved(&cluster.caches[2]));
    let borders = |range: &Value| [0, 1].map(|index| range.items()[index].integer());
    let ranges: Vec<_> = first.run("CLUSTER SLOTS").items().iter().map(borders).collect();
    assert_eq!(ranges, [[0, 5460], [5461, 10_922], [10_923, 16_383]]);
    for line in ["GET a", "MSET a 1 {a}2 2", "BLPOP a 1", "WATCH a", "EVAL return 1 a", "SSUBSCRIBE a", "SPUBLISH a hi"]
    {
        first.check(line, &moved);
    }
    let replies = first.pipeline(["SET b 1", "GET a", "MULTI", "GET a", "EXEC", "GET b"].map(crate::words));
    let aborted = r#"-"EXECABORT Transaction discarded because of previous errors.""#;
    assert_eq!(Value::Array(replies), format!(r#"[ +OK {moved} +OK {moved} {aborted} "1" ]"#).parse().unwrap());
    assert!(first.run("EVAL \"return redis.call('get', 'a')\" 0").text().contains("a non local key"));
    assert!(first.run("CLUSTER MEET 127.0.0.1 1").text().contains("helm upgrade"));

    let address = cluster.caches[1].address().to_string();
    let check = Command::new("redis-cli").args(["--cluster", "check", &address]).output().unwrap();
    let report = String::from_utf8_lossy(&check.stdout);
    assert!(check.status.success() && report.contains("All 16384 slots covered"), "{report}");
}

#[test]
fn publish_reaches_every_node_once_and_in_order() {
    let mut cluster = cluster(3, "--requirepass secret --masterauth secret");
    for round in 0..2 {
        let mut subscribers = [0, 1, 2].map(|cache| cluster.direct(cache));
        subscribers.iter_mut().for_each(|client| client.check("SUBSCRIBE news", r#"[ "subscribe" "news" :1 ]"#));
        let texts = (0..500).map(|number| number.to_string()).chain(["x".repeat(300_000)]);
        let counts = cluster.direct(1).pipeline(texts.clone().map(|text| ["PUBLISH".into(), "news".into(), text]));
        assert!(counts.iter().all(|count| count.integer() >= 1));
        for subscriber in &mut subscribers {
            texts.clone().for_each(|text| assert_eq!(subscriber.read().items()[2].text(), text, "round {round}"));
            subscriber.check("PING", r#"[ "pong" "" ]"#);
        }
        cluster.caches[2].respawn();
        cluster.caches[2].wait_ready();
        cluster.settle();
    }
}

#[test]
fn a_server_with_data_keeps_it_when_it_founds_a_cluster() {
    let mut cluster = cluster(1, "--save 3600 1");
    fill(&mut cluster.client(), 5000, 1);
    cluster.direct(0).check("SAVE", "+OK");
    cluster.caches[0].signal(testkit::Signal::KILL);
    cluster.caches[0].wait_exit();
    cluster.map.write("map", "");
    cluster.resize(3);
    cluster.direct(1).check("GET a", r#"-"CLUSTERDOWN Hash slot not served""#);
    cluster.caches[0].respawn();
    cluster.caches[0].wait_ready();
    cluster.settle();
    assert_eq!(count_intact(&mut cluster.client(), 5000, 1), 5000);
}

/// The steps of "Moving a Redis Cluster in", with slots that are not where a new cluster would put them.
#[test]
fn a_redis_cluster_moves_in() {
    let buses = [(); 2].map(|()| testkit::Port::reserve());
    let old = buses.each_ref().map(|bus| {
        let flags = format!("--cluster-enabled yes --cluster-port {} --repl-diskless-sync-delay 0", bus.number());
        Server::start("redis-server", flags.split(' '))
    });
    old[0].client().check("CLUSTER ADDSLOTSRANGE 0 999 9000 16383", "+OK");
    old[1].client().check("CLUSTER ADDSLOTSRANGE 1000 8999", "+OK");
    old[0].client().check(&format!("CLUSTER MEET 127.0.0.1 {} {}", old[1].port(), buses[1].number()), "+OK");
    let is_up = |server: &Server| server.client().run("CLUSTER INFO").field("cluster_state").unwrap() == "ok";
    wait_until("Redis Cluster is up", || old.iter().all(is_up));
    fill(&mut ClusterClient::new(old[0].address()), 2000, 1);

    let cluster = cluster(2, "");
    cluster.map.write("slots", "0-999 9000-16383\n1000-8999\n");
    wait_until("the slots are pinned", || cluster.figure(1, "my_slots") == 8000);
    cluster.settle();
    cluster.caches.iter().zip(&old).for_each(|(new, old)| testkit::replication::follow(new, old));
    fill(&mut ClusterClient::new(old[0].address()), 4000, 1);
    for (new, old) in cluster.caches.iter().zip(&old) {
        testkit::replication::assert_copy(new, old);
        new.client().check("REPLICAOF NO ONE", "+OK");
    }
    cluster.map.write("slots", "");
    wait_until("the slots are even", || cluster.figure(1, "my_slots") == 8192);
    cluster.settle();
    assert_eq!(count_intact(&mut cluster.client(), 4000, 1), 4000);
}
