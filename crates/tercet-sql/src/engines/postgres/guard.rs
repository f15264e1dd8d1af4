//! Checks the functions that a query calls.
//!
//! A read-only transaction still lets an administrator read files, signal sessions and open
//! connections through volatile functions in untrusted languages, so those are rejected unless
//! allowlisted. The catalog identifies them, which covers later versions and extensions.

use std::collections::BTreeSet;

use super::dialect::DIALECT;
use super::relations::{MAX_STRING_DEPTH, find_strings};
use super::wire::{Session, format_array};
use crate::dialect::{AllowedRelations, Kind, Token, find_calls};
use crate::{Result, SqlError};

/// Volatile native functions without side effects. A `*` matches any suffix.
const SAFE_FUNCTIONS: &[&str] = &[
    // Built-in.
    "array_sample array_shuffle clock_timestamp current_query currval gen_random_* lastval lo_get \
     nextval pg_blocking_pids pg_collation_actual_version pg_current_wal_* pg_database_size \
     pg_get_sequence_data pg_get_wait_events pg_get_wal_replay_pause_state pg_indexes_size \
     pg_is_in_recovery pg_is_wal_replay_paused pg_jit_available pg_last_* pg_lock_status \
     pg_notification_queue_usage pg_partition_* pg_relation_size pg_safe_snapshot_blocking_pids \
     pg_sequence_last_value pg_sleep* pg_stat_get_* pg_table_size pg_tablespace_size \
     pg_total_relation_size pg_xact_commit_timestamp* pg_xact_status random* setval timeofday \
     txid_status uuidv4 uuidv7",
    // The extensions that come with PostgreSQL.
    "fips_mode gen_salt normal_rand pg_buffercache_pages pg_buffercache_summary \
     pg_buffercache_usage_counts pg_freespace pg_stat_statements pg_stat_statements_info \
     pg_visibility pg_visibility_map pg_visibility_map_summary pgp_* pgstatginindex \
     pgstathashindex pgstatindex pgstattuple* ssl_cipher ssl_is_used ssl_version uuid_generate_*",
    // TimescaleDB. Its size functions, such as `hypertable_size`, call `relation_size`.
    "chunk_status generate_uuidv7 hypertable_approximate_detailed_size interpolate locf \
     relation_approximate_size relation_size show_policies show_tablespaces time_bucket_gapfill \
     time_to_internal to_uuidv7",
    // PostGIS, and the extensions for ULIDs.
    "st_clusterkmeans st_generatepoints gen_ulid",
];

/// The effects of common volatile functions, for rejection messages.
const FUNCTION_EFFECTS: &[(&str, &str)] = &[
    ("pg_read_* pg_ls_* pg_stat_file pg_file_* lo_import lo_export", "accesses the server's files"),
    ("pg_cancel_backend pg_terminate_backend pg_notify", "signals another connection"),
    ("pg_advisory_* pg_try_advisory_*", "takes a lock that blocks other sessions"),
    ("dblink*", "opens another connection"),
    ("set_config", "changes a setting"),
];

/// Keywords and built-in functions that need no catalog lookup.
const BUILTIN_NAMES: &str =
    "all and any as by cast coalesce exists from in join not on or select using values when where";

/// Selects the functions named in `$1` that are volatile and native, or that have readable source.
/// A name with a leading dot comes from `a.name`, which calls a function of one argument.
/// SQL cannot call one that takes `internal`, such as a method of `TABLESAMPLE`.
const FUNCTIONS_SQL: &str = "
    SELECT p.proname, CASE WHEN l.lanpltrusted THEN pg_get_functiondef(p.oid) END,
           l.lanname IN ('c', 'internal')
    FROM unnest($1::text[]) AS called
    JOIN pg_proc p ON p.proname = ltrim(called, '.')::name
    JOIN pg_language l ON l.oid = p.prolang
    WHERE (called NOT LIKE '.%' OR p.pronargs > 0 AND p.pronargs - p.pronargdefaults <= 1)
      AND 'internal'::regtype <> ALL (p.proargtypes)
      AND (p.provolatile = 'v' OR l.lanpltrusted AND p.oid >= 16384)";

/// Rejects `code` if it calls a volatile native function, directly or through other functions.
/// The `allowed` functions are not inspected.
pub(super) async fn check_functions(
    session: &mut Session,
    code: &[Token<'_>],
    allowed: &AllowedRelations,
) -> Result<()> {
    let mut pending = BTreeSet::new();
    collect_calls(code, &mut pending)?;
    let mut visited = BTreeSet::new();
    loop {
        pending.retain(|name| !allowed.has_function(name.trim_start_matches('.')));
        pending.iter().try_for_each(|name| DIALECT.check_function(name.trim_start_matches('.')))?;
        pending
            .retain(|name| !session.safe_functions.contains(name) && visited.insert(name.clone()));
        if pending.is_empty() {
            return Ok(());
        }
        let batch = std::mem::take(&mut pending);
        let names = format_array(&batch.iter().cloned().collect());
        let mut rows = session.query_rows::<3>(FUNCTIONS_SQL, &[Some(names)]).await?;
        // The allowlist does not apply to a user-defined function of the same name.
        let is_listed =
            |name: &str| SAFE_FUNCTIONS.iter().any(|list| DIALECT.is_listed(list, name));
        rows.retain(|[name, _, native]| !(native == "t" && is_listed(name)));
        for [name, source, _] in &rows {
            if source.is_empty() {
                return Err(reject_volatile_function(name));
            }
            collect_source(name, source, 0, &mut pending)?;
        }
        let is_safe = |name: &String| rows.iter().all(|row| row[0] != name.trim_start_matches('.'));
        session.safe_functions.extend(batch.into_iter().filter(is_safe));
    }
}

/// Adds the names that `code` may call.
fn collect_calls(code: &[Token], names: &mut BTreeSet<String>) -> Result<()> {
    if code.windows(2).any(|pair| pair[0].text.ends_with('"') && pair[1].is("uescape")) {
        return Err(SqlError::rejected(
            "a name with UESCAPE cannot be checked. Remove the escapes.",
        ));
    }
    let calls =
        find_calls(code).filter(|token| !token.is_any_of(BUILTIN_NAMES)).map(|token| ("", token));
    let fields = code.windows(2).filter(|pair| pair[0].is(".")).map(|pair| (".", pair[1]));
    for (dot, token) in calls.chain(fields) {
        let Some(name) = DIALECT.decode_name(token) else { continue };
        names.insert(format!("{dot}{name}"));
    }
    Ok(())
}

/// Adds the names that `source` may call. Its strings may be its body or dynamic SQL.
fn collect_source(
    function: &str,
    source: &str,
    depth: usize,
    names: &mut BTreeSet<String>,
) -> Result<()> {
    let code = DIALECT.tokenize_code(source);
    let is_copy_to = |statement: &[Token]| {
        let is_start = |i: usize| i == 0 || statement[i - 1].is_any_of("begin then else loop");
        // In dynamic SQL, the target may be concatenated or interpolated.
        let is_target = |token: &Token| token.kind != Kind::Word || token.is("program");
        let is_output =
            |i: usize| statement[i].is("to") && statement.get(i + 1).is_none_or(is_target);
        (0..statement.len()).any(|i| statement[i].is("copy") && is_start(i))
            && (0..statement.len()).any(is_output)
    };
    if code.split(|token| token.is(";")).any(is_copy_to) {
        return Err(SqlError::rejected(format!("{function}() uses COPY, which can write a file.")));
    }
    collect_calls(&code, names)?;
    let mut strings = find_strings(&code).filter(|_| depth < MAX_STRING_DEPTH);
    strings.try_for_each(|text| collect_source(function, &text.to_unquoted(), depth + 1, names))
}

fn reject_volatile_function(function: &str) -> SqlError {
    let entry = FUNCTION_EFFECTS.iter().find(|(list, _)| DIALECT.is_listed(list, function));
    match entry {
        Some((_, effect)) => SqlError::from_rejected_call(function, effect),
        None => SqlError::from_unknown_call(
            function,
            "is volatile native code, which can act outside the transaction",
        ),
    }
}
