//! The values that a handler can return.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Completion, Content, PromptMessage, PromptResult, ReadResult, ResourceContents, RpcError,
    ToolError, ToolOutput, ToolResult,
};
use crate::schema::derive;

/// A handler's result, which can become the reply `R`.
#[diagnostic::on_unimplemented(
    message = "this kind of handler cannot return `{Self}`",
    note = "wrap a serialisable value in `Json`"
)]
pub trait IntoReply<R> {
    /// The schema of the structured value, for a tool that returns one.
    fn schema() -> Option<Value> {
        None
    }

    /// Converts the value to the reply, or returns the error that the server sends instead.
    fn into_reply(self) -> Result<R, RpcError>;
}

/// Converts a custom error type `E` into a handler's error channel: [`ToolError`] for a tool, and
/// [`RpcError`] for any other handler. The implementation decides what the client receives.
///
/// ```
/// # use tercet::prelude::*;
/// struct OutOfStock;
///
/// impl FromError<OutOfStock> for ToolError {
///     fn from_error(_: OutOfStock) -> Self {
///         Self::new("The product is out of stock. Offer another.")
///     }
/// }
///
/// async fn buy() -> Result<String, OutOfStock> { Err(OutOfStock) }
/// # let _ = Router::new().tool("buy", "Buy a product", buy);
/// ```
// With `From`, the compiler could not infer the error type of a closure that uses `?`.
#[diagnostic::on_unimplemented(
    message = "this kind of handler fails with `{Self}`, not with `{E}`",
    note = "a tool fails with `ToolError`, and any other handler with `RpcError`",
    note = "for an error type of your own, implement `FromError<{E}>` for `{Self}`"
)]
pub trait FromError<E> {
    /// Converts `error`.
    fn from_error(error: E) -> Self;
}

impl FromError<Self> for ToolError {
    fn from_error(error: Self) -> Self {
        error
    }
}

impl FromError<Self> for RpcError {
    fn from_error(error: Self) -> Self {
        error
    }
}

/// A value sent as JSON. From a tool it is the structured result, and `T` gives the output schema.
#[derive(Clone, Debug)]
pub struct Json<T>(pub T);

impl<T: Serialize> Json<T> {
    fn to_raw_json(&self) -> Result<RawJson, RpcError> {
        RawJson::encode(&self.0)
            .map_err(|error| RpcError::internal(format_args!("A result is not JSON: {error}")))
    }
}

impl<T: Serialize + JsonSchema> IntoReply<ToolResult> for Json<T> {
    fn schema() -> Option<Value> {
        Some(derive::output_schema::<T>())
    }

    fn into_reply(self) -> Result<ToolResult, RpcError> {
        Ok(Ok(ToolOutput::structured(self.to_raw_json()?)))
    }
}

impl<T: Serialize> IntoReply<ReadResult> for Json<T> {
    fn into_reply(self) -> Result<ReadResult, RpcError> {
        let contents = ResourceContents::text(REQUESTED_URI, self.to_raw_json()?.to_string());
        contents.with_mime_type("application/json").into_reply()
    }
}

impl<T: Serialize> IntoReply<RawObject> for Json<T> {
    fn into_reply(self) -> Result<RawObject, RpcError> {
        let object = self.to_raw_json()?.into_object();
        object.ok_or_else(|| RpcError::internal("An extension's result is not a JSON object"))
    }
}

impl<T: IntoReply<ToolResult>, E> IntoReply<ToolResult> for Result<T, E>
where
    ToolError: FromError<E>,
{
    fn schema() -> Option<Value> {
        T::schema()
    }

    fn into_reply(self) -> Result<ToolResult, RpcError> {
        self.map_or_else(|error| Ok(Err(ToolError::from_error(error))), T::into_reply)
    }
}

macro_rules! impl_rpc_error_reply {
    ($($reply:ty),*) => {$(
        impl<T: IntoReply<$reply>, E> IntoReply<$reply> for Result<T, E>
        where
            RpcError: FromError<E>,
        {
            fn into_reply(self) -> Result<$reply, RpcError> {
                self.map_err(RpcError::from_error)?.into_reply()
            }
        }
    )*};
}
impl_rpc_error_reply!(ReadResult, PromptResult, Completion, RawObject);

/// A placeholder that the route replaces with the requested URI.
pub(super) const REQUESTED_URI: &str = "";

macro_rules! impl_replies {
    ($reply:ty { $($value:ident: $type:ty => $conversion:expr,)* }) => {$(
        impl IntoReply<$reply> for $type {
            fn into_reply(self) -> Result<$reply, RpcError> {
                let $value = self;
                Ok($conversion)
            }
        }
    )*};
}

impl_replies!(ToolResult {
    output: ToolOutput => Ok(output),
    error: ToolError => Err(error),
    text: String => Ok(ToolOutput::text(text)),
    text: &str => Ok(ToolOutput::text(text)),
    block: Content => Ok(ToolOutput::new([block])),
    blocks: Vec<Content> => Ok(ToolOutput::new(blocks)),
});

impl_replies!(ReadResult {
    result: ReadResult => result,
    text: String => ReadResult::new([ResourceContents::text(REQUESTED_URI, text)]),
    text: &str => ReadResult::new([ResourceContents::text(REQUESTED_URI, text)]),
    bytes: Vec<u8> => ReadResult::new([ResourceContents::blob(REQUESTED_URI, bytes)]),
    contents: ResourceContents => ReadResult::new([contents]),
    contents: Vec<ResourceContents> => ReadResult::new(contents),
});

impl_replies!(PromptResult {
    result: PromptResult => result,
    text: String => PromptResult::new([PromptMessage::user(text)]),
    text: &str => PromptResult::new([PromptMessage::user(text)]),
    message: PromptMessage => PromptResult::new([message]),
    messages: Vec<PromptMessage> => PromptResult::new(messages),
});

impl_replies!(Completion {
    completion: Completion => completion,
    values: Vec<String> => Completion::new(values),
});

impl_replies!(RawObject {
    result: RawObject => result,
});
