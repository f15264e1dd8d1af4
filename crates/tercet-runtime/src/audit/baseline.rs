//! Loads the baseline of an audit, and compares the sources with it.

use std::path::Path;

use tercet_check::{Finding, ItemKind, Server, Snapshot, rule};
use tercet_config::text_file::read_text;
use tercet_gateway::SavedCatalog;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::error::Error;
use crate::inspection::Inspection;

/// Reads the saved catalogue at `path`.
pub(super) async fn load_baseline(path: &Path) -> Result<Snapshot, Error> {
    let label = path.display().to_string();
    let (servers, skipped) = SavedCatalog::parse_servers(read_text(path)?, &label)
        .map_err(|cause| Error::InvalidCatalog { path: path.into(), cause })?;
    if let Some(first) = skipped.first() {
        let count = skipped.len();
        tracing::warn!("{label}: invalid definitions are not compared ({count} in all): {first}");
    }
    Ok(Snapshot::from_saved_servers(&label, servers).await?)
}

/// Reports the changes since `baseline`. `is_complete` says whether every source was listed.
pub(super) async fn compare_with_baseline(
    inspection: &Inspection,
    baseline: &Snapshot,
    servers: &[Server],
    is_complete: bool,
) -> Vec<Finding> {
    let label = inspection.get_label();
    // A server that cannot be listed is reported as a separate finding.
    let current = Snapshot::fetch(&label, &**inspection.provider());
    match current.with_subscriber(NoSubscriber::new()).await {
        Ok(current) => current.compare_with(baseline, servers, is_complete),
        Err(error) => {
            let message = format!("It cannot be compared with the baseline: {error}");
            vec![Finding::new(&rule::UNREACHABLE, &label, ItemKind::Server, &label, message)]
        }
    }
}
