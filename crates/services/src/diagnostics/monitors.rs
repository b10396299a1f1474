//! The connections that see every command. While there is one, commands run as joint steps, so it sees their order.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use settings::Settings;
use store::Db;

use crate::clients::Client;
use crate::spec::{Flags, Request};

/// A line is cut short after about this many bytes.
const MAX_LINE: usize = 1 << 20;

#[derive(Default)]
pub struct Monitors(RwLock<Vec<Arc<Client>>>);

impl Monitors {
    /// `publish` learns whether there is any monitor now, before that can change again.
    pub fn set(&self, client: &Arc<Client>, is_monitor: bool, publish: impl FnOnce(bool)) {
        let mut monitors = self.0.write();
        monitors.retain(|monitor| monitor.id != client.id);
        monitors.extend(is_monitor.then(|| client.clone()));
        publish(!monitors.is_empty());
    }

    /// `sender` is `None` for a script.
    #[cold]
    pub fn show(&self, settings: &Settings, time: Duration, db: Db, sender: Option<&Client>, call: Request) {
        if call.command.is(Flags::ADMIN) {
            return;
        }
        let origin = match sender.map(|client| &client.peer) {
            None => "lua",
            Some(peer) if peer.is_unix => &format!("unix:{}", peer.address.trim_end_matches(":0")),
            Some(peer) => &peer.address,
        };
        let mut line = format!("{}.{:06} [{} {origin}]", time.as_secs(), time.subsec_micros(), db.0);
        for word in call.public_words() {
            let room = MAX_LINE.saturating_sub(line.len());
            quote(&word[..word.len().min(room)], &mut line);
            if word.len() >= room {
                line += " \"...\"";
                break;
            }
        }
        self.0.read().iter().for_each(|client| client.push(settings, |reply| reply.status(&line)));
    }
}

fn quote(word: &[u8], line: &mut String) {
    *line += " \"";
    for &byte in word {
        match byte {
            b'\'' => line.push('\''),
            0x07 => *line += "\\a",
            0x08 => *line += "\\b",
            _ => _ = write!(line, "{}", byte.escape_ascii()),
        }
    }
    line.push('"');
}
