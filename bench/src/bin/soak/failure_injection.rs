//! Source failures and configuration edits, injected while the clients run.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::client::{Revision, get_text};
use crate::deployment::Deployment;
use crate::mix::{REQUEST_MIX, Response};
use crate::retry_until_ok;
use crate::usage::to_pid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Postgres,
    Child,
    Remote,
}

impl Source {
    pub(crate) const ALL: [Self; 3] = [Self::Postgres, Self::Child, Self::Remote];

    /// Waits until a request to this source through Tercet returns the correct result.
    pub(crate) fn wait_until_available(self, deployment: &Deployment) -> Result<()> {
        let kind = REQUEST_MIX
            .iter()
            .find(|kind| kind.required_source == Some(self))
            .context("no request kind uses the source")?;
        let mut client = deployment.tercet.connect_client(Revision::Modern)?;
        retry_until_ok(|| match (kind.run)(&mut client, 0)? {
            Response::Correct => Ok(()),
            Response::Failure(reply) => bail!("{self:?} is unavailable: {reply}"),
        })
    }
}

/// The number of state changes of each source. A source is down while its count is odd.
#[derive(Default)]
pub(crate) struct Outages([AtomicUsize; Source::ALL.len()]);

impl Outages {
    /// Runs `work`, and also returns whether `source` was down at any time during it.
    pub(crate) fn run_and_detect_outage<T>(
        &self,
        source: Option<Source>,
        work: impl FnOnce() -> T,
    ) -> (T, bool) {
        let load_count = || source.map_or(0, |source| self.0[source as usize].load(SeqCst));
        let (initial_count, result) = (load_count(), work());
        (result, initial_count % 2 == 1 || load_count() != initial_count)
    }
}

/// The number of events in a cycle. After a cycle the same servers are enabled as before it.
pub(crate) const CYCLE_LENGTH: usize = 6;

/// Injects the event at `event_index`, and waits until Tercet has recovered.
pub(crate) fn inject_event(
    event_index: usize,
    deployment: &mut Deployment,
    outages: &Outages,
) -> Result<()> {
    let version = event_index / CYCLE_LENGTH * 2;
    match event_index % CYCLE_LENGTH {
        0 => apply_valid_edit(deployment, version + 1),
        1 => interrupt_source(Source::Child, deployment, outages),
        2 => interrupt_source(Source::Postgres, deployment, outages),
        3 => apply_invalid_edit(deployment, version + 1),
        4 => interrupt_source(Source::Remote, deployment, outages),
        _ => apply_valid_edit(deployment, version + 2),
    }
}

fn interrupt_source(source: Source, deployment: &mut Deployment, outages: &Outages) -> Result<()> {
    outages.0[source as usize].fetch_add(1, SeqCst);
    match source {
        Source::Postgres => {
            deployment.postgres.crash().and_then(|()| deployment.postgres.start())?
        }
        Source::Child => kill(to_pid(deployment.find_child_pid()?), Signal::SIGKILL)?,
        Source::Remote => deployment.restart_remote()?,
    }
    source.wait_until_available(deployment)?;
    outages.0[source as usize].fetch_add(1, SeqCst);
    Ok(())
}

fn apply_valid_edit(deployment: &Deployment, version: usize) -> Result<()> {
    deployment.tercet.write_config(&deployment.build_config(version))?;
    let mut client = deployment.tercet.connect_client(Revision::Modern)?;
    let mut expect_text = |tool, arguments, text: &str| {
        let reply = client.call_tool(tool, arguments)?;
        ensure!(get_text(&reply) == Some(text), "version {version} is not served: {reply}");
        Ok(())
    };
    retry_until_ok(|| expect_text("version", json!({}), &version.to_string()))?;
    if version % 2 == 1 {
        retry_until_ok(|| expect_text("transient__echo", json!({"text": "here"}), "<here>"))?;
    }
    Ok(())
}

/// Adds an unknown key to the current `version`. Even an invalid file revokes the tokens and
/// disables the servers that it lacks, so the rest stays.
fn apply_invalid_edit(deployment: &Deployment, version: usize) -> Result<()> {
    let key = format!("unknown_key_{version}");
    deployment
        .tercet
        .write_config(&format!("{key} = true\n{}", deployment.build_config(version)))?;
    retry_until_ok(|| {
        ensure!(deployment.tercet.read_log()?.contains(&key), "an invalid edit was not reported");
        Ok(())
    })
}
