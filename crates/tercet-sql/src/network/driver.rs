//! The interface of an engine with pooled connections, and the procedure that opens a connection.

use tokio::time::timeout;

use super::password::{PasswordCommand, redact_password};
use super::pool::PoolOptions;
use super::socket::Socket;
use super::timeout::{describe_silence, watch_for_stall};
use crate::engine::SocketAddress;
use crate::{Result, SqlError};

/// Opens connections to one database, and cancels their calls.
pub(crate) trait Driver: Send + Sync + 'static {
    type Connection: AsMut<Socket> + Send + 'static;

    /// The message that ends an idle session, so that the server logs no aborted connection.
    const TERMINATE_MESSAGE: &[u8];

    fn pool_options(&self) -> &PoolOptions;

    fn password_command(&self) -> Option<&PasswordCommand>;

    /// Returns the server's addresses, in the order in which they are tried.
    fn list_addresses(&self) -> Vec<&SocketAddress>;

    /// Returns the address at which `connection` was opened.
    fn get_address(&self, connection: &Self::Connection) -> &SocketAddress;

    /// Opens a session at the address with this `index`. A `password` replaces the configured one.
    fn connect(
        &self,
        index: usize,
        password: Option<&str>,
    ) -> impl Future<Output = Result<Self::Connection, ConnectError>> + Send;

    /// Cancels the statement that is running on `connection`.
    fn cancel_call(&self, connection: Self::Connection) -> impl Future<Output = ()> + Send;
}

/// A failure to open a session.
pub(crate) struct ConnectError {
    pub(crate) reason: String,
    /// Whether another password may be accepted.
    pub(crate) is_password_rejected: bool,
}

impl<E: Into<SqlError>> From<E> for ConnectError {
    fn from(error: E) -> Self {
        let reason = match error.into() {
            SqlError::Unavailable(reason) => reason,
            other => other.to_string(),
        };
        Self { reason, is_password_rejected: false }
    }
}

/// Opens a connection. If the server rejects the output of the password command, the command is
/// run again, and its new output is tried once.
pub(crate) async fn open_connection<D: Driver>(driver: &D) -> Result<D::Connection> {
    let to_error = |error: ConnectError| SqlError::Unavailable(error.reason);
    let Some(command) = driver.password_command() else {
        return try_addresses(driver, None).await.map_err(to_error);
    };
    let password = command.get_password(None).await?;
    let rejection = match try_addresses(driver, Some(&password)).await {
        Err(error) if error.is_password_rejected => error,
        result => return result.map_err(to_error),
    };
    let renewed = command.get_password(Some(&password)).await?;
    if renewed == password {
        return Err(to_error(rejection));
    }
    try_addresses(driver, Some(&renewed)).await.map_err(to_error)
}

/// Tries each address in order. The error lists the failure of each address.
async fn try_addresses<D: Driver>(
    driver: &D,
    password: Option<&str>,
) -> Result<D::Connection, ConnectError> {
    let limit = driver.pool_options().connect_timeout;
    let (mut reasons, mut is_password_rejected) = (Vec::new(), false);
    for (index, address) in driver.list_addresses().into_iter().enumerate() {
        let attempt = timeout(limit, Box::pin(driver.connect(index, password)));
        let reason = match watch_for_stall(attempt, || describe_silence(address)).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(mut error)) => {
                if let Some(password) = password {
                    redact_password(&mut error, password);
                    if error.is_password_rejected {
                        error.reason += " (the password is from password_command)";
                    }
                }
                is_password_rejected |= error.is_password_rejected;
                error.reason
            }
            Err(_) => {
                format!("the server is not answering: timed out after {} s", limit.as_secs_f64())
            }
        };
        let reason = format!("{address}: {reason}");
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    Err(ConnectError { reason: reasons.join("; "), is_password_rejected })
}
