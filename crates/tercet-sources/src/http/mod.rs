//! The HTTP requests of declared entries and of OpenAPI operations.
//!
//! The functions of this module encode a value so that it cannot become syntax. A [`Client`] sends
//! the [`Request`] once, and a [`Response`] converts to the result of a tool.

mod body;
mod client;
mod encoding;
mod response;

pub use reqwest::{Method, StatusCode, Url, header};

pub use self::body::{Body, Part};
pub use self::client::{Client, Request, SendError, SendErrorKind, SendOptions};
pub use self::encoding::{
    UnsafeValue, check_header_value, check_path_value, list_items, percent_encode, to_plain_text,
};
pub use self::response::Response;
