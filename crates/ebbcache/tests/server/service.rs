//! Life as a service among others: systemd, signals, the log, paths and a container's limit.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use seccompiler::SeccompAction;
use tempfile::TempDir;
use testkit::{Client, PATIENCE, Server, Signal, wait_until};

use crate::{BINARY, confined, start, words};

/// What the unit of Debian's redis-server forbids with `~@privileged @resources`, on pain of death.
#[rustfmt::skip]
const FORBIDDEN_BY_DEBIAN: [i64; 44] = {
    use libc::*;
    [
        SYS_ioprio_set, SYS_mbind, SYS_migrate_pages, SYS_move_pages, SYS_sched_setaffinity, SYS_sched_setattr,
        SYS_sched_setparam, SYS_sched_setscheduler, SYS_set_mempolicy, SYS_setpriority, SYS_setrlimit, SYS_fchown,
        SYS_fchownat, SYS_adjtimex, SYS_clock_adjtime, SYS_clock_settime, SYS_settimeofday, SYS_delete_module,
        SYS_finit_module, SYS_init_module, SYS_kexec_load, SYS_reboot, SYS_swapoff, SYS_swapon, SYS_acct, SYS_bpf,
        SYS_capset, SYS_chroot, SYS_fanotify_init, SYS_fanotify_mark, SYS_nfsservctl, SYS_open_by_handle_at,
        SYS_pivot_root, SYS_quotactl, SYS_setdomainname, SYS_setfsuid, SYS_setgroups, SYS_sethostname, SYS_setresuid,
        SYS_setreuid, SYS_setuid, SYS_vhangup, SYS_unshare, SYS_setns,
    ]
};

/// Starts it on a configuration file, in a working directory that is not `dir`, without waiting.
fn spawn_on(text: &str) -> Server {
    Server::spawn(|port, dir| {
        fs::create_dir(dir.join("data")).unwrap();
        fs::write(dir.join("redis.conf"), format!("port {port}\nbind 127.0.0.1\n{text}\ndir data\n")).unwrap();
        let mut command = Command::new(BINARY);
        command.arg("redis.conf");
        command
    })
}

fn stop_and_start(server: &mut Server) {
    server.signal(Signal::TERM);
    assert!(server.wait_exit().success());
    server.respawn();
    server.wait_ready();
}

fn config(client: &mut Client, name: &str) -> String {
    client.call(["CONFIG", "GET", name]).items()[1].text()
}

#[test]
fn notifies_systemd_and_runs_under_the_filter_of_debians_unit() {
    for backend in ["auto", "epoll"] {
        let directory = TempDir::new().unwrap();
        let systemd = UnixDatagram::bind(directory.path().join("notify")).unwrap();
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let expect = |wanted: &str| {
            let mut message = [0; 256];
            let len = systemd.recv(&mut message).unwrap();
            let message = String::from_utf8_lossy(&message[..len]);
            assert!(message.contains(wanted), "{message}");
        };
        confined(&FORBIDDEN_BY_DEBIAN, SeccompAction::KillProcess, || {
            let mut server = Server::spawn(|port, _| {
                let mut command = Command::new(BINARY);
                command.args(words(format!("--port {port} --bind 127.0.0.1 --io-backend {backend} --shards 2")));
                command.args(words("--supervised systemd --daemonize yes --pin-shards yes --save 900 1"));
                command.env("NOTIFY_SOCKET", directory.path().join("notify"));
                command
            });
            expect("READY=1");
            server.client().check(r#"EVAL "return redis.call('SET', 'key', 1)" 0"#, "+OK");
            server.signal(Signal::TERM);
            expect("STOPPING=1");
            assert!(server.wait_exit().success() && server.log().contains("not pinned"));
            server.respawn();
            expect("Loading");
            expect("READY=1");
            server.client().check("GET key", r#""1""#);
        });
    }
}

#[test]
fn a_daemon_returns_once_it_serves_or_has_failed() {
    let mut failing = spawn_on("daemonize yes\naclfile missing.acl");
    assert_eq!(failing.wait_exit().code(), Some(1));
    assert!(failing.log().contains("missing.acl"));

    let mut first = spawn_on("daemonize yes\npidfile cache.pid\nlogfile cache.log");
    assert!(first.wait_exit().success());
    let (mut client, data) = (first.client(), first.dir().join("data"));
    let (pid, written) = (client.info("process_id"), fs::read_to_string(data.join("cache.pid")));
    let streams = [0, 1, 2].map(|stream| fs::read_link(format!("/proc/{pid}/fd/{stream}")).ok());
    client.send(["SHUTDOWN"]);
    wait_until("it has stopped", || !data.join("cache.pid").exists());
    assert_eq!(written.unwrap().trim(), pid.to_string());
    assert_eq!(streams, [(); 3].map(|()| Some("/dev/null".into())));
    assert!(fs::read_to_string(data.join("cache.log")).unwrap().contains("Ready"));
}

#[test]
fn pins_its_shards_where_that_is_allowed() {
    let server = start("--shards 1 --pin-shards yes");
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let mut states = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).unwrap());
    let shard = states.find(|state| state.contains("shard-0")).unwrap();
    let cores = shard.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    assert!(cores.trim().parse::<usize>().is_ok(), "{cores}");
}

#[test]
fn a_loaded_snapshot_is_kept_up_to_date_unless_save_is_given() {
    let mut server = spawn_on("");
    server.wait_ready();
    assert_eq!(config(&mut server.client(), "save"), "");
    server.client().check("SAVE", "+OK");
    stop_and_start(&mut server);
    let mut client = server.client();
    assert_eq!(config(&mut client, "save"), "3600 1 300 100 60 10000");
    client.check("SET later 1", "+OK");
    let before = fs::read_to_string(server.dir().join("redis.conf")).unwrap();
    client.check("CONFIG REWRITE", "+OK");
    assert_eq!(fs::read_to_string(server.dir().join("redis.conf")).unwrap(), before);
    stop_and_start(&mut server);

    let mut client = server.client();
    client.check("DEL later", ":1");
    client.check(r#"CONFIG SET save """#, "+OK");
    client.check("CONFIG REWRITE", "+OK");
    stop_and_start(&mut server);
    assert_eq!(config(&mut server.client(), "save"), "");
    server.client().check("EXISTS later", ":1");
}

#[test]
fn no_signal_ends_it_without_its_snapshot() {
    let mut server = start("--save 900 1");
    server.client().check("SET key 1", "+OK");
    for signal in [Signal::XFSZ, Signal::HUP, Signal::USR1, Signal::USR2] {
        server.signal(signal);
    }
    wait_until("they are logged", || server.log().matches("Ignoring SIG").count() == 3);
    server.signal(Signal::XCPU);
    assert!(server.wait_exit().success() && server.dir().join("dump.rdb").exists());
}

#[test]
fn each_signal_saves_as_its_setting_says() {
    for (flags, signal, saves) in [
        ("--shutdown-on-sigterm save now", Signal::TERM, true),
        ("--shutdown-on-sigterm save", Signal::INT, false),
        ("--save 900 1 --shutdown-on-sigint nosave", Signal::INT, false),
    ] {
        let mut server = start(flags);
        server.signal(signal);
        assert!(server.wait_exit().success());
        assert_eq!(server.dir().join("dump.rdb").exists(), saves, "{flags}");
    }
}

#[test]
fn the_cause_of_a_failed_start_reaches_the_log_file() {
    for (mistake, cause) in [("aclfile missing.acl", "missing.acl"), ("prot 1", "redis.conf:3: unknown directive")] {
        let mut server = spawn_on(&format!("{mistake}\nlogfile cache.log"));
        assert_eq!(server.wait_exit().code(), Some(1));
        let log = fs::read_to_string(server.dir().join("data/cache.log")).unwrap();
        assert!(log.contains(cause) && server.log().contains(cause), "{log}");
    }
}

#[test]
fn the_first_lines_give_the_limit_and_warn_of_an_absurd_one() {
    for (limit, shown, warning) in [
        ("20mb", "20.0 MiB", None),
        ("512", "512 bytes", Some("without a unit")),
        ("1000000gb", "1024000000.0 MiB", Some("more than the machine's memory")),
    ] {
        let log = start(&format!("--maxmemory {limit} --maxmemory-policy allkeys-lru")).log();
        let lines: Vec<_> = log.lines().collect();
        assert!(lines[1].ends_with(&format!("maxmemory is {shown}; maxmemory-policy is allkeys-lru")), "{log}");
        assert!(warning.map_or(!log.contains("A maxmemory"), |warning| lines[2].contains(warning)), "{log}");
    }
}

#[test]
fn relative_paths_start_at_dir() {
    let mut server = spawn_on("logfile cache.log\npidfile cache.pid\nunixsocket cache.sock");
    server.wait_ready();
    let data = server.dir().join("data");
    assert_eq!(fs::read_to_string(data.join("cache.pid")).unwrap().trim(), server.pid().to_string());
    Client::connect_unix(data.join("cache.sock")).unwrap().check("PING", "+PONG");
    server.signal(Signal::TERM);
    server.wait_exit();
    assert_eq!(fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), ["cache.log"]);
}

#[test]
fn a_unix_socket_works_in_a_dir_too_deep_for_its_address() {
    let root = TempDir::new().unwrap();
    let (deep, link) = (root.path().join("deep".repeat(40)), root.path().join("link"));
    fs::create_dir(&deep).unwrap();
    std::os::unix::fs::symlink(&deep, &link).unwrap();
    let _server = start(&format!("--dir {} --unixsocket cache.sock", deep.display()));
    Client::connect_unix(link.join("cache.sock")).unwrap().check("PING", "+PONG");
}

#[test]
fn the_unix_socket_has_its_permissions_before_it_listens() {
    let spawn = || spawn_on("port 0\nunixsocket cache.sock\nunixsocketperm 600");
    let mut server = confined(&[libc::SYS_listen], SeccompAction::KillProcess, spawn);
    assert_eq!(server.wait_exit().code(), None);
    assert_eq!(server.dir().join("data/cache.sock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_hint_for_rename_command_works_as_it_is_pasted() {
    let mut refused = spawn_on("rename-command FLUSHALL \"\"\nrename-command KEYS secret");
    refused.wait_exit();
    let hint = refused.log().split('`').nth(1).unwrap().to_owned();
    for (password, before_login) in [("", "+PONG"), ("requirepass word", r#"-"NOAUTH Authentication required.""#)] {
        let mut server = spawn_on(&format!("{password}\n{hint}"));
        server.wait_ready();
        let mut client = server.client();
        client.check("PING", before_login);
        client.check("AUTH default word", "+OK");
        client.check("SET key 1", "+OK");
        client.check("PUBLISH news 1", ":0");
        assert!(["FLUSHALL", "KEYS *"].iter().all(|line| client.run(line).text().starts_with("NOPERM")));
    }
}

#[test]
#[ignore = "it needs user namespaces, in which it mounts a cgroup of its own making"]
fn follows_the_cgroups_limit_while_the_user_has_set_none() {
    let mut server = Server::spawn(|port, dir| {
        fs::create_dir(dir.join("cgroup")).unwrap();
        fs::write(dir.join("cgroup/memory.max"), (256 << 20).to_string()).unwrap();
        fs::write(dir.join("redis.conf"), format!("port {port}\nmaxmemory-policy allkeys-lru\n")).unwrap();
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", r#"mount --bind cgroup /sys/fs/cgroup && exec "$0" redis.conf"#, BINARY]);
        command
    });
    server.wait_ready();
    let limit_to = |mebibytes: usize| {
        fs::write(server.dir().join("next"), (mebibytes << 20).to_string()).unwrap();
        fs::rename(server.dir().join("next"), server.dir().join("cgroup/memory.high")).unwrap();
    };
    let limits = |client: &mut Client| (client.info("maxmemory") as usize >> 20, client.info("maxclients") as usize);
    let (mut client, file) = (server.client(), fs::read(server.dir().join("redis.conf")).unwrap());
    assert_eq!(limits(&mut client), (188, 4096));
    crate::fill(&mut client, "key", 600, 100_000);
    limit_to(64);
    wait_until("it shrinks", || limits(&mut client) == (35, 1024) && client.info("used_memory") < 37e6);
    limit_to(128);
    wait_until("it grows", || limits(&mut client) == (86, 2048));
    client.check("CONFIG REWRITE", "+OK");
    assert_eq!(fs::read(server.dir().join("redis.conf")).unwrap(), file);

    client.check("CONFIG SET maxmemory 50mb maxclients 100", "+OK");
    limit_to(32);
    wait_until("it warns", || server.log().contains("more than the cgroup's limit of 32.0 MiB"));
    wait_until("it stays inside", || limits(&mut client) == (16, 100));
    limit_to(128);
    wait_until("the given limit holds again", || limits(&mut client) == (50, 100));
    client.check("CONFIG SET maxmemory 0", "+OK");
    assert_eq!(limits(&mut client), (86, 100));
}
