//! A pool of connections that are opened on demand, and reused only after a successful reset.

use std::mem::DropGuard;
use std::ops::DerefMut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::driver::{Driver, open_connection};
use super::options::{Options, SECOND};
use super::timeout::{apply_timeout, describe_silence, report_stall};
use super::url::UrlError;
use super::{ActiveCall, CONNECT_TIMEOUT, MAX_CALLS};
use crate::{Result, SqlError};

/// Maximum idle time, after which a firewall may have silently dropped the connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The pool options of a URL.
pub(crate) struct PoolOptions {
    max_connections: usize,
    /// Maximum wait for a free connection, if it is limited separately from the call's timeout.
    wait_timeout: Option<Duration>,
    pub(super) connect_timeout: Duration,
    /// A driver's limit on each call. The database's own timeout applies as well.
    call_timeout: Option<Duration>,
    idle_timeout: Duration,
}

impl PoolOptions {
    /// Removes the pool options of Prisma, Rails and pgx. The other two timeouts are parameters,
    /// because their names and units depend on the engine.
    pub(crate) fn take_from(
        options: &mut Options,
        connect_timeout: Option<Duration>,
        call_timeout: Option<Duration>,
    ) -> Result<Self, UrlError> {
        let size = options.take_number(&["connection_limit", "pool", "pool_max_conns"])?;
        let idle_names = ["max_idle_connection_lifetime", "pool_max_conn_idle_time"];
        let idle_timeout = options.take_duration(&idle_names, SECOND)?;
        Ok(Self {
            max_connections: size.map_or(MAX_CALLS, |size| MAX_CALLS.min(size as usize)),
            wait_timeout: options.take_duration(&["pool_timeout", "checkout_timeout"], SECOND)?,
            connect_timeout: connect_timeout.unwrap_or(CONNECT_TIMEOUT),
            call_timeout,
            idle_timeout: idle_timeout.map_or(IDLE_TIMEOUT, |limit| limit.min(IDLE_TIMEOUT)),
        })
    }
}

pub(crate) struct Pool<D: Driver> {
    pub(crate) driver: Arc<D>,
    idle: Arc<Mutex<IdleConnections<D>>>,
    permits: Arc<Semaphore>,
    /// The number of calls of [`retire_connections`](Self::retire_connections).
    generation: AtomicUsize,
}

struct IdleConnections<D: Driver> {
    /// Each connection with its expiry time, in ascending order.
    entries: Vec<(D::Connection, Instant)>,
    /// The task of [`close_expired_connections`].
    expiry_task: Option<JoinHandle<()>>,
}

impl<D: Driver> Pool<D> {
    pub(crate) fn new(driver: D) -> Self {
        let permits = Arc::new(Semaphore::new(driver.pool_options().max_connections));
        let idle = Arc::new(Mutex::new(IdleConnections { entries: Vec::new(), expiry_task: None }));
        Self { driver: Arc::new(driver), idle, permits, generation: AtomicUsize::new(0) }
    }

    /// Closes the idle connections, and each connection in use when its call ends.
    pub(crate) fn retire_connections(&self) {
        let mut idle = self.idle.lock();
        self.generation.fetch_add(1, SeqCst);
        idle.entries.clear();
    }

    /// Runs `call` on a connection. If the server had ended that session while it was idle, no
    /// statement has taken effect, and `call` is repeated once on a new connection.
    pub(crate) async fn run_call<T>(
        &self,
        call: impl AsyncFnOnce(&mut D::Connection) -> Result<T> + Clone,
    ) -> Result<T> {
        let limit = self.driver.pool_options().call_timeout.unwrap_or(Duration::MAX);
        apply_timeout(limit, async {
            let mut connection = self.acquire().await?;
            match call.clone()(&mut *connection).await {
                Err(SqlError::Unavailable(_)) if connection.as_mut().may_be_stale => {}
                result => return result,
            }
            let socket = connection.as_mut();
            (socket.is_busy, socket.must_close) = (false, true);
            *connection = open_connection(&*self.driver).await?;
            call(&mut *connection).await
        })
        .await
    }

    /// Acquires a connection. Dropping it while its socket is busy cancels the call on the server.
    pub(crate) async fn acquire(&self) -> Result<impl DerefMut<Target = D::Connection>> {
        let max_wait = self.driver.pool_options().wait_timeout.unwrap_or(Duration::MAX);
        let permit = timeout(max_wait, Arc::clone(&self.permits).acquire_owned()).await;
        let Ok(Ok(permit)) = permit else {
            let seconds = max_wait.as_secs_f64();
            let reason = format!("no connection was free within pool_timeout, {seconds} s");
            return Err(SqlError::Unavailable(reason));
        };
        let generation = self.generation.load(SeqCst);
        let connection = match self.take_idle() {
            Some(connection) => connection,
            None => open_connection(&*self.driver).await?,
        };
        let call = ActiveCall::new().await;
        Ok(DropGuard::new(connection, move |mut connection: D::Connection| {
            if connection.as_mut().is_busy {
                let mut permit = Some(permit);
                if connection.as_mut().may_be_stale {
                    report_stall(|| {
                        // The cancellation will stall too, and must not block the next call.
                        permit = None;
                        describe_silence(self.driver.get_address(&connection))
                    });
                }
                let driver = Arc::clone(&self.driver);
                call.spawn_cleanup(async move {
                    driver.cancel_call(connection).await;
                    drop(permit);
                });
            } else if !connection.as_mut().must_close {
                self.add_idle(connection, generation);
            }
        }))
    }

    fn add_idle(&self, connection: D::Connection, generation: usize) {
        let mut idle = self.idle.lock();
        if self.generation.load(SeqCst) != generation {
            return;
        }
        idle.entries.push((connection, Instant::now() + self.driver.pool_options().idle_timeout));
        if idle.expiry_task.as_ref().is_none_or(JoinHandle::is_finished)
            && let Ok(runtime) = Handle::try_current()
        {
            let task = close_expired_connections(Arc::downgrade(&self.idle));
            idle.expiry_task = Some(runtime.spawn(task));
        }
    }

    fn take_idle(&self) -> Option<D::Connection> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.entries.pop()).find_map(|(mut connection, expires_at)| {
            let socket = connection.as_mut();
            socket.may_be_stale = true;
            (Instant::now() < expires_at && socket.is_idle_and_open()).then_some(connection)
        })
    }
}

/// Closes each idle connection at its expiry time, until none remains or the pool is dropped.
async fn close_expired_connections<D: Driver>(pool: Weak<Mutex<IdleConnections<D>>>) {
    loop {
        let next_expiry = {
            let Some(idle) = pool.upgrade() else { return };
            let (mut idle, now) = (idle.lock(), Instant::now());
            for (mut connection, _) in idle.entries.extract_if(.., |entry| entry.1 <= now) {
                connection.as_mut().try_send(D::TERMINATE_MESSAGE);
            }
            let Some(&(_, expires_at)) = idle.entries.first() else {
                idle.expiry_task = None;
                return;
            };
            expires_at
        };
        sleep_until(next_expiry).await;
    }
}
