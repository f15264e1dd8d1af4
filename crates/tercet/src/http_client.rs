//! The settings that all outgoing HTTP requests share.

use std::error::Error;
use std::{env, iter};

use reqwest::{ClientBuilder, Url, redirect};

pub use crate::jsonrpc::sse::{Event, EventParser, EventTooLarge};

const USER_AGENT: &str = concat!("tercet/", env!("CARGO_PKG_VERSION"));
/// The variables that can name the proxy for an `http://` URL.
const HTTP_PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

/// Returns a client builder for `url`. Redirects are disabled, so that no credential follows one.
///
/// A gzip response is decompressed while it is read, so a limit on its chunks applies to the result.
pub fn client_builder(url: &Url) -> ClientBuilder {
    install_crypto();
    let mut builder =
        reqwest::Client::builder().user_agent(USER_AGENT).redirect(redirect::Policy::none());
    let mut proxies = HTTP_PROXY_VARIABLES.iter().flat_map(env::var);
    let uses_tls_proxy = !is_loopback(url) && proxies.any(|proxy| proxy.starts_with("https://"));
    if url.scheme() == "http" && !uses_tls_proxy {
        // Plain HTTP must work on a machine that has no root certificates, and not wait for them.
        builder = builder.tls_certs_only([]);
    }
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

/// Installs the cryptography provider of rustls, unless the application has installed another.
pub fn install_crypto() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is simple to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Whether the host of `url` is a loopback address or `localhost`.
pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(crate::is_loopback_host)
}

/// Returns the root cause of `error`, without the request's URL, which can contain secrets.
pub fn format_root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map_or_default(ToString::to_string)
}

/// Returns `url` without its user name and password.
#[cfg(any(feature = "http-client", feature = "oauth"))]
pub(crate) fn strip_credentials(mut url: Url) -> Url {
    // These fail only for a URL that cannot have credentials.
    _ = url.set_username("");
    _ = url.set_password(None);
    url
}
