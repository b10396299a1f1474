//! Builds Lua 5.1.5, the version that Redis runs, from the sources in the `lua-src` crate and with a few changes.

mod changes;

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=lua");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let changed = out.join("changed");
    fs::create_dir_all(&changed).unwrap();
    for entry in fs::read_dir(stock_sources(&out.join("stock"))).unwrap() {
        let entry = entry.unwrap();
        fs::write(changed.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
    for (file, before, after) in changes::ALL {
        let text = fs::read_to_string(changed.join(file)).unwrap();
        assert_eq!(text.matches(before).count(), 1, "{file} must have this exactly once: {before}");
        fs::write(changed.join(file), text.replace(before, &after.replace("@@", before))).unwrap();
    }
    // It is optimised in every profile, because the limits on nesting count on small stack frames. Lua's range checks
    // count on integers that wrap.
    let mut build = cc::Build::new();
    build.file("lua/embedding.c").include(&changed).opt_level(2).flag("-fwrapv").warnings(false).compile("lua");
}

/// `lua-src` only offers to build its sources, so the compiler is asked which files it read.
fn stock_sources(out: &Path) -> PathBuf {
    let flags = env::var("CFLAGS").unwrap_or_default();
    set_compiler_flags(&format!("{flags} -MMD"));
    let built = lua_src::Build::new().out_dir(out).opt_level("0").debug(false).build(lua_src::Lua51);
    set_compiler_flags(&flags);
    let mut files = fs::read_dir(built.lib_dir()).unwrap().map(|entry| entry.unwrap().path());
    let rule = files.find(|path| path.to_string_lossy().ends_with("lapi.d")).expect("the compiler lists its sources");
    let rule = fs::read_to_string(rule).unwrap();
    let (directory, _) = rule.split_once(": ").and_then(|(_, sources)| sources.split_once("/lapi.c")).unwrap();
    directory.trim_start_matches([' ', '\\', '\n']).replace("\\ ", " ").into()
}

#[expect(unsafe_code)]
fn set_compiler_flags(flags: &str) {
    // SAFETY: this program has one thread.
    unsafe { env::set_var("CFLAGS", flags) };
}
