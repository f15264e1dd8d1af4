//! Shares the fewest server subscriptions that the revision allows among all local listeners.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::channel::Request;
use super::connection::{Connection, Session};
use super::error::ErrorKind;
use super::message_router::Event;
use crate::json::{RawJson, RawObject};
use crate::protocol::{Interest, RpcError, method};
use crate::provider::{Changes, Context};

const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Subscriptions {
    /// Keyed by resource URI in the handshake revisions, and by `None` for the lists. Each has the
    /// guard that its listeners share, and a task that ends after unsubscribing.
    topics: HashMap<Option<String>, (Weak<DropGuard>, JoinHandle<()>)>,
    uris: Weak<Mutex<UriSubscription>>,
}

/// The request that all URIs share in 2026-07-28, since each HTTP request occupies a connection.
#[derive(Default)]
struct UriSubscription {
    /// The URIs of each listener.
    listeners: Vec<Weak<BTreeSet<String>>>,
    /// The URIs of the request. It can include unused ones, until a new URI replaces the request.
    subscribed: BTreeSet<String>,
    _request: Option<DropGuard>,
}

/// Keeps a subscription active until it is dropped.
type SubscriptionGuard = Box<dyn Send>;

impl Subscriptions {
    pub(super) async fn stream_changes(
        table: &tokio::sync::Mutex<Self>,
        connection: &Arc<Connection>,
        interest: Interest,
    ) -> Result<Changes, RpcError> {
        let interest = interest.restrict_to(&connection.capabilities());
        let changes = connection.router.changes.subscribe(interest.clone());

        let mut table = table.lock().await;
        table.topics.retain(|_, (_, task)| !task.is_finished());
        let mut guards = Vec::new();
        if interest.tools || interest.prompts || interest.resources {
            guards.push(table.subscribe_topic(connection, None).await?);
        }
        if connection.revision().has_handshake() {
            for uri in interest.uris {
                guards.push(table.subscribe_topic(connection, Some(uri)).await?);
            }
        } else if !interest.uris.is_empty() {
            guards.push(table.subscribe_uris(connection, interest.uris).await?);
        }
        let router = connection.router.clone();
        Ok(changes
            .take_until(async move { (router.end_cause.wait().await.clone(), guards) })
            .boxed())
    }

    async fn subscribe_topic(
        &mut self,
        connection: &Arc<Connection>,
        topic: Option<String>,
    ) -> Result<SubscriptionGuard, RpcError> {
        if let Some(existing) = self.topics.get(&topic).and_then(|(guard, _)| guard.upgrade()) {
            return Ok(Box::new(existing));
        }
        if let Some((_, task)) = self.topics.remove(&topic) {
            let _ = task.await;
        }
        let interest =
            topic.as_ref().map_or_else(Interest::lists, |uri| Interest::default().with_uri(uri));
        let (drop_guard, task) = spawn_subscription(connection, interest).await?;
        let guard = Arc::new(drop_guard);
        self.topics.insert(topic, (Arc::downgrade(&guard), task));
        Ok(Box::new(guard))
    }

    async fn subscribe_uris(
        &mut self,
        connection: &Arc<Connection>,
        uris: BTreeSet<String>,
    ) -> Result<SubscriptionGuard, RpcError> {
        let (shared, requested) = (self.uris.upgrade().unwrap_or_default(), Arc::new(uris));
        self.uris = Arc::downgrade(&shared);
        let extended: Option<BTreeSet<_>> = {
            let mut state = shared.lock();
            state.listeners.retain(|listener| listener.strong_count() > 0);
            state.listeners.push(Arc::downgrade(&requested));
            let sets = state.listeners.iter().filter_map(Weak::upgrade);
            (!requested.is_subset(&state.subscribed))
                .then(|| sets.flat_map(|set| (*set).clone()).collect())
        };
        if let Some(uris) = extended {
            // The old request ends only after the new one is open, so no change is missed.
            let interest = Interest { uris: uris.clone(), ..Interest::default() };
            let (request, _) = spawn_subscription(connection, interest).await?;
            let mut state = shared.lock();
            (state.subscribed, state._request) = (uris, Some(request));
        }
        Ok(Box::new((shared, requested)))
    }
}

/// Subscribes to `interest` until the guard is dropped. The task ends after unsubscribing.
async fn spawn_subscription(
    connection: &Arc<Connection>,
    interest: Interest,
) -> Result<(DropGuard, JoinHandle<()>), RpcError> {
    let (end, cancellation) =
        (open_subscription(connection, &interest).await?, CancellationToken::new());
    let task =
        tokio::spawn(keep_subscribed(connection.clone(), interest, end, cancellation.clone()));
    Ok((cancellation.drop_guard(), task))
}

/// Resolves when the server drops a subscription: at the end of its request in 2026-07-28, and at
/// the next gap in a handshake revision.
type EndFuture = BoxFuture<'static, ()>;

/// Subscribes in the current session. If that is lost, subscribes in the one that replaces it.
async fn open_subscription(
    connection: &Connection,
    interest: &Interest,
) -> Result<EndFuture, RpcError> {
    let cx = &Context::default();
    connection.verify_session(cx).await.map_err(|error| connection.build_error(error))?;
    let session = connection.session();
    match open_in_session(connection, &session, interest).await {
        Err(_) if !Arc::ptr_eq(&session, &connection.session()) => {
            open_in_session(connection, &connection.session(), interest).await
        }
        result => result,
    }
}

async fn open_in_session(
    connection: &Connection,
    session: &Arc<Session>,
    interest: &Interest,
) -> Result<EndFuture, RpcError> {
    let cx = &Context::default();
    if session.has_handshake() {
        let mut gaps = connection.router.gaps.subscribe();
        session.channel.transport.clone().open_event_stream(session.server.revision).await;
        for uri in &interest.uris {
            connection
                .fetch_result(method::SUBSCRIBE, RawObject::new().with("uri", &**uri), cx)
                .await?;
        }
        return Ok(Box::pin(async move { drop(gaps.changed().await) }));
    }
    let interest = interest.clone().restrict_to(&session.server.capabilities);
    let params = RawObject::new().with("notifications", RawJson::from_value(&interest));
    let mut exchange = connection
        .start_exchange(session, Request::new(method::LISTEN, params), cx, true)
        .map_err(|error| connection.build_error(error))?;
    let timeout = connection.settings.timeouts.request();
    let error = match tokio::time::timeout(timeout, exchange.next_event()).await {
        Ok(Event::Reply(Ok(_))) => {
            ErrorKind::Invalid("no acknowledgement of a subscription".into())
        }
        Ok(Event::Reply(Err(error))) => error,
        Ok(_) => return Ok(Box::pin(async move { drop(exchange.wait_for_reply().await) })),
        Err(_) => ErrorKind::TimedOut(timeout),
    };
    connection.recover_session(session, method::LISTEN, &error, cx).await;
    Err(connection.build_error(error))
}

/// Resubscribes whenever the server drops the subscription, until `cancellation` is cancelled.
async fn keep_subscribed(
    connection: Arc<Connection>,
    interest: Interest,
    mut end: EndFuture,
    cancellation: CancellationToken,
) {
    let renewal = async {
        loop {
            end.await;
            let mut backoff = INITIAL_BACKOFF;
            end = loop {
                tokio::time::sleep(backoff).await;
                // A subscription to the lists sends no request that would detect a lost session.
                let (session, cx) = (connection.session(), &Context::default());
                if (!session.has_handshake()
                    || connection.check_session(&session, cx).await.is_ok())
                    && let Ok(end) = open_subscription(&connection, &interest).await
                {
                    break end;
                }
                backoff = MAX_BACKOFF.min(backoff * 2);
            };
            // Changes may have been missed while the subscription was down.
            interest
                .to_changes()
                .into_iter()
                .for_each(|change| connection.router.announce_change(change));
        }
    };
    let router = &connection.router;
    tokio::select! {
        () = renewal => return,
        _ = router.end_cause.wait() => return,
        () = router.closing.cancelled() => return,
        () = cancellation.cancelled() => {}
    }
    for uri in interest.uris.into_iter().filter(|_| connection.revision().has_handshake()) {
        let params = RawObject::new().with("uri", uri);
        let _ = connection.fetch_result(method::UNSUBSCRIBE, params, &Context::default()).await;
    }
}
