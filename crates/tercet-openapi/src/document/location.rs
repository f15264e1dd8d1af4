//! Recognises documents, and reads them from a file or a URL.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserializer;
use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use tercet::encoding::decode_text;
use tercet_sources::http::header::{ACCEPT, HeaderValue};
use tercet_sources::http::{Client, Method, Request, Response, SendOptions, Url};

use super::{MAX_BYTES, has_document_extension};
use crate::auth::FixedValues;
use crate::error::Error;
use crate::servers::is_local_address;
use crate::settings::Settings;

/// Most documents have their version within this prefix.
const PREFIX_BYTES: usize = 4096;
/// Maximum number of redirects to another origin.
const MAX_REDIRECTS: usize = 5;
const VERSION_KEYS: [&str; 2] = ["openapi", "swagger"];

/// Where a document is. The type has no `Debug`, since a URL can contain a secret.
#[derive(Clone)]
pub enum Location {
    /// A file. Its references can reach the JSON and YAML files in and below its directory.
    Path(PathBuf),
    /// An HTTP or HTTPS URL. Its references reach nothing else.
    Url(Url),
}

/// Whether `path` is a YAML file, or another file with `openapi` or `swagger` at its top.
pub fn is_document_file(path: &Path) -> bool {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    if has_document_extension(path) && !is_json {
        return true;
    }
    let read_text = |max_bytes| {
        let bytes = read_prefix(path, max_bytes).unwrap_or_default();
        decode_text(&bytes, None).map_or_else(|error| error.into_lossy_text(), String::from)
    };
    // Reading a pipe would consume it.
    let prefix = if path.is_file() { read_text(PREFIX_BYTES) } else { String::new() };
    if prefix.trim_start().starts_with('{') {
        return has_version_member(&prefix) || has_version_member(&read_text(MAX_BYTES));
    }
    let mut keys = prefix.lines().filter_map(|line| Some(line.split_once(':')?.0));
    !prefix.contains('\0') && keys.any(|key| VERSION_KEYS.contains(&key))
}

/// Whether the path of `url` is typical of a document, and so is not that of an MCP server.
///
/// ```
/// assert!(tercet_openapi::is_document_url("http://127.0.0.1:8000/openapi.json"));
/// assert!(tercet_openapi::is_document_url("http://127.0.0.1:8080/v3/api-docs"));
/// assert!(!tercet_openapi::is_document_url("http://127.0.0.1:8808/openapi/mcp"));
/// ```
pub fn is_document_url(url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return false };
    let path = url.path().trim_end_matches('/').to_ascii_lowercase();
    let unversioned = path.trim_suffix("/v2").trim_suffix("/v3");
    has_document_extension(path.as_ref())
        || ["/openapi", "/swagger", "/api-docs"].iter().any(|name| unversioned.ends_with(name))
}

/// Whether the JSON `text`, which may be incomplete, has a version among its top-level members.
fn has_version_member(text: &str) -> bool {
    struct VersionFinder<'a>(&'a mut bool);

    impl<'de> Visitor<'de> for VersionFinder<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
            while let Some(key) = members.next_key::<String>()? {
                if !VERSION_KEYS.contains(&&*key) {
                    members.next_value::<IgnoredAny>()?;
                // A host's file can have a server of this name.
                } else if !members.next_value::<serde_json::Value>()?.is_object() {
                    *self.0 = true;
                    return Err(de::Error::custom("the remaining members are not needed"));
                }
            }
            Ok(())
        }
    }

    let mut is_found = false;
    _ = serde_json::Deserializer::from_str(text).deserialize_map(VersionFinder(&mut is_found));
    is_found
}

fn read_prefix(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(max_bytes as u64) as usize);
    file.take(max_bytes as u64).read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    (path.metadata()?.len() <= MAX_BYTES as u64).ok_or(Error::TooLarge)?;
    let bytes = read_prefix(path, MAX_BYTES + 1)?;
    (bytes.len() <= MAX_BYTES).then_some(bytes).ok_or(Error::TooLarge)
}

/// Fetches the document at `url`. The `fixed` values are sent only if its server demands them and
/// is also the API's, since a public document is often on a third party's host.
pub(crate) async fn fetch_document(
    client: &Client,
    url: &Url,
    settings: &Settings,
    fixed: &FixedValues,
) -> Result<Vec<u8>, Error> {
    let options = SendOptions {
        timeout: settings.timeout,
        max_bytes: MAX_BYTES,
        max_binary_bytes: MAX_BYTES,
        max_error_bytes: 0,
    };
    let create_request = |url: &Url| {
        let mut request = Request::new(Method::GET, url.clone());
        let types = "application/json, application/yaml;q=0.9, */*;q=0.8";
        request.headers.insert(ACCEPT, HeaderValue::from_static(types));
        request
    };
    let mut response = client.send_request(create_request(url), options).await?;
    let is_api_origin = settings.url.as_ref().is_none_or(|api| api.origin() == url.origin());
    if response.status.is_client_error() && is_api_origin && settings.has_credentials() {
        let mut request = create_request(url);
        fixed.apply_to(&mut request);
        response = client.send_request(request, options).await?;
    }
    for _ in 0..MAX_REDIRECTS {
        let is_allowed = |target: &Url| is_local_address(url) || !is_local_address(target);
        let Some(target) = response.get_redirect_target().filter(is_allowed) else { break };
        response = client.send_request(create_request(&target), options).await?;
    }
    match response {
        _ if !response.status.is_success() => {
            Err(Error::FetchRejected(response.describe_failure()))
        }
        Response { data, .. } => (!data.is_truncated).then_some(data.bytes).ok_or(Error::TooLarge),
    }
}
