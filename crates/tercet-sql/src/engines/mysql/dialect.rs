//! The dialects of MySQL and MariaDB, for each `sql_mode` that changes where a string ends.

use crate::dialect::LexicalRule::{self, *};
use crate::dialect::{self, Dialect, ExplainEffect, Typing};
use crate::engines::restricted_relations;

/// The rules of the default mode. The other modes lack the first, or the first two.
const LEXICAL_RULES: &[LexicalRule] = &[
    BackslashEscapes(b'"'),
    BackslashEscapes(b'\''),
    HashOrSpacedDashComment,
    ExecutableComment,
    BacktickName,
    BackslashNull,
    QuestionMarkParameter,
    EmptyExponent,
];

pub(crate) static MYSQL: Dialect =
    Dialect { session_variants: &[&NO_BACKSLASH_ESCAPES, &ANSI_QUOTES], ..BASE };
pub(crate) static MARIADB: Dialect = Dialect { name: "MariaDB", ..MYSQL };

pub(super) static ANSI_QUOTES: Dialect =
    Dialect { lexical_rules: LEXICAL_RULES.split_at(1).1, ..BASE };
/// The dialect for `NO_BACKSLASH_ESCAPES`, with or without `ANSI_QUOTES`.
pub(super) static NO_BACKSLASH_ESCAPES: Dialect =
    Dialect { lexical_rules: LEXICAL_RULES.split_at(2).1, ..BASE };

const BASE: Dialect = Dialect {
    name: "MySQL",
    family: "MySQL",
    lexical_rules: LEXICAL_RULES,
    identifier_quote: '`',
    has_double_quoted_strings: true,
    typing: Typing::Coercing,
    // The count that the manual uses for "all rows".
    unlimited_row_count: Some("18446744073709551615"),
    explain_keywords: "explain describe desc analyze",
    explain_effect: ExplainEffect::MayEvaluate,
    transactional_keywords: Some("insert update delete replace call do"),
    rejected_functions: REJECTED_FUNCTIONS,
    restricted_relations: &[restricted_relations::MYSQL],
    has_search_path: false,
    metadata_schemas: Some(&["information_schema", "mysql", "performance_schema", "sys"]),
    ..Dialect::STANDARD
};

/// Functions of the server and of its common plugins, and their effects.
const REJECTED_FUNCTIONS: &[(&str, &str)] = &[
    ("load_file", "reads the server's files"),
    ("get_lock service_get_* version_tokens_*", "takes a lock that blocks other sessions"),
    ("tidb_decode_sql_digests", "shows other sessions' statements"),
    ("tidb_mvcc_info", "reads any row from storage, including credentials"),
    ("sys_eval sys_exec sys_set", "accesses the server's operating system"),
    ("http_delete http_get http_post http_put spider_*", "opens another connection"),
    (
        "asynchronous_connection_failover_* audit_api_* audit_log_* firewall_group_* \
         flush_rewrite_rules group_replication_* innodb_redo_log_* innodb_set_open_files_limit \
         keyring_* load_rewrite_rules masking_dictionar* mysql_firewall_* mysqlbackup_* \
         option_tracker_* read_firewall_* set_firewall_* wsrep_sync_*",
        "administers the server",
    ),
];

/// The words that MySQL or MariaDB does not accept as a name without quotes.
const RESERVED: &str = "\
    _binary _latin1 _utf8 _utf8mb3 _utf8mb4 accessible add all alter analyze and as asc \
    asensitive before between bigint binary blob both by call cascade case change char character \
    check collate column condition constraint continue convert create cross cube cume_dist \
    current_date current_role current_time current_timestamp current_user cursor database \
    databases day_hour day_microsecond day_minute day_second dec decimal declare default delayed \
    delete delete_domain_id dense_rank desc describe deterministic distinct distinctrow div \
    do_domain_ids double drop dual each else elseif empty enclosed escaped except exists exit \
    explain false fetch first_value float float4 float8 for force foreign from fulltext function \
    generated get grant group grouping groups having high_priority hour_microsecond hour_minute \
    hour_second if ignore ignore_domain_ids in index infile inner inout insensitive insert int \
    int1 int2 int3 int4 int8 integer intersect interval into io_after_gtids io_before_gtids is \
    iterate join json_table key keys kill lag last_value lateral lead leading leave left library \
    like limit linear lines load localtime localtimestamp lock long longblob longtext loop \
    low_priority manual master_demote_to_replica master_demote_to_slave \
    master_ssl_verify_server_cert match maxvalue mediumblob mediumint mediumtext middleint \
    minute_microsecond minute_second mod modifies natural no_write_to_binlog not nth_value ntile \
    null numeric of offset on optimize optimizer_costs option optionally or order out outer \
    outfile over page_checksum parallel parse_vcol_expr partition percent_rank portion position \
    precision primary procedure purge range rank read read_write reads real recursive \
    ref_system_id references regexp release rename repeat replace require resignal restrict \
    return returning revoke right rlike row row_number rows schema schemas second_microsecond \
    select sensitive separator set show signal smallint spatial specific sql sql_big_result \
    sql_buffer_result sql_cache sql_calc_found_rows sql_no_cache sql_small_result sqlexception \
    sqlstate sqlwarning ssl starting stats_auto_recalc stats_persistent stats_sample_pages stored \
    straight_join system table terminated then tinyblob tinyint tinytext to trailing trigger true \
    undo union unique unlock unsigned update usage use using utc_date utc_time utc_timestamp \
    values varbinary varchar varcharacter varying virtual when where while window with write xor \
    year_month zerofill";

/// Returns `name`, in quotes only if it needs them.
pub(super) fn format_identifier(name: &str) -> String {
    dialect::format_identifier(name, '`', RESERVED)
}
