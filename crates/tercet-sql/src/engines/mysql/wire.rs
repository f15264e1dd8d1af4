//! The packets that a MySQL session sends and receives.

use std::io;

use mysql_common::io::ParseBuf;

use super::column::{Encoding, Field};
use crate::dialect::references::Reference;
use crate::network::socket::Socket;
use crate::network::{NameCache, Row, build_protocol_error, truncate_message};
use crate::result::Warnings;
use crate::{Result, SqlError};

/// A payload of this length continues in the next packet.
const MAX_PAYLOAD_BYTES: usize = 0xFF_FFFF;
/// Maximum number of bytes retained from a packet that is not a row.
const MAX_PACKET_BYTES: usize = 1 << 20;
const MORE_RESULTS: u16 = 8;

pub(super) const QUIT: u8 = 0x01;
pub(super) const INIT_DB: u8 = 0x02;
pub(super) const QUERY: u8 = 0x03;
const PREPARE: u8 = 0x16;
pub(super) const EXECUTE: u8 = 0x17;
pub(super) const RESET: u8 = 0x1F;

#[derive(Default)]
pub(super) struct Session {
    pub(super) socket: Socket,
    /// The row of the last [`Reply::Row`].
    pub(super) row: Row,
    pub(super) id: u32,
    /// Distinguishes this server from others at the same address.
    pub(super) server_id: String,
    /// The server's `@@version`, which also names a product such as TiDB.
    pub(super) version: String,
    pub(super) is_mariadb: bool,
    pub(super) sql_mode: String,
    /// The current database.
    pub(super) database: Option<String>,
    /// Whether the database's collation is not the server's.
    pub(super) must_reselect_database: bool,
    /// Additional assignments for the `SET` that starts each call, each with a leading comma.
    pub(super) assignments: String,
    /// Names that are not a view, a routine or a table with triggers.
    pub(super) leaf_objects: NameCache<Dependency>,
    /// The warnings of the current call.
    pub(super) warnings: Warnings,
    /// The number of warnings that the last command raised.
    pub(super) warning_count: u16,
    /// The server's error number, if the last command failed.
    pub(super) error_code: Option<u16>,
    /// Whether the last command's rows use the binary protocol.
    pub(super) is_binary: bool,
    /// The server's configured statement timeout, or 0.
    pub(super) timeout_millis: u128,
    /// Whether every reply to the last command has been read.
    pub(super) is_ready: bool,
    sequence: u8,
    /// The number of unread bytes in the current packet, and whether a continuation follows.
    unread: (usize, bool),
    /// The encoding of each column, while rows are being read.
    encodings: Option<Vec<Encoding>>,
}

/// An object whose definition may name further objects: the routines of a name in any database, a
/// view, or the triggers of a table.
pub(super) type Dependency = (AccessPath, Reference);

/// How a statement reaches a definition. A later variant overrides an earlier one on the path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum AccessPath {
    /// The statement itself, or a routine that is reached only through calls.
    Calls,
    View,
    /// A trigger's rows are not returned to the caller.
    Trigger,
}

/// A prepared statement. The reset after each call frees it.
pub(super) struct PreparedStatement {
    pub(super) id: u32,
    pub(super) parameter_count: usize,
    /// Whether the text protocol would lose digits of one of its columns.
    pub(super) is_lossy_as_text: bool,
}

pub(super) enum Reply {
    Columns(Vec<Field>),
    Row,
    /// A result has ended, with the number of affected rows. Only a procedure has several.
    End(u64),
}

impl AsMut<Socket> for Session {
    fn as_mut(&mut self) -> &mut Socket {
        &mut self.socket
    }
}

impl Session {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, is_ready: true, ..Self::default() }
    }

    pub(super) async fn send_command(
        &mut self,
        command: u8,
        body: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        (self.sequence, self.is_ready, self.is_binary) = (0, false, command == EXECUTE);
        (self.warning_count, self.error_code) = (0, None);
        self.send_packet(&[&[command], body.as_ref()].concat()).await
    }

    pub(super) async fn prepare_statement(&mut self, sql: &str) -> Result<PreparedStatement> {
        self.send_command(PREPARE, sql).await?;
        let packet = self.read_packet().await?;
        if packet.first() == Some(&0xFF) {
            return Err(self.record_error(&packet));
        }
        let body = packet.strip_prefix(&[0]).filter(|body| body.len() >= 8);
        let mut body = ParseBuf(body.ok_or_else(build_protocol_error)?);
        let (id, column_count, parameter_count) =
            (body.eat_u32_le(), body.eat_u16_le().into(), body.eat_u16_le().into());
        self.warning_count =
            body.checked_eat_u8().and_then(|_| body.checked_eat_u16_le()).unwrap_or(0);
        self.read_fields(parameter_count).await?;
        let columns = self.read_fields(column_count).await?;
        self.is_ready = true;
        let is_lossy_as_text = columns.iter().any(|column| column.encoding.is_lossy_as_text());
        Ok(PreparedStatement { id, parameter_count, is_lossy_as_text })
    }

    /// Reads `count` column definitions, and the EOF marker that follows a nonempty list.
    async fn read_fields(&mut self, count: usize) -> io::Result<Vec<Field>> {
        let mut fields = Vec::new();
        for _ in 0..count {
            fields.push(Field::parse(&self.read_packet().await?).ok_or_else(build_protocol_error)?);
        }
        if count > 0 {
            self.read_packet().await?;
        }
        Ok(fields)
    }

    fn record_error(&mut self, packet: &[u8]) -> SqlError {
        (self.encodings, self.is_ready) = (None, true);
        self.error_code = packet.get(1..).and_then(|body| ParseBuf(body).checked_eat_u16_le());
        parse_error(packet)
    }

    pub(super) async fn send_packet(&mut self, payload: &[u8]) -> io::Result<()> {
        let mut out = Vec::with_capacity(payload.len() + 4);
        let end = payload.len().is_multiple_of(MAX_PAYLOAD_BYTES).then_some(&[][..]);
        for chunk in payload.chunks(MAX_PAYLOAD_BYTES).chain(end) {
            out.extend(&chunk.len().to_le_bytes()[..3]);
            out.push(self.sequence);
            out.extend(chunk);
            self.sequence = self.sequence.wrapping_add(1);
        }
        self.socket.send_bytes(&out).await
    }

    /// Runs an internal statement, and returns its rows.
    pub(super) async fn query_rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.send_command(QUERY, sql).await?;
        let mut rows = Vec::new();
        while !self.is_ready {
            if let Reply::Row = self.read_reply(MAX_PACKET_BYTES).await? {
                rows.push(self.row.to_strings());
            }
        }
        Ok(rows)
    }

    /// Reads the next reply, retaining the first `max_len` bytes of each cell in a row.
    pub(super) async fn read_reply(&mut self, max_len: usize) -> Result<Reply> {
        self.read_header().await?;
        let is_short = self.unread.0 < 9;
        let first = self.read_integer(1).await? as u8;
        // A server that ends an idle session sends at most an error.
        self.socket.may_be_stale &= first == 0xFF;
        match (first, self.encodings.as_ref().map(Vec::len)) {
            (0xFF, _) => {
                let packet = self.finish_packet(vec![first]).await?;
                Err(self.record_error(&packet))
            }
            (0xFE, Some(_)) if is_short => {
                let packet = self.finish_packet(Vec::new()).await?;
                let mut body = ParseBuf(&packet);
                let (warnings, status) = (body.checked_eat_u16_le(), body.checked_eat_u16_le());
                Ok(self.end_result(None, warnings, status))
            }
            (_, Some(width)) => {
                self.row.clear();
                match self.is_binary {
                    true => self.read_binary_row(width, max_len).await?,
                    false => self.read_row(first, width, max_len).await?,
                }
                self.finish_packet(Vec::new()).await?;
                Ok(Reply::Row)
            }
            (0x00, None) => {
                let packet = self.finish_packet(Vec::new()).await?;
                let mut body = ParseBuf(&packet);
                let (affected, _new_id) =
                    (body.checked_eat_lenenc_int(), body.checked_eat_lenenc_int());
                let status = body.checked_eat_u16_le();
                Ok(self.end_result(affected, body.checked_eat_u16_le(), status))
            }
            (_, None) => {
                let width = self.read_length(first).await?.ok_or_else(build_protocol_error)?;
                self.finish_packet(Vec::new()).await?;
                let fields = self.read_fields(width).await?;
                self.encodings = Some(fields.iter().map(|field| field.encoding).collect());
                Ok(Reply::Columns(fields))
            }
        }
    }

    fn end_result(
        &mut self,
        affected: Option<u64>,
        warnings: Option<u16>,
        status: Option<u16>,
    ) -> Reply {
        self.warning_count = warnings.unwrap_or(0);
        (self.encodings, self.is_ready) = (None, status.unwrap_or(0) & MORE_RESULTS == 0);
        Reply::End(affected.unwrap_or(0))
    }

    async fn read_row(&mut self, mut first: u8, width: usize, max_len: usize) -> io::Result<()> {
        for index in 0..width {
            if index > 0 {
                first = self.read_integer(1).await? as u8;
            }
            match self.read_length(first).await? {
                Some(len) => self.read_cell(len, max_len, None).await?,
                None => self.row.push_null(),
            }
        }
        Ok(())
    }

    async fn read_binary_row(&mut self, width: usize, max_len: usize) -> io::Result<()> {
        // The bitmap's first two bits are unused.
        let (mut null_bitmap, bitmap_len) = (Vec::new(), (width + 2).div_ceil(8));
        self.read_payload(bitmap_len, bitmap_len, &mut null_bitmap).await?;
        for index in 0..width {
            if null_bitmap[(index + 2) / 8] & 1 << ((index + 2) % 8) != 0 {
                self.row.push_null();
                continue;
            }
            let encoding = self.encodings.as_ref().ok_or_else(build_protocol_error)?[index];
            let len = match encoding.fixed_size() {
                Some(size) => size,
                None => {
                    let first = self.read_integer(1).await? as u8;
                    self.read_length(first).await?.ok_or_else(build_protocol_error)?
                }
            };
            self.read_cell(len, max_len, Some(encoding)).await?;
        }
        Ok(())
    }

    /// Adds a cell of `len` bytes to the row, as text if it has a binary `encoding`.
    async fn read_cell(
        &mut self,
        len: usize,
        max_len: usize,
        encoding: Option<Encoding>,
    ) -> io::Result<()> {
        let mut bytes = std::mem::take(&mut self.row.bytes);
        let start = bytes.len();
        self.read_payload(len, max_len, &mut bytes).await?;
        if let Some(text) = encoding.and_then(|encoding| encoding.format_value(&bytes[start..])) {
            bytes.splice(start.., text.into_bytes());
        }
        self.row.bytes = bytes;
        self.row.push_cell(start, len);
        Ok(())
    }

    /// Reads the length-encoded integer that starts with the byte `first`. `None` means NULL.
    async fn read_length(&mut self, first: u8) -> io::Result<Option<usize>> {
        Ok(match first {
            0xFB => None,
            0xFC => Some(self.read_integer(2).await?),
            0xFD => Some(self.read_integer(3).await?),
            0xFE => Some(self.read_integer(8).await?),
            _ => Some(first.into()),
        })
    }

    async fn read_integer(&mut self, size: usize) -> io::Result<usize> {
        let mut bytes = [0; 8];
        for byte in &mut bytes[..size] {
            self.ensure_payload().await?;
            [*byte] = self.socket.read_array().await?;
            self.unread.0 -= 1;
        }
        usize::try_from(u64::from_le_bytes(bytes)).map_err(|_| build_protocol_error())
    }

    async fn read_payload(
        &mut self,
        mut len: usize,
        mut max_len: usize,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        while len > 0 {
            self.ensure_payload().await?;
            let size = len.min(self.unread.0);
            self.socket.read_prefix(size, max_len, out).await?;
            (len, max_len, self.unread.0) =
                (len - size, max_len.saturating_sub(size), self.unread.0 - size);
        }
        Ok(())
    }

    async fn ensure_payload(&mut self) -> io::Result<()> {
        if self.unread == (0, true) {
            self.read_header().await?;
        }
        if self.unread.0 == 0 { Err(build_protocol_error()) } else { Ok(()) }
    }

    pub(super) async fn read_packet(&mut self) -> io::Result<Vec<u8>> {
        self.read_header().await?;
        self.finish_packet(Vec::new()).await
    }

    /// Appends the unread bytes of the current packet to `packet`.
    async fn finish_packet(&mut self, mut packet: Vec<u8>) -> io::Result<Vec<u8>> {
        loop {
            let max_len = MAX_PACKET_BYTES.saturating_sub(packet.len());
            self.read_payload(self.unread.0, max_len, &mut packet).await?;
            if !self.unread.1 {
                return Ok(packet);
            }
            self.read_header().await?;
        }
    }

    async fn read_header(&mut self) -> io::Result<()> {
        let [a, b, c, sequence] = self.socket.read_array().await?;
        let len = u32::from_le_bytes([a, b, c, 0]) as usize;
        (self.sequence, self.unread) = (sequence.wrapping_add(1), (len, len == MAX_PAYLOAD_BYTES));
        Ok(())
    }
}

pub(super) fn parse_error(packet: &[u8]) -> SqlError {
    let (code, message) = match packet {
        [_, low, high, b'#', _, _, _, _, _, message @ ..] | [_, low, high, message @ ..] => {
            (u16::from_le_bytes([*low, *high]), truncate_message(&String::from_utf8_lossy(message)))
        }
        _ => return build_protocol_error().into(),
    };
    match code {
        1792 => SqlError::rejected(
            "the database is read-only, and this statement would change or lock it.",
        ),
        // The server is shutting down, or has ended the session.
        1053 | 1927 | 4031 => SqlError::Unavailable(message),
        _ => SqlError::Failed(message),
    }
}

/// Returns `text` as a hex literal, which is independent of `sql_mode` and the charset.
pub(super) fn format_string(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}
