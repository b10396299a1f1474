//! What a script's text says before it is compiled: its flags, and what is known of its keys.

mod confinement;
mod lexer;
mod shebang;

pub use confinement::{Argument, is_confined};
pub use shebang::{Flags, split_shebang};
