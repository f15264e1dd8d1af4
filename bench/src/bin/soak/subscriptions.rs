//! Idle subscriptions: their memory use, and that each still receives a notification.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::client::Revision;
use crate::retry_until_ok;
use crate::server::Server;
use crate::usage::ResourceUsage;

/// Each idle subscription takes about 31 KB, which includes its connection's buffers.
const MAX_MEGABYTES: f64 = 400.0;
const URI: &str = "file:///files/news.txt";

pub(crate) fn check_subscriptions(tercet: &Path, count: usize) -> Result<()> {
    let directory = TempDir::new()?;
    let watched_file = directory.path().join("files/news.txt");
    fs::create_dir(directory.path().join("files"))?;
    fs::write(&watched_file, "old")?;
    let config = format!(
        "folders.files.path = 'files'\n\
         http.limits = {{ connections = {count}, subscriptions = {count} }}"
    );
    let server = Server::start(tercet, &directory.path().join("tercet.toml"), &config, 0)?;
    let initial_usage = ResourceUsage::from_pid(server.id())?;

    let open_subscription = |index| {
        let mut client = server.connect_client(Revision::alternate(index))?;
        client.subscribe(URI).with_context(|| format!("subscription {index}")).map(|()| client)
    };
    let mut clients = (0..count).map(open_subscription).collect::<Result<Vec<_>>>()?;
    println!("{count} idle: {}", ResourceUsage::from_pid(server.id())?);

    fs::write(&watched_file, "new")?;
    for client in &mut clients {
        let update = client.wait_for_message("notifications/resources/updated")?;
        ensure!(update["params"]["uri"] == URI, "wrong notification: {update}");
    }
    drop(clients);
    let final_usage = retry_until_ok(|| {
        let usage = ResourceUsage::from_pid(server.id())?;
        // The sessions remain, so the directory is still watched.
        ensure!(usage.descriptors <= initial_usage.descriptors + 4, "Tercet still holds {usage}");
        Ok(usage)
    })?;
    println!("Each received the notification; peak {:.1} MB", final_usage.peak_megabytes);
    ensure!(final_usage.peak_megabytes < MAX_MEGABYTES, "peak memory exceeds {MAX_MEGABYTES} MB");
    Ok(())
}
