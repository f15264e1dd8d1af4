//! Rejects what a read-only session still allows: functions that access files and settings, and
//! restricted relations with their equivalent `SHOW` statements.

use super::dialect::MYSQL;
use super::sources::SqlSource;
use super::wire::{AccessPath, Session, format_string};
use crate::dialect::references::{has_conditional_code, remove_hints};
use crate::dialect::restricted::{AllowedRelations, Exposure, Restriction};
use crate::dialect::{Kind, Token, find_calls};
use crate::engine::CallContext;
use crate::{Result, SqlError};

/// The first words of statements, and the relation whose content they report.
const REPORTS: &[(&str, &str)] = &[
    ("show create user", "mysql.user"),
    ("show create server", "mysql.servers"),
    ("show processlist", "information_schema.processlist"),
    ("show explain", "information_schema.processlist"),
    ("show analyze", "information_schema.processlist"),
    ("show engine innodb status", "information_schema.innodb_trx"),
    ("show binlog events", "mysql.general_log"),
    ("show relaylog events", "mysql.general_log"),
];

/// The words after `SHOW` of TiDB's reports with a session token, a configuration or a storage URL.
const TIDB_REPORTS: &str = "backup backups br config import restores session_states traffic";

/// Variables whose value the server does not mask.
const SECRET_VARIABLES: &str =
    "file_key_management_filekey hashicorp_key_management_token report_password wsrep_sst_auth";

/// Global privileges with which a login can read other sessions' statements.
const ADMINISTRATIVE_PRIVILEGES: &str = "all super process select replication binlog";

/// Rejects a query that has effects outside its transaction, directly or through routines.
pub(super) fn check_functions(sources: &[SqlSource], allowed: &AllowedRelations) -> Result<()> {
    for source in sources.iter().filter(|source| source.route == AccessPath::Calls) {
        let code = source.dialect.expand_code(&source.sql)?;
        if let Some(routine) = source.root.as_ref().filter(|_| modifies_server(&code)) {
            let effect = "runs a statement that modifies the server";
            return Err(SqlError::from_rejected_call(routine, effect));
        }
        let is_path = |token: Token| matches!(token.kind, Kind::Quoted | Kind::Conditional);
        if code.windows(2).any(|pair| pair[0].is_any_of("outfile dumpfile") && is_path(pair[1])) {
            let reason = "the database is read-only, and a query may not write a file.";
            return Err(SqlError::rejected(reason));
        }
        MYSQL.check_calls(&code, allowed)?;
    }
    Ok(())
}

/// Rejects what TiDB's read-only transaction allows, in a query or in the definition of a view.
pub(super) fn check_tidb_code(code: &[Token]) -> Result<()> {
    if has_conditional_code(code) {
        return Err(SqlError::rejected("on TiDB, write the text of a /*! comment as plain SQL."));
    }
    let code = remove_hints(code);
    for name in find_calls(&code).map(|name| name.to_unquoted().to_lowercase()) {
        if MYSQL.is_listed("nextval setval", &name) {
            return Err(SqlError::from_rejected_call(&name, "changes a sequence"));
        }
    }
    let find_effect = |index: usize| match code[index..] {
        [next, value, keyword, ..] if next.is("next") && value.is("value") && keyword.is("for") => {
            Some("NEXT VALUE FOR changes a sequence")
        }
        [keyword, mode, ..] if keyword.is("for") && mode.is("update") => {
            Some("FOR UPDATE locks rows")
        }
        [explain, mode, _, ..]
            if explain.is_any_of(MYSQL.explain_keywords) && mode.is("explore") && index == 0 =>
        {
            Some("EXPLAIN EXPLORE runs statements in other sessions")
        }
        [show, report, ..] if index == 0 && show.is("show") && report.is_any_of(TIDB_REPORTS) => {
            Some("this SHOW statement reveals credentials or opens another connection")
        }
        _ => None,
    };
    match (0..code.len()).find_map(find_effect) {
        Some(effect) => {
            Err(SqlError::Rejected(format!("the database is read-only, and {effect}.")))
        }
        None => Ok(()),
    }
}

/// Whether `source` has `KILL`, or a `SET` with a global variable anywhere among its assignments.
fn modifies_server(source: &[Token]) -> bool {
    let words: Vec<_> = source.iter().filter(|token| !token.is_any_of("@ .")).collect();
    let sets_global = |index: usize| match words[index..] {
        [before, scope, ref name @ ..] => {
            // A component's variable has two parts, and `:=` is also an assignment.
            before.is_any_of("set ,")
                && scope.is_any_of("global persist persist_only")
                && (before.is("set") || name.iter().take(3).any(|token| token.is_any_of("= :")))
        }
        _ => false,
    };
    (0..words.len()).any(sets_global) || words.iter().any(|word| word.is("kill"))
}

/// Checks the relations in a statement's `sources`.
///
/// # Errors
///
/// [`SqlError::Rejected`] if a source reads a restricted relation that `call` does not allow.
pub(super) async fn check_relations(
    session: &mut Session,
    sources: &[SqlSource],
    call: &CallContext,
) -> Result<()> {
    let (allowed, mut checked) = (&call.allowed_relations, Vec::new());
    // All callers share one login, which can see its own sessions.
    let has_caller = call.request.as_ref().is_some_and(|request| request.caller().name().is_some());
    for source in sources.iter().filter(|source| source.route != AccessPath::Trigger) {
        let code = source.tokenize_sql();
        let relations = source.find_relations(&code)?;
        let matches = relations.iter().filter_map(|name| MYSQL.find_restriction(name));
        let mut restrictions: Vec<_> = matches.map(|restriction| (restriction, None)).collect();
        restrictions.extend(find_reports(&remove_hints(&code), session.is_mariadb));
        if source.root.is_none() && shows_connection_password(session, source, &code).await? {
            restrictions.push((MYSQL.get_restriction("mysql.servers"), None));
        }
        for entry in restrictions {
            if allowed.contains(entry.0) || checked.contains(&entry) {
                continue;
            }
            let shows_other_callers = has_caller && entry.0.exposure == Exposure::Statements;
            if shows_other_callers || is_exposed(session, entry.0, entry.1.as_deref()).await? {
                let is_report = code.first().is_some_and(|first| first.is("show"));
                let through = source.root.as_deref().or(is_report.then_some("this SHOW statement"));
                return Err(entry.0.build_error(through, ""));
            }
            checked.push(entry);
        }
    }
    Ok(())
}

/// Returns the restrictions on the reports in `code`, with the `LIKE` pattern of any variables.
fn find_reports(code: &[Token], is_mariadb: bool) -> Vec<(Restriction, Option<String>)> {
    let may_skip_tokens = has_conditional_code(code);
    let mut restrictions = Vec::new();
    let mut restrict = |name, pattern| restrictions.push((MYSQL.get_restriction(name), pattern));
    for statement in code.split(|token| token.is(";")) {
        let words: Vec<_> = (statement.iter().skip_while(|token| !token.is("show")))
            .filter(|token| !token.is_any_of("full global session local"))
            .collect();
        let starts_with = |pattern: &str| {
            let mut words = words.iter();
            let is_word =
                |token: &&Token, expected: &str| token.to_unquoted().eq_ignore_ascii_case(expected);
            pattern.split(' ').all(|expected| match may_skip_tokens {
                true => words.any(|token| is_word(token, expected)),
                false => words.next().is_some_and(|token| is_word(token, expected)),
            })
        };
        for (_, relation) in REPORTS.iter().filter(|(pattern, _)| starts_with(pattern)) {
            restrict(relation, None);
        }
        // MariaDB prints each account's password hash with its grants.
        if is_mariadb && starts_with("show grants") {
            restrict("mysql.user", None);
        }
        if starts_with("show variables") {
            let pattern = match words[..] {
                [_, _, like, pattern] if like.is("like") && !pattern.text.contains('\\') => {
                    Some(pattern.to_unquoted().into_owned())
                }
                _ => None,
            };
            restrict("information_schema.global_variables", pattern);
        }
        let is_explain =
            statement.first().is_some_and(|first| first.is_any_of("explain describe desc analyze"));
        let has_word = |word| statement.iter().any(|token| token.is(word));
        if is_explain && has_word("for") && has_word("connection") {
            restrict("information_schema.processlist", None);
        }
    }
    if code.iter().any(|token| token.is("@")) {
        for variable in SECRET_VARIABLES.split(' ') {
            if code.iter().any(|token| MYSQL.is_listed(variable, &token.to_unquoted())) {
                restrict("information_schema.global_variables", Some(variable.to_owned()));
            }
        }
    }
    restrictions
}

/// Whether the statement is a `SHOW CREATE TABLE` whose output has a remote server's password, as
/// that of a `FEDERATED` table can.
async fn shows_connection_password(
    session: &mut Session,
    source: &SqlSource,
    code: &[Token<'_>],
) -> Result<bool> {
    let has_word = |word| code.iter().any(|token| token.is(word));
    let is_show = code.first().is_some_and(|first| first.is("show"));
    if !(is_show && has_word("create") && has_word("table")) {
        return Ok(false);
    }
    let definition = session.query_rows(&source.sql).await?.concat().pop().unwrap_or_default();
    let has_password = |value: &str| {
        let login = value.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        let value = value.to_lowercase();
        login.is_some_and(|(login, _)| login.contains(':'))
            || value.contains("password=")
            || value.contains("pwd=")
    };
    Ok(MYSQL.tokenize_code(&definition).windows(3).any(|option| {
        let name = option[0].to_unquoted().to_lowercase();
        let is_assignment = option[1].is("=") && option[2].kind == Kind::Quoted;
        let is_connection = name == "connection" || name == "option_list";
        is_assignment && is_connection && has_password(option[2].text)
    }))
}

/// Queries whether `restriction` currently applies to the session's user.
async fn is_exposed(
    session: &mut Session,
    restriction: Restriction,
    variable_pattern: Option<&str>,
) -> Result<bool> {
    let sql = match restriction.exposure {
        Exposure::Credentials | Exposure::Files | Exposure::Options => return Ok(true),
        Exposure::Statements => return is_administrator(session).await,
        Exposure::Statistics => {
            let column = if restriction.schema == "mysql" { "db_name" } else { "schema_name" };
            format!("SELECT 1 FROM {}.{} WHERE {column} = 'mysql' LIMIT 1", restriction.schema, restriction.name)
        }
        Exposure::Settings => format!(
            "SHOW GLOBAL VARIABLES WHERE variable_name IN ('{}') AND value NOT RLIKE '^([*]*$|FILE:)'
             AND LOWER(variable_name) LIKE {}",
            SECRET_VARIABLES.replace(' ', "', '"),
            format_string(&variable_pattern.unwrap_or("%").to_lowercase())
        ),
    };
    Ok(!session.query_rows(&sql).await?.is_empty())
}

pub(super) async fn is_administrator(session: &mut Session) -> Result<bool> {
    let grants = session.query_rows("SHOW GRANTS").await?.concat();
    Ok(grants.iter().any(|grant| is_administrative(grant)))
}

fn is_administrative(grant: &str) -> bool {
    let Some((privileges, _)) = grant.split_once(" ON *.* TO ") else { return false };
    MYSQL.tokenize(privileges).any(|token| token.is_any_of(ADMINISTRATIVE_PRIVILEGES))
}
