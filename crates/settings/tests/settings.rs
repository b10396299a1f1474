use std::fs;
use std::path::Path;

use ebbcache_settings::{
    EventClasses, Invocation, MaxmemoryClients, SavePoint, Settings, chart_directives, is_secret, reference,
};
use store::Policy;

fn parse(text: &str) -> Settings {
    Settings::parse(text.as_bytes(), "test.conf").unwrap()
}

fn refusal(text: &str) -> String {
    Settings::parse(text.as_bytes(), "test.conf").unwrap_err().to_string()
}

fn started(args: &[&str]) -> Settings {
    match Invocation::from_args(args) {
        Invocation::Serve(settings) => *settings,
        other => panic!("{other:?}"),
    }
}

fn change(settings: &Settings, changes: &[(&str, &str)]) -> Result<Settings, String> {
    let changes: Vec<_> = changes.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
    settings.changed(&changes, true).map_err(|error| error.to_string())
}

#[test]
fn the_generated_files_match_the_table() {
    let chart = ("deploy/helm/ebbcache/files/directives.yaml", chart_directives());
    for (path, text) in [("docs/settings.md", reference()), chart] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path);
        if std::env::var_os("UPDATE_DOCS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == text, "run UPDATE_DOCS=1 cargo test -p ebbcache-settings");
    }
}

#[test]
fn the_shipped_file_only_chooses_the_policy() {
    let mut expected = Settings::default();
    expected.maxmemory_policy = Policy::AllKeysAdaptive;
    assert_eq!(parse(include_str!("../../../config/ebbcache.conf")), expected);
}

#[test]
fn every_name_is_unique_and_reads_back_what_it_shows() {
    let defaults = Settings::default();
    let mut seen = std::collections::HashSet::new();
    for (name, value) in defaults.entries() {
        assert!(seen.insert(name), "{name} is listed twice");
        assert_eq!(parse(&format!("{name} \"{value}\"")).get(name.as_bytes()), Some(value), "{name}");
    }
}

#[test]
fn values_are_typed() {
    let settings = parse(
        "maxmemory 2GB\nproto-max-bulk-len 5m\nmaxmemory-clients 5%\nunixsocketperm 770\nhz 9999\nlua-time-limit 7\n\
         notify-keyspace-events Ex\nsave 900 1\nsave\nsave 60 5\nclient-output-buffer-limit normal 1kb 2 3\nrequirepass 'a b'",
    );
    assert_eq!((settings.maxmemory, settings.proto_max_bulk_len), (2 << 30, 5_000_000));
    assert_eq!(settings.maxmemory_clients, MaxmemoryClients::Percent(5));
    assert_eq!((settings.unixsocketperm, settings.hz, settings.busy_reply_threshold), (0o770, 500, 7));
    assert_eq!(settings.notify_keyspace_events, EventClasses::KEYEVENT | EventClasses::EXPIRED);
    assert_eq!(settings.save, [SavePoint { seconds: 900, changes: 1 }, SavePoint { seconds: 60, changes: 5 }]);
    let limits = settings.client_output_buffer_limit;
    assert_eq!((limits.normal.hard, limits.pubsub.hard), (1024, 32 << 20));
    assert_eq!(settings.requirepass.as_deref(), Some("a b"));
    assert_eq!(parse("notify-keyspace-events mKEA").get(b"notify-keyspace-events").unwrap(), "AKEm");
}

#[test]
fn the_way_a_file_was_saved_does_not_matter() {
    let clean = parse("port 7000\nactivedefrag no\n");
    for text in [
        "\u{feff}port 7000\r\nactivedefrag no\r\n",
        "# it's a comment\rport 7000\ractivedefrag no",
        "\n\t PORT\t\"7000\"  \n\n  # note\nActiveDefrag NO",
    ] {
        assert_eq!(parse(text), clean, "{text:?}");
    }
    assert_eq!(Settings::parse(b"# caf\xe9\nport 7000\nactivedefrag no", "latin").unwrap(), clean);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (text, expected) in [
        ("\r\nprot 1", "test.conf:2: unknown directive `prot`"),
        ("maxmemory 1.5gb", "test.conf:1: maxmemory: argument must be a memory value (found `1.5gb`)"),
        ("maxmemory 99999999999gb", "must be a memory value"),
        ("shards 1025", "between 0 and 1024"),
        ("port", "port: needs a value"),
        ("port 1 # one", "a comment must stand on a line of its own"),
        ("maxmemory_policy noeviction", "it is spelled `maxmemory-policy`"),
        ("logfile \"open", "unbalanced quotes"),
        ("p\0o\0r\0t\0", "save it as UTF-8"),
        ("hz 1\nappendonly yes\nhz 2", "test.conf:2: appendonly: not supported"),
        ("replicaof primary", "expected a host and a port"),
        ("rename-command FLUSHALL \"\"", "commands cannot be renamed"),
        ("io-threads many", "io-threads: argument must be"),
        ("tls-port 6380", "test.conf:1: tls-port: needs tls-cert-file"),
    ] {
        assert!(refusal(text).contains(expected), "{text:?} gave {}", refusal(text));
    }
}

#[test]
fn errors_never_repeat_a_password() {
    for text in ["requirepass=hunter2", "requirepass hunter2 x", "requirepass \"hunter2", "tls-key-file-pass hunter2 x"]
    {
        assert!(!refusal(text).contains("hunter2"), "{}", refusal(text));
    }
    assert!(is_secret(b"RequirePass") && is_secret(b"masterauth") && !is_secret(b"port"));
}

#[test]
fn directives_without_effect_are_named_and_remembered() {
    let settings = parse("io-threads 4\nappendonly yes\nappendonly no\nauto-aof-rewrite-min-size 1kb\nport 1");
    assert_eq!(settings.ignored(), ["appendonly", "auto-aof-rewrite-min-size", "io-threads"]);
    assert_eq!(settings.get(b"auto-aof-rewrite-min-size").unwrap(), "1024");
}

#[test]
fn flags_override_the_file_and_its_includes() {
    let dir = tempfile::tempdir().unwrap();
    let main = dir.path().join("main.conf");
    fs::write(&main, format!("dir {:?}\ninclude part*.conf\nsave 1 1\nport 1\nuser a on", dir.path())).unwrap();
    fs::write(dir.path().join("part1.conf"), "hz 20\nappendonly yes").unwrap();
    let flags = "--port=2 --save --bind 127.0.0.1 -::1 --appendonly no --requirepass --odd".split(' ');
    let settings = started(&[main.to_str().unwrap(), "--shards 3"].into_iter().chain(flags).collect::<Vec<_>>());
    assert_eq!((settings.port, settings.hz, settings.shards, settings.save.len()), (2, 20, 3, 0));
    assert_eq!((settings.bind.len(), settings.requirepass.as_deref()), (2, Some("--odd")));
    assert!(settings.users[0].place.ends_with("main.conf:5"));

    fs::write(&main, format!("include {main:?}\n").repeat(50)).unwrap();
    assert!(matches!(Invocation::from_args([&main]), Invocation::Refuse(it, _) if it.cause.contains("include itself")));
    assert!(matches!(Invocation::from_args(["--port", "1", "--help"]), Invocation::Help));
}

#[test]
fn live_changes_are_checked_as_in_redis() {
    let settings = Settings::default();
    assert_eq!(change(&settings, &[("HZ", "20"), ("maxmemory", "1kb")]).unwrap().maxmemory, 1024);
    for (changes, expected) in [
        (&[("hz", "20"), ("nope", "1")][..], "Unknown option or number of arguments for CONFIG SET - 'nope'"),
        (&[("hz", "1"), ("hz", "2")], "CONFIG SET failed (possibly related to argument 'hz') - duplicate parameter"),
        (&[("databases", "2")], "can't set immutable config"),
        (&[("dir", "/")], "can't set protected config"),
        (&[("appendonly", "yes")], "there is no append-only file"),
    ] {
        assert!(change(&settings, changes).unwrap_err().contains(expected), "{changes:?}");
    }
    assert_eq!(change(&parse("enable-protected-configs local"), &[("dir", "/")]).unwrap().dir, Path::new("/"));
}

#[test]
fn rewriting_changes_only_what_differs() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("main.conf");
    fs::write(&path, "# Mine\nmaxmemory 2gb\nlua-time-limit 1\nsave 1 1\nsave 2 2\nport 7000\n").unwrap();
    let changes = [("busy-reply-threshold", "9"), ("save", ""), ("requirepass", "a\nport 1")];
    let settings = change(&started(&[path.to_str().unwrap()]), &changes).unwrap();
    for _ in 0..2 {
        settings.rewrite_file(|_| true).unwrap();
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            "# Mine\nmaxmemory 2gb\nbusy-reply-threshold 9\nsave \"\"\nport 7000\n\
             # Generated by CONFIG REWRITE\nrequirepass \"a\\nport 1\"\n"
        );
    }
    assert_eq!(started(&[path.to_str().unwrap()]), settings);
}

#[test]
fn a_rewritten_value_outranks_an_included_file() {
    let dir = tempfile::tempdir().unwrap();
    let (path, part) = (dir.path().join("main.conf"), dir.path().join("part.conf"));
    fs::write(&part, "hz 30\nsave 5 5").unwrap();
    fs::write(&path, format!("hz 20\ninclude {part:?}")).unwrap();
    let settings = change(&started(&[path.to_str().unwrap()]), &[("hz", "10"), ("save", "7 7")]).unwrap();
    settings.rewrite_file(|_| true).unwrap();
    assert_eq!(started(&[path.to_str().unwrap()]), settings);
}

#[test]
fn rewriting_leaves_out_derived_values_and_keeps_given_defaults() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "maxmemory 0\n").unwrap();
    let mut settings = started(&[file.path().to_str().unwrap()]);
    (settings.shards, settings.maxmemory, settings.maxclients, settings.save) =
        (4, 1 << 30, 512, parse("save 1 1").save);
    settings.rewrite_file(|_| true).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "maxmemory 0\n");

    let changes = [("save", ""), ("maxclients", "10000"), ("maxmemory", "1gb")];
    change(&settings, &changes).unwrap().rewrite_file(|_| true).unwrap();
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        "maxmemory 1073741824\n# Generated by CONFIG REWRITE\nmaxclients 10000\nsave \"\"\n"
    );
}
