//! Starts, monitors and restarts a server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tercet::client::Client;
use tercet::protocol::Interest;
use tercet::provider::{Changes, Context};
use tercet::{Provider, RpcError};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::state::{ListKind, Phase, UpstreamState};
use crate::RpcResult;

const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_mins(5);
/// Maximum backoff when a request needs the server.
const MAX_BACKOFF_ON_DEMAND: Duration = Duration::from_secs(10);
/// Uptime after which the backoff is reset.
const BACKOFF_RESET_UPTIME: Duration = Duration::from_secs(10);
/// After a request timeout, a server that sends nothing for this long is considered hung.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(30);
/// Maximum startup delay for the list subscription, which is optional.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Maximum startup delay for the resource list, so that even a short run caches it.
const INITIAL_RESOURCES_TIMEOUT: Duration = Duration::from_millis(100);
/// Minimum interval between list fetches triggered by change notifications.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(250);

type Connect = dyn Fn() -> BoxFuture<'static, RpcResult<Client>> + Send + Sync;

pub(super) async fn supervise_server(upstream: Arc<UpstreamState>, connect: Box<Connect>) {
    let _guard = upstream.closed.clone().drop_guard();
    let mut active_client = None;
    let restarts = restart_until_fatal(&upstream, &*connect, &mut active_client);
    let cause = upstream.closing.run_until_cancelled(restarts).await;
    let closed_message = || format!("the server `{}` is closed", upstream.label);
    upstream.set_phase(Phase::Stopped(cause.unwrap_or_else(closed_message)));
    if let Some(client) = active_client {
        client.close().await;
    }
}

/// Restarts the server after each failure. Returns the cause of the first fatal error.
async fn restart_until_fatal(
    upstream: &Arc<UpstreamState>,
    connect: &Connect,
    active_client: &mut Option<Arc<Client>>,
) -> String {
    if matches!(upstream.state.borrow().phase, Phase::Idle) {
        upstream.start_request.notified().await;
    }
    let (mut backoff, mut last_cause) = (INITIAL_BACKOFF, String::new());
    loop {
        upstream.set_phase(Phase::Starting);
        let mut up_since = None;
        let attempt = async {
            let client = active_client.insert(Arc::new(connect().await?));
            upstream.record_handshake(client);
            let changes = fetch_initial_lists(upstream, client).await?;
            up_since = Some(Instant::now());
            monitor_server(upstream, client, changes).await
        };
        let Err(error) = attempt.await;
        if error.is_loop() {
            upstream.withdraw_lists();
            let cause = format!("the server `{}` leads back to this gateway", upstream.label);
            tracing::warn!("{cause}, so it is excluded");
            return cause;
        }
        let cause = match error.is_unreachable() {
            true => error.to_string(),
            false => format!("the server `{}` failed to start: {error}", upstream.label),
        };
        // Lines after the first are the server's stderr, which can differ between attempts.
        let is_new_error = up_since.is_some() || cause.lines().next() != last_cause.lines().next();
        if is_new_error && !upstream.has_start_waiter.load(Relaxed) {
            tracing::warn!("{cause}");
        }
        if up_since.is_some_and(|since| since.elapsed() >= BACKOFF_RESET_UPTIME) {
            backoff = INITIAL_BACKOFF;
        }

        let failed_at = Instant::now();
        let retry_at = failed_at + backoff.min(MAX_BACKOFF_ON_DEMAND);
        upstream.set_phase(Phase::Down { cause: cause.clone(), failed_at, retry_at });
        if let Some(client) = active_client {
            client.close().await;
        }
        *active_client = None;
        sleep_until(retry_at).await;
        tokio::select! {
            () = sleep_until(failed_at + backoff) => {}
            () = upstream.start_request.notified() => {}
        }
        (backoff, last_cause) = (MAX_BACKOFF.min(backoff * 2), cause);
    }
}

/// Subscribes to the lists, and only then fetches them, so that no change is missed.
async fn fetch_initial_lists(
    upstream: &Arc<UpstreamState>,
    client: &Arc<Client>,
) -> RpcResult<Option<Changes>> {
    let cx = Context::default();
    let changes = timeout(SUBSCRIBE_TIMEOUT, client.changes(Interest::lists(), &cx)).await;
    let resources = upstream.fetch_in_background(ListKind::Resources, client);
    upstream.fetch_list(ListKind::Catalog, client).await?;
    let _ = timeout(INITIAL_RESOURCES_TIMEOUT, resources).await;
    upstream.set_phase(Phase::Up(client.clone()));
    Ok(changes.ok().and_then(Result::ok))
}

/// Refreshes the lists on each change until the server exits, hangs or reports a gateway loop.
async fn monitor_server(
    upstream: &Arc<UpstreamState>,
    client: &Arc<Client>,
    changes: Option<Changes>,
) -> RpcResult<!> {
    let mut changes = stream::iter(changes).flatten().chain(stream::pending());
    let refresh = async {
        loop {
            changes.next().await;
            while changes.next().now_or_never().is_some() {}
            upstream.fetch_in_background(ListKind::Resources, client);
            match upstream.fetch_list(ListKind::Catalog, client).await {
                Err(error) if error.is_loop() => return error,
                result => upstream.log_fetch_error(result),
            }
            sleep(MIN_REFRESH_INTERVAL).await;
        }
    };
    let watchdog = async {
        upstream.liveness_check.notified().await;
        while !client.is_silent_for(LIVENESS_TIMEOUT).await {
            upstream.liveness_check.notified().await;
        }
        RpcError::unreachable(format!("the server `{}` is not responding", upstream.label))
    };
    Err(tokio::select! {
        biased;
        error = client.ended() => error.into(),
        error = refresh => error,
        error = watchdog => error,
    })
}
