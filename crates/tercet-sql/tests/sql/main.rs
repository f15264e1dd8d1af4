//! `tercet-sql` through its public API, on real database files.

mod concurrency;
mod custom_engine;
mod exclusions;
mod files;
mod limits;
mod network_engines;
mod paging;
mod positions;
mod read_only;
mod schema;
mod statements;
mod support;
mod values;
