//! Argument parsing, request execution and output for `call`, `read` and `prompt`.

mod arguments;
mod export;
mod output;
pub(super) mod parts;

use tercet::RpcError;
use tercet::protocol::Outcome;
use tercet::provider::{Context, converse};

pub(super) use self::arguments::RequestArgs;
pub(super) use self::export::{Export, FormatArgs, check_extension};
pub(super) use self::output::OutputArgs;
use crate::terminal::{self, input_prompts, progress};

/// Sends a request for `name`, shows its progress, and prompts the user for its input requests.
pub(super) async fn run_interactively<T>(
    source_label: &str,
    name: &str,
    attempt: impl AsyncFn(&Context) -> Result<Outcome<T>, RpcError>,
) -> Result<T, RpcError> {
    let cx = terminal::create_context();
    let _guard = CancelOnDrop(cx.clone());

    let requester = &format!("{name} ({source_label})");
    let attempt = &attempt;
    let result = converse(
        cx,
        |cx| async move { attempt(&cx).await },
        |request| async move { Ok(input_prompts::ask_input(requester.clone(), request).await) },
    );
    result.await.map_err(|error| match error.code() {
        RpcError::MISSING_CAPABILITY if !input_prompts::is_interactive() => {
            let message = format!("{error}. Input requests require a terminal.");
            error.with_message(message)
        }
        _ => error,
    })
}

/// Cancels the request's work on other threads, and clears the progress bar.
struct CancelOnDrop(Context);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancellation().cancel();
        progress::clear_bar();
    }
}
