//! A snapshot file, loaded as at the start.
#![no_main]

use ebbcache_fuzz::Server;
use engine::{Engine, LoadError, Loader};

fn load(engine: &Engine, file: &[u8]) -> Result<(), LoadError> {
    let mut loader = Loader::new(engine, file)?;
    while let Some(parts) = loader.next_parts()? {
        parts.into_iter().try_for_each(|part| part.insert(engine))?;
    }
    loader.finish();
    Ok(())
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let server = Server::default();
    if load(&server.engine, file).is_ok() {
        let mut loops = server.start();
        let client = loops.connect();
        assert_eq!(loops.call(&client, ["DEBUG", "RELOAD"]), b"+OK\r\n");
    }
});
