//! The state of a session: what is read at its start, set for each call, and reset afterwards.

use std::time::Duration;

use tokio::time::timeout;

use super::dialect::{ANSI_QUOTES, MYSQL, NO_BACKSLASH_ESCAPES};
use super::settings::Settings;
use super::wire::{INIT_DB, QUIT, RESET, Session, format_string};
use crate::dialect::Dialect;
use crate::network::{get_timeout_millis, truncate_message};
use crate::{Limits, Result, SqlError};

/// Maximum wait for a reset, after which the connection is closed and the call keeps its result.
const RESET_TIMEOUT: Duration = Duration::from_secs(2);

const HANDSHAKE_COLLATION: &str = "utf8mb4_general_ci";

impl Session {
    /// Reads the initial state of a new session, and applies the URL's options to it.
    pub(super) async fn initialize_state(&mut self, settings: &Settings) -> Result<()> {
        // TiDB's version text is configurable, but only TiDB runs a `/*T!` comment.
        let sql = "SELECT CONCAT(@@version /*T! , ', TiDB' */), @@sql_mode,
                          CONCAT(@@hostname, ':', @@port), DATABASE(),
                          @@init_connect, @@collation_connection,
                          @@collation_database = @@collation_server LIMIT 1";
        let row = <[String; 7]>::try_from(self.query_rows(sql).await?.concat()).unwrap_or_default();
        let [version, modes, server, database, init_connect, collation, has_server_collation] = row;
        self.is_mariadb = version.contains("MariaDB");
        self.version = version;
        // `MSSQL` would make `[` a quote character, which the lexer does not support.
        self.sql_mode =
            modes.split(',').filter(|mode| *mode != "MSSQL").collect::<Vec<_>>().join(",");
        self.server_id = server;
        self.database = Some(database).filter(|database| !database.is_empty());
        self.must_reselect_database = has_server_collation != "1";

        let has_init_connect = !init_connect.trim().is_empty();
        if has_init_connect {
            // A reset undoes `init_connect`, and only a new connection runs it again.
            self.socket.must_close = true;
        }
        let initial_collation = Some(&collation).filter(|name| {
            has_init_connect && name.starts_with("utf8mb4_") && *name != HANDSHAKE_COLLATION
        });
        let collation = settings.collation.as_ref().or(initial_collation);
        for (variable, value, example) in [
            ("collation_connection", collation, "collation=utf8mb4_unicode_ci"),
            ("time_zone", settings.time_zone.as_ref(), "serverTimezone=%2B09:00"),
        ] {
            let Some(value) = value else { continue };
            let assignment = format!("{variable} = {}", format_string(value));
            self.query_rows(&format!("SET {assignment}")).await.map_err(|error| match error {
                SqlError::Failed(reason) => SqlError::Failed(format!(
                    "the server rejects the URL's option for {variable}: {reason}. Remove the \
                     option, or give a value that the server has, as in {example}"
                )),
                other => other,
            })?;
            self.assignments += &format!(", {assignment}");
        }

        let limit = match self.is_mariadb {
            true => "CEIL(@@max_statement_time * 1000)",
            false => "@@max_execution_time",
        };
        let millis = self.query_rows(&format!("SELECT {limit} LIMIT 1")).await?.concat().concat();
        self.timeout_millis = millis.parse().unwrap_or_default();
        self.socket.is_busy = false;
        Ok(())
    }

    pub(super) fn is_tidb(&self) -> bool {
        self.version.contains("TiDB")
    }

    /// Starts a transaction in which the server rejects writes.
    pub(super) async fn begin_read_only(&mut self) -> Result<()> {
        let statements: &[&str] = match self.is_tidb() {
            // TiDB rejects or ignores a plain `READ ONLY`, and enforces it only on a snapshot.
            true => &["START TRANSACTION READ ONLY AS OF TIMESTAMP NOW(6)"],
            // DDL ends a read-only transaction and then runs. A read-only session prevents that.
            false => &["SET SESSION TRANSACTION READ ONLY", "START TRANSACTION READ ONLY"],
        };
        for sql in statements {
            let reason = match self.query_rows(sql).await {
                Ok(_) => continue,
                Err(SqlError::Failed(reason)) => reason,
                Err(error) => return Err(error),
            };
            // TiDB's message recommends a setting under which it would accept writes silently.
            let reason = match reason.contains("tidb_enable_noop_functions") {
                true => "TiDB does not enforce READ ONLY",
                false => &reason,
            };
            return Err(SqlError::Failed(format!(
                "The server ({}) cannot start a read-only transaction, so no query is run on it. \
                 `{sql}` failed: {reason}",
                truncate_message(&self.version)
            )));
        }
        Ok(())
    }

    /// Returns the dialect for this session's `sql_mode`.
    pub(super) fn get_dialect(&self) -> &'static Dialect {
        let has_mode = |expected| self.sql_mode.split(',').any(|mode| mode == expected);
        match (has_mode("NO_BACKSLASH_ESCAPES"), has_mode("ANSI_QUOTES")) {
            (true, _) => &NO_BACKSLASH_ESCAPES,
            (false, true) => &ANSI_QUOTES,
            (false, false) => &MYSQL,
        }
    }

    /// Sets the charset, the `sql_mode` used by the check, the URL's options and the limits.
    pub(super) async fn configure_call(&mut self, limits: Limits, max_rows: &str) -> Result<()> {
        let millis = get_timeout_millis(limits, self.timeout_millis);
        let time_limit = match self.is_mariadb {
            true => format!("max_statement_time = {millis} / 1000"),
            false => format!("max_execution_time = {millis}"),
        };
        let settings = format!(
            "SET NAMES utf8mb4, sql_mode = {}, sql_select_limit = {max_rows}, {time_limit}, \
             group_concat_max_len = CAST(GREATEST(@@group_concat_max_len, 1048576) AS UNSIGNED){}",
            format_string(&self.sql_mode),
            self.assignments
        );
        self.query_rows(&settings).await.map(drop)
    }

    /// Rolls back, and clears locks, variables and settings. The session is reused only on success.
    pub(super) async fn reset_state(&mut self) {
        self.warnings = Default::default();
        if self.is_ready && matches!(timeout(RESET_TIMEOUT, self.send_reset()).await, Ok(Ok(()))) {
            self.socket.is_busy = false;
        }
    }

    async fn send_reset(&mut self) -> Result<()> {
        self.send_command(RESET, "").await?;
        self.read_reply(0).await?;
        if self.socket.must_close {
            self.send_command(QUIT, "").await?;
        } else if self.must_reselect_database
            && let Some(database) = self.database.clone()
        {
            // The reset replaced `collation_database` with the server's collation.
            self.send_command(INIT_DB, database).await?;
            self.read_reply(0).await?;
        }
        Ok(())
    }
}
