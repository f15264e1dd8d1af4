//! Runs a request to completion: the retry loop behind requests for input, and typed tool calls.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::{Context, Provider};
use crate::json::RawJson;
use crate::protocol::{
    InputRequest, InputRequired, Outcome, Reply, RpcError, RpcResult, ToolError,
};

/// Maximum number of attempts for a request that keeps needing input.
pub(crate) const MAX_ROUNDS: usize = 32;
/// The delay before a retry that has no input requests.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The error for a request that still needs input after `MAX_ROUNDS` attempts.
pub(crate) fn build_round_limit_error() -> RpcError {
    let message = format!("The request still needed input after {MAX_ROUNDS} rounds");
    RpcError::new(RpcError::INTERNAL_ERROR, message)
}

/// Fails if the client cannot answer the requests of `input`, and sleeps if there are none.
pub(crate) async fn prepare_retry(input: &InputRequired, cx: &Context) -> RpcResult<()> {
    cx.capabilities.require_support(&input.requests)?;
    if input.requests.is_empty() {
        tokio::time::sleep(RETRY_DELAY).await;
    }
    Ok(())
}

/// Retries `attempt` until it completes, and answers its input requests in order with `respond`.
///
/// `cx` must declare the capabilities for the input requests that `respond` can handle.
///
/// ```
/// # use tercet::{RawJson, prelude::*, protocol::ClientCapabilities, provider::converse};
/// # use serde_json::json;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let confirm = |input: Input| async move { input.confirm("sure", "Sure?").await.to_string() };
/// let provider = &Router::new().tool("ask", "Ask", confirm).build()?;
///
/// let forms = ClientCapabilities::new(json!({"elicitation": {}})).unwrap();
/// let result = converse(
///     Context::default().with_capabilities(forms),
///     |cx| async move { provider.call("ask", RawJson::EMPTY_OBJECT, &cx).await },
///     |_request| async { Ok(json!({"action": "accept"}).into()) },
/// );
/// assert_eq!(result.await?, Ok(ToolOutput::text("true")));
/// # Ok(()) }
/// ```
///
/// # Errors
/// If `attempt` or `respond` fails, `cx` lacks a capability, or 32 rounds do not end in a result.
pub async fn converse<T, Attempt, Response>(
    mut cx: Context,
    mut attempt: impl FnMut(Context) -> Attempt,
    mut respond: impl FnMut(InputRequest) -> Response,
) -> RpcResult<T>
where
    Attempt: Future<Output = Reply<T>>,
    Response: Future<Output = RpcResult<RawJson>>,
{
    for _ in 0..MAX_ROUNDS {
        let input = match attempt(cx.clone()).await? {
            Outcome::Done(result) => return Ok(result),
            Outcome::NeedsInput(input) => input,
            Outcome::Extension(result) => return Err(RpcError::unsupported_result(&result)),
        };
        prepare_retry(&input, &cx).await?;
        let mut responses = Vec::new();
        for (key, request) in input.requests {
            responses.push((key, respond(request).await?));
        }
        cx = cx.with_responses(responses.into_iter().collect(), input.state);
    }
    Err(build_round_limit_error())
}

/// Why [`ProviderExt::call_typed`] returned no value.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The tool returned an error for the model.
    #[error(transparent)]
    Tool(#[from] ToolError),
    /// The request could not be served.
    #[error(transparent)]
    Rpc(#[from] RpcError),
    /// The result does not deserialise as the requested type.
    #[error("the tool's result has an unexpected type: {0}")]
    Decode(#[from] serde_json::Error),
}

/// Convenience methods for every [`Provider`].
pub trait ProviderExt: Provider {
    /// Calls the tool `name` as an anonymous caller, and deserialises its structured content. If it
    /// has none, its text is deserialised as a string.
    ///
    /// ```
    /// # use tercet::{RawJson, prelude::*};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let provider = Router::new().tool("count", "Count", async || Json(12)).build()?;
    /// assert_eq!(provider.call_typed::<u32>("count", RawJson::EMPTY_OBJECT).await?, 12);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the call fails on either channel or needs input, or if the result is not a `T`.
    fn call_typed<T: DeserializeOwned>(
        &self,
        name: &str,
        arguments: impl Into<RawJson>,
    ) -> impl Future<Output = Result<T, CallError>> + Send {
        let arguments = arguments.into();
        async move {
            let arguments = &arguments;
            let call = |cx| async move { self.call(name, arguments.clone(), &cx).await };
            // The default context has no capabilities, so no input request reaches the closure.
            let output = converse(Context::default(), call, |_| std::future::pending()).await??;
            let value = output.structured_content().cloned();
            Ok(value.unwrap_or_else(|| output.join_text().into()).decode()?)
        }
    }
}

impl<P: Provider + ?Sized> ProviderExt for P {}
