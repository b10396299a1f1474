//! What has become of snapshots and of the load.

use std::time::Duration;

use store::UnixMillis;

/// What INFO and the metrics show.
#[derive(Clone, Debug, Default)]
pub struct Persistence {
    pub changes_since_save: u64,
    /// Of the last snapshot that succeeded, or else of the start.
    pub last_save: UnixMillis,
    /// Those that were begun, and of them those that failed.
    pub saves: u64,
    pub failures: u64,
    /// Set if the last one failed.
    pub last_error: Option<String>,
    pub last_duration: Option<Duration>,
    /// How long the one under way has taken.
    pub current_duration: Option<Duration>,
    /// Bytes on their way to the file.
    pub buffered: usize,
    pub load: LoadProgress,
    pub is_loading: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LoadProgress {
    pub started: UnixMillis,
    pub total_bytes: u64,
    pub loaded_bytes: u64,
    pub keys_loaded: u64,
    pub keys_expired: u64,
}

impl LoadProgress {
    pub fn percent(&self) -> f64 {
        100.0 * self.loaded_bytes as f64 / self.total_bytes.max(1) as f64
    }
}

impl Persistence {
    /// The section of INFO, under Redis's names.
    pub fn fields(&self, now: UnixMillis) -> Vec<(&'static str, String)> {
        let seconds =
            |duration: Option<Duration>| duration.map_or(-1, |duration| duration.as_secs() as i64).to_string();
        let mut fields = vec![
            ("loading", u8::from(self.is_loading).to_string()),
            ("async_loading", "0".into()),
            ("rdb_changes_since_last_save", self.changes_since_save.to_string()),
            ("rdb_bgsave_in_progress", u8::from(self.current_duration.is_some()).to_string()),
            ("rdb_last_save_time", (self.last_save.0 / 1000).to_string()),
            ("rdb_last_bgsave_status", if self.last_error.is_none() { "ok" } else { "err" }.into()),
            ("rdb_last_bgsave_error", self.last_error.clone().unwrap_or_default().replace(char::is_control, " ")),
            ("rdb_last_bgsave_time_sec", seconds(self.last_duration)),
            ("rdb_current_bgsave_time_sec", seconds(self.current_duration)),
            ("rdb_saves", self.saves.to_string()),
            ("rdb_failed_saves", self.failures.to_string()),
            ("rdb_buffered_bytes", self.buffered.to_string()),
            ("rdb_last_cow_size", "0".into()),
            ("rdb_last_load_keys_expired", self.load.keys_expired.to_string()),
            ("rdb_last_load_keys_loaded", self.load.keys_loaded.to_string()),
            ("aof_enabled", "0".into()),
            ("aof_rewrite_in_progress", "0".into()),
        ];
        if self.is_loading {
            let LoadProgress { started, total_bytes, loaded_bytes, .. } = self.load;
            let left = total_bytes.saturating_sub(loaded_bytes) as f64 / loaded_bytes.max(1) as f64;
            fields.extend([
                ("loading_start_time", (started.0 / 1000).to_string()),
                ("loading_total_bytes", total_bytes.to_string()),
                ("loading_loaded_bytes", loaded_bytes.to_string()),
                ("loading_loaded_perc", format!("{:.2}", self.load.percent())),
                ("loading_eta_seconds", format!("{:.0}", left * (now.0 - started.0).max(0) as f64 / 1000.0)),
            ]);
        }
        fields
    }
}
