//! Streamable HTTP with JSON replies, on several keep-alive connections driven from one thread.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use httparse::Header;

use crate::Transport;

pub(crate) struct ConnectionPool {
    connections: Vec<BufReader<TcpStream>>,
}

impl ConnectionPool {
    pub(crate) fn connect(address: &str, connection_count: usize) -> Result<Self> {
        let connect = |_| -> Result<_> {
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(Duration::from_secs(30)))?;
            Ok(BufReader::new(stream))
        };
        let connections = (0..connection_count).map(connect).collect::<Result<_>>()?;
        Ok(Self { connections })
    }

    fn read_response(&mut self, connection_index: usize) -> Result<Vec<u8>> {
        let reader = &mut self.connections[connection_index];
        let mut head = Vec::with_capacity(512);
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(reader.read_until(b'\n', &mut head)? > 0, "the server closed the connection");
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head)?;
        let is_length = |header: &&Header| header.name.eq_ignore_ascii_case("content-length");
        let length = response.headers.iter().find(is_length).context("no content-length")?;
        let mut body = vec![0; str::from_utf8(length.value)?.parse()?];
        reader.read_exact(&mut body)?;
        let status = response.code.context("no status")?;
        ensure!(status == 200, "HTTP {status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}

impl Transport for ConnectionPool {
    fn exchange_requests(&mut self, requests: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let concurrency = self.connections.len().min(requests.len());
        let mut replies = Vec::with_capacity(requests.len());
        for step in 0..requests.len() + concurrency {
            if step >= concurrency {
                replies.push(self.read_response(step % concurrency)?);
            }
            if let Some(request) = requests.get(step) {
                self.connections[step % concurrency].get_mut().write_all(request)?;
            }
        }
        Ok(replies)
    }
}
