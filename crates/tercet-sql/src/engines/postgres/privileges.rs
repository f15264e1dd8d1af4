//! Reads the privileges of the current role, and writes the SQL for those of a new login.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use serde::Deserialize;

use super::Postgres;
use super::catalog::{EXTENSION_SQL, IS_USER_SCHEMA_SQL, NAME_SQL, fetch_objects};
use super::dialect::DIALECT;
use super::roles::runs_sql_text;
use crate::Result;
use crate::dialect::quote_identifier;
use crate::engine::{GrantPlan, Inventory, ObjectKind, SchemaObject};

/// The relations that the view `c` reads, and the functions that may not run as its reader.
/// `pg_depend` omits a reference to a whole row, which is a variable with the number 0.
const SOURCES_SQL: &str = "
    ARRAY(SELECT json_build_object(
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = coalesce(
                        (SELECT relnamespace FROM pg_class WHERE oid = d.relation),
                        (SELECT pronamespace FROM pg_proc WHERE oid = d.function))),
            'name', coalesce((SELECT relname FROM pg_class WHERE oid = d.relation),
                             (SELECT proname FROM pg_proc WHERE oid = d.function)),
            'columns', CASE WHEN NOT r.reads_whole_row THEN ARRAY(
              SELECT attname FROM pg_attribute
              WHERE attrelid = d.relation AND attnum = ANY (d.numbers)) END)
          FROM (SELECT oid, strpos(ev_action::text, ':varattno 0 ') > 0 AS reads_whole_row
                FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1' OFFSET 0) AS r,
          LATERAL (SELECT CASE refclassid WHEN 'pg_class'::regclass THEN refobjid END AS relation,
                          CASE refclassid WHEN 'pg_proc'::regclass THEN refobjid END AS function,
                          array_agg(refobjsubid) AS numbers
                   FROM pg_depend WHERE classid = 'pg_rewrite'::regclass AND objid = r.oid
                   GROUP BY 1, 2) AS d
          WHERE d.relation <> c.oid OR d.function IS NOT NULL
            AND (c.relkind = 'm' OR (SELECT prosecdef FROM pg_proc WHERE oid = d.function)))";

/// The views over tables with row-level security. A view reads a table as its owner, unless it has
/// `security_invoker`, and a materialised view has stored its owner's rows.
const DEPENDENTS_SQL: &str = "
    WITH RECURSIVE dependent (oid, is_table, is_bypass) AS (
      SELECT oid, true, false FROM pg_class WHERE relrowsecurity
      UNION
      SELECT v.oid, false, s.is_bypass OR v.relkind = 'm' OR s.is_table AND NOT EXISTS (
               SELECT FROM pg_options_to_table(v.reloptions)
               WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END)
      FROM dependent s
      JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = s.oid
                      AND d.classid = 'pg_rewrite'::regclass
      JOIN pg_rewrite r ON r.oid = d.objid AND r.ev_type = '1'
      JOIN pg_class v ON v.oid = r.ev_class AND v.oid <> s.oid)";

/// The schema and name of each relation that the role in `$1` can read, and whether it can read all of
/// its columns by one privilege.
const ROLE_PRIVILEGES_SQL: &str = "
    SELECT n.nspname, c.relname, has_table_privilege(($1::name[])[1], c.oid, 'SELECT')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND has_any_column_privilege(($1::name[])[1], c.oid, 'SELECT')";

#[derive(Deserialize)]
struct RoutineRow {
    /// The definition, if it is in SQL or PL/pgSQL.
    source: Option<String>,
    object: SchemaObject,
}

/// The `has_*_privilege` functions include what is held through roles, `PUBLIC` and ownership.
pub(super) async fn read_inventory(db: &Postgres) -> Result<Inventory> {
    let sql = format!(
        "{DEPENDENTS_SQL}
         SELECT json_build_object(
           'kind', CASE WHEN c.relkind IN ('v', 'm') THEN 'view' ELSE 'table' END,
           'name', {NAME_SQL}, 'identifier', c.oid::regclass::text,
           'schema', n.nspname, 'base_name', c.relname, 'is_unlisted', c.relispartition,
           'is_readable', has_schema_privilege(n.oid, 'USAGE')
                          AND has_any_column_privilege(c.oid, 'SELECT') IS TRUE,
           'is_public', has_any_column_privilege('public', c.oid, 'SELECT') IS TRUE,
           'is_extension', {EXTENSION_SQL} IS NOT NULL,
           'is_opaque', CASE c.relkind WHEN 'm' THEN pg_get_viewdef(c.oid) ~ '_to_xml' ELSE false END,
           'bypasses_row_security', c.oid IN (SELECT oid FROM dependent WHERE is_bypass),
           'parents', ARRAY(
             SELECT (SELECT json_build_array(
                       (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname)
                     FROM pg_class WHERE oid = inhparent)
             FROM pg_inherits WHERE inhrelid = c.oid),
           'sources', CASE WHEN c.relkind IN ('v', 'm') THEN {SOURCES_SQL} ELSE '{{}}' END,
           'columns', ARRAY(
             SELECT json_build_object('name', attname,
               'is_readable', has_column_privilege(c.oid, attnum, 'SELECT') IS TRUE,
               'expression', CASE WHEN attgenerated <> '' THEN (
                 SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                 WHERE adrelid = c.oid AND adnum = attnum) END)
             FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
             ORDER BY attnum))
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND {IS_USER_SCHEMA_SQL}
         ORDER BY n.nspname, c.relname"
    );
    let mut objects: Vec<SchemaObject> = fetch_objects(db, &sql, None).await?;

    // A function that is not SECURITY DEFINER matters only as a step from one that is.
    let sql = "SELECT json_build_object(
           'source', CASE WHEN l.lanname IN ('sql', 'plpgsql') THEN pg_get_functiondef(p.oid) END,
           'object', json_build_object(
             'kind', 'routine', 'name', p.oid::regprocedure::text,
             'identifier', format('%I.%I(%s)', n.nspname, p.proname, oidvectortypes(p.proargtypes)),
             'schema', n.nspname, 'base_name', p.proname,
             'is_readable', p.prosecdef AND has_schema_privilege(n.oid, 'USAGE')
                            AND has_function_privilege(p.oid, 'EXECUTE'),
             'is_public', p.prosecdef AND has_function_privilege('public', p.oid, 'EXECUTE')))
         FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
         JOIN pg_language l ON l.oid = p.prolang
         WHERE p.oid >= 16384 AND p.prokind IN ('f', 'p') AND n.nspname !~ '^pg_temp'
           AND p.prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
           AND (p.prosecdef OR NOT EXISTS (
             SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid
               AND deptype IN ('e', 'i')))
         ORDER BY n.nspname, p.proname, p.oid";
    for RoutineRow { source, mut object } in fetch_objects(db, sql, None).await? {
        let names = DIALECT.collect_nested_names(source.as_deref().unwrap_or_default());
        object.is_opaque =
            source.is_none() || names.iter().any(|name| name == "execute" || runs_sql_text(name));
        object.add_named_sources(&names, None);
        objects.push(object);
    }
    Ok(Inventory { objects, is_complete: true, is_enforced: false })
}

pub(super) async fn format_grants(db: &Postgres, plan: &GrantPlan<'_>) -> Result<String> {
    let existing = db.fetch_rows::<1>("SELECT rolname FROM pg_roles", None).await?.concat();
    let is_new = |name: &str| existing.iter().all(|role| role != name);
    let sql = format!("SELECT nspname FROM pg_namespace n WHERE {IS_USER_SCHEMA_SQL} ORDER BY 1");
    let all_schemas = db.fetch_rows::<1>(&sql, None).await?.concat();

    let (login, mut sql) = (quote(plan.login), String::from("BEGIN;\n"));
    if is_new(plan.login) {
        let _ = writeln!(sql, "CREATE ROLE {login} LOGIN NOINHERIT PASSWORD '{}';", plan.password);
    } else {
        for schema in &all_schemas {
            let _ =
                writeln!(sql, "REVOKE ALL ON ALL TABLES IN SCHEMA {} FROM {login};", quote(schema));
        }
    }
    let database = quote(&db.pool.driver.database);
    let _ = writeln!(sql, "GRANT CONNECT ON DATABASE {database} TO {login};");
    let mut grantees = login.clone();
    for name in plan.roles {
        let role = quote(name);
        if is_new(name) {
            let _ = writeln!(sql, "CREATE ROLE {role} NOLOGIN;");
            grantees += &format!(", {role}");
        } else {
            sql += "-- This role exists. It keeps its privileges, except on what is excluded.\n";
            sql += &format_revocations(db, plan, name).await?;
        }
        let _ = writeln!(sql, "GRANT {role} TO {login};");
    }
    for schema in BTreeSet::from_iter(plan.readable.iter().map(|(table, _)| &table.schema)) {
        let _ = writeln!(sql, "GRANT USAGE ON SCHEMA {} TO {grantees};", quote(schema));
    }
    for (table, hidden_columns) in &plan.readable {
        let columns = GrantPlan::format_columns(table, hidden_columns, quote);
        let _ = writeln!(sql, "GRANT SELECT{columns} ON {} TO {grantees};", qualify(table));
    }
    for view in &plan.row_security_bypasses {
        let name = view.name.escape_debug();
        let _ = writeln!(sql, "-- Not granted, because it bypasses row-level security: {name}");
    }
    if !plan.public.is_empty() {
        sql += "-- Every login can use these objects, which may expose excluded data. Before you\n\
                -- run this, grant them to the other logins that need them.\n";
    }
    for object in &plan.public {
        let privilege = if object.kind == ObjectKind::Routine { "EXECUTE" } else { "SELECT" };
        let _ = writeln!(sql, "REVOKE {privilege} ON {} FROM PUBLIC;", qualify(object));
    }
    Ok(sql + "COMMIT;\n")
}

/// Returns the SQL that takes from the existing `role` what `plan` hides.
async fn format_revocations(db: &Postgres, plan: &GrantPlan<'_>, role: &str) -> Result<String> {
    let rows = db.fetch_rows::<3>(ROLE_PRIVILEGES_SQL, Some(&[role.into()])).await?;
    let privileges: HashMap<_, _> =
        rows.iter().map(|[schema, name, is_whole]| ((schema, name), is_whole == "t")).collect();
    let get_privilege =
        |table: &SchemaObject| privileges.get(&(&table.schema, &table.base_name)).copied();
    let (role, mut sql) = (quote(role), String::new());
    for table in plan.hidden.iter().filter(|table| get_privilege(table).is_some()) {
        let _ = writeln!(sql, "REVOKE SELECT ON {} FROM {role};", qualify(table));
    }
    for (table, hidden_columns) in plan.readable.iter().filter(|(_, names)| !names.is_empty()) {
        let (name, visible) =
            (qualify(table), GrantPlan::format_columns(table, hidden_columns, quote));
        let hidden = Vec::from_iter(hidden_columns.iter().map(|column| quote(column))).join(", ");
        sql += &match get_privilege(table) {
            Some(true) => format!(
                "REVOKE SELECT ON {name} FROM {role};\nGRANT SELECT{visible} ON {name} TO {role};\n"
            ),
            Some(false) => format!("REVOKE SELECT ({hidden}) ON {name} FROM {role};\n"),
            None => continue,
        };
    }
    Ok(sql)
}

fn quote(name: &str) -> String {
    quote_identifier(name, '"')
}

fn qualify(object: &SchemaObject) -> String {
    match object.kind {
        ObjectKind::Routine => format!("ROUTINE {}", object.identifier),
        _ => format!("{}.{}", quote(&object.schema), quote(&object.base_name)),
    }
}
