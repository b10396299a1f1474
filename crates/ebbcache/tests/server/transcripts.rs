//! Replays what real Redis answered. `TRANSCRIPT=hashes cargo test transcripts` replays only files with that in the name.

use std::path::Path;

use testkit::transcript::{PROTOCOLS, Transcript};

fn load_all(filter: &str) -> Vec<Transcript> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/transcripts").read_dir().unwrap();
    let files = files.map(Result::unwrap).filter(|file| file.file_name().to_string_lossy().contains(filter));
    files.map(|file| Transcript::load(file.path()).unwrap()).collect()
}

fn replay_all(shards: usize) {
    let start = |more: &[String]| {
        let flags = ["--shards".into(), shards.to_string()];
        testkit::Server::start(crate::BINARY, flags.iter().chain(more))
    };
    let transcripts = load_all(&std::env::var("TRANSCRIPT").unwrap_or_default());
    assert!(!transcripts.is_empty());
    let failures: String = std::thread::scope(|scope| {
        let replay =
            |protocol| transcripts.iter().filter_map(|it| it.replay(protocol, &start).err()).collect::<String>();
        PROTOCOLS.map(|protocol| scope.spawn(move || replay(protocol))).map(|thread| thread.join().unwrap()).concat()
    });
    assert!(failures.is_empty(), "{failures}");
}

macro_rules! replays {
    ($($name:ident: $shards:literal;)+) => {
        $(#[test]
        fn $name() {
            replay_all($shards);
        })+
    };
}

replays! {
    one_shard: 1;
    two_shards: 2;
    seven_shards: 7;
}
