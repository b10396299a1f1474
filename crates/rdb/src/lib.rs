//! Redis's snapshot format, for files and for DUMP and RESTORE. Nothing here knows of sockets, commands or clocks.
//!
//! Saving: each shard's store feeds an [`Encoder`], and one [`Writer`] joins their [`Chunk`]s into a file.
//! Loading: one [`Reader`] cuts a file into [`Block`]s, whose records any thread can rebuild with a [`Decoder`].
//! In neither direction is a large value ever held whole in its encoded form.
//!
//! Input is never trusted. Nothing is allocated for a length that was only announced, and no packed bytes are adopted
//! as they come: each value is rebuilt, element by element, through the functions that commands use.

mod blob;
mod budget;
mod decode;
mod dump;
mod encode;
mod encoder;
mod error;
mod format;
mod input;
mod lzf;
mod output;
mod reader;
mod skip;
mod source;
mod window;
mod writer;

pub use budget::MakeRoom;
pub use decode::Decoder;
pub use dump::{dump, dump_len, dump_libraries, restore, restore_libraries, try_dump};
pub use encoder::{Chunk, Encoder, Records, Sink};
pub use error::{Error, Fault};
pub use format::Version;
pub use reader::{Block, Frame, Heading, Library, LongRecord, Reader, Section};
pub use writer::{Summary, Writer};
