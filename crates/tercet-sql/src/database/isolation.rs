//! Checks that SQL on one database cannot read another, which is hidden from the caller.

use tercet::fs::is_same_file;
use tercet::is_loopback_host;

use super::Database;
use crate::dialect::references::has_conditional_code;
use crate::dialect::{Dialect, Token};
use crate::engine::{Location, SocketAddress};
use crate::{Result, SqlError};

/// Words after `SHOW` that start a report on the whole server.
const SERVER_REPORTS: &str =
    "databases schemas catalogs open grants processlist binlog relaylog engine";

impl Database {
    /// Checks that this database's tables do not include those of `hidden`.
    ///
    /// # Errors
    ///
    /// [`SqlError::Failed`] if they overlap, so that no check of statements can separate them.
    pub(crate) fn check_isolation(&self, hidden: &Database) -> Result<()> {
        let reason = match (self.engine.location(), hidden.engine.location()) {
            (Location::File(path), Location::File(other)) if is_same_file(path, other) => {
                "they are the same file"
            }
            (
                Location::Server { addresses, user, namespace },
                Location::Server { addresses: peers, user: other_user, namespace: other },
            ) if self.engine.dialect().family == hidden.engine.dialect().family
                && user == other_user
                && namespace.iter().zip(&other).all(|(a, b)| a.eq_ignore_ascii_case(b))
                && addresses.iter().any(|a| peers.iter().any(|b| may_be_same_server(a, b))) =>
            {
                "their URLs have the same server and user, and overlapping databases or schemas"
            }
            _ => return Ok(()),
        };
        let (name, hidden) = (&self.name, &hidden.name);
        Err(SqlError::Failed(format!("SQL on `{name}` can read `{hidden}`, because {reason}")))
    }

    /// Checks that `sql` names neither a database among `hidden` nor metadata that lists one.
    ///
    /// # Errors
    ///
    /// [`SqlError::Rejected`], whose message contains only names that are in `sql`.
    pub(crate) fn check_query_isolation(&self, sql: &str, hidden: &[&Database]) -> Result<()> {
        let dialect = self.engine.dialect();
        let Some(metadata) = dialect.metadata_schemas else { return Ok(()) };
        let namespace = self.get_namespace();
        // The outermost part in which each hidden namespace differs from this one.
        let hidden_names: Vec<_> = (hidden.iter())
            .filter(|database| database.engine.dialect().family == dialect.family)
            .filter_map(|database| {
                let mut parts = database.get_namespace().into_iter().enumerate();
                parts.find(|(index, part)| namespace.get(*index) != Some(part))
            })
            .map(|(_, part)| part)
            .collect();
        if hidden_names.is_empty() {
            return Ok(());
        }
        // The session's mode determines where strings end, so each mode is checked.
        for dialect in [&[dialect], dialect.session_variants].concat() {
            // The engine rejects text that is not one statement under its session's mode.
            let Ok((_, code)) = dialect.parse_query(sql) else { continue };
            if is_server_report(&code) {
                return Err(build_isolation_error("this SHOW statement covers other databases"));
            }
            for name in find_qualifiers(dialect, &code) {
                let lowercase = name.to_lowercase();
                let is_metadata = metadata.iter().any(|schema| dialect.is_listed(schema, &name));
                if hidden_names.contains(&lowercase)
                    || is_metadata && !namespace.contains(&lowercase)
                {
                    let reason = format!("`{name}` is outside this database");
                    return Err(build_isolation_error(&reason));
                }
            }
        }
        Ok(())
    }

    /// Returns the server-side database, or catalog and schema, in lower case.
    fn get_namespace(&self) -> Vec<String> {
        let Location::Server { namespace, .. } = self.engine.location() else { return vec![] };
        namespace.into_iter().map(str::to_lowercase).collect()
    }
}

fn build_isolation_error(reason: &str) -> SqlError {
    SqlError::rejected(format!(
        "{reason}, and the caller's access is limited. describe_schema lists the available tables."
    ))
}

/// Returns the names in `code` that may denote a database, a catalog or a schema.
fn find_qualifiers(dialect: &Dialect, code: &[Token]) -> Vec<String> {
    let is_any_name_possible = has_conditional_code(code);
    let is_show = code[0].is("show");
    let read_qualifier = |index: usize| {
        let (name, end) = dialect.read_name(code, index)?;
        // An optimizer hint can occur between a name and its dot.
        let precedes_dot =
            code.get(end).is_some_and(|next| next.is(".") || next.text.starts_with("/*"));
        let is_show_target = is_show && index > 1;
        (precedes_dot || is_show_target || is_any_name_possible).then_some(name)
    };
    (0..code.len()).filter_map(read_qualifier).collect()
}

fn is_server_report(code: &[Token]) -> bool {
    let has_comment = code.iter().any(|token| token.text.starts_with("/*"));
    let subject: Vec<_> = code.iter().skip(1).filter(|token| !token.is("full")).take(2).collect();
    code[0].is("show")
        && (has_comment
            || subject.first().is_some_and(|word| word.is_any_of(SERVER_REPORTS))
            || matches!(subject[..], [kind, status]
                if kind.is_any_of("function procedure package") && status.is_any_of("status body")))
}

/// Compares without resolving names. A Unix socket may belong to any server on a loopback address.
fn may_be_same_server(first: &SocketAddress, second: &SocketAddress) -> bool {
    use SocketAddress::{Tcp, Unix};
    match (first, second) {
        (Tcp(host, port), Tcp(other_host, other_port)) => {
            port == other_port
                && (host.eq_ignore_ascii_case(other_host)
                    || is_loopback_host(host) && is_loopback_host(other_host))
        }
        (Unix(path), Unix(other)) => is_same_file(path, other),
        (Tcp(host, _), Unix(_)) | (Unix(_), Tcp(host, _)) => is_loopback_host(host),
    }
}
