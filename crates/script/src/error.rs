/// Why code was not accepted, as the text of an error reply.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("ERR Error compiling script (new function): {0}")]
    Syntax(String),
    #[error("OOM not enough memory for the script")]
    OutOfMemory,
    #[error("ERR Script killed by user with SCRIPT KILL...")]
    Killed,
    #[error("ERR Invalid script shebang")]
    UnendedShebang,
    #[error("ERR Invalid engine in script shebang")]
    MalformedShebang,
    #[error("ERR Unexpected engine in script shebang: {0}")]
    UnknownEngine(String),
    #[error("ERR Unknown lua shebang option: {0}")]
    UnknownOption(String),
    #[error("ERR Unexpected flag in script shebang: {0}")]
    UnknownFlag(String),

    #[error("ERR Missing library metadata")]
    MissingMetadata,
    #[error("ERR Invalid library metadata")]
    MalformedMetadata,
    #[error("ERR Invalid metadata value given: {0}")]
    UnknownMetadata(String),
    #[error("ERR Invalid metadata value, name argument was given multiple times")]
    NamedTwice,
    #[error("ERR Library name was not given")]
    Unnamed,
    #[error("{}", Self::INVALID_NAME)]
    InvalidName,
    #[error("ERR Engine '{0}' not found")]
    UnknownLibraryEngine(String),
    #[error("ERR Error compiling function: {0}")]
    LibrarySyntax(String),
    /// Holds the text of an error reply.
    #[error("ERR Error registering functions: {0}")]
    Registering(String),
    #[error("ERR No functions registered")]
    NoFunctions,
    #[error("ERR Library '{0}' already exists")]
    LibraryExists(String),
    #[error("ERR Library {0} already exists")]
    RestoredLibraryExists(String),
    #[error("ERR Function {0} already exists")]
    FunctionExists(String),
}

impl Error {
    /// Redis says this of a function's name too.
    pub(crate) const INVALID_NAME: &str = "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long";
}

/// As much of a client's text as an error repeats.
pub fn quote(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(128)]).into_owned()
}
