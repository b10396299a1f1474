//! Users and passwords from files, and rights under pipelining.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use testkit::{Server, Value, wait_until};

/// A file that outlives restarts, and its path.
fn file(text: &str) -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("file").display().to_string();
    fs::write(&path, text).unwrap();
    (directory, path)
}

fn accepts(server: &Server, credentials: &str) -> bool {
    server.client().run(&format!("AUTH {credentials}")) == Value::ok()
}

fn spawn(arguments: &[&str]) -> Server {
    Server::spawn(|port, _| {
        let mut command = Command::new(crate::BINARY);
        command.args(arguments).args(["--port", &port.to_string(), "--bind", "127.0.0.1"]);
        command
    })
}

fn restart(server: &mut Server) {
    server.respawn();
    server.wait_ready();
}

#[test]
fn an_acl_file_is_read_as_people_save_it_and_survives_a_round_trip() {
    let text = "\u{feff}# Team\r\n\r\nuser app on >it's\t~app:* +@all -replicaof -@json (+get ~x)  \r\n  user ops on nopass +@all";
    let (_directory, path) = file(text);
    let mut server = crate::start(&format!("--aclfile {path}"));
    assert!(accepts(&server, r#"app "it's""#));
    let mut admin = server.client();
    admin.check("ACL SETUSER wide %R~* ~a %W~* &b (%RW~* ~*)", "+OK");
    admin.check("ACL SAVE", "+OK");
    let users = admin.run("ACL LIST");
    assert!(!fs::read_to_string(&path).unwrap().contains("it's"));
    restart(&mut server);
    assert_eq!(server.client().run("ACL LIST"), users);
}

#[test]
fn acl_load_changes_all_or_nothing() {
    let (_directory, path) = file("user kept on nopass +@all ~*\nuser gone on nopass +@all\n");
    let server = crate::start(&format!("--shards 3 --aclfile {path}"));
    let [mut admin, mut kept, mut gone] = [(); 3].map(|()| server.client());
    kept.check("AUTH kept x", "+OK");
    gone.check("AUTH gone x", "+OK");
    fs::write(&path, "user kept on nopass +ping\n\nuser typo on +gett\n").unwrap();
    assert!(admin.run("ACL LOAD").text().contains("file:3: '+gett'"));
    kept.check("GET a", "nil");
    fs::write(&path, "user kept on nopass +ping\n").unwrap();
    admin.check("ACL LOAD", "+OK");
    assert!(kept.run("GET a").text().starts_with("NOPERM"));
    wait_until("the deleted user is closed", || gone.is_closed());
}

#[test]
fn a_mistake_stops_the_start_and_shows_no_password() {
    for line in ["user app on hunter2", "user app <hunter2", "user app (>hunter2)", "user app (~a >hunter2", "hunter2"]
    {
        let (_directory, path) = file(&format!("# Users\n{line}\n"));
        let mut server = spawn(&["--aclfile", &path]);
        assert!(!server.wait_exit().success());
        assert!(server.log().contains("file:2: ") && !server.log().contains("hunter2"), "{}", server.log());
    }
}

#[test]
fn config_rewrite_keeps_users_and_the_password() {
    let (_directory, path) = file("requirepass first\nuser old on >a +@all\n");
    let mut server = spawn(&[&path]);
    server.wait_ready();
    let mut admin = server.client();
    for line in ["AUTH first", "ACL SETUSER new on >b (+get ~\"*)", "CONFIG SET requirepass second"] {
        assert_eq!(admin.call(line.split(' ')), Value::ok());
    }
    admin.check("ACL DELUSER old", ":1");
    admin.check("CONFIG REWRITE", "+OK");
    restart(&mut server);
    assert_eq!(["second", "new b", "first", "old a"].map(|it| accepts(&server, it)), [true, true, false, false]);
}

#[test]
fn config_rewrite_leaves_included_users_where_they_are() {
    let (_other_directory, included) = file("user shared on >a +@all\n");
    let (_directory, path) = file(&format!("include {included}\n"));
    let mut server = spawn(&[&path]);
    server.wait_ready();
    let mut admin = server.client();
    admin.check("ACL SETUSER own on >b", "+OK");
    admin.check("CONFIG REWRITE", "+OK");
    admin.check("ACL DELUSER shared", ":1");
    assert!(admin.run("CONFIG REWRITE").to_string().contains("included files are not rewritten"));
    restart(&mut server);
    assert!(accepts(&server, "shared a") && accepts(&server, "own b"));
}

#[test]
fn a_saved_nopass_does_not_switch_requirepass_off() {
    let (directory, _) = file("user default on nopass ~* +@all\n");
    let server = crate::start(&format!("--dir {} --aclfile file --requirepass secret", directory.path().display()));
    assert!(server.client().run("PING").is_error() && accepts(&server, "secret"));
}

#[test]
fn the_password_file_is_followed_but_never_to_no_password() {
    let (_directory, path) = file("first\r\n");
    let server = crate::start(&format!("--requirepass-file {path}"));
    let mut early = server.client();
    early.check("AUTH first", "+OK");
    fs::write(&path, "second").unwrap();
    wait_until("the new password works", || accepts(&server, "second"));
    assert!(!accepts(&server, "first"));
    fs::write(&path, "\n").unwrap();
    wait_until("the empty file is logged", || server.log().contains("Keeping the old password"));
    assert!(server.client().run("PING").is_error() && accepts(&server, "second") && !server.log().contains("second"));
    for name in ["requirepass-file", "aclfile", "dir", "dbfilename", "logfile", "pidfile", "unixsocket"] {
        assert!(early.run(&format!("CONFIG SET {name} elsewhere")).text().contains("can't set"), "{name}");
    }
}

#[test]
fn a_refusal_keeps_its_place_in_a_split_pipeline_and_a_change_holds_at_once() {
    let server = crate::start("--shards 3");
    let (mut admin, mut app) = (server.client(), server.client());
    admin.check("ACL SETUSER app on nopass +@all ~app:*", "+OK");
    app.check("AUTH app x", "+OK");
    let owner = |index: usize| if index % 13 == 5 { "other" } else { "app" };
    let write =
        |index| ["MSET".into(), format!("app:a{index}"), "v".into(), format!("{}:b{index}", owner(index)), "v".into()];
    for (index, reply) in app.pipeline((0..1300).map(write)).iter().enumerate() {
        assert_eq!(reply.is_error(), owner(index) == "other");
    }
    admin.check("DBSIZE", ":2400");
    for round in 0..200 {
        admin.check(if round % 2 == 0 { "ACL SETUSER app -get" } else { "ACL SETUSER app +get" }, "+OK");
        assert!(app.pipeline([["GET", "app:1"]; 10]).iter().all(|reply| reply.is_error() == (round % 2 == 0)));
    }
}

#[test]
fn passwords_stay_out_of_monitor_and_slowlog() {
    let server = crate::start("--slowlog-log-slower-than 0 --loglevel debug");
    let (mut client, mut monitor) = (server.client(), server.client());
    monitor.check("MONITOR", "+OK");
    for line in
        ["ACL SETUSER app on >hunter2 +@all", "AUTH app hunter2", "HELLO 2 AUTH app hunter2", "AUTH app hunter22"]
    {
        client.run(line);
    }
    client.run("ACL DRYRUN app AUTH app hunter2");
    client.run("CONFIG SET requirepass hunter2");
    let mut seen = format!("{:?}{:?}", client.run("SLOWLOG GET 100"), client.run("ACL LOG"));
    client.run("ECHO last");
    while !seen.contains("\"last\"") {
        seen += &monitor.read().text();
    }
    assert!(seen.contains("redacted") && !(seen + &server.log()).contains("hunter2"));
}

#[test]
fn a_password_is_rotated_without_a_failed_login() {
    let (_directory, path) = file("old\n");
    let server = crate::start(&format!("--requirepass-file {path}"));
    fs::write(&path, "\u{feff}new\r\n \r\nold\r\n").unwrap();
    wait_until("the new password works", || {
        assert!(accepts(&server, "old"));
        accepts(&server, "new")
    });
    assert!(server.client().call(["AUTH", " "]).is_error());
    fs::write(&path, "# Rotated\nnew\n").unwrap();
    wait_until("the comment is refused", || server.log().contains("cannot have comments"));
    fs::write(&path, "new\n").unwrap();
    wait_until("the old password is gone", || !accepts(&server, "old"));
    assert!(accepts(&server, "new"));
}

#[test]
fn valkeys_rules_keep_a_user_to_its_databases() {
    let (_directory, path) =
        file("user default on nopass ~* &* alldbs +@all\nuser app on nopass ~* &* db=2,1 +@all -json.get\n");
    let server = crate::start(&format!("--shards 2 --aclfile {path}"));
    let (mut app, mut admin) = (server.client(), server.client());
    app.check("AUTH app any", "+OK");
    let mut check = |allowed: bool, lines: &[&str]| {
        for line in lines {
            let reply = app.run(line).to_string();
            assert_eq!(!reply.contains("No permissions to access database"), allowed, "{line}: {reply}");
        }
    };
    check(false, &["GET a", "KEYS *", "FLUSHDB", "EVAL return 0", "SELECT 3", "MOVE a 1", "WATCH a"]);
    check(true, &["PING", "PUBLISH a b", "SWAPDB 1 2", "SELECT 1", "SET a 1", "COPY a b DB 2", "MOVE a 2", "FLUSHDB"]);
    check(false, &["SELECT 0", "MOVE a 0", "COPY a b REPLACE DB 2 DB 0", "SWAPDB 1 0", "FLUSHALL"]);
    check(false, &[r#"EVAL "redis.call('SELECT', 0)" 0"#]);
    app.send(["BLPOP", "jobs", "0"]);
    wait_until("it waits", || admin.info("blocked_clients") == 1.0);
    admin.check("ACL SETUSER app db=2", "+OK");
    admin.pipeline([["SELECT", "1"].as_slice(), &["RPUSH", "jobs", "first"]]);
    assert!(app.read().text().starts_with("NOPERM"));
    admin.check("ACL SAVE", "+OK");
    let saved = fs::read_to_string(&path).unwrap();
    assert!(saved.contains(" db=2 +@all -json.get") && !saved.contains("alldbs"), "{saved}");
}

#[test]
#[ignore = "it needs redis-server and valkey-server"]
fn rules_on_every_command_of_redis_and_valkey_load() {
    for binary in ["redis-server", "valkey-server"] {
        let (_directory, path) = file("");
        let peer = Server::start(binary, ["--aclfile", &path]);
        let mut client = peer.client();
        let names = client.run("COMMAND LIST").items().iter().map(Value::text).collect::<Vec<_>>();
        let categories = client.run("ACL CAT").items().iter().map(|it| format!("@{}", it.text())).collect::<Vec<_>>();
        for (index, name) in names.iter().chain(&categories).enumerate() {
            let line = format!("ACL SETUSER user{index} on +@all -{name} (+{name})");
            client.check(&line, "+OK");
        }
        client.check("ACL SAVE", "+OK");
        let server = crate::start(&format!("--aclfile {path}"));
        assert_eq!(server.client().run("ACL USERS").items().len(), 1 + names.len() + categories.len());
    }
}
