//! The HTTP sessions of clients of the handshake revisions.
//!
//! A session's id encodes what was negotiated. So any replica can serve it, also after a restart,
//! and an idle one can be evicted. An id grants nothing: the table is keyed by caller too.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{Stream, stream};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::request::get_caller;
use super::response::Rejection;
use crate::get_random_bytes;
use crate::json::RawObject;
use crate::jsonrpc::Message;
use crate::protocol::{ClientCapabilities, Revision, apps, header};
use crate::provider::Caller;
use crate::server::metadata::NegotiatedParams;
use crate::server::session::{Session, create_outbox};

const MAX_SESSIONS: usize = 20_000;

/// The capabilities that a session id encodes, one bit each.
const ENCODED_CAPABILITIES: [(&str, Option<&str>); 6] = [
    ("elicitation", Some("form")),
    ("elicitation", Some("url")),
    ("sampling", None),
    ("sampling", Some("tools")),
    ("sampling", Some("context")),
    ("roots", None),
];

/// The bit of a session id for a client that supports MCP Apps.
const APPS_BIT: u8 = 1 << ENCODED_CAPABILITIES.len();

type Key = (Caller, HeaderValue);
type Table = HashMap<Key, (Arc<HttpSession>, Instant)>;

/// Each session, with the time of its last use.
#[derive(Default)]
pub(super) struct Sessions(Mutex<Table>);

pub(super) struct HttpSession {
    pub state: Arc<Session>,
    notifications: tokio::sync::Mutex<mpsc::Receiver<Message>>,
    /// Ends the GET stream that is open, when another replaces it.
    stream_token: Mutex<CancellationToken>,
}

impl Sessions {
    pub(super) fn open_session(
        &self,
        head: &Parts,
        negotiated: &NegotiatedParams,
    ) -> Result<(HeaderValue, Arc<HttpSession>), Rejection> {
        let bits = ENCODED_CAPABILITIES.iter().rev().fold(0, |bits, capability| {
            bits << 1 | u8::from(negotiated.capabilities.has_capability(*capability))
        });
        let bits = bits | if negotiated.capabilities.supports_apps() { APPS_BIT } else { 0 };
        let id = format!(
            "{}.{bits:02x}.{:032x}",
            negotiated.revision,
            u128::from_ne_bytes(get_random_bytes())
        );
        let id = HeaderValue::try_from(id).expect("the id is ASCII");
        let session =
            insert_session(&mut self.0.lock(), (get_caller(head), id.clone()), negotiated.clone())?;
        Ok((id, session))
    }

    /// Returns the session in the header of `head`, if any. An unknown one is restored from its id.
    pub(super) fn find_session(&self, head: &Parts) -> Result<Option<Arc<HttpSession>>, Rejection> {
        let Some(id) = head.headers.get(&header::SESSION) else { return Ok(None) };
        let reason = "No such session. Send `initialize` again.";
        let reject_unknown = || Rejection::invalid_request(StatusCode::NOT_FOUND, reason);
        let mut table = self.0.lock();
        match table.get_mut(&(get_caller(head), id.clone())) {
            Some((session, _)) if session.state.has_ended() => Err(reject_unknown()),
            Some((session, last_used)) => {
                *last_used = Instant::now();
                Ok(Some(session.clone()))
            }
            None => {
                let negotiated = decode_session_id(id).ok_or_else(reject_unknown)?;
                // A received header shares the connection's buffer, so the table stores a copy.
                let id = HeaderValue::from_bytes(id.as_bytes()).expect("the id is a header value");
                insert_session(&mut table, (get_caller(head), id), negotiated).map(Some)
            }
        }
    }
}

fn insert_session(
    table: &mut Table,
    key: Key,
    negotiated: NegotiatedParams,
) -> Result<Arc<HttpSession>, Rejection> {
    if table.len() >= MAX_SESSIONS && !evict_idle_sessions(table) {
        let reason = format!("Too many sessions are in use. The limit is {MAX_SESSIONS}");
        return Err(Rejection::invalid_request(StatusCode::SERVICE_UNAVAILABLE, &reason));
    }
    let session = Arc::new(HttpSession::new(negotiated));
    table.insert(key, (session.clone(), Instant::now()));
    Ok(session)
}

/// Evicts the older half of the idle sessions, and returns whether there were any.
fn evict_idle_sessions(table: &mut Table) -> bool {
    let is_idle = |session: &Arc<HttpSession>| {
        Arc::strong_count(session) == 1 && Arc::strong_count(&session.state) == 1
    };
    let idle = table.values().filter(|(session, _)| is_idle(session));
    let mut times: Vec<_> = idle.map(|(_, last_used)| *last_used).collect();
    times.sort_unstable();
    let Some(&median) = times.get(times.len() / 2) else { return false };
    table.retain(|_, (session, last_used)| *last_used > median || !is_idle(session));
    true
}

fn decode_session_id(id: &HeaderValue) -> Option<NegotiatedParams> {
    let (revision, rest) = id.to_str().ok()?.split_once('.')?;
    let (bits, _) =
        rest.split_once('.').filter(|(bits, nonce)| bits.len() == 2 && nonce.len() == 32)?;
    let bits = u8::from_str_radix(bits, 16).ok()?;
    let indexes = (0..ENCODED_CAPABILITIES.len()).filter(|index| bits >> index & 1 == 1);
    let capabilities = indexes.map(|index| ENCODED_CAPABILITIES[index]);
    let revision = Revision::parse(revision).filter(|revision| revision.has_handshake())?;
    let extensions = (bits & APPS_BIT != 0)
        .then(|| RawObject::new().with(apps::EXTENSION_ID, apps::build_client_settings()));
    let declaration = ClientCapabilities::from_paths(capabilities).as_json().to_object()?;
    let capabilities = ClientCapabilities::new(declaration.with_some("extensions", extensions))?;
    Some(NegotiatedParams::new(revision, capabilities))
}

impl HttpSession {
    fn new(negotiated: NegotiatedParams) -> Self {
        let (outbox, notifications) = create_outbox();
        // Input request ids start at a random number, so that a response that reaches the wrong
        // replica matches no request there. Some clients store an id in a signed 32-bit integer.
        let state = Session::new(outbox, (u32::from_ne_bytes(get_random_bytes()) >> 2).into());
        state.set_negotiated(negotiated);
        // The notification stream needs the id, which comes with the response to `initialize`.
        state.mark_initialized();
        let (state, notifications) = (Arc::new(state), notifications.into());
        Self { state, notifications, stream_token: Mutex::default() }
    }

    /// Streams the session's notifications until it ends, `shutdown` or a newer stream opens.
    pub(super) fn stream_notifications(
        self: Arc<Self>,
        shutdown: &CancellationToken,
    ) -> impl Stream<Item = Message> + use<> {
        let token = shutdown.child_token();
        self.replace_stream_token(token.clone());
        stream::unfold((self, token), async |(session, token)| {
            let next = async { session.notifications.lock().await.recv().await };
            let message = token.run_until_cancelled(next).await??;
            Some((message, (session, token)))
        })
    }

    pub(super) fn close(&self) {
        self.replace_stream_token(CancellationToken::new());
        self.state.close();
    }

    fn replace_stream_token(&self, token: CancellationToken) {
        std::mem::replace(&mut *self.stream_token.lock(), token).cancel();
    }
}
