//! A CSV file that is replaced while clients query it.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::client::Client;
use crate::deployment::ITEM_COUNT;
use crate::mix::{Response, expect_tool_error};

/// The last version that was written. Each row of the file has its version.
static VERSION: AtomicU64 = AtomicU64::new(0);

/// Replaces `items.csv` in `directory` atomically.
pub(crate) fn write_next_version(directory: &Path) -> Result<()> {
    let (version, temporary_path) = (VERSION.load(SeqCst) + 1, directory.join("items.new"));
    let rows = String::from_iter((0..ITEM_COUNT).map(|id| format!("{id},item {id},{version}\n")));
    fs::write(&temporary_path, format!("id,name,version\n{rows}"))?;
    fs::rename(temporary_path, directory.join("items.csv"))?;
    VERSION.store(version, SeqCst);
    Ok(())
}

/// Checks that a query sees all rows of one version, which is not older than the request.
pub(crate) fn query_item(client: &mut Client, number: u64) -> Result<Response> {
    let (id, marker, min_version) = (number % ITEM_COUNT, number.to_string(), VERSION.load(SeqCst));
    let reply = client.call_tool("csv_item", json!({"id": id, "marker": marker}))?;
    let rows = &reply["result"]["structuredContent"]["rows"];
    let Some(version) = rows[0][3].as_u64() else { return expect_tool_error(reply) };
    let expected_rows = json!([[format!("item {id}"), marker, ITEM_COUNT, version, version]]);
    ensure!(*rows == expected_rows, "wrong rows: {rows}");
    ensure!(version >= min_version, "the rows have version {version}, and not {min_version}");
    Ok(Response::Correct)
}
