//! The framing of stdio: one message per line.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Limits, MalformedMessage};

const READ_BYTES: usize = 64 << 10;

/// Splits a byte stream into lines. The buffer stays close to the message size limit.
pub(crate) struct LineReader<R> {
    reader: R,
    limits: Limits,
    buffer: BytesMut,
    /// The length of the prefix of `buffer` that is known to contain no line ending.
    search_offset: usize,
    /// Set while the remainder of an oversized line is discarded.
    is_discarding: bool,
    has_ended: bool,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub(crate) fn new(reader: R, limits: Limits) -> Self {
        let buffer = BytesMut::new();
        Self { reader, limits, buffer, search_offset: 0, is_discarding: false, has_ended: false }
    }

    /// Whether the input has ended. Lines may still be buffered.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Reads more input into the buffer. It is cancel-safe.
    pub(crate) async fn fill_buffer(&mut self) -> io::Result<()> {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 4 {
            self.buffer.reserve(READ_BYTES);
        }
        if self.reader.read_buf(&mut self.buffer).await? == 0 {
            self.has_ended = true;
            // Terminates a last line that has no line ending.
            self.buffer.extend_from_slice(b"\n");
        }
        Ok(())
    }

    /// Returns the next buffered line that is not blank.
    pub(crate) fn next_line(&mut self) -> Option<Result<Bytes, MalformedMessage>> {
        loop {
            let newline = memchr::memchr(b'\n', &self.buffer[self.search_offset..]);
            let length = newline.map_or(self.buffer.len(), |index| self.search_offset + index);
            if !self.is_discarding && length > self.limits.message_bytes {
                self.is_discarding = true;
                return Some(Err(MalformedMessage::too_large(
                    &self.buffer[..length],
                    &self.limits,
                )));
            }
            if newline.is_none() {
                if self.is_discarding {
                    self.buffer = BytesMut::new();
                }
                self.search_offset = self.buffer.len();
                return None;
            }
            let line = self.buffer.split_to(length).freeze();
            self.buffer.advance(1);
            self.search_offset = 0;
            if !std::mem::take(&mut self.is_discarding) && !line.trim_ascii().is_empty() {
                return Some(Ok(line));
            }
        }
    }
}
