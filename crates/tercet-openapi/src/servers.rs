//! Chooses the base URL of an operation, and decides whether credentials may go there.

use std::net::IpAddr;

use tercet::truncate_text;
use tercet_sources::http::Url;

use crate::document::Node;
use crate::error::ServerUrlError;
use crate::settings::Settings;

const MAX_URL_BYTES: usize = 2000;
/// Maximum number of servers, and of variables in one, that are considered.
const MAX_ENTRIES: usize = 32;

/// The URL to which an operation's path is appended.
#[derive(Clone)]
pub(crate) struct BaseUrl {
    pub(crate) url: Url,
    /// Whether the user gave the URL, or it has the origin of the document.
    pub(crate) is_confirmed: bool,
    /// Whether the document chose the URL.
    pub(crate) is_from_document: bool,
}

/// Returns the user's URL, or else the best of `servers`, or else that of Swagger's `host`.
pub(crate) fn choose_base_url(
    root: Node,
    servers: Node,
    document_url: Option<&Url>,
    settings: &Settings,
) -> Result<BaseUrl, ServerUrlError> {
    if let Some(url) = settings.url.clone() {
        return Ok(BaseUrl { url, is_confirmed: true, is_from_document: false });
    }
    let mut texts = Vec::from_iter(servers.items().take(MAX_ENTRIES).filter_map(expand_server));
    if texts.is_empty() {
        texts.push(format_swagger_url(root, document_url));
    }
    let urls = texts.iter().filter_map(|text| parse_server_url(text, document_url));
    let candidates = urls.map(|url| {
        let is_confirmed = document_url.is_some_and(|document| document.origin() == url.origin());
        BaseUrl { url, is_confirmed, is_from_document: true }
    });
    let base = candidates.min_by_key(|base| !base.is_confirmed).ok_or(ServerUrlError::Missing)?;
    let is_remote_document = document_url.is_some_and(|url| !is_local_address(url));
    match format_url(&base.url) {
        _ if base.is_confirmed => Ok(base),
        text if is_remote_document && is_local_address(&base.url) => {
            Err(ServerUrlError::Local(text))
        }
        text if settings.has_credentials() => Err(ServerUrlError::Unconfirmed(text)),
        _ => Ok(base),
    }
}

/// Returns the `url` of `server` with the default of each variable.
fn expand_server(server: Node) -> Option<String> {
    let mut url = server.get("url").or(server).as_trimmed_text()?.to_owned();
    for (name, variable) in server.get("variables").members().take(MAX_ENTRIES) {
        let first_choice = variable.get("enum").items().next().unwrap_or(variable);
        let value = variable.get("default").or(first_choice).as_text()?;
        (url.len().max(value.len()) <= MAX_URL_BYTES).then_some(())?;
        url = url.replace(&format!("{{{name}}}"), value);
    }
    Some(url)
}

/// Combines Swagger's `schemes`, `host` and `basePath`. Without a host, the URL is relative.
fn format_swagger_url(root: Node, document_url: Option<&Url>) -> String {
    let path = root.get("basePath").as_trimmed_text().unwrap_or_default().trim_start_matches('/');
    let Some(host) = root.get("host").as_trimmed_text() else { return format!("/{path}") };
    let schemes = Vec::from_iter(root.get("schemes").items().filter_map(Node::as_text));
    let scheme = match document_url.filter(|url| url.authority() == host) {
        Some(url) => url.scheme(),
        None if schemes.contains(&"http") && !schemes.contains(&"https") => "http",
        None => "https",
    };
    format!("{scheme}://{}/{path}", host.trim_prefix("https://").trim_end_matches('/'))
}

fn parse_server_url(text: &str, document_url: Option<&Url>) -> Option<Url> {
    (text.len() <= MAX_URL_BYTES && !text.contains(['{', '}'])).then_some(())?;
    // Documents often omit the scheme, although that makes the host a relative path.
    let authority = text.trim_prefix("//").split('/').next().unwrap_or_default();
    let lacks_scheme = !text.contains("://")
        && authority
            .rsplit_once('.')
            .is_some_and(|(_, last)| last.starts_with(char::is_alphabetic));
    let url = match document_url {
        _ if lacks_scheme => Url::parse(&format!("https://{}", text.trim_prefix("//"))),
        Some(document) => document.join(text),
        None => Url::parse(text),
    };
    url.ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Formats `url` without the parts that can be secret: its login and its query.
pub(crate) fn format_url(url: &Url) -> String {
    let path = truncate_text(url.path().trim_end_matches('/'), 200);
    format!("{}{path}", url.origin().ascii_serialization())
}

/// Whether the host of `url` is written as an address of this machine or of a private network.
pub(crate) fn is_local_address(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    match host.parse().map(|address: IpAddr| address.to_canonical()) {
        Ok(address) if address.is_loopback() || address.is_unspecified() => true,
        Ok(IpAddr::V4(address)) => address.is_private() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_unique_local() || address.is_unicast_link_local(),
        Err(_) => matches!(host.rsplit('.').next(), Some("localhost" | "internal")),
    }
}
