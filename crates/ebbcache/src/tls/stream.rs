//! TLS records over a socket. It uses rustls's unbuffered interface, so an idle connection holds no buffer, and a turn
//! costs one read and one write as it does without TLS.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;

use engine::{Flow, ShardId, Stream, Token};
use rustls::pki_types::CertificateDer;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus};
use rustls::{HandshakeKind, ServerConfig};

use crate::socket::Socket;

/// The most bytes read from the socket at once, and the most encrypted ahead of it.
const CHUNK: usize = 64 << 10;
/// The longest handshake message is 64 KiB. Only splitting it into needlessly small records takes more than this.
const MAX_UNFINISHED_INPUT: usize = 80 << 10;
/// Room for the headers and tags of a chunk's records, and for a key update or an alert.
const FRAMING: usize = 256;
/// About what rustls keeps on the heap: the expanded keys, and its state.
const SESSION_BYTES: usize = 3 << 10;

pub struct TlsStream {
    socket: Socket,
    session: UnbufferedServerConnection,
    /// Bytes of records that are not whole yet.
    incoming: Vec<u8>,
    /// Requests that came along with the end of the handshake.
    early: Vec<u8>,
    /// Records that the socket has not taken yet.
    outgoing: Vec<u8>,
    /// The bytes of replies in those. They count as taken only once the records have gone, and until then the engine
    /// offers them again. So it needs no notion of a stream that holds output back.
    in_flight: usize,
    has_heard: bool,
    has_ended: bool,
    is_broken: bool,
}

impl TlsStream {
    pub fn new(socket: Socket, config: Arc<ServerConfig>) -> io::Result<Self> {
        let session = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
        let (incoming, early, outgoing, in_flight, has_heard, has_ended, is_broken) = Default::default();
        Ok(Self { socket, session, incoming, early, outgoing, in_flight, has_heard, has_ended, is_broken })
    }

    /// Whether the client has sent anything.
    pub fn has_heard(&self) -> bool {
        self.has_heard
    }

    /// Takes the handshake as far as the socket allows. Returns whether it has finished.
    pub fn shake_hands(&mut self) -> io::Result<bool> {
        let (mut flow, mut early) = (Flow::More, std::mem::take(&mut self.early));
        while flow == Flow::More && self.session.is_handshaking() {
            flow = self.read_records(&mut early, CHUNK / 4)?;
        }
        self.early = early;
        if flow == Flow::Ended && self.session.is_handshaking() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(self.flush()? && !self.session.is_handshaking())
    }

    /// The certificates of a client that has resumed its session, which rustls does not verify again.
    pub fn resumed_chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.session.peer_certificates().filter(|_| self.session.handshake_kind() == Some(HandshakeKind::Resumed))
    }

    /// Reads about `room` bytes, and appends all whole records to `text`.
    fn read_records(&mut self, text: &mut Vec<u8>, room: usize) -> io::Result<Flow> {
        if self.has_ended || self.is_broken {
            return Ok(Flow::Ended);
        }
        self.incoming.reserve_exact(room);
        let (unfinished, text_before) = (self.incoming.len(), text.len());
        let flow = self.socket.receive(&mut self.incoming)?;
        let has_read = self.incoming.len() > unfinished;
        if has_read {
            self.has_heard = true;
            self.decrypt(text).inspect_err(|_| self.is_broken = true)?;
        }
        self.incoming.shrink_to_fit();
        // After a hang-up the engine reads on only while it gets bytes, so without any it would never see the end.
        let must_look_again = has_read && text.len() == text_before;
        Ok(match flow {
            _ if self.has_ended => Flow::Ended,
            Flow::Drained if must_look_again => Flow::More,
            flow => flow,
        })
    }

    fn decrypt(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        let (mut used, mut is_done, mut failure) = (0, false, None);
        // After a failure rustls has only its alert to give.
        while !is_done && (failure.is_none() || self.session.wants_write()) {
            let UnbufferedStatus { discard, state } = self.session.process_tls_records(&mut self.incoming[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut records)) => {
                    while let Some(record) = records.next_record() {
                        let record = record.map_err(io::Error::other)?;
                        used += record.discard;
                        text.extend_from_slice(record.payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(record)) => encode(record, &mut self.outgoing)?,
                Ok(ConnectionState::TransmitTlsData(records)) => records.done(),
                Ok(ConnectionState::PeerClosed) => self.has_ended = true,
                Ok(_) => is_done = true,
                Err(error) => is_done = failure.replace(error).is_some(),
            }
        }
        if let Some(error) = failure {
            return Err(io::Error::other(error));
        }
        self.incoming.drain(..used);
        if self.incoming.len() > MAX_UNFINISHED_INPUT || self.outgoing.len() > 2 * CHUNK {
            return Err(io::Error::other("too many bytes of control messages"));
        }
        Ok(())
    }

    /// Queues `text` as records, or if there is none the alert that closes the session.
    fn encrypt(&mut self, text: Option<&[u8]>) -> io::Result<()> {
        let mut room = text.map_or(0, <[u8]>::len) + FRAMING;
        while !self.is_broken {
            let UnbufferedStatus { discard, state } = self.session.process_tls_records(&mut self.incoming);
            debug_assert_eq!(discard, 0, "whole records never stay");
            match state.map_err(io::Error::other)? {
                ConnectionState::EncodeTlsData(record) => encode(record, &mut self.outgoing)?,
                ConnectionState::TransmitTlsData(records) => records.done(),
                ConnectionState::WriteTraffic(mut writer) => {
                    let start = self.outgoing.len();
                    self.outgoing.resize(start + room, 0);
                    let written = match text {
                        Some(text) => writer.encrypt(text, &mut self.outgoing[start..]),
                        None => writer.queue_close_notify(&mut self.outgoing[start..]),
                    };
                    self.outgoing.truncate(start + *written.as_ref().unwrap_or(&0));
                    match written {
                        Err(EncryptError::InsufficientSize(wanted)) => room = wanted.required_size,
                        written => return written.map(drop).map_err(io::Error::other),
                    }
                }
                _ => break,
            }
        }
        Err(ErrorKind::BrokenPipe.into())
    }

    /// Returns whether all records have gone.
    fn flush(&mut self) -> io::Result<bool> {
        if !self.outgoing.is_empty() {
            let sent = self.socket.send(&[IoSlice::new(&self.outgoing)])?;
            self.outgoing.drain(..sent);
            self.outgoing.shrink_to_fit();
        }
        Ok(self.outgoing.is_empty())
    }
}

fn encode<T>(mut record: EncodeTlsData<T>, outgoing: &mut Vec<u8>) -> io::Result<()> {
    let start = outgoing.len();
    if let Err(EncodeError::InsufficientSize(wanted)) = record.encode(&mut []) {
        outgoing.resize(start + wanted.required_size, 0);
        record.encode(&mut outgoing[start..]).map_err(io::Error::other)?;
    }
    Ok(())
}

/// Up to a chunk of `pieces`, from the offset `skip` on. Small pieces are joined, so that they share records.
fn next_chunk<'a>(pieces: &'a [IoSlice], mut skip: usize, joined: &'a mut Vec<u8>) -> &'a [u8] {
    joined.clear();
    for (index, piece) in pieces.iter().enumerate() {
        let rest = piece.get(skip..).unwrap_or_default();
        skip = skip.saturating_sub(piece.len());
        let part = &rest[..rest.len().min(CHUNK - joined.len())];
        if joined.is_empty() && (part.len() == CHUNK || index + 1 == pieces.len()) {
            return part;
        }
        joined.extend_from_slice(part);
    }
    joined
}

impl Stream for TlsStream {
    fn attach(&mut self, home: ShardId, token: Token) -> io::Result<()> {
        self.socket.attach(home, token)
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<Flow> {
        let room = (buffer.capacity() - buffer.len()).min(CHUNK);
        buffer.extend_from_slice(&std::mem::take(&mut self.early));
        self.read_records(buffer, room)
    }

    fn send(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        let (mut taken, mut joined) = (0, Vec::new());
        while self.flush()? {
            taken += std::mem::take(&mut self.in_flight);
            let text = next_chunk(pieces, taken, &mut joined);
            if text.is_empty() {
                break;
            }
            self.encrypt(Some(text))?;
            self.in_flight = text.len();
        }
        Ok(taken)
    }

    fn kernel_bytes(&self) -> usize {
        self.socket.kernel_bytes()
    }

    fn heap_bytes(&self) -> usize {
        size_of::<Self>() + SESSION_BYTES + self.incoming.capacity() + self.early.capacity() + self.outgoing.capacity()
    }
}

impl Drop for TlsStream {
    /// Says goodbye, or sends the alert of a failure, if the socket takes it at once.
    fn drop(&mut self) {
        if !self.session.is_handshaking() {
            let _ = self.encrypt(None);
        }
        let _ = self.flush();
    }
}
