//! Opens sources for the duration of a command, and closes their servers on every exit path.

use tercet_config::{Config, Options};
use tercet_runtime::{Inspection, Runtime, Selection, UpstreamRegistry};

use crate::error::CliError;
use crate::signal::listen_for_stop;

/// Runs `action` on the configuration of `options`, until it completes or `stop` yields a signal.
pub(super) async fn run_until<T>(
    options: Options,
    stop: impl Future<Output = u8>,
    action: impl AsyncFnOnce(Config, &UpstreamRegistry) -> Result<T, CliError>,
) -> Result<T, CliError> {
    let registry = UpstreamRegistry::default();
    let result = tokio::select! {
        result = async { action(Config::load(options)?, &registry).await } => result,
        signal = stop => Err(CliError::Stopped(signal)),
    };
    registry.close().await;
    result
}

/// Runs `action` on a [`Runtime`], which applies pins and the token budget.
pub(super) async fn run_with_runtime(
    options: Options,
    action: impl AsyncFnOnce(&Runtime) -> Result<(), CliError>,
) -> Result<(), CliError> {
    run_until(options, listen_for_stop()?, async |config, registry| {
        registry.roots().set_empty();
        action(&Runtime::start_with_registry(config, registry).await?).await
    })
    .await
}

/// Runs `action` on an [`Inspection`], which exposes the unmodified definitions.
pub(super) async fn run_with_inspection(
    options: Options,
    selection: Selection<'_>,
    action: impl AsyncFnOnce(&Inspection) -> Result<(), CliError>,
) -> Result<(), CliError> {
    run_until(options, listen_for_stop()?, async |config, registry| {
        action(&Inspection::open(config, selection, registry).await?).await
    })
    .await
}
