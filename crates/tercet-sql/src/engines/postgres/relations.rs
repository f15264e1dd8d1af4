//! Rejects a statement that reads a restricted relation, directly or through views and functions.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;
use tercet::matches_glob;

use super::dialect::DIALECT;
use super::roles::may_change_identity;
use super::wire::Dependency::{self, Function, Relation, RelationInFunction};
use super::wire::{Session, format_array};
use crate::dialect::references::locate_relations;
use crate::dialect::restricted::{ANY_SCHEMA, Exposure, Restriction};
use crate::dialect::{Kind, Token, find_calls};
use crate::engine::CallContext;
use crate::{Result, SqlError};

/// Maximum depth of string literals inside a function's source that are read as SQL.
pub(super) const MAX_STRING_DEPTH: usize = 3;

/// Functions that return the rows of a restricted relation. A `*` matches any suffix.
const RESTRICTED_FUNCTIONS: &[(&str, &str)] = &[
    ("pg_stat_get_activity", "pg_stat_activity"),
    ("pg_stat_get_backend_activity", "pg_stat_activity"),
    ("pg_show_all_settings", "pg_settings"),
    ("pg_qualstats*", "pg_qualstats"),
    ("pg_show_plans", "pg_show_plans"),
    ("pg_stat_monitor_internal", "pg_stat_monitor"),
    ("pg_stat_statements", "pg_stat_statements"),
    ("pg_store_plans", "pg_store_plans"),
];

/// Native functions that run a string as SQL. A statement may not call them, but a view may.
const DYNAMIC_SQL_FUNCTIONS: &str = "crosstab dblink query_to_xml table_to_xml ts_stat";

/// Settings that can contain a password, or a command line with a password.
const SECRET_SETTINGS: &str = "archive_cleanup_command archive_command primary_conninfo \
    recovery_end_command restore_command ssl_passphrase_command";

/// Matches an option, a connection string or a command line that has a secret.
const SECRET_PATTERN: &str = r"'(password|passwd|pwd|secret|token|credential|[a-z]_?key)(?!_required)\w*\s*[= ]|://[^/@]*:[^/@]*@'";

/// Selects the definition and position of each dependency in `$1`, `$2` and `$3`. A foreign table
/// is treated as a view of its remote table.
const DEFINITIONS_SQL: &str = "
    WITH d AS (SELECT * FROM unnest($1::text[], $2::text[], $3::text[])
               WITH ORDINALITY AS d(kind, schema, name, position))
    SELECT d.position, CASE c.relkind
        WHEN 'f' THEN (
            SELECT 'TABLE ' || string_agg(quote_ident(o.option_value), '.' ORDER BY o.option_name)
            FROM pg_catalog.pg_foreign_table f, pg_options_to_table(f.ftoptions) o
            WHERE f.ftrelid = c.oid AND o.option_name IN ('schema_name', 'table_name'))
        ELSE pg_get_viewdef(c.oid) END
    FROM d JOIN pg_catalog.pg_class c ON c.relname = d.name::name
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE d.kind <> 'function' AND c.oid >= 16384 AND c.relkind IN ('v', 'm', 'f')
      AND CASE WHEN d.schema <> '' THEN n.nspname = d.schema::name
               ELSE d.kind = 'any' OR pg_table_is_visible(c.oid) END
    UNION ALL
    SELECT d.position, pg_get_functiondef(p.oid)
    FROM d JOIN pg_catalog.pg_proc p ON p.proname = d.name::name
    JOIN pg_catalog.pg_language l ON l.oid = p.prolang
    WHERE d.kind = 'function' AND p.oid >= 16384 AND l.lanpltrusted";

/// The relations and functions found in a statement and in its dependencies' definitions.
#[derive(Default)]
struct RelationScan {
    /// Each dependency to look up, and the name in the statement that leads to it.
    pending: BTreeMap<Dependency, String>,
    /// Each restricted relation, and the name in the statement that leads to it, if it is indirect.
    restricted: BTreeMap<(Restriction, Condition), Option<String>>,
    has_dynamic_sql: bool,
    has_permanent_state: bool,
    /// Whether the call has a role, whose search path may differ from that of the session.
    has_role: bool,
    /// The name in the statement that leads to code which could leave that role.
    identity_change: Option<String>,
}

/// A further condition under which a restriction applies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    None,
    /// The name is unqualified, so the search path may resolve it to a user table.
    NotShadowed,
    /// Only this setting is read.
    Setting(&'static str),
}

#[derive(Clone, Copy)]
struct CodeOrigin<'a> {
    /// The name in the statement that depends on this code. `None` for the statement itself.
    root: Option<&'a str>,
    is_function: bool,
}

/// Checks `code`, and prevents connection reuse if `code` can set state that no command clears.
///
/// # Errors
///
/// `SqlError::Rejected` if `code` reads a restricted relation that is not allowed, or if it
/// is a query that could leave its role.
pub(super) async fn check_relations(
    session: &mut Session,
    code: &[Token<'_>],
    call: &CallContext,
) -> Result<()> {
    let (allowed, has_role) = (&call.allowed_relations, session.identity.role.is_some());
    let mut scan = RelationScan { has_role, ..RelationScan::default() };
    scan.add_code(code, CodeOrigin { root: None, is_function: false });
    let mut visited = BTreeSet::new();
    let mut has_scanned_arguments = false;
    loop {
        if scan.has_dynamic_sql && !std::mem::replace(&mut has_scanned_arguments, true) {
            let origin = CodeOrigin { root: Some("SQL in a string"), is_function: true };
            scan.add_arguments(code, origin, 0);
        }
        let mut batch = Vec::from_iter(std::mem::take(&mut scan.pending));
        batch.retain(|(dependency, _)| {
            !session.leaf_objects.contains(dependency) && visited.insert(dependency.clone())
        });
        if batch.is_empty() {
            break;
        }
        let definitions = fetch_definitions(session, &batch).await?;
        for ((dependency, root), position) in batch.into_iter().zip(1_usize..) {
            let is_function = matches!(dependency, Function(_));
            let Some(sources) = definitions.get(&position.to_string()) else {
                session.leaf_objects.extend([dependency]);
                continue;
            };
            let origin = CodeOrigin { root: Some(&root), is_function };
            sources.iter().for_each(|source| scan.add_source(source, origin, 0));
        }
    }
    if let Some(subject) = scan.identity_change.filter(|_| !call.is_write) {
        return Err(SqlError::rejected(format!(
            "{subject} changes a setting or runs SQL text, and so could leave the caller's \
             database role."
        )));
    }
    for ((restriction, condition), root) in scan.restricted {
        if !allowed.contains(restriction) && is_exposed(session, restriction, condition).await? {
            let hint = match restriction.name {
                "pg_stats" => " Start its WHERE clause with tablename = '…', and use no OR.",
                "pg_settings" => " Read one setting with SHOW.",
                _ => "",
            };
            return Err(restriction.build_error(root.as_deref(), hint));
        }
    }
    if scan.has_permanent_state {
        session.socket.must_close = true;
    }
    Ok(())
}

impl RelationScan {
    fn add_code(&mut self, code: &[Token], origin: CodeOrigin) {
        if self.has_role && may_change_identity(code, origin.is_function) {
            self.identity_change.get_or_insert(origin.root.unwrap_or("the query").into());
        }
        let has_other_path = origin.is_function || self.has_role;
        let Self { restricted, pending, .. } = self;
        let mut restrict = |restriction, condition| {
            restricted.entry((restriction, condition)).or_insert(origin.root.map(str::to_owned));
        };
        let mut enqueue = |dependency, name: &str| {
            pending.entry(dependency).or_insert_with(|| origin.root.unwrap_or(name).to_owned());
        };
        for (reference, end) in locate_relations(&DIALECT, code) {
            match DIALECT.find_restriction(&reference) {
                // An extension's view is found by the function in its definition.
                Some(Restriction { schema: ANY_SCHEMA, .. }) => {}
                Some(restriction) if has_safe_filter(restriction, &code[end..]) => {}
                Some(restriction) if reference.schema.is_none() && !has_other_path => {
                    restrict(restriction, Condition::NotShadowed);
                }
                Some(restriction) => restrict(restriction, Condition::None),
                None => {}
            }
            let name = reference.name.clone();
            let to_dependency = if has_other_path { RelationInFunction } else { Relation };
            enqueue(to_dependency(reference), &name);
        }
        // `(argument).name` calls a function too.
        let fields = code.windows(2).filter(|pair| pair[0].is(".")).map(|pair| (pair[1], false));
        for (token, is_call) in find_calls(code).map(|token| (token, true)).chain(fields) {
            let Some(name) = DIALECT.decode_name(token) else { continue };
            // After a dot, the other names in the list are also those of views and columns.
            if (is_call || name.starts_with("pg_stat_get_"))
                && let Some((_, relation)) =
                    RESTRICTED_FUNCTIONS.iter().find(|entry| matches_glob(entry.0, &name))
            {
                restrict(DIALECT.get_restriction(relation), Condition::None);
            }
            enqueue(Function(name.clone()), &name);
        }
        for condition in (0..code.len()).filter_map(|index| find_setting_read(&code[index..])) {
            restrict(DIALECT.get_restriction("pg_settings"), condition);
        }
        self.has_dynamic_sql |= origin.is_function && code.iter().any(|token| token.is("execute"));
        self.has_permanent_state |= origin.root.is_some()
            && (0..code.len()).any(|index| sets_session_state(&code[index..]));
    }

    /// Adds a definition. A function's string literals are its body, or SQL that it may run.
    fn add_source(&mut self, source: &str, origin: CodeOrigin, depth: usize) {
        let code = DIALECT.tokenize_code(source);
        self.add_code(&code, origin);
        // The definition's top-level strings are the body. Nested strings run only under EXECUTE.
        let may_run_strings = origin.is_function && (depth == 0 || self.has_dynamic_sql);
        if code.iter().any(|token| token.is_any_of(DYNAMIC_SQL_FUNCTIONS)) {
            self.add_arguments(&code, origin, depth);
        } else if may_run_strings && depth < MAX_STRING_DEPTH {
            for text in find_strings(&code) {
                self.add_source(&text.to_unquoted(), origin, depth + 1);
            }
        }
    }

    /// Adds the string literals in `code`, which a function may run as SQL or use as a table name.
    fn add_arguments(&mut self, code: &[Token], origin: CodeOrigin, depth: usize) {
        let origin = CodeOrigin { is_function: true, ..origin };
        for text in find_strings(code).filter(|_| depth < MAX_STRING_DEPTH) {
            self.add_source(&format!("TABLE {}", text.to_unquoted()), origin, depth + 1);
        }
    }
}

pub(super) fn find_strings<'a>(code: &[Token<'a>]) -> impl Iterator<Item = Token<'a>> {
    code.iter().copied().filter(|token| token.kind == Kind::Quoted && !token.text.ends_with('"'))
}

/// Returns the text of a string literal that has no escapes.
fn read_literal(token: Token) -> Option<String> {
    token.text.starts_with('\'').then(|| token.to_unquoted().into_owned())
}

/// Returns the condition for code that starts by reading a setting which may be secret.
fn find_setting_read(code: &[Token]) -> Option<Condition> {
    let find_secret = |name: &str| {
        let secret = SECRET_SETTINGS.split(' ').find(|secret| secret.eq_ignore_ascii_case(name));
        secret.map(Condition::Setting)
    };
    match *code {
        [show, all, ..] if show.is("show") && all.to_unquoted().eq_ignore_ascii_case("all") => {
            Some(Condition::None)
        }
        [show, name, ..] if show.is("show") => find_secret(&DIALECT.decode_name(name)?),
        [function, ref rest @ ..] if DIALECT.decode_name(function)? == "current_setting" => {
            // A view's definition has the literal as `'name'::text`.
            let after_literal = match *rest {
                [_, _, colon, _, text, ref rest @ ..] if colon.is(":") && text.is("text") => rest,
                _ => rest.get(2..).unwrap_or_default(),
            };
            let is_whole_argument = rest.first().is_some_and(|open| open.is("("))
                && after_literal.first().is_some_and(|end| end.is_any_of(", )"));
            match rest.get(1).copied().and_then(read_literal) {
                Some(name) if is_whole_argument => find_secret(&name),
                _ => Some(Condition::None),
            }
        }
        _ => None,
    }
}

/// Whether the tokens `rest` after a relation start with `[alias] WHERE column = 'literal'` and
/// exclude every row with a secret, regardless of later conditions.
fn has_safe_filter(restriction: Restriction, rest: &[Token]) -> bool {
    let Some(start) = rest.iter().take(3).position(|token| token.is("where")) else { return false };
    let has_only_alias = match rest[..start] {
        [] => true,
        [alias] => alias.kind == Kind::Word,
        [keyword, _] => keyword.is("as"),
        _ => false,
    };
    let filter = match (&rest[..start], &rest[start + 1..]) {
        ([.., alias], [name, dot, filter @ ..]) if dot.is(".") && name.is(alias.text) => filter,
        (_, filter) => filter,
    };
    let [column, equals, literal, following @ ..] = filter else { return false };
    let Some(value) = read_literal(*literal) else { return false };
    let is_safe = match restriction.name {
        "pg_stats" if column.is("schemaname") => value != "pg_catalog",
        "pg_stats" => column.is("tablename") && !value.starts_with("pg_"),
        "pg_settings" => column.is("name") && SECRET_SETTINGS.split(' ').all(|name| name != value),
        _ => false,
    };
    is_safe
        && has_only_alias
        && equals.is("=")
        && following.first().is_none_or(|next| next.is_any_of("and ) ; group order limit union"))
        && !following.iter().any(|token| token.is("or"))
}

/// Whether `code` starts by defining a custom setting, loading a library or opening a named
/// connection. Neither a rollback nor `DISCARD ALL` undoes these.
fn sets_session_state(code: &[Token]) -> bool {
    let has_dot = |tokens: &[Token]| tokens.iter().take(3).any(|token| token.text.contains('.'));
    match *code {
        [keyword, ref rest @ ..] if keyword.is("set") => has_dot(rest),
        [function, open, name, ..] if function.is("set_config") && open.is("(") => {
            read_literal(name).is_none_or(|name| name.contains('.'))
        }
        [keyword, library, ..] if keyword.is("load") => library.kind == Kind::Quoted,
        [name, ..] => name.is_any_of("execute dblink_connect dblink_connect_u"),
        [] => false,
    }
}

/// Returns the definitions for `batch`, keyed by the dependency's 1-based position as text.
async fn fetch_definitions(
    session: &mut Session,
    batch: &[(Dependency, String)],
) -> Result<BTreeMap<String, Vec<String>>> {
    let rows = batch.iter().map(|(dependency, _)| match dependency {
        Relation(table) => ["visible", table.schema_name(), &table.name],
        RelationInFunction(table) => ["any", table.schema_name(), &table.name],
        Function(name) => ["function", "", name],
    });
    let columns = [0, 1, 2].map(|index| Json::from_iter(rows.clone().map(|row| row[index])));
    let arrays = columns.map(|column| Some(format_array(&column)));
    let mut definitions = BTreeMap::<_, Vec<_>>::new();
    for [position, source] in session.query_rows(DEFINITIONS_SQL, &arrays).await? {
        definitions.entry(position).or_default().push(source);
    }
    Ok(definitions)
}

/// Queries whether `restriction` currently applies to the session's user.
async fn is_exposed(
    session: &mut Session,
    restriction: Restriction,
    condition: Condition,
) -> Result<bool> {
    let mut predicate = match restriction.exposure {
        Exposure::Credentials | Exposure::Files => "true".to_owned(),
        // All callers share one login, which can see its own sessions.
        Exposure::Statements if session.identity.caller.is_some() => "true".to_owned(),
        Exposure::Statements => "pg_has_role('pg_read_all_stats', 'USAGE')".to_owned(),
        Exposure::Statistics if restriction.name == "pg_statistic" => "true".to_owned(),
        Exposure::Statistics => format!(
            "EXISTS (SELECT FROM pg_catalog.pg_stats,
                          concat(most_common_vals::text, histogram_bounds::text) AS sample
                     WHERE schemaname = 'pg_catalog' AND (
                         attname IN ('rolpassword', 'subconninfo', 'umoptions') AND null_frac < 1
                         OR attname IN ('fdwoptions', 'ftoptions', 'srvoptions')
                            AND sample ~* {SECRET_PATTERN}))"
        ),
        Exposure::Options => {
            let (column, catalog) = match restriction.name {
                name if name.contains("server") => ("srvoptions", "pg_foreign_server"),
                name if name.contains("table") => ("ftoptions", "pg_foreign_table"),
                _ => ("fdwoptions", "pg_foreign_data_wrapper"),
            };
            format!(
                "EXISTS (SELECT FROM pg_catalog.{catalog} WHERE {column}::text ~* {SECRET_PATTERN})"
            )
        }
        Exposure::Settings => {
            let names = match condition {
                Condition::Setting(name) => name.to_owned(),
                _ => SECRET_SETTINGS.replace(' ', "', '"),
            };
            format!(
                "EXISTS (SELECT FROM pg_catalog.pg_settings WHERE name IN ('{names}')
                         AND (setting ~* {SECRET_PATTERN} OR name ~ 'passphrase' AND setting <> ''))"
            )
        }
    };
    if condition == Condition::NotShadowed {
        predicate += &format!(" AND to_regclass('{}')::oid < 16384", restriction.name);
    }
    Ok(session.query_rows::<1>(&format!("SELECT {predicate}"), &[]).await? == [["t"]])
}
