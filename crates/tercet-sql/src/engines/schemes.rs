//! The URL schemes that are not supported, each with what to do instead.

/// Space-separated schemes, with their alternative.
const ALTERNATIVES: &[(&str, &str)] = &[
    ("sqlite sqlite3 duckdb file", "Give the path of the database file, without a scheme"),
    ("pg pgsql psql timescale timescaledb", "Write postgres:// instead"),
    ("tidb", "Write mysql:// instead"),
    ("mysqlx", "Write mysql:// instead, with the classic protocol's port, usually 3306"),
    (
        "mysql:loadbalance mysql:replication mysql+srv mariadb:loadbalance mariadb:replication \
         mariadb:sequential",
        "Write mysql:// or mariadb:// instead, with one host",
    ),
    ("presto trinodb http https", "For a Trino cluster, write trino://USER@HOST:PORT/CATALOG"),
    (
        "prisma prisma+postgres",
        "This is the address of Prisma Accelerate. Use the database's direct postgres:// URL",
    ),
    (
        "aws-wrapper:postgresql aws-wrapper:mysql aws-wrapper:mariadb",
        "Remove aws-wrapper:, and for IAM set password_command in tercet.toml",
    ),
    ("cockroach cockroachdb", "CockroachDB is not supported"),
    (
        "redshift redshift:iam",
        "Amazon Redshift is not supported. Serve it through Trino's Redshift connector",
    ),
    (
        "bigquery cassandra clickhouse databricks mongodb mssql oracle snowflake sqlserver",
        "Serve this database through a Trino connector, or add its own MCP server as a source",
    ),
];

/// Returns the alternative for exactly this lower-case `scheme`.
pub(super) fn find_alternative(scheme: &str) -> Option<&'static str> {
    let has_scheme = |schemes: &str| schemes.split(' ').any(|name| name == scheme);
    ALTERNATIVES.iter().find(|(schemes, _)| has_scheme(schemes)).map(|(_, text)| *text)
}
