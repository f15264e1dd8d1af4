//! Detects a lost HTTP session, and replaces it.
//!
//! Servers report a lost session with any status and any text, so neither is interpreted. After a
//! failure, a probe request that a valid session always answers is sent. If the probe fails too,
//! a second session is opened, and it replaces the first only if it behaves differently.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::{Connection, RequestState, Session, run_until};
use crate::client::channel::Request;
use crate::client::error::ErrorKind;
use crate::protocol::{RpcError, method};
use crate::provider::Context;

/// A slower probe shows a busy server rather than a lost session.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

impl Connection {
    /// Sends a request, and replaces the session if the server has lost it.
    ///
    /// The request is then sent again, unless it can have side effects and the server may have
    /// executed it. A call or a prompt request depends on a definition that may have changed, so
    /// it fails with [`Fault::SessionLost`] instead of being sent again.
    pub(super) async fn send_with_recovery(
        &self,
        request: Request<'_>,
        cx: &Context,
    ) -> Result<RequestState, ErrorKind> {
        let method = request.method;
        let uses_definition = matches!(method, method::CALL_TOOL | method::GET_PROMPT);
        if self.verify_session(cx).await? && uses_definition {
            return Err(ErrorKind::SessionLost);
        }
        let (session, retry) = (self.session(), (!uses_definition).then(|| request.clone()));
        let error = match self.send_in_session(&session, request, cx).await {
            Err(error) => error,
            state => {
                session.is_unverified.store(false, Relaxed);
                return state;
            }
        };
        let has_side_effects = method == method::CALL_TOOL || !method::is_core(method);
        let was_rejected = |loss_error| is_session_rejection(&error, loss_error);
        if !Box::pin(self.recover_session(&session, method, &error, cx)).await
            || has_side_effects && !session.loss_error.get().is_some_and(was_rejected)
        {
            return Err(error);
        }
        Box::pin(self.send_in_session(&self.session(), retry.ok_or(ErrorKind::SessionLost)?, cx))
            .await
    }

    /// Checks an unverified or closed session before it is used. Returns whether it was replaced.
    ///
    /// # Errors
    ///
    /// If its transport is closed and no other session can be opened.
    pub(crate) async fn verify_session(&self, cx: &Context) -> Result<bool, ErrorKind> {
        let session = self.session();
        let is_closed = session.channel.transport.is_closed();
        if !is_closed && !session.is_unverified.load(Relaxed) {
            return Ok(false);
        }
        match Box::pin(self.check_session(&session, cx)).await {
            Err(ErrorKind::Cancelled) => Err(ErrorKind::Cancelled),
            Err(error) if is_closed => Err(ErrorKind::Unavailable(error.to_string())),
            result => Ok(result.unwrap_or(false)),
        }
    }

    /// Checks `session` after a request for `method` failed with `error`. Returns whether the
    /// session has been replaced.
    pub(crate) async fn recover_session(
        &self,
        session: &Arc<Session>,
        method: &str,
        error: &ErrorKind,
        cx: &Context,
    ) -> bool {
        if self.reconnect.is_none() || !can_mean_lost_session(session, method, error) {
            return false;
        }
        session.is_unverified.store(true, Relaxed);
        // A server that does not accept connections is checked before the next request.
        !matches!(error, ErrorKind::Unavailable(_))
            && self.check_session(session, cx).await.unwrap_or(false)
    }

    /// Replaces `session` if it is lost, and returns whether it has been replaced. Requests that
    /// fail together share one check.
    pub(crate) async fn check_session(
        &self,
        session: &Arc<Session>,
        cx: &Context,
    ) -> Result<bool, ErrorKind> {
        let requested_at = Instant::now();
        let check = async {
            let _guard = self.recovery_lock.lock().await;
            if session.loss_error.get().is_some() {
                return Ok(true);
            }
            if session.checked_at.lock().is_some_and(|checked_at| checked_at > requested_at) {
                return Ok(false);
            }
            let started_at = Instant::now();
            let Some((replacement, loss_error)) = self.open_replacement(session).await? else {
                *session.checked_at.lock() = Some(started_at);
                session.is_unverified.store(false, Relaxed);
                return Ok(false);
            };
            // The lists are stale before any request can use the new session.
            self.router.invalidate_lists();
            *self.session.lock() = Arc::new(replacement);
            session.loss_error.get_or_init(|| loss_error);
            self.router.report_gap();
            Ok(true)
        };
        let deadline = requested_at + self.settings.timeouts.connect_timeout() + 3 * PROBE_TIMEOUT;
        run_until(requested_at, deadline, cx, check).await?
    }

    /// Returns a new session and the error that `session` gets, unless `session` is still valid.
    async fn open_replacement(
        &self,
        session: &Session,
    ) -> Result<Option<(Session, ErrorKind)>, ErrorKind> {
        let Some(reconnect) =
            self.reconnect.as_ref().filter(|_| !self.router.end_cause.initialized())
        else {
            return Ok(None);
        };
        let transport = &session.channel.transport;
        if transport.is_closed() {
            return Ok(Some((reconnect().await?, ErrorKind::SessionLost)));
        }
        let error = match self.probe_session(session).await {
            Ok(()) | Err(ErrorKind::TimedOut(_)) => return Ok(None),
            Err(cause @ ErrorKind::Unavailable(_)) => return Err(cause),
            Err(cause) => cause,
        };
        let candidate = reconnect().await?;
        // Without distinct ids, the handshake has also initialized the old session.
        let candidate_transport = &candidate.channel.transport;
        let is_distinct = !transport.is_streamable_http()
            || transport.session_id() != candidate_transport.session_id();
        let probe_result = self.probe_session(&candidate).await;
        let has_same_error = probe_result.is_err_and(|new| new.to_string() == error.to_string());
        if !has_same_error && !(is_distinct && self.probe_session(session).await.is_ok()) {
            return Ok(Some((candidate, error)));
        }
        if is_distinct {
            candidate_transport.shut_down().await;
        }
        Ok(None)
    }

    /// Sends a request without side effects that needs a valid session. A `ping` is the last
    /// choice, since the specification lets a server answer it before `initialize`.
    async fn probe_session(&self, session: &Session) -> Result<(), ErrorKind> {
        let capabilities = session.server.capabilities;
        let method = match () {
            () if !session.has_handshake() => method::DISCOVER,
            () if capabilities.tools.is_some() => method::LIST_TOOLS,
            () if capabilities.prompts.is_some() => method::LIST_PROMPTS,
            () if capabilities.resources.is_some() => method::LIST_RESOURCES,
            () => method::PING,
        };
        self.send_probe(session, method, PROBE_TIMEOUT).await
    }
}

/// Whether `cause` is a reason to check the session of a request for `method`.
fn can_mean_lost_session(session: &Session, method: &str, cause: &ErrorKind) -> bool {
    match cause {
        ErrorKind::Rpc(error) | ErrorKind::Rejected { error, .. } => match error.code() {
            // Only revision 2026-07-28, which has no sessions, reserves these codes.
            RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY => session.has_handshake(),
            // Many servers lack these methods, and a check would follow each catalogue fetch.
            RpcError::METHOD_NOT_FOUND => {
                !matches!(method, method::LIST_TEMPLATES | method::COMPLETE)
            }
            _ => !error.is_loop(),
        },
        ErrorKind::Status { .. }
        | ErrorKind::Invalid(_)
        | ErrorKind::Disconnected(_)
        | ErrorKind::Unavailable(_) => true,
        // Some servers report a lost session with status 401. A probe after a login would prompt
        // the user again.
        _ => cause.is_unanswered_challenge(),
    }
}

/// Whether the server rejected a request for its lost session without executing it: `error` is a
/// 4xx response, and is the same as `loss_error`, which the probe got. For 404, which the
/// specification defines as that rejection, the text may differ.
fn is_session_rejection(error: &ErrorKind, loss_error: &ErrorKind) -> bool {
    let get_status = |error: &ErrorKind| match error {
        ErrorKind::Status { status, .. } | ErrorKind::Rejected { status, .. } => Some(*status),
        _ => None,
    };
    match get_status(error).filter(StatusCode::is_client_error) {
        Some(StatusCode::NOT_FOUND) => get_status(loss_error) == Some(StatusCode::NOT_FOUND),
        Some(_) => error.to_string() == loss_error.to_string(),
        None => error.is_unanswered_challenge() && loss_error.is_unanswered_challenge(),
    }
}
