//! The log: a line for each message, as text or JSON.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Context;
use log::{Level, LevelFilter, Log, Metadata, Record};
use settings::{LogFormat, LogLevel, Settings};

struct Logger {
    file: Option<PathBuf>,
    format: LogFormat,
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

pub fn start(settings: &Settings) -> anyhow::Result<()> {
    let file = settings.logfile.as_ref().map(|path| settings.dir.join(path));
    if let Some(path) = &file {
        open(path).with_context(|| format!("cannot write to the logfile {}", path.display()))?;
    }
    log::set_logger(LOGGER.get_or_init(|| Logger { file, format: settings.log_format }))?;
    set_level(settings.loglevel);
    Ok(())
}

/// Puts why the server ends in the log file. A terminal learns it from standard error.
pub fn last_words(error: &anyhow::Error) {
    if LOGGER.get().is_some_and(|logger| logger.file.is_some()) {
        log::error!("{error:#}");
    }
}

pub fn set_level(level: LogLevel) {
    log::set_max_level(match level {
        LogLevel::Debug => LevelFilter::Trace,
        LogLevel::Verbose => LevelFilter::Debug,
        LogLevel::Notice => LevelFilter::Info,
        LogLevel::Warning => LevelFilter::Warn,
        LogLevel::Nothing => LevelFilter::Off,
    });
}

fn open(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).open(path)
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("ebbcache")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = match record.level() {
            Level::Error => "error",
            Level::Warn => "warning",
            Level::Info => "notice",
            Level::Debug => "verbose",
            Level::Trace => "debug",
        };
        let (time, message) = (format!("{:.3}", jiff::Timestamp::now()), record.args().to_string());
        let line = match self.format {
            LogFormat::Text => format!("{time} {level} {}\n", message.replace(char::is_control, " ")),
            LogFormat::Json => format!("{}\n", serde_json::json!({ "time": time, "level": level, "message": message })),
        };
        // Opened for each line, so that the file can be rotated. A log that cannot be written must not stop the cache.
        let _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => std::io::stdout().write_all(line.as_bytes()),
        };
    }

    fn flush(&self) {}
}
