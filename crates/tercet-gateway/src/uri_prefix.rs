//! The prefixes that make a server's URI unambiguous among several servers.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tercet::protocol::{apps, skills};

const ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Replaces the start of a server's URI with text that names the server.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UriPrefix {
    original: &'static str,
    qualified: String,
}

impl UriPrefix {
    /// Returns the prefixes of `server`, the most specific first. Hosts recognise views and skills
    /// by their schemes, so those become `SCHEME://tercet.SERVER/PATH`. Any other URI becomes
    /// `tercet://SERVER/URI`.
    pub(crate) fn list_for_server(server: &str) -> Vec<Self> {
        let server = utf8_percent_encode(server, ENCODE_SET);
        let keep_scheme =
            |original| Self { original, qualified: format!("{original}tercet.{server}/") };
        let general = Self { original: "", qualified: format!("tercet://{server}/") };
        vec![keep_scheme(apps::URI_PREFIX), keep_scheme(skills::URI_PREFIX), general]
    }

    /// Returns `server_uri` with this prefix, or `None` if the prefix is for another scheme.
    pub(crate) fn add_to(&self, server_uri: &str) -> Option<String> {
        Some(format!("{}{}", self.qualified, server_uri.strip_prefix(self.original)?))
    }

    /// Returns the server's own form of `uri`, if `uri` has this prefix.
    pub(crate) fn strip_from(&self, uri: &str) -> Option<String> {
        let rest = uri.strip_prefix(&self.qualified)?;
        Some(format!("{}{rest}", self.original))
    }
}
