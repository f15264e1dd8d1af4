//! Reads the schema from `pg_catalog`.
//!
//! The queries use correlated subqueries on indexed keys instead of joins, so that their cost is
//! linear even if the catalog's own statistics are stale.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use tercet::try_run_blocking;

use super::Postgres;
use super::constraints::{Constraints, build_constraints_sql};
use super::dialect::DIALECT;
use crate::schema::{Column, Enforcement, Function, Key, KeyKind, Table};
use crate::{Result, SqlError};

/// The name of the relation `c` in the schema `n`, qualified unless it is on the search path.
pub(super) const NAME_SQL: &str = "
    CASE WHEN pg_table_is_visible(c.oid) THEN c.relname::text
         ELSE n.nspname || '.' || c.relname END";

/// Whether the schema `n` is not one of the server's own.
pub(super) const IS_USER_SCHEMA_SQL: &str =
    "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'";

/// The extension that the relation `c`, or its schema, belongs to.
pub(super) const EXTENSION_SQL: &str = "
    (SELECT extname FROM pg_extension WHERE oid = coalesce(
       (SELECT refobjid FROM pg_depend WHERE classid = 'pg_class'::regclass
          AND objid = c.oid AND objsubid = 0 AND deptype = 'e' LIMIT 1),
       (SELECT refobjid FROM pg_depend WHERE classid = 'pg_namespace'::regclass
          AND objid = c.relnamespace AND deptype = 'e' LIMIT 1)))";

/// The row estimate of the relation `c`, also if it has never been analyzed.
const ROWS_SQL: &str = "
    CASE WHEN c.reltuples > 0 THEN c.reltuples::bigint
         ELSE nullif(pg_stat_get_live_tuples(c.oid), 0) END";

/// The labels of the enum that is the type of the column `a`, also behind arrays and domains.
const LABELS_SQL: &str = "
    CASE WHEN a.atttypid >= 16384 THEN (
      SELECT 'One of ' || string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
      FROM pg_enum WHERE enumtypid = ANY (ARRAY(
        WITH RECURSIVE base(type) AS (
          SELECT a.atttypid UNION
          SELECT (SELECT greatest(typbasetype, typelem) FROM pg_type WHERE oid = base.type)
          FROM base)
        SELECT type FROM base))) END";

/// The keys of the relation `c`, except foreign keys to columns that the role may not read.
/// `conperiod` and `conenforced` are read through JSON, because they exist only from version 18.
const KEYS_SQL: &str = "
    ARRAY(SELECT json_build_array(k.contype,
            ARRAY(SELECT (SELECT quote_ident(attname) FROM pg_attribute
                          WHERE attrelid = k.conrelid AND attnum = number)
                  FROM unnest(k.conkey) AS number),
            k.confrelid::regclass::text,
            ARRAY(SELECT (SELECT quote_ident(attname) FROM pg_attribute
                          WHERE attrelid = k.confrelid AND attnum = number)
                  FROM unnest(k.confkey) AS number),
            CASE WHEN current_setting('server_version_num')::int < 180000 THEN false
                 ELSE to_jsonb(k) -> 'conperiod' IS NOT DISTINCT FROM 'true' END,
            CASE WHEN k.convalidated THEN 'Full'
                 WHEN to_jsonb(k) -> 'conenforced' = 'false' THEN 'NotEnforced' ELSE 'NotValid' END)
          FROM pg_constraint k
          WHERE k.conrelid = c.oid AND k.contype IN ('p', 'u', 'f') AND k.conparentid = 0
            AND NOT EXISTS (SELECT FROM unnest(k.confkey) AS number
                            WHERE NOT has_column_privilege(k.confrelid, number, 'SELECT'))
          ORDER BY k.contype = 'f', k.contype, k.conname)";

/// The numbers of the columns of the relation `c` that are `NOT NULL NOT VALID`, and so may contain
/// NULL. From version 18, such a column has `attnotnull` too.
const UNVALIDATED_SQL: &str = "
    ARRAY(SELECT conkey[1] FROM pg_constraint
          WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated)";

/// The default of the column `a`. It names no column, so the server need not open the relation.
const DEFAULT_SQL: &str = "
    (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef
     WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated = '')";

/// The definition of the relation `c`. A view has one only if the role may read all that it reads.
const DEFINITION_SQL: &str = "
    CASE
        WHEN c.relkind = 'p' THEN 'PARTITION BY ' || pg_get_partkeydef(c.oid)
        WHEN c.relkind IN ('v', 'm') AND NOT EXISTS (
          SELECT FROM pg_rewrite r JOIN pg_depend d
            ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
          WHERE r.ev_class = c.oid AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> c.oid
            AND NOT CASE d.refobjsubid WHEN 0 THEN has_any_column_privilege(d.refobjid, 'SELECT')
                    ELSE has_column_privilege(d.refobjid, d.refobjsubid::int2, 'SELECT') END)
        THEN 'AS ' || pg_get_viewdef(c.oid, true) END";

/// Changes with each row of the catalogs that descriptions and privileges depend on, since an
/// update gives a row a new `xmin`. Temporary tables are ignored.
const VERSION_SQL: &str = "
    SELECT concat_ws(' ', count(*), sum(xmin::text::bigint),
                     (SELECT md5(string_agg(r::text, '' ORDER BY oid)) FROM pg_roles r))
    FROM (SELECT xmin FROM pg_class WHERE relpersistence <> 't'
          UNION ALL SELECT xmin FROM pg_attribute WHERE attnum > 0
            AND attrelid NOT IN (SELECT oid FROM pg_class WHERE relpersistence = 't')
          UNION ALL SELECT xmin FROM pg_constraint WHERE contype IN ('p', 'u', 'f') OR NOT convalidated
          UNION ALL SELECT xmin FROM pg_description WHERE objoid >= 16384
          UNION ALL SELECT xmin FROM pg_proc WHERE oid >= 16384
          UNION ALL SELECT xmin FROM pg_rewrite UNION ALL SELECT xmin FROM pg_namespace
          UNION ALL SELECT xmin FROM pg_inherits UNION ALL SELECT xmin FROM pg_enum
          UNION ALL SELECT xmin FROM pg_auth_members) AS rows";

/// The kind, the columns, the referenced table and columns, whether the key is temporal, and its
/// enforcement.
type KeyDescription = (char, Vec<String>, String, Vec<String>, bool, Enforcement);

/// The identifier, the type, `true` for `NOT NULL`, the default and the comment. The server builds
/// an array of text several times faster than a JSON object.
type ColumnDescription = (String, String, String, Option<String>, Option<String>);

#[derive(Deserialize)]
struct TableDescription {
    kind: char,
    columns: Vec<ColumnDescription>,
    keys: Vec<KeyDescription>,
    unreadable_columns: Option<HashSet<String>>,
    constraints: Option<Constraints>,
    table: Table,
}

/// Returns a `FROM` item `c` with the `name` and the `pg_class` columns of each relation that the
/// role may read. Partitions are omitted, because they are read through their parent.
pub(super) fn build_tables_sql() -> String {
    format!(
        "(SELECT c.oid, c.relname, c.relnamespace, c.relkind, c.reltuples, c.relrowsecurity,
                 c.relnatts, c.relchecks, n.nspname, {NAME_SQL} AS name
          FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
          WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
            AND {IS_USER_SCHEMA_SQL} AND has_schema_privilege(n.oid, 'USAGE')
            AND has_any_column_privilege(c.oid, 'SELECT') OFFSET 0) AS c"
    )
}

/// Builds the query for one JSON description per relation.
fn build_description_sql(has_details: bool) -> String {
    // The details make the server open each relation, which is too slow for all of them.
    let (default, definition, constraints) = match has_details {
        true => (DEFAULT_SQL, DEFINITION_SQL, build_constraints_sql()),
        false => ("NULL", "NULL", "NULL".to_owned()),
    };
    let tables = build_tables_sql();
    format!(
        "SELECT json_build_object('kind', c.relkind, 'keys', {KEYS_SQL},
           'unreadable_columns', CASE WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN ARRAY(
             SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
               AND NOT attisdropped AND NOT has_column_privilege(c.oid, attnum, 'SELECT')) END,
           'table', json_build_object(
             'name', c.name, 'identifier', c.oid::regclass::text, 'schema', c.nspname,
             'comment', (SELECT description FROM pg_description WHERE objoid = c.oid
                           AND classoid = 'pg_class'::regclass AND objsubid = 0),
             'row_estimate', coalesce(partitions.row_estimate, {ROWS_SQL}),
             'partition_count', partitions.count, 'extension', {EXTENSION_SQL},
             'has_row_security', c.relrowsecurity AND row_security_active(c.oid),
             'parent', (SELECT {NAME_SQL} FROM pg_class c, pg_namespace n
                        WHERE c.oid = parent.oid AND n.oid = c.relnamespace),
             'definition', {definition}),
           'constraints', {constraints},
           'columns', ARRAY(
             SELECT ARRAY[quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
               (a.attnotnull AND a.attnum <> ALL (unvalidated.numbers))::text, {default},
               nullif(concat_ws(' ',
                 (SELECT description FROM pg_description WHERE objoid = c.oid
                    AND classoid = 'pg_class'::regclass AND objsubid = a.attnum),
                 {LABELS_SQL}), '')]
             FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
             ORDER BY a.attnum))
         FROM {tables},
         LATERAL (SELECT {UNVALIDATED_SQL} AS numbers OFFSET 0) AS unvalidated,
         LATERAL (SELECT (SELECT inhparent FROM pg_inherits
                          WHERE inhrelid = c.oid AND inhseqno = 1) AS oid OFFSET 0) AS parent,
         LATERAL (WITH RECURSIVE tree(oid) AS (
                    SELECT c.oid WHERE c.relkind = 'p' UNION ALL
                    SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid))
                    FROM tree)
                  SELECT count(*), sum(row_estimate)::bigint AS row_estimate
                  FROM tree, LATERAL (SELECT {ROWS_SQL} AS row_estimate FROM pg_class c
                                      WHERE c.oid = tree.oid AND c.relkind <> 'p' OFFSET 0) AS leaf
                 ) AS partitions"
    )
}

pub(super) async fn list_tables(db: &Postgres) -> Result<Vec<String>> {
    let sql = format!(r#"SELECT name FROM {} ORDER BY name COLLATE "C""#, build_tables_sql());
    Ok(db.fetch_rows(&sql, None).await?.into_iter().map(|[name]| name).collect())
}

pub(super) async fn read_catalog(db: &Postgres) -> Result<Vec<Table>> {
    fetch_tables(db, &build_description_sql(false), None).await
}

pub(super) async fn describe_tables(db: &Postgres, names: Vec<String>) -> Result<Vec<Table>> {
    let sql = format!("{} WHERE c.name = ANY ($1::text[])", build_description_sql(true));
    let tables = fetch_tables(db, &sql, Some(&names)).await?.into_iter();
    let mut by_name: HashMap<_, _> = tables.map(|table| (table.name.clone(), table)).collect();
    Ok(names.iter().filter_map(|name| by_name.remove(name)).collect())
}

/// Runs a query of [`build_description_sql`], and returns its tables in the order of their names.
async fn fetch_tables(db: &Postgres, sql: &str, names: Option<&[String]>) -> Result<Vec<Table>> {
    let descriptions = fetch_objects(db, sql, names).await?;
    let convert = move || {
        let mut tables = Vec::from_iter(descriptions.into_iter().map(convert_table));
        tables.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        tables
    };
    try_run_blocking(convert).await.map_err(SqlError::unreadable_schema)
}

/// Runs a query whose rows are JSON documents, and parses those on a blocking thread.
pub(super) async fn fetch_objects<T: for<'a> Deserialize<'a> + Send + 'static>(
    db: &Postgres,
    sql: &str,
    names: Option<&[String]>,
) -> Result<Vec<T>> {
    let rows = db.fetch_rows(sql, names).await?;
    let parse = move || rows.iter().map(|[json]| serde_json::from_str(json)).collect();
    let objects: Result<_, _> =
        try_run_blocking(parse).await.map_err(SqlError::unreadable_schema)?;
    objects.map_err(SqlError::unreadable_schema)
}

fn convert_table(raw: TableDescription) -> Table {
    let to_key = |(kind, columns, table, referenced, is_temporal, enforcement)| Key {
        columns,
        is_temporal,
        enforcement,
        kind: match kind {
            'p' => KeyKind::Primary,
            'u' => KeyKind::Unique,
            _ => KeyKind::Foreign { table, columns: referenced },
        },
    };
    let to_column = |(identifier, data_type, not_null, default, comment): ColumnDescription| {
        let not_null = not_null == "true";
        Column { identifier, data_type, not_null, default, comment, statistics: None }
    };
    let mut table = Table {
        kind: match raw.kind {
            'v' => "VIEW",
            'm' => "MATERIALIZED VIEW",
            'f' => "FOREIGN TABLE",
            _ => "TABLE",
        },
        columns: raw.columns.into_iter().map(to_column).collect(),
        keys: raw.keys.into_iter().map(to_key).collect(),
        definition: raw.table.definition.map(|sql| DIALECT.format_one_line(&sql)),
        ..raw.table
    };
    if let Some(constraints) = raw.constraints {
        constraints.add_to(&mut table);
    }
    if let Some(unreadable) = raw.unreadable_columns {
        table.remove_columns(&DIALECT, |name| unreadable.contains(name));
    }
    table
}

pub(super) async fn read_schema_version(db: &Postgres) -> Result<String> {
    Ok(db.fetch_rows::<1>(VERSION_SQL, None).await?.concat().concat())
}

pub(super) async fn list_functions(db: &Postgres) -> Result<Vec<Function>> {
    let sql = format!(
        "SELECT quote_ident(p.proname), pg_function_is_visible(p.oid),
                  quote_ident(n.nspname), pg_get_function_arguments(p.oid),
                  pg_get_function_result(p.oid), obj_description(p.oid, 'pg_proc')
           FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
           WHERE p.oid >= 16384 AND p.prokind <> 'p' AND {IS_USER_SCHEMA_SQL}
             AND p.prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
             AND has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE')
             AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass
                               AND objid = p.oid AND deptype IN ('e', 'i'))
           ORDER BY n.nspname, p.proname, p.oid"
    );
    let convert_row = |[name, is_visible, schema, parameters, result, comment]: [String; 6]| {
        let name = if is_visible == "t" { name } else { format!("{schema}.{name}") };
        let signature = format!("{name}({parameters}) RETURNS {result}");
        Function { name, signature, comment: Some(comment).filter(|text| !text.is_empty()) }
    };
    Ok(db.fetch_rows(&sql, None).await?.into_iter().map(convert_row).collect())
}
