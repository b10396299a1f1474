//! Tells systemd how the service is, if it listens.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub fn is_listening() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

pub fn loading() {
    notify("STATUS=Loading the snapshot\n");
}

pub fn ready() {
    notify("STATUS=Ready to accept connections\nREADY=1\n");
}

pub fn stopping() {
    notify("STATUS=Shutting down\nSTOPPING=1\n");
}

fn notify(message: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || -> io::Result<usize> {
        let address = match name.as_encoded_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&name)?,
        };
        UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address)
    };
    if let Err(error) = send() {
        log::warn!("Cannot notify systemd: {error}");
    }
}
