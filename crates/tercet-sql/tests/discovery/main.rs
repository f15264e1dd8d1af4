//! `describe_schema` and `analyze` on SQLite. checks/databases/test_finding.py covers the servers.

mod context;
mod dbt;
mod details;
mod exclusions;
mod search;
mod support;
