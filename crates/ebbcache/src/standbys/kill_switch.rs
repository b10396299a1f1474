//! Lets a new primary end a predecessor that is frozen, whose clients would otherwise wait for it for ever.
//!
//! A frozen process can do nothing, so the kernel does it all. It sends SIGKILL when this socket gets a datagram, and a
//! filter lets in only the one that names this process and its present term. The first process of a PID namespace is
//! immune to that signal, which is why the chart's pods share theirs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use failover::RunId;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int};
use socket2::{Domain, SockFilter, Socket, Type};

/// As in Linux's `asm-generic/fcntl.h`. The crate `libc` lacks it.
const F_SETSIG: c_int = 10;
/// A filter sees it before the payload.
const UDP_HEADER: u32 = 8;
const DROP: SockFilter = SockFilter::new((BPF_RET | BPF_K) as u16, 0, 0, 0);
const ACCEPT: SockFilter = SockFilter::new((BPF_RET | BPF_K) as u16, 0, 0, u32::MAX);

fn words(run: RunId, epoch: u32) -> [u32; 3] {
    [(run.0 >> 32) as u32, run.0 as u32, epoch]
}

/// The datagram that ends that process, if it is armed for that epoch.
pub fn trigger(run: RunId, epoch: u32) -> Vec<u8> {
    words(run, epoch).map(u32::to_be_bytes).concat()
}

pub struct KillSwitch {
    socket: Socket,
    me: RunId,
}

impl KillSwitch {
    /// It starts disarmed.
    #[allow(unsafe_code)]
    pub fn open(address: SocketAddr, me: RunId, signal: c_int) -> io::Result<Self> {
        let switch = Self { socket: Socket::new(Domain::for_address(address), Type::DGRAM, None)?, me };
        switch.arm(None)?;
        let owner = std::process::id() as c_int;
        for (command, value) in [(libc::F_SETOWN, owner), (F_SETSIG, signal), (libc::F_SETFL, libc::O_ASYNC)] {
            // SAFETY: the descriptor is open, and each of these commands takes an integer.
            if unsafe { libc::fcntl(switch.socket.as_raw_fd(), command, value) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        switch.socket.bind(&address.into()).map(|()| switch)
    }

    /// For that epoch alone, or for none.
    pub fn arm(&self, epoch: Option<u32>) -> io::Result<()> {
        let Some(epoch) = epoch else { return self.socket.attach_filter(&[DROP]) };
        let expect = |(index, word): (u32, u32)| {
            let load = SockFilter::new((BPF_LD | BPF_W | BPF_ABS) as u16, 0, 0, UDP_HEADER + 4 * index);
            [load, SockFilter::new((BPF_JMP | BPF_JEQ | BPF_K) as u16, 1, 0, word), DROP]
        };
        let checks = (0..).zip(words(self.me, epoch)).flat_map(expect);
        self.socket.attach_filter(&Vec::from_iter(checks.chain([ACCEPT])))
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn only_the_trigger_of_the_present_term_sends_the_signal() {
        let (me, signalled) = (RunId(5 << 32 | 6), Arc::<AtomicBool>::default());
        signal_hook::flag::register(libc::SIGWINCH, signalled.clone()).unwrap();
        let switch = KillSwitch::open(([127, 0, 0, 1], 0).into(), me, libc::SIGWINCH).unwrap();
        let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
        sender.connect(switch.socket.local_addr().unwrap().as_socket().unwrap()).unwrap();

        sender.send(&trigger(me, 3)).unwrap();
        switch.arm(Some(3)).unwrap();
        for other in [trigger(me, 2), trigger(RunId(6), 3), trigger(RunId(5 << 32), 3), Vec::new(), vec![0; 1000]] {
            sender.send(&other).unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(!signalled.load(SeqCst));
        sender.send(&trigger(me, 3)).unwrap();
        testkit::wait_until("the signal comes", || signalled.load(SeqCst));
    }
}
