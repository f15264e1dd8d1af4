//! The framing of HTTP streams: server-sent events, as the HTML standard defines them.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

/// The buffer allowance for a field name, in addition to the message size limit.
const FIELD_BYTES: usize = 16;

/// One server-sent event.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The event type. It is empty for the default type, `message`.
    pub kind: Bytes,
    /// The `data` lines, joined by line breaks.
    pub data: Bytes,
}

/// An event exceeds the size limit.
#[derive(Debug, thiserror::Error)]
#[error("an event is too large")]
pub struct EventTooLarge;

/// Parses a stream into events, independently of its chunk boundaries.
#[derive(Default)]
pub struct EventParser {
    buffer: BytesMut,
    /// The length of the prefix of `buffer` that is known to contain no line ending.
    search_offset: usize,
    /// The last line ended in `\r`, so a `\n` that follows belongs to it.
    after_cr: bool,
    has_started: bool,
    kind: Bytes,
    data: Option<BytesMut>,
    id: Option<Bytes>,
    /// The id of the last complete event, from which an interrupted stream can be resumed.
    pub last_id: Option<Bytes>,
    /// The reconnection delay that the server has requested.
    pub retry: Option<Duration>,
}

impl EventParser {
    /// Appends `chunk` to the input buffer.
    pub fn push_chunk(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// Discards any incomplete event, before the parser is reused for a new stream.
    pub fn reset_stream(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::default() };
    }

    /// Returns the next complete event with data, or an error if its data exceeds `limit` bytes.
    pub fn next_event(&mut self, limit: usize) -> Result<Option<Event>, EventTooLarge> {
        while let Some(line) = self.next_line() {
            if !line.is_empty() {
                self.parse_field(line);
                if self.data.as_ref().is_some_and(|data| data.len() > limit) {
                    return Err(EventTooLarge);
                }
                continue;
            }
            if let Some(id) = self.id.take() {
                self.last_id = Some(id).filter(|id| !id.is_empty());
            }
            let kind = std::mem::take(&mut self.kind);
            let kind = if kind == "message" { Bytes::new() } else { kind };
            if let Some(data) = self.data.take().filter(|data| !data.trim_ascii().is_empty()) {
                return Ok(Some(Event { kind, data: data.freeze() }));
            }
        }
        if self.buffer.len() > limit.saturating_add(FIELD_BYTES) {
            Err(EventTooLarge)
        } else {
            Ok(None)
        }
    }

    fn next_line(&mut self) -> Option<BytesMut> {
        let follows_cr = !self.buffer.is_empty() && std::mem::take(&mut self.after_cr);
        if follows_cr && self.buffer[0] == b'\n' {
            self.buffer.advance(1);
        }
        let Some(index) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.search_offset..]) else {
            self.search_offset = self.buffer.len();
            return None;
        };
        let mut line = self.buffer.split_to(std::mem::take(&mut self.search_offset) + index);
        self.after_cr = self.buffer.get_u8() == b'\r';
        if !std::mem::replace(&mut self.has_started, true)
            && line.starts_with("\u{FEFF}".as_bytes())
        {
            line.advance(3);
        }
        Some(line)
    }

    fn parse_field(&mut self, mut line: BytesMut) {
        let name = line.split_to(memchr::memchr(b':', &line).unwrap_or(line.len()));
        line.advance(if line.starts_with(b": ") { 2 } else { line.len().min(1) });
        match (&name[..], &mut self.data) {
            (b"data", None) => self.data = Some(line),
            (b"data", Some(data)) => {
                data.extend_from_slice(b"\n");
                data.extend_from_slice(&line);
            }
            (b"event", _) => self.kind = line.freeze(),
            (b"id", _) if !line.contains(&0) => self.id = Some(Bytes::copy_from_slice(&line)),
            (b"retry", _) => {
                let milliseconds =
                    str::from_utf8(&line).ok().and_then(|digits| digits.parse().ok());
                self.retry = milliseconds.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
    }
}
