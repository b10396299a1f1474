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
}
