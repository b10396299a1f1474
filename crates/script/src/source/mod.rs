//! What a script's text says before it is compiled: its flags, and what is known of its keys.

mod confinement;
mod lexer;
mod shebang;

pub use confinement::{Argument, Findings, Judge, examine_library, is_confined};
pub use shebang::{Flags, is_valid_name, split_library_shebang, split_shebang};
