//! A minimal HTTP/1.1 client, with full control over each connection.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::TIMEOUT;

pub(crate) struct Connection(BufReader<TcpStream>);

pub(crate) struct ResponseHead {
    pub(crate) status: u16,
    pub(crate) session: Option<String>,
    pub(crate) has_retry_after: bool,
    /// `None` for an event stream.
    length: Option<usize>,
}

impl ResponseHead {
    pub(crate) fn is_stream(&self) -> bool {
        self.length.is_none()
    }
}

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(crate) fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.get_mut().write_all(bytes)?)
    }

    /// Returns whether the server sends data or closes the connection within `timeout`.
    pub(crate) fn is_readable_within(&mut self, timeout: Duration) -> Result<bool> {
        self.0.get_ref().set_read_timeout(Some(timeout))?;
        let is_silent = self.0.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.0.get_ref().set_read_timeout(Some(TIMEOUT))?;
        Ok(!is_silent)
    }

    /// Reads until the server closes the connection.
    pub(crate) fn read_to_end(&mut self) -> Result<String> {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).context("the connection stayed open")?;
        Ok(rest)
    }

    pub(crate) fn read_head(&mut self) -> Result<ResponseHead> {
        let mut text = Vec::with_capacity(256);
        while !text.ends_with(b"\r\n\r\n") {
            let byte_count = self.0.read_until(b'\n', &mut text).context("no response")?;
            ensure!(byte_count > 0, "the server closed the connection");
        }
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&text)?;
        let header = |name: &str| {
            let field =
                response.headers.iter().find(|field| field.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(field.value).ok()
        };
        let length = header("content-length").unwrap_or("0").parse()?;
        Ok(ResponseHead {
            status: response.code.context("no status")?,
            session: header("mcp-session-id").map(str::to_owned),
            has_retry_after: header("retry-after").is_some(),
            length: header("transfer-encoding").is_none().then_some(length),
        })
    }

    /// Reads the messages in the body of the response with `head`.
    pub(crate) fn read_messages(&mut self, head: &ResponseHead) -> Result<Vec<Value>> {
        match head.length {
            None => std::iter::from_fn(|| self.read_event().transpose()).collect(),
            Some(0) => Ok(Vec::new()),
            Some(length) => Ok(vec![serde_json::from_slice(&self.read_bytes(length)?)?]),
        }
    }

    /// Reads the next message of an event stream. Tercet sends each event as one chunk.
    pub(crate) fn read_event(&mut self) -> Result<Option<Value>> {
        loop {
            let mut size = String::new();
            self.0.read_line(&mut size).context("no event")?;
            let size = usize::from_str_radix(size.trim(), 16).context("invalid chunk size")?;
            let chunk = String::from_utf8(self.read_bytes(size + "\r\n".len())?)?;
            if size == 0 {
                return Ok(None);
            }
            if let Some((_, data)) = chunk.split_once("data:") {
                return Ok(Some(serde_json::from_str(data)?));
            }
        }
    }

    fn read_bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).context("the body is truncated")?;
        Ok(bytes)
    }
}
