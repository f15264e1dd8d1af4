//! Decompresses and decodes a text file in chunks.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::read::MultiGzDecoder;

use super::{CountedFile, MAX_ROW_BYTES, build_row_limit_error, check_expansion};
use crate::engines::files::error::Position;
use crate::engines::files::{FileError, Progress};

const CHUNK_BYTES: usize = 128 << 10;

/// A window on the decoded text of a file.
pub(super) struct TextReader {
    input: Box<dyn Read>,
    decoder: Decoder,
    /// The size of the file, if it is compressed.
    compressed_bytes: Option<u64>,
    expanded_bytes: u64,
    text: String,
    /// The index in `text` of the first unconsumed byte.
    offset: usize,
    /// The line of that byte, from 1.
    line: u64,
    /// Whether the last consumed byte is a carriage return.
    follows_return: bool,
    /// The number of consumed carriage returns that no line feed has followed.
    bare_return_count: u64,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Ended,
    /// An undecodable byte follows `text`.
    Malformed,
}

impl TextReader {
    /// Opens `path`, and reads the first chunk. A byte order mark overrides `encoding`.
    pub(super) fn open(
        path: &Path,
        encoding: Option<&'static Encoding>,
        progress: &Progress,
    ) -> Result<Self, FileError> {
        let (mut file, mut magic) = (File::open(path)?, Vec::new());
        (&file).take(4).read_to_end(&mut magic)?;
        file.rewind()?;
        if matches!(&magic[..], b"PK\x03\x04" | b"PAR1" | b"\xD0\xCF\x11\xE0") {
            return Err(FileError::from_message(
                "it is a workbook, a ZIP archive or a Parquet file, but has a text file's extension",
            ));
        }
        let compressed_bytes = magic.starts_with(b"\x1F\x8B").then_some(file.metadata()?.len());
        let file = CountedFile(file, progress.clone());
        let mut input: Box<dyn Read> = match compressed_bytes {
            Some(_) => Box::new(MultiGzDecoder::new(file)),
            None => Box::new(file),
        };
        let chunk = read_chunk(&mut input, CHUNK_BYTES)?;
        // Without a byte order mark, UTF-16 shows in the zero bytes of its first ASCII characters.
        let encoding = encoding.unwrap_or(match chunk[..] {
            [1..=0x7F, 0, _, 0, ..] => UTF_16LE,
            [0, 1..=0x7F, 0, _, ..] => UTF_16BE,
            _ => UTF_8,
        });
        let mut reader = Self {
            input,
            decoder: encoding.new_decoder(),
            compressed_bytes,
            expanded_bytes: 0,
            text: String::new(),
            offset: 0,
            line: 1,
            follows_return: false,
            bare_return_count: 0,
            state: State::Open,
        };
        reader.decode_chunk(&chunk, chunk.len() < CHUNK_BYTES);
        Ok(reader)
    }

    /// Returns a reader of only `text`, for trying out a layout.
    pub(super) fn from_sample(text: &str) -> Self {
        Self {
            input: Box::new(std::io::empty()),
            decoder: UTF_8.new_decoder(),
            compressed_bytes: None,
            expanded_bytes: 0,
            text: text.into(),
            offset: 0,
            line: 1,
            follows_return: false,
            bare_return_count: 0,
            state: State::Ended,
        }
    }

    pub(super) fn encoding(&self) -> &'static Encoding {
        self.decoder.encoding()
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.compressed_bytes.is_some()
    }

    /// Whether a consumed line ends with only a carriage return.
    pub(super) fn has_bare_return(&self) -> bool {
        self.bare_return_count > 0
    }

    /// The decoded text that is not yet consumed.
    pub(super) fn remaining(&self) -> &str {
        &self.text[self.offset..]
    }

    /// Whether [`remaining`](Self::remaining) reaches the end of the file.
    pub(super) fn is_complete(&self) -> bool {
        self.state == State::Ended
    }

    /// Consumes `length` bytes. A line ends with LF, CRLF or CR.
    pub(super) fn consume(&mut self, length: usize) {
        let bytes = &self.text.as_bytes()[self.offset..][..length];
        for index in memchr::memchr2_iter(b'\r', b'\n', bytes) {
            let follows_return =
                index.checked_sub(1).map_or(self.follows_return, |i| bytes[i] == b'\r');
            self.line += u64::from(bytes[index] == b'\r' || !follows_return);
            match bytes[index] {
                b'\r' => self.bare_return_count += 1,
                _ => self.bare_return_count -= u64::from(follows_return),
            }
        }
        self.follows_return = bytes.last().map_or(self.follows_return, |&byte| byte == b'\r');
        self.offset += length;
    }

    /// Consumes the ASCII bytes that match `is_skipped`, and returns the next byte, if there is one.
    pub(super) fn skip_while(
        &mut self,
        is_skipped: impl Fn(u8) -> bool,
    ) -> Result<Option<u8>, FileError> {
        loop {
            let length = self.remaining().bytes().take_while(|&byte| is_skipped(byte)).count();
            if length > 0 {
                self.consume(length);
            }
            let next = self.remaining().bytes().next();
            if next.is_some() || !self.read_more()? {
                return Ok(next);
            }
        }
    }

    /// Extends [`remaining`](Self::remaining), which must be a part of one row. Returns `false` at
    /// the end of the file.
    pub(super) fn read_more(&mut self) -> Result<bool, FileError> {
        let length = self.remaining().len();
        match self.state {
            State::Ended => return Ok(false),
            State::Malformed => {
                self.consume(length);
                let error = FileError::from_message(format!(
                    "a byte is not valid {}. Set the table's `encoding`, such as \"windows-1252\"",
                    self.encoding().name()
                ));
                return Err(error.with_position(Position::Line(self.line)));
            }
            State::Open if length > MAX_ROW_BYTES => {
                return Err(build_row_limit_error().with_position(Position::Line(self.line)));
            }
            State::Open => {}
        }
        self.text.drain(..self.offset);
        self.offset = 0;
        // The window doubles, so that parsing a long row again takes linear time.
        let chunk_length = CHUNK_BYTES.max(length);
        let chunk = read_chunk(&mut self.input, chunk_length)?;
        self.decode_chunk(&chunk, chunk.len() < chunk_length);
        self.compressed_bytes.map_or(Ok(()), |size| check_expansion(size, self.expanded_bytes))?;
        Ok(true)
    }

    fn decode_chunk(&mut self, chunk: &[u8], is_last: bool) {
        self.expanded_bytes += chunk.len() as u64;
        let capacity = self.decoder.max_utf8_buffer_length_without_replacement(chunk.len());
        self.text.reserve(capacity.expect("a chunk is far smaller than the address space"));
        let (result, _) =
            self.decoder.decode_to_string_without_replacement(chunk, &mut self.text, is_last);
        self.state = match result {
            DecoderResult::InputEmpty if is_last => State::Ended,
            DecoderResult::InputEmpty => State::Open,
            _ => State::Malformed,
        };
    }
}

fn read_chunk(input: &mut dyn Read, length: usize) -> Result<Vec<u8>, FileError> {
    let mut chunk = Vec::with_capacity(length);
    input.take(length as u64).read_to_end(&mut chunk)?;
    Ok(chunk)
}
