//! What the kernel holds for a connection.

use std::net::TcpStream;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::{SockRef, Socket};
use testkit::{Client, Server};

use crate::start;

/// The server's end of a connection.
fn other_end(server: &Server, near: &TcpStream) -> Socket {
    let process = pidfd_open(Pid::from_raw(server.pid() as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let copies = (0..200).filter_map(|number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok());
    let is_it =
        |copy: &OwnedFd| SockRef::from(copy).peer_addr().is_ok_and(|it| it.as_socket() == near.local_addr().ok());
    copies.into_iter().find(is_it).unwrap().into()
}

#[test]
#[ignore = "it needs the right to copy a child's descriptors"]
fn a_busy_sockets_buffers_stay_a_small_part_of_the_limit_and_follow_it() {
    let server = start("--shards 1 --maxmemory 64mb");
    let near = TcpStream::connect(server.address()).unwrap();
    let (mut client, value) = (Client::over(near.try_clone().unwrap().into()).unwrap(), vec![b'x'; 2 << 20]);
    let sizes_after_traffic = |client: &mut Client| {
        for _ in 0..20 {
            client.call([&b"SET"[..], b"large", &value]);
            assert!(client.run("GET large").as_bytes() == Some(&value));
        }
        let far = other_end(&server, &near);
        [far.recv_buffer_size().unwrap(), far.send_buffer_size().unwrap()]
    };
    assert_eq!(sizes_after_traffic(&mut client), [256 << 10; 2]);
    client.check("CONFIG SET maxmemory 100mb", "+OK");
    assert_eq!(sizes_after_traffic(&mut client), [400 << 10; 2]);
}
