//! A mock HTTP/1.1 server.
//!
//! It writes to the socket directly, so a response can be malformed, truncated or stalled. It uses
//! threads, so synchronous and asynchronous tests can both use it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::Mutex;
use serde_json::Value;

/// An HTTP server on loopback that records each request.
#[derive(Clone, Debug)]
pub struct MockServer {
    address: SocketAddr,
    url: String,
    log: Arc<ServerLog>,
}

#[derive(Debug, Default)]
struct ServerLog {
    requests: Mutex<Vec<Request>>,
    connection_count: AtomicUsize,
}

impl MockServer {
    /// Starts a server that sends the response that `handler` returns. Connections are kept alive.
    pub fn start(handler: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::spawn_acceptor(move |request, stream| handler(request).write_to(stream, request))
    }

    /// Starts a server whose `handler` writes each response to the socket, which is then closed.
    pub fn start_raw(handler: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static) -> Self {
        Self::spawn_acceptor(move |request, stream| {
            handler(request, stream);
            Err(ErrorKind::ConnectionAborted.into())
        })
    }

    /// Serves each connection on its own thread, until a read or `handler` fails.
    fn spawn_acceptor(
        handler: impl Fn(&Request, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = Self { address, url: format!("http://{address}"), log: Arc::default() };
        let log = server.log.clone();
        let serve_connection = Arc::new(move |mut stream: TcpStream| -> io::Result<()> {
            log.connection_count.fetch_add(1, Ordering::Relaxed);
            stream.set_nodelay(true)?;
            let mut reader = BufReader::new(stream.try_clone()?);
            loop {
                let request = Request::read_from(&mut reader)?;
                log.requests.lock().push(request.clone());
                handler(&request, &mut stream)?;
            }
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve_connection = serve_connection.clone();
                thread::spawn(move || serve_connection(stream));
            }
        });
        server
    }

    /// The address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL, `http://127.0.0.1:PORT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every request so far, in order of arrival. A request is recorded before it is handled.
    pub fn requests(&self) -> Vec<Request> {
        self.log.requests.lock().clone()
    }

    /// The number of connections accepted so far.
    pub fn connection_count(&self) -> usize {
        self.log.connection_count.load(Ordering::Relaxed)
    }
}

/// A request that a [`MockServer`] received.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method, such as `GET`.
    pub method: String,
    /// The path and the query, as sent.
    pub target: String,
    /// The request line and the header lines as sent, including the final blank line.
    pub head: String,
    /// The body. It is empty unless the request has a `content-length`.
    pub body: Vec<u8>,
    headers: BTreeMap<String, String>,
}

impl Request {
    fn read_from(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let headers: BTreeMap<String, String> = (parsed.headers.iter())
            .map(|field| (field.name.to_lowercase(), String::from_utf8_lossy(field.value).into()))
            .collect();

        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok(Self {
            method: parsed.method.unwrap_or_default().into(),
            target: parsed.path.unwrap_or_default().into(),
            head: String::from_utf8_lossy(&head).into(),
            body,
            headers,
        })
    }

    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// The last value of the header `name`, which must be in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// Parses the body as JSON. Returns `null` if it is not JSON.
    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Returns the head followed by the body.
    pub fn to_text(&self) -> String {
        format!("{}{}", self.head, String::from_utf8_lossy(&self.body))
    }
}

/// A response for a [`MockServer`] to send.
#[derive(Clone, Debug)]
pub struct Response {
    status: u16,
    headers: BTreeMap<String, String>,
    body: Body,
}

#[derive(Clone, Debug)]
enum Body {
    Sized(Vec<u8>),
    Chunked(Vec<String>, StreamEnd),
}

/// What the server does after the last chunk of a streamed response.
#[derive(Clone, Copy, Debug)]
pub enum StreamEnd {
    /// Terminates the body.
    Complete,
    /// Closes the connection without terminating the body.
    Disconnect,
    /// Sends nothing more until the client disconnects.
    Stall,
}

impl Response {
    /// Creates a response with an empty body.
    pub fn new(status: u16) -> Self {
        Self { status, headers: BTreeMap::new(), body: Body::Sized(Vec::new()) }
    }

    /// Creates a response with a JSON body.
    pub fn from_json(status: u16, body: &Value) -> Self {
        let response = Self::new(status).with_header("content-type", "application/json");
        response.with_body(body.to_string())
    }

    /// Creates a `text/event-stream` response that sends each of `chunks` as one HTTP chunk.
    pub fn from_events(chunks: Vec<String>, end: StreamEnd) -> Self {
        let response = Self { body: Body::Chunked(chunks, end), ..Self::new(200) };
        response.with_header("content-type", "text/event-stream")
    }

    /// Sets the header `name`.
    pub fn with_header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.insert(name.to_lowercase(), value.into());
        self
    }

    /// Sets the body, which is sent with a `content-length`.
    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: Body::Sized(body.into()), ..self }
    }

    /// Sends the response to `request`. An error means that the connection must be closed.
    fn write_to(self, stream: &mut TcpStream, request: &Request) -> io::Result<()> {
        let mut output = Vec::new();
        write!(output, "HTTP/1.1 {} Mock\r\n", self.status)?;
        for (name, value) in self.headers {
            write!(output, "{name}: {value}\r\n")?;
        }
        match self.body {
            Body::Sized(body) => {
                write!(output, "content-length: {}\r\n\r\n", body.len())?;
                if request.method != "HEAD" {
                    output.extend(body);
                }
                stream.write_all(&output)
            }
            Body::Chunked(chunks, end) => {
                output.extend(b"transfer-encoding: chunked\r\n\r\n");
                for chunk in chunks {
                    write!(output, "{:x}\r\n{chunk}\r\n", chunk.len())?;
                }
                match end {
                    StreamEnd::Complete => {
                        output.extend(b"0\r\n\r\n");
                        return stream.write_all(&output);
                    }
                    StreamEnd::Disconnect => stream.write_all(&output)?,
                    StreamEnd::Stall => {
                        stream.write_all(&output)?;
                        stream.read_exact(&mut [0])?;
                    }
                }
                Err(ErrorKind::ConnectionAborted.into())
            }
        }
    }
}
