//! The user's part of a login: the [`Interaction`] trait, and its implementation with a browser
//! and a loopback redirect (RFC 8252).

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, OnceCell};
use tokio::task::JoinSet;
use tokio::time::timeout;
use url::Url;

const CALLBACK_PATH: &str = "/callback";
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
/// Browsers open spare connections and leave them idle.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 64;

/// Sends the user to the authorization server and back. [`Browser`] is the usual implementation.
#[async_trait]
pub trait Interaction: Send + Sync + 'static {
    /// Returns the URL to which the authorization server should redirect the user.
    async fn redirect_uri(&self) -> io::Result<Url>;

    /// Has the user visit `url`, and returns the URL that they were redirected to, with its query.
    /// The caller validates its parameters.
    async fn authorize(&self, url: Url) -> io::Result<Url>;
}

type Opener = dyn Fn(&Url) -> io::Result<()> + Send + Sync;

/// Opens the authorization URL in a browser, and awaits the redirect at
/// `http://127.0.0.1:PORT/callback`.
///
/// The port is bound at the first login, and stays so until the `Browser` is dropped.
#[must_use]
pub struct Browser {
    print_url: Box<dyn Fn(&Url) + Send + Sync>,
    opener: Arc<Opener>,
    port: u16,
    timeout: Duration,
    listener: OnceCell<TcpListener>,
    /// Serialises the logins to several servers, which share the listener.
    listener_lock: Mutex<()>,
}

impl Browser {
    /// Creates a `Browser` that passes each URL to `print_url`, in case no browser opens.
    pub fn new(print_url: impl Fn(&Url) + Send + Sync + 'static) -> Self {
        Self {
            print_url: Box::new(print_url),
            opener: Arc::new(|url| open::that_detached(url.as_str())),
            port: 0,
            timeout: DEFAULT_TIMEOUT,
            listener: OnceCell::new(),
            listener_lock: Mutex::default(),
        }
    }

    /// Opens URLs with `opener`, instead of the system's browser. It may block. If it fails, the
    /// login still waits for the user to follow the printed URL.
    pub fn opener(self, opener: impl Fn(&Url) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { opener: Arc::new(opener), ..self }
    }

    /// Listens on `port` instead of a free one, for a client whose redirect URI is fixed.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Sets the timeout for the user's login. The default is ten minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn listener(&self) -> io::Result<&TcpListener> {
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, self.port));
        self.listener.get_or_try_init(bind).await.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on port {}: {error}", self.port))
        })
    }
}

#[async_trait]
impl Interaction for Browser {
    async fn redirect_uri(&self) -> io::Result<Url> {
        let address = self.listener().await?.local_addr()?;
        Url::parse(&format!("http://{address}{CALLBACK_PATH}")).map_err(io::Error::other)
    }

    async fn authorize(&self, url: Url) -> io::Result<Url> {
        let _guard = self.listener_lock.lock().await;
        let state = get_query_values(&url, "state").last();
        let callback = self.redirect_uri().await?;

        (self.print_url)(&url);
        let opener = Arc::clone(&self.opener);
        // Not a task of the runtime, whose shutdown would wait for a browser that stays open.
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = opener(&url) {
                tracing::debug!(kind = %error.kind(), "could not open a browser");
            }
        })?;

        let redirect = wait_for_redirect(self.listener().await?, callback, state);
        timeout(self.timeout, redirect).await.map_err(|_| {
            let message = format!("no redirect from the browser within {:?}", self.timeout);
            io::Error::new(io::ErrorKind::TimedOut, message)
        })?
    }
}

impl fmt::Debug for Browser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Browser").field("port", &self.port).finish_non_exhaustive()
    }
}

/// Serves `listener` until a request for `callback` has the expected `state`, and returns its URL.
async fn wait_for_redirect(
    listener: &TcpListener,
    callback: Url,
    state: Option<String>,
) -> io::Result<Url> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(serve_connection(accepted?.0, callback.clone(), state.clone()));
            }
            Some(result) = connections.join_next() => {
                if let Some(redirect) = result? {
                    return Ok(redirect);
                }
            }
        }
    }
}

/// Responds to one request, and returns its URL if it is this login's redirect.
async fn serve_connection(stream: TcpStream, callback: Url, state: Option<String>) -> Option<Url> {
    let redirect = OnceLock::new();
    let service = service_fn(|request| {
        let (target, mut url) = (request.uri(), callback.clone());
        url.set_query(target.query());
        let is_redirect =
            target.path() == CALLBACK_PATH && get_query_values(&url, "state").next() == state;
        let (status, text) = if is_redirect {
            redirect.get_or_init(|| url);
            (StatusCode::OK, "You can close this tab. The application shows the outcome.")
        } else {
            (StatusCode::NOT_FOUND, "This request does not match the pending login.")
        };
        let response = Response::builder()
            .status(status)
            .header("content-type", "text/plain; charset=utf-8")
            .header("cache-control", "no-store");
        std::future::ready(response.body(format!("{text}\n")))
    });
    let connection =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    // The redirect counts even if the browser disconnects before it has the response.
    _ = timeout(CONNECTION_TIMEOUT, connection).await;
    redirect.into_inner()
}

/// Iterates over the values of the query parameter `name` in `url`.
pub(super) fn get_query_values(url: &Url, name: &str) -> impl Iterator<Item = String> {
    url.query_pairs().filter(move |(key, _)| key == name).map(|(_, value)| value.into_owned())
}
