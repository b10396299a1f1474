//! The operator's side: MONITOR, the metrics, the probes and `ebbcache ping`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use testkit::{PATIENCE, Port, Server, wait_until};

use crate::{BINARY, fill, start};

pub fn start_with_metrics(flags: &str) -> (Server, Port) {
    let port = Port::reserve();
    (start(&format!("--shards 3 --metrics-port {} {flags}", port.number())), port)
}

/// The status and the body.
pub fn get(port: &Port, path: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(port.address()).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

/// The sum of a series over its labels.
pub fn total(metrics: &str, name: &str) -> f64 {
    let lines = metrics.lines().filter(|line| line.strip_prefix(name).is_some_and(|it| it.starts_with([' ', '{'])));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn monitor_shows_transactions_and_scripts_but_no_passwords() {
    let server = start("--shards 3");
    let (mut monitor, mut client) = (server.client(), server.client());
    fill(&mut client, "warm", 100, 1);
    monitor.check("MONITOR", "+OK");
    let script = "return redis.call('GET', 'a')";
    client.pipeline([&["SET", "a", "\"\n"][..], &["MGET", "a", "b"], &["AUTH", "who", "secret"]]);
    client.pipeline([&["CONFIG", "GET", "hz"][..], &["MULTI"], &["INCR", "n"], &["EXEC"], &["EVAL", script, "0"]]);
    for expected in [
        r#""SET" "a" "\"\n""#,
        r#""MGET" "a" "b""#,
        r#""AUTH" "(redacted)" "(redacted)""#,
        r#""MULTI""#,
        r#""INCR" "n""#,
        r#""EXEC""#,
        &format!(r#""EVAL" "{script}" "0""#),
        r#"[0 lua] "GET" "a""#,
    ] {
        let line = monitor.read().text();
        assert!(line.ends_with(expected), "{line} is not {expected}");
    }
}

#[test]
fn a_panic_is_reported_and_ends_the_server() {
    let mut server = start("--shards 2 --enable-debug-command yes");
    server.client().send(["DEBUG", "PANIC"]);
    assert!(!server.wait_exit().success());
    assert!(server.log().contains("has crashed on shard-"), "{}", server.log());
}

#[test]
fn slowlog_hides_the_passwords_of_users_and_settings() {
    let server = start("--shards 2 --slowlog-log-slower-than 0");
    let mut client = server.client();
    client.check("ACL SETUSER reader on >secret", "+OK");
    client.check("CONFIG SET hz 20 REQUIREPASS secret", "+OK");
    client.check("AUTH secret", "+OK");
    let log = client.run("SLOWLOG GET 3").to_string();
    assert!(log.contains("SETUSER") && log.contains("REQUIREPASS") && !log.contains("secret"), "{log}");
}

#[test]
fn a_pause_holds_eviction_and_keeps_a_pipeline_in_order() {
    let server = start("--shards 3 --maxmemory-policy allkeys-lru");
    let (mut admin, mut writer) = (server.client(), server.client());
    fill(&mut admin, "key", 2000, 10_000);
    admin.check("CLIENT PAUSE 60000 WRITE", "+OK");
    admin.check("CONFIG SET maxmemory 16mb", "+OK");
    writer.send_raw("GET n\r\nINCR n\r\nGET n\r\n");
    assert!(writer.read().is_null());
    assert!(!writer.has_input(Duration::from_millis(300)));
    assert_eq!([admin.info("blocked_clients"), admin.info("evicted_keys")], [1.0, 0.0]);
    admin.check("CLIENT UNPAUSE", "+OK");
    assert_eq!(writer.read().integer(), 1);
    assert_eq!(writer.read().text(), "1");
    wait_until("eviction goes on", || admin.info("evicted_keys") > 0.0);
}

#[test]
fn metrics_agree_with_info_and_are_documented() {
    let (server, port) = start_with_metrics("");
    let mut client = server.client();
    fill(&mut client, "private", 500, 10);
    client.pipeline([["GET", "private:1"], ["GET", "missing"]]);
    wait_until("every shard has reported", || {
        let metrics = get(&port, "/metrics").1;
        ["keys", "keyspace_hits_total", "keyspace_misses_total"].map(|it| total(&metrics, &format!("ebbcache_{it}")))
            == [500.0, 1.0, 1.0]
    });
    let metrics = get(&port, "/metrics").1;
    assert_eq!(total(&metrics, "ebbcache_commands_total") + 1.0, client.info("total_commands_processed"));
    assert!(!metrics.contains("private"));
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ebbcache_")?.split(' ').next()) {
        assert!(include_str!("../../../../docs/monitoring.md").contains(&format!("`{name}`")), "{name}");
    }
    assert_eq!(get(&port, "/other").0, 404);
}

#[test]
fn readiness_fails_at_maxclients_and_silent_connections_keep_no_probe_out() {
    let (server, port) = start_with_metrics("--maxclients 3");
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(port.address()).unwrap()).collect();
    wait_until("it is ready", || get(&port, "/readyz").0 == 200);
    let clients = [(); 3].map(|()| server.client());
    wait_until("it is full", || get(&port, "/readyz") == (503, "not ready: at maxclients\n".into()));
    assert_eq!(get(&port, "/livez").0, 200);
    drop(clients);
    wait_until("it is ready again", || get(&port, "/readyz").0 == 200);
}

#[test]
fn a_scrape_does_not_wait_for_a_stuck_shard() {
    let (server, port) = start_with_metrics("--enable-debug-command yes");
    let mut client = server.client();
    client.send(["DEBUG", "SLEEP", "600"]);
    wait_until("the stall shows", || get(&port, "/readyz").1.contains("stalled"));
    assert!(get(&port, "/metrics").1.contains("\nebbcache_ready 0\n"));
}

#[test]
fn ping_says_whether_the_server_serves() {
    let (server, closed) = (start("--shards 1 --requirepass secret --unixsocket ping.sock"), Port::reserve());
    std::fs::write(server.dir().join("password"), "secret\n").unwrap();
    let ping = |flags: &str, password: &str| {
        let mut command = Command::new(BINARY);
        command.arg("ping").args(flags.split(' ')).env("EBBCACHE_PASSWORD", password).env_remove("REDISCLI_AUTH");
        command.current_dir(server.dir()).output().unwrap().status.code()
    };
    let port = format!("--port {}", server.port());
    assert_eq!(["secret", "wrong", ""].map(|password| ping(&port, password)), [Some(0), Some(1), Some(1)]);
    assert_eq!(["secret\n", "secret\r\n", "next\nsecret\n"].map(|password| ping(&port, password)), [Some(0); 3]);
    assert_eq!(ping(&format!("-h localhost -p {} -a secret", server.port()), "wrong"), Some(0));
    assert_eq!(ping("--socket ping.sock --password-file password", ""), Some(0));
    assert_eq!(ping(&format!("--port {}", closed.number()), "secret"), Some(1));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (server, port) = start_with_metrics("");
    fill(&mut server.client(), "key", 100, 10);
    wait_until("the keys show", || get(&port, "/metrics").1.contains("ebbcache_db_keys"));
    let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(get(&port, "/metrics").1.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[test]
#[ignore = "needs prometheus-redis-exporter"]
fn the_redis_exporter_scrapes_without_errors() {
    let (server, port) = (start("--shards 3 --slowlog-log-slower-than 0"), Port::reserve());
    fill(&mut server.client(), "key", 100, 10);
    let exporter = Server::spawn(|_, _| {
        let mut command = Command::new("prometheus-redis-exporter");
        command.arg(format!("-redis.addr=redis://{}", server.address()));
        command.arg(format!("-web.listen-address={}", port.address()));
        command
    });
    wait_until("the exporter listens", || TcpStream::connect(port.address()).is_ok());
    let metrics = get(&port, "/metrics").1;
    assert_eq!(["redis_up", "redis_db_keys"].map(|name| total(&metrics, name)), [1.0, 100.0]);
    assert!(total(&metrics, "redis_commands_total") >= 100.0);
    assert!(metrics.contains("redis_exporter_last_scrape_error{err=\"\"} 0"));
    assert!(!exporter.log().contains("level=error"), "{}", exporter.log());
}

#[test]
fn the_curve_the_causes_and_only_the_named_prefixes_are_in_the_metrics() {
    let (server, port) = start_with_metrics("--maxmemory 64mb --metrics-prefixes user:");
    let mut client = server.client();
    ["user", "secret"].into_iter().for_each(|prefix| fill(&mut client, prefix, 1000, 100));
    client.pipeline((0..2000).map(|key| ["GET".into(), format!("user:{key}")]));
    let mut metrics = String::new();
    wait_until("the keys are counted", || {
        metrics = get(&port, "/metrics").1;
        total(&metrics, "ebbcache_prefix_keys") == 1000.0
    });
    for line in [
        r#"curve_hit_ratio{scale="4"} 0.5"#,
        r#"miss_cause_ratio{cause="never_written"} 1"#,
        r#"prefix_misses_total{prefix="user:"} 1000"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains("secret"));
}
