//! The restricted relations of PostgreSQL and MySQL, which Trino's connectors expose too.

use crate::dialect::Exposure::{Credentials, Files, Options, Settings, Statements, Statistics};
use crate::dialect::RelationGroup;
use crate::dialect::restricted::ANY_SCHEMA;

pub(super) const POSTGRES: &[RelationGroup] = &[
    (
        "pg_catalog",
        Credentials,
        "pg_authid pg_shadow pg_subscription pg_user_mapping pg_user_mappings",
    ),
    ("information_schema", Credentials, "_pg_user_mappings user_mapping_options"),
    // The TOAST tables of the other restricted catalogs, by their fixed OIDs.
    (
        "pg_toast",
        Credentials,
        "pg_toast_1260 pg_toast_1417 pg_toast_1418 pg_toast_2328 pg_toast_2619 pg_toast_3118 pg_toast_6100",
    ),
    ("pg_catalog", Statistics, "pg_statistic pg_stats"),
    ("pg_catalog", Options, "pg_foreign_data_wrapper pg_foreign_server pg_foreign_table"),
    (
        "information_schema",
        Options,
        "_pg_foreign_data_wrappers _pg_foreign_servers _pg_foreign_tables \
         foreign_data_wrapper_options foreign_server_options foreign_table_options",
    ),
    ("pg_catalog", Settings, "pg_settings"),
    ("pg_catalog", Statements, "pg_stat_activity"),
    (
        ANY_SCHEMA,
        Statements,
        "pg_qualstats pg_show_plans pg_stat_monitor pg_stat_statements pg_store_plans",
    ),
    ("pg_catalog", Files, "pg_file_settings pg_hba_file_rules pg_ident_file_mappings"),
];

pub(super) const MYSQL: &[RelationGroup] = &[
    (
        "mysql",
        Credentials,
        "global_priv password_history servers slave_master_info spider_link_mon_servers \
         spider_tables spider_xa_failed_log spider_xa_member user",
    ),
    ("mysql", Statistics, "column_stats"),
    ("information_schema", Statistics, "column_statistics"),
    ("information_schema", Settings, "global_variables session_variables system_variables"),
    ("performance_schema", Settings, "global_variables persisted_variables session_variables"),
    ("mysql", Statements, "general_log general_log_backup slow_log slow_log_backup"),
    ("information_schema", Statements, "innodb_trx processlist query_cache_info"),
    (
        "performance_schema",
        Statements,
        "error_log events_statements_current events_statements_history \
         events_statements_history_long events_statements_summary_by_digest \
         prepared_statements_instances processlist threads user_variables_by_thread",
    ),
    (
        "sys",
        Statements,
        "innodb_lock_waits processlist schema_table_lock_waits session statement_analysis \
         statements_with_errors_or_warnings statements_with_full_table_scans \
         statements_with_runtimes_in_95th_percentile statements_with_sorting \
         statements_with_temp_tables",
    ),
    // The remaining groups are TiDB's. Its import jobs have storage URLs with keys.
    (
        "mysql",
        Credentials,
        "global_variables tidb_global_task tidb_global_task_history tidb_import_jobs",
    ),
    ("information_schema", Files, "cluster_config cluster_log"),
    ("mysql", Statements, "tidb_mdl_view tidb_runaway_queries"),
    (
        "information_schema",
        Statements,
        "cluster_deadlocks cluster_memory_usage_ops_history cluster_processlist cluster_slow_query \
         cluster_statements_summary cluster_statements_summary_history \
         cluster_tidb_statements_stats cluster_tidb_trx data_lock_waits deadlocks \
         memory_usage_ops_history slow_query statements_summary statements_summary_history \
         tidb_statements_stats tidb_trx",
    ),
];
