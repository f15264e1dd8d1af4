//! `tercet read`.

use std::time::Duration;

use tercet::protocol::{CompletionRequest, Reference};
use tercet::provider::{Context, fetch_all_resources};
use tercet::{RawObject, RpcError, TemplateIndex, TemplateMatch, did_you_mean};
use tercet_runtime::{Inspection, Selection};
use tokio::time::timeout;

use super::request::{self, OutputArgs};
use super::session::run_with_inspection;
use crate::args::SourceArgs;
use crate::error::CliError;

/// Timeout for listing the URIs that suggestions come from.
const SUGGESTION_TIMEOUT: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  tercet read db://shop/schema --demo
  tercet read db://shop/tables/orders --from shop.db
  tercet read file:///docs/logo.png --from docs --output logo.png";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Read {
    /// The resource's URI: one that `tercet list` shows, or a template filled in
    uri: String,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    sources: SourceArgs,
}

impl Read {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        self.output.check_writable()?;
        let (uri, options) = (&self.uri, self.sources.into_options());
        run_with_inspection(options, Selection::Uri(uri), async |inspection| {
            if inspection.server_count() > 1 {
                // List first, or the fastest server would handle a URI that a slower one also has.
                inspection.provider().resources(None, &Context::default()).await?;
            }
            let read = async |cx: &Context| inspection.provider().read(uri, cx).await;
            match request::run_interactively(&inspection.get_label(), uri, read).await {
                Ok(result) => self.output.print_result(result).await,
                // Many servers signal a missing resource only by this error code.
                Err(error) if error.code() == RpcError::INVALID_PARAMS => {
                    Err(add_suggestions(error, uri, inspection).await.into())
                }
                Err(error) => Err(error.into()),
            }
        })
        .await
    }
}

/// Adds `uri` to `error`, and similar URIs unless the source has already suggested some.
async fn add_suggestions(error: RpcError, uri: &str, inspection: &Inspection) -> RpcError {
    let mut message = error.message().trim_end_matches('.').to_owned();
    if !message.contains(uri) {
        message = format!("{uri}: {message}");
    }
    if !message.ends_with('?') {
        let known = timeout(SUGGESTION_TIMEOUT, list_known_uris(uri, inspection)).await;
        let known = known.ok().and_then(Result::ok).unwrap_or_default();
        message = format!("{message}.{}", suggest_uris(uri, &known));
    }
    let data = error.data().cloned().unwrap_or_else(|| RawObject::new().with("uri", uri).into());
    error.with_message(message).with_data(data)
}

/// Lists the resource URIs, and the completions of a one-variable template that matches `uri`.
async fn list_known_uris(uri: &str, inspection: &Inspection) -> Result<Vec<String>, RpcError> {
    let (provider, cx) = (&**inspection.provider(), &Context::default());
    let listed = fetch_all_resources(provider, &inspection.get_label(), cx).await?;
    let mut known: Vec<String> = listed.iter().map(|resource| resource.uri().into()).collect();

    let templates = TemplateIndex::from_texts(provider.catalog(cx).await?.templates.keys());
    if let Some(TemplateMatch { template, .. }) = templates.find_match(uri)
        && let [name] = template.variables()[..]
    {
        let request = CompletionRequest::new(Reference::template(template.as_str()), name, "");
        let values = provider.complete(request, cx).await.unwrap_or_default().values;
        known.extend(values.iter().map(|value| template.expand([(name, &**value)])));
    }
    known.sort();
    known.dedup();
    Ok(known)
}

/// Suggests URIs from `known`. A prefix shared with `uri` inflates similarity, so it is ignored.
fn suggest_uris(uri: &str, known: &[String]) -> String {
    let is_similar = |other: &&str| {
        let parts = uri.split_inclusive('/').zip(other.split_inclusive('/'));
        let common = parts.take_while(|(first, second)| first == second);
        let start: usize = common.map(|(part, _)| part.len()).sum();
        *other != uri && !tercet::suggest_names(&uri[start..], [&other[start..]]).is_empty()
    };
    did_you_mean(uri, known.iter().map(String::as_str).filter(is_similar))
}
