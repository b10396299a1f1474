//! `daemonize yes`. The command returns once the server is ready, or with its failure.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use settings::Settings;

use crate::systemd;

/// The pipe at which the first process waits, and what will take the place of standard error.
static WAITING_PARENT: Mutex<Option<(PipeWriter, File)>> = Mutex::new(None);

/// Goes on in a new process, if the settings ask for that. There must be no other thread yet.
pub fn detach(settings: &Settings) -> Result<()> {
    // systemd and a container's runtime take the end of the first process for the end of the service.
    // A pod with standbys shares its process IDs among its containers, so there the first one has another ID than 1.
    let is_first_in_container = std::process::id() == 1 || settings.failover_lease.is_some();
    if !settings.daemonize || systemd::is_listening() || is_first_in_container {
        return Ok(());
    }
    let null = File::options().read(true).write(true).open("/dev/null").context("cannot open /dev/null")?;
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: with one thread, no lock is held and the child's copy of the memory is consistent.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot daemonize"),
        0 => {}
        _ => {
            drop(writer);
            std::process::exit(reader.read_exact(&mut [0]).is_err().into());
        }
    }
    rustix::process::setsid()?;
    [libc::STDIN_FILENO, libc::STDOUT_FILENO].into_iter().for_each(|stream| redirect(stream, &null));
    *WAITING_PARENT.lock() = Some((writer, null));
    Ok(())
}

/// Lets the first process end. Until now, standard error could tell of a failed start.
pub fn ready() {
    if let Some((mut pipe, null)) = WAITING_PARENT.lock().take() {
        redirect(libc::STDERR_FILENO, &null);
        // It may have been killed meanwhile.
        let _ = pipe.write_all(&[0]);
    }
}

fn redirect(stream: RawFd, to: &File) {
    // SAFETY: both are open, and a standard stream belongs to no object that would close it.
    unsafe { libc::dup2(to.as_raw_fd(), stream) };
}
