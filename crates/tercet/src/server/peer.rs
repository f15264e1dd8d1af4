//! The server's shared state, and the client that sent a request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::metadata::RequestMetadata;
use super::request_state::StateCipher;
use super::session::{Outbox, Session};
use super::task_store::TaskStore;
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Limits, Message, Request};
use crate::protocol::{Revision, apps, header, meta, method};
use crate::provider::{Caller, ConnectionId, Context, Provider};
use crate::{Roots, tasks};

/// How long a stopping server still waits for its startup. It is less than the grace period of
/// requests on a stream, so a client that has closed its output still gets a response.
const STARTUP_GRACE: Duration = Duration::from_millis(1500);

/// The extensions whose items an access layer can filter, so that every caller may know of them.
const BUILTIN_EXTENSIONS: [&str; 2] = [apps::EXTENSION_ID, "io.modelcontextprotocol/skills"];

/// The settings from the builder methods of a server.
#[derive(Clone)]
pub(super) struct Settings {
    pub info: RawJson,
    pub limits: Limits,
    pub state_key: Option<[u8; 32]>,
    /// The server's instructions, which precede the provider's.
    pub instructions: Option<String>,
    /// Resolves when the provider's instructions and capabilities are complete.
    pub startup: Option<Shared<BoxFuture<'static, ()>>>,
    pub enables_tasks: bool,
    pub roots: Option<Roots>,
    pub instructions_filter: fn(&Caller) -> bool,
    pub extensions_filter: fn(&Caller) -> bool,
}

/// The state that all connections of one server share.
pub(super) struct Endpoint {
    pub provider: Arc<dyn Provider>,
    pub settings: Settings,
    /// The `_meta` of a result that has no other.
    pub default_meta: RawJson,
    pub state_cipher: StateCipher,
    pub tasks: TaskStore,
    /// The task that fetches the client's roots.
    pub roots_task: Mutex<Option<AbortOnDropHandle<Option<()>>>>,
    /// Cancelled when the server stops taking requests. It ends subscriptions and input requests.
    pub shutdown: CancellationToken,
}

impl Endpoint {
    pub(super) fn new(provider: Arc<dyn Provider>, settings: Settings) -> Self {
        let default_meta = RawObject::new().with(meta::SERVER, settings.info.clone());
        let default_meta = RawJson::from(default_meta).into_serialized();
        let state_cipher =
            StateCipher::new(settings.state_key.unwrap_or_else(crate::get_random_bytes));
        let (tasks, roots_task, shutdown) = Default::default();
        Self { provider, settings, default_meta, state_cipher, tasks, roots_task, shutdown }
    }

    /// Waits for the future of [`Server::wait_for`](super::Server::wait_for), if there is one.
    pub(super) async fn wait_for_startup(&self) {
        let Some(startup) = self.settings.startup.clone() else { return };
        if self.shutdown.run_until_cancelled(startup.clone()).await.is_none() {
            let _ = tokio::time::timeout(STARTUP_GRACE, startup).await;
        }
    }

    /// Returns the `capabilities` of the results of `server/discover` and `initialize`.
    pub(super) fn build_capabilities(&self, caller: &Caller, revision: Revision) -> RawObject {
        let core =
            RawJson::from_value(&self.provider.capabilities()).into_object().unwrap_or_default();
        let has_tasks = !revision.has_handshake() && self.has_tasks();
        let extensions = self.get_extensions(caller).unwrap_or_default();
        let extensions = extensions.with_some(tasks::EXTENSION_ID, has_tasks.then(RawObject::new));
        core.with_some("extensions", Some(extensions).filter(|extensions| !extensions.is_empty()))
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.settings.enables_tasks
            || self.provider.extension_capabilities().get(tasks::EXTENSION_ID).is_some()
    }

    /// Returns the provider's extensions for `caller` other than Tasks, if there are any.
    pub(super) fn get_extensions(&self, caller: &Caller) -> Option<RawObject> {
        let mut declared = self.provider.extension_capabilities();
        declared.remove(tasks::EXTENSION_ID);
        let has_all = (self.settings.extensions_filter)(caller);
        let visible = declared.iter().filter(|(id, _)| has_all || BUILTIN_EXTENSIONS.contains(id));
        let visible = visible.map(|(id, settings)| (id.to_owned(), settings.clone()));
        Some(RawObject::from_iter(visible)).filter(|extensions| !extensions.is_empty())
    }

    pub(super) fn get_instructions(&self, caller: &Caller) -> Option<String> {
        let parts =
            self.settings.instructions.clone().into_iter().chain(self.provider.instructions());
        parts.reduce(|a, b| a + "\n\n" + &b).filter(|_| (self.settings.instructions_filter)(caller))
    }

    pub(super) fn supports_logging(&self) -> bool {
        self.provider.capabilities().logging.is_some()
    }
}

/// The client of a byte stream, or of one HTTP request.
#[derive(Clone)]
pub(super) struct Peer {
    pub endpoint: Arc<Endpoint>,
    pub caller: Caller,
    /// Whether other users may have the same login.
    pub shares_login: bool,
    /// Whether the client's messages arrive on one stream, and so are read one at a time.
    pub is_stream: bool,
    /// `None` for a stateless HTTP request.
    pub session: Option<Arc<Session>>,
    /// `None` if only the response can reach the client.
    pub outbox: Option<Outbox>,
}

impl Peer {
    pub(super) fn create_context(&self, request: &Request, metadata: RequestMetadata) -> Context {
        let RequestMetadata { negotiated, meta, progress_token } = metadata;
        let mut cx = Context::default();
        (cx.caller, cx.capabilities, cx.meta) =
            (self.caller.clone(), negotiated.capabilities, meta);
        cx.connection_id = match &self.session {
            Some(session) => ConnectionId::Session(Arc::<Session>::downgrade(session)),
            // A unique id, so that this request's client matches that of no other request.
            None if self.shares_login => ConnectionId::Session(Arc::<()>::downgrade(&Arc::new(()))),
            None => ConnectionId::Stateless,
        };
        cx.target = match (header::get_name_key(&request.method), request.params.get("ref")) {
            (Some(key), _) => request.params.get(key).cloned(),
            (None, Some(reference)) if request.method == method::COMPLETE => {
                reference.get("name").or_else(|| reference.get("uri"))
            }
            _ => None,
        };
        let Some(outbox) = &self.outbox else { return cx };

        if let Some(token) = progress_token {
            let (outbox, cancellation) = (outbox.clone(), cx.cancellation().clone());
            let max_progress = Mutex::new(f64::NEG_INFINITY);
            cx = cx.on_progress(move |update| {
                let mut max_progress = max_progress.lock();
                let params =
                    update.done().filter(|progress| *progress > *max_progress).map(|progress| {
                        *max_progress = progress;
                        RawObject::from(update).with(meta::PROGRESS_TOKEN, token.clone())
                    });
                send_notification(outbox.clone(), cancellation.clone(), method::PROGRESS, params)
            });
        }
        if let Some(level) = negotiated.log_level.filter(|_| self.endpoint.supports_logging()) {
            let (outbox, cancellation) = (outbox.clone(), cx.cancellation().clone());
            cx = cx.on_log(level, move |message| {
                let params = Some(message.into());
                send_notification(outbox.clone(), cancellation.clone(), method::LOG, params)
            });
        }
        cx
    }
}

/// Sends a notification about a request, unless `params` is `None` or the request has ended.
async fn send_notification(
    outbox: Outbox,
    cancellation: CancellationToken,
    method: &'static str,
    params: Option<RawObject>,
) {
    let Some(params) = params else { return };
    tokio::select! {
        biased;
        () = cancellation.cancelled() => {}
        _ = outbox.send(Message::notification(method, params)) => {}
    }
}
