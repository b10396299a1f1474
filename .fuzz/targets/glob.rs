//! A pattern and a text.
#![no_main]

#[path = "../../crates/services/src/glob.rs"]
mod glob;

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| {
    let (pattern, text) = input;
    let matches_a_suffix = (0..=text.len()).any(|start| glob::matches(pattern, &text[start..]));
    assert_eq!(glob::matches(&[b"*", pattern].concat(), text), matches_a_suffix);
    let escaped: Vec<_> = pattern.iter().flat_map(|&byte| [b'\\', byte]).collect();
    assert_eq!(glob::matches(&escaped, text), pattern == text);
});
