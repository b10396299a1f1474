//! Writes replies. Callers describe a reply in RESP3's terms, and RESP2 gets the form that Redis gives it.

use bytes::Bytes;

use crate::number::DoubleText;
use crate::reservation::{Reservation, Urgency};

/// The least that a buffer grows to.
const FIRST_CAPACITY: usize = 256;
/// Room for what ends a large value, which would otherwise double the buffer.
const SLACK: usize = 64;
/// A string up to this long is written in one piece, without a call of `memcpy`.
const SHORT: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// A place between replies or elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    bytes: usize,
    shared: usize,
}

/// Encoded replies. Large values are not copied in: they are spliced between the bytes when the replies are sent.
pub struct Reply {
    bytes: Vec<u8>,
    /// Each shared value, with the offset in `bytes` at which it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
    pub protocol: Protocol,
    pub urgency: Urgency,
    /// Whether what there is no memory for may be left out. The reply [is then cut](Self::is_cut).
    pub may_cut: bool,
    /// The bytes that have been left out.
    missing: usize,
    /// The length that it would have had when it was last cut.
    lacked: usize,
    /// It covers the capacity of both vectors.
    reservation: Reservation,
}

impl Default for Reply {
    fn default() -> Self {
        Self::new(Protocol::default())
    }
}

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Self::metered(protocol, Reservation::default())
    }

    /// One that reserves its memory before it grows.
    pub fn metered(protocol: Protocol, reservation: Reservation) -> Self {
        let (bytes, shared, urgency) = Default::default();
        Self { bytes, shared, shared_len: 0, protocol, urgency, may_cut: false, missing: 0, lacked: 0, reservation }
    }

    /// One that only counts what is written to it.
    pub fn counting(protocol: Protocol) -> Self {
        Self { may_cut: true, missing: 1, ..Self::new(protocol) }
    }

    /// An empty one with the same protocol and meter.
    pub fn another(&self) -> Self {
        Self::metered(self.protocol, self.reservation.another())
    }

    /// Exchanges its meter, and what it has reserved, for another.
    #[inline]
    pub fn swap_reservation(&mut self, other: &mut Reservation) {
        std::mem::swap(&mut self.reservation, other);
    }

    #[inline]
    pub fn is_metered(&self) -> bool {
        self.reservation.is_metered()
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` begins with the error's code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.header(b':', value);
    }

    #[inline]
    pub fn count(&mut self, value: usize) {
        self.integer(value as i64);
    }

    /// The integer 1 or 0, in both protocols.
    #[inline]
    pub fn flag(&mut self, value: bool) {
        self.integer(value.into());
    }

    pub fn boolean(&mut self, value: bool) {
        if self.is_resp3() { self.raw(if value { b"#t\r\n" } else { b"#f\r\n" }) } else { self.flag(value) }
    }

    #[inline]
    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        self.bulk_bytes(value.as_ref());
    }

    #[inline]
    fn bulk_bytes(&mut self, value: &[u8]) {
        let (start, len) = (self.bytes.len(), value.len());
        if len > SHORT || self.bytes.capacity() - start < SHORT + 16 {
            return self.long_bulk(value);
        }
        self.bytes.extend_from_slice(&[0; SHORT + 16]);
        let out = &mut self.bytes[start..start + SHORT + 16];
        let (header, at) = match len as u8 {
            ones @ ..10 => ([b'$', b'0' + ones, b'\r', b'\n', 0], 4),
            both => ([b'$', b'0' + both / 10, b'0' + both % 10, b'\r', b'\n'], 5),
        };
        out[..5].copy_from_slice(&header);
        copy_short(value, &mut out[at..at + len]);
        out[at + len..][..2].copy_from_slice(b"\r\n");
        self.bytes.truncate(start + at + len + 2);
    }

    #[inline(never)]
    fn long_bulk(&mut self, value: &[u8]) {
        self.header(b'$', value.len() as i64);
        self.raw(value);
        self.raw(b"\r\n");
    }

    pub fn shared_bulk(&mut self, value: Bytes) {
        self.header(b'$', value.len() as i64);
        self.raw_shared(value);
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn optional_bulk(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None => self.null(),
        }
    }

    pub fn bulk_integer(&mut self, value: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    /// An array of bulk strings.
    pub fn bulks(&mut self, values: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        let values = values.into_iter();
        self.array(values.len());
        values.for_each(|value| self.bulk(value));
    }

    pub fn double(&mut self, value: f64) {
        match value as i32 {
            whole if f64::from(whole).to_bits() == value.to_bits() => {
                self.double_text(itoa::Buffer::new().format(whole).as_bytes())
            }
            _ => self.double_text(DoubleText::new(value).as_bytes()),
        }
    }

    /// An estimate of a share, without digits that would mean nothing.
    pub fn rounded(&mut self, value: f64) {
        self.double((value * 1e4).round() / 1e4);
    }

    /// A double that the caller has already printed.
    pub fn double_text(&mut self, text: &[u8]) {
        if self.is_resp3() { self.line(b',', text) } else { self.bulk(text) }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        if self.is_resp3() { self.line(b'(', digits) } else { self.bulk(digits) }
    }

    /// Text meant for people, such as INFO's.
    pub fn text(&mut self, text: impl AsRef<[u8]>) {
        self.verbatim(*b"txt", text.as_ref());
    }

    pub fn verbatim(&mut self, format: [u8; 3], text: &[u8]) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.header(b'=', text.len() as i64 + 4);
        for piece in [&format[..], b":", text, b"\r\n"] {
            self.raw(piece);
        }
    }

    #[inline]
    pub fn null(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    pub fn null_array(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len as i64);
    }

    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() { self.header(b'%', pairs as i64) } else { self.array(pairs * 2) }
    }

    pub fn set(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'~' } else { b'*' }, len as i64);
    }

    pub fn push(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'>' } else { b'*' }, len as i64);
    }

    /// Puts a header before the elements written since `mark`, for when their number was not known beforehand:
    /// `reply.insert_at(mark, |reply| reply.array(found))`.
    pub fn insert_at(&mut self, mark: Mark, header: impl FnOnce(&mut Self)) {
        let end = self.bytes.len();
        header(self);
        if self.is_cut() {
            return;
        }
        let width = self.bytes.len() - end;
        self.bytes[mark.bytes..].rotate_right(width);
        self.shared[mark.shared..].iter_mut().for_each(|(at, _)| *at += width);
    }

    /// Bytes that are already encoded.
    #[inline]
    pub fn raw(&mut self, encoded: &[u8]) {
        if encoded.len() <= self.bytes.capacity() - self.bytes.len() {
            self.bytes.extend_from_slice(encoded);
        } else {
            self.grow_and_write(encoded);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow_and_write(&mut self, encoded: &[u8]) {
        if !self.is_cut() && self.grow(encoded.len(), self.may_cut) {
            self.bytes.extend_from_slice(encoded);
        } else {
            self.missing += encoded.len();
        }
    }

    /// Makes room for `more` bytes if there is memory for them. If not, the reply is cut.
    pub fn reserve(&mut self, more: usize) -> bool {
        if more > self.bytes.capacity() - self.bytes.len() && (self.is_cut() || !self.grow(more, true)) {
            self.missing += more;
        }
        !self.is_cut()
    }

    /// It doubles, or where memory is short grows by an eighth.
    fn grow(&mut self, more: usize, may_fail: bool) -> bool {
        let (needed, capacity) = (self.bytes.len() + more + SLACK, self.bytes.capacity());
        let [ample, scant] = [FIRST_CAPACITY.max(2 * capacity), capacity + capacity / 8].map(|it| it.max(needed));
        let others = self.heap_bytes() - capacity;
        let target = if self.reservation.try_cover(others + ample, Urgency::CanWait) { ample } else { scant };
        if may_fail && !self.reservation.try_cover(others + target, self.urgency) {
            return false;
        }
        self.reservation.set(others + target);
        self.bytes.reserve_exact(target - self.bytes.len());
        true
    }

    pub fn raw_shared(&mut self, encoded: Bytes) {
        if self.shared.len() == self.shared.capacity() {
            let more = self.shared.len().max(4);
            self.reservation.set(self.heap_bytes() + more * size_of::<(usize, Bytes)>());
            self.shared.reserve_exact(more);
        }
        self.shared_len += encoded.len();
        self.shared.push((self.bytes.len(), encoded));
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { bytes: self.bytes.len(), shared: self.shared.len() }
    }

    /// Drops all that was written since `mark`.
    pub fn rewind(&mut self, mark: Mark) {
        self.lacked = if self.is_cut() { self.own_len() } else { 0 };
        self.missing = 0;
        self.bytes.truncate(mark.bytes);
        self.shared_len -= self.shared.drain(mark.shared..).map(|(_, value)| value.len()).sum::<usize>();
    }

    /// Gives back what a reply that was cut and rewound had taken, and returns the length that it would have had.
    pub fn recover_from_cut(&mut self) -> usize {
        let mut smaller = self.another();
        smaller.copy_from(self, Mark::default(), self.mark(), 0);
        std::mem::replace(self, smaller).lacked
    }

    pub fn clear(&mut self) {
        self.rewind(Mark::default());
    }

    /// The bytes between two marks, without any shared values.
    #[inline]
    pub fn between(&self, from: Mark, to: Mark) -> &[u8] {
        &self.bytes[from.bytes..to.bytes]
    }

    /// Appends what `other` holds between two marks, less its first `skip` bytes.
    #[inline]
    pub fn copy_from(&mut self, other: &Self, from: Mark, to: Mark, skip: usize) {
        let mut at = from.bytes + skip;
        for (offset, value) in &other.shared[from.shared..to.shared] {
            self.raw(&other.bytes[at..*offset]);
            self.raw_shared(value.clone());
            at = *offset;
        }
        self.raw(&other.bytes[at..to.bytes]);
    }

    /// Takes over what `other` holds. Much of it is not copied.
    pub fn append(&mut self, mut other: Self) {
        other.share_if_large(Mark::default());
        self.copy_from(&other, Mark::default(), other.mark(), 0);
    }

    /// If very much has been written since `mark`, makes it a shared value, so that passing it on does not copy it.
    #[inline]
    pub fn share_if_large(&mut self, mark: Mark) {
        const LARGE: usize = 64 << 10;
        if self.bytes.len() - mark.bytes > LARGE.max(mark.bytes) {
            self.share_since(mark);
        }
    }

    #[cold]
    fn share_since(&mut self, mark: Mark) {
        let later = self.shared.split_off(mark.shared);
        self.shared_len -= later.iter().map(|(_, value)| value.len()).sum::<usize>();
        let whole = self.freeze();
        self.raw(&whole[..mark.bytes]);
        interleave(&whole, mark.bytes, later, |piece| self.raw_shared(piece));
    }

    /// Takes the bytes out, with their reservation.
    fn freeze(&mut self) -> Bytes {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.shrink_to_fit();
        let frozen = self.reservation.split_off().attach(bytes);
        self.reservation.set(self.heap_bytes());
        frozen
    }

    /// The length on the wire.
    #[inline]
    pub fn len(&self) -> usize {
        self.own_len() + self.shared_len
    }

    /// The length without shared values, and with what has been left out.
    #[inline]
    pub fn own_len(&self) -> usize {
        self.bytes.len() + self.missing
    }

    /// Whether anything has been left out since the last rewind. If so, the reply must be rewound, not sent.
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.missing > 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that this buffer holds for itself.
    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.shared.capacity() * size_of::<(usize, Bytes)>()
    }

    /// All the replies as one slice, unless they hold shared values.
    #[inline]
    pub fn as_contiguous(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.bytes)
    }

    /// The most pieces that its replies are in.
    #[inline]
    pub fn piece_count(&self) -> usize {
        2 * self.shared.len() + 1
    }

    /// Visits them in wire order.
    #[inline]
    pub fn for_each_piece<'a>(&'a self, mut visit: impl FnMut(&'a [u8])) {
        let mut at = 0;
        for (offset, value) in &self.shared {
            visit(&self.bytes[std::mem::replace(&mut at, *offset)..*offset]);
            visit(value);
        }
        visit(&self.bytes[at..]);
    }

    /// All the replies as one slice, copying shared values in.
    pub fn make_contiguous(&mut self) -> &[u8] {
        if !self.shared.is_empty() {
            let mut whole = self.another();
            whole.grow(self.len(), false);
            self.take_pieces(|piece| whole.raw(&piece));
            (self.bytes, self.reservation) = (whole.bytes, whole.reservation);
        }
        &self.bytes
    }

    /// Empties the buffer into pieces, in wire order.
    pub fn take_pieces(&mut self, take: impl FnMut(Bytes)) {
        let shared = std::mem::take(&mut self.shared);
        self.shared_len = 0;
        interleave(&self.freeze(), 0, shared, take);
    }

    #[inline(always)]
    fn header(&mut self, marker: u8, value: i64) {
        match value {
            0..10 => self.raw(&[marker, b'0' + value as u8, b'\r', b'\n']),
            10..100 => self.raw(&[marker, b'0' + value as u8 / 10, b'0' + value as u8 % 10, b'\r', b'\n']),
            _ => self.long_header(marker, value),
        }
    }

    fn long_header(&mut self, marker: u8, value: i64) {
        self.raw(&[marker]);
        self.raw(itoa::Buffer::new().format(value).as_bytes());
        self.raw(b"\r\n");
    }

    /// Line breaks become spaces, so that text from a client can never end the reply early.
    fn line(&mut self, marker: u8, text: &[u8]) {
        self.raw(&[marker]);
        let start = self.bytes.len();
        self.raw(text);
        self.bytes[start..].iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
        self.raw(b"\r\n");
    }
}

/// Two moves that overlap cover each range of lengths.
#[inline(always)]
fn copy_short(from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }
    match from.len() {
        16.. => ends::<16>(from, to),
        8.. => ends::<8>(from, to),
        4.. => ends::<4>(from, to),
        2.. => ends::<2>(from, to),
        1 => to[0] = from[0],
        0 => {}
    }
}

/// Passes on `bytes` from `at` on and the values that belong between them, by turns.
fn interleave(bytes: &Bytes, mut at: usize, values: Vec<(usize, Bytes)>, mut take: impl FnMut(Bytes)) {
    for (offset, value) in values {
        take(bytes.slice(at..offset));
        take(value);
        at = offset;
    }
    take(bytes.slice(at..));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_stays_one_line() {
        let mut reply = Reply::default();
        reply.error("ERR a\r\n+OK");
        assert_eq!(reply.make_contiguous(), b"-ERR a  +OK\r\n");
    }

    #[test]
    fn strings_of_every_short_length_are_framed() {
        let (mut reply, mut expected) = (Reply::default(), String::new());
        for text in (0..40).map(|len| ('0'..).take(len).collect::<String>()) {
            reply.bulk(&text);
            expected += &format!("${}\r\n{text}\r\n", text.len());
        }
        assert_eq!(reply.make_contiguous(), expected.as_bytes());
    }

    #[test]
    fn shared_values_keep_their_place() {
        let mut reply = Reply::default();
        reply.ok();
        let mark = reply.mark();
        reply.shared_bulk(Bytes::from_static(b"big"));
        reply.integer(-120);
        reply.insert_at(mark, |reply| reply.array(2));
        let mut copy = Reply::default();
        copy.copy_from(&reply, mark, reply.mark(), 0);
        assert_eq!(copy.make_contiguous(), b"*2\r\n$3\r\nbig\r\n:-120\r\n");
        reply.rewind(mark);
        assert_eq!(reply.as_contiguous(), Some(&b"+OK\r\n"[..]));
    }
}
