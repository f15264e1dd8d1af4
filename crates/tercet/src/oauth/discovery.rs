//! Discovers an MCP server's issuers (RFC 9728), and their endpoints and keys (RFC 8414).

use http::header::ACCEPT;
use http::{HeaderValue, Method, StatusCode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use url::Url;

use super::challenge::{Challenge, Scopes, parse_scopes};
use super::error::{Error, Result, redact_url, sanitize_text};
use super::http_client::{HttpClient, JSON, build_post};
use super::issuer::{describes_issuer, is_multi_tenant, is_template, matches_exactly};
use crate::protocol::method::LIST_TOOLS;
use crate::protocol::{Revision, header, meta};

/// An MCP server's protected resource metadata.
pub(super) struct Resource {
    /// The resource indicator (RFC 8707), exactly as the server sent it.
    pub(super) id: String,
    /// The authorization servers; never empty.
    pub(super) issuers: Vec<String>,
    /// The scopes in the challenge or, if it has none, those in the metadata.
    pub(super) scopes: Scopes,
    /// `None` for a server of revision 2025-03-26, which publishes no such document.
    pub(super) metadata_url: Option<Url>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

/// The metadata of an authorization server.
#[derive(Deserialize)]
pub(super) struct AuthServer {
    pub(super) issuer: String,
    pub(super) authorization_endpoint: Url,
    pub(super) token_endpoint: Url,
    pub(super) registration_endpoint: Option<Url>,
    pub(super) scopes_supported: Option<Scopes>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) client_id_metadata_document_supported: Option<bool>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
    code_challenge_methods_supported: Option<Vec<String>>,
    /// Only Microsoft Entra ID has this member.
    cloud_instance_name: Option<IgnoredAny>,
    /// The issuer with a placeholder for the tenant, if `issuer` addresses more than one tenant.
    #[serde(skip)]
    issuer_template: Option<String>,
    /// Whether no metadata was published, so the endpoints are the defaults of revision 2025-03-26.
    #[serde(skip)]
    pub(super) is_default: bool,
}

impl Resource {
    /// Fetches the metadata that `challenge` names, or else from `last_url` or a well-known URL.
    pub(super) async fn discover(
        server: &Url,
        challenge: &Challenge,
        last_url: Option<&Url>,
    ) -> Result<Self> {
        let http = HttpClient::for_server(server);
        http.check_url(server)?;
        let urls = match &challenge.resource_metadata {
            Some(reference) => {
                vec![server.join(reference).map_err(|_| build_url_error(server, reference))?]
            }
            None => {
                let mut root = with_path(server, "/");
                root.set_query(None);
                let urls = [server, &root]
                    .map(|url| build_well_known_url(url, "oauth-protected-resource"));
                last_url.cloned().into_iter().chain(urls).collect()
            }
        };
        let mut scopes = challenge.scopes.clone();
        let Some((url, metadata)) = fetch_first_document(http, &urls).await? else {
            if challenge.resource_metadata.is_some() {
                return Err(Error::protocol(&urls[0], "has no resource metadata"));
            }
            // In revision 2025-03-26, the root of the MCP server is its authorization server.
            let origin = server.origin().ascii_serialization();
            let id = format!("{origin}{}", if server.path() == "/" { "" } else { server.path() });
            return Ok(Self { id, issuers: vec![origin], scopes, metadata_url: None });
        };

        let ResourceMetadata { resource: id, authorization_servers, scopes_supported } = metadata;
        let parsed = Url::parse(&id).map_err(|_| build_url_error(url, &id))?;
        if !covers_server(&parsed, server) {
            let (server, resource) = (redact_url(server), redact_url(&parsed));
            return Err(Error::ResourceMismatch { server, resource });
        }
        let issuers = authorization_servers.filter(|issuers| !issuers.is_empty());
        let issuers =
            issuers.ok_or_else(|| Error::protocol(url, "names no authorization server"))?;
        if scopes.is_empty() {
            scopes = parse_scopes(scopes_supported.iter().flatten());
        }
        Ok(Self { id, issuers, scopes, metadata_url: Some(url.clone()) })
    }
}

impl AuthServer {
    pub(super) async fn discover(server: &Url, resource: &Resource, issuer: &str) -> Result<Self> {
        let http = HttpClient::for_server(server);
        let is_legacy = resource.metadata_url.is_none();
        let base = Url::parse(issuer).map_err(|_| build_url_error(server, issuer))?;
        http.check_url(&base)?;
        let urls = list_metadata_urls(&base);
        let mut metadata = match fetch_first_document::<Self>(http, &urls).await? {
            Some((_, metadata)) => metadata,
            None if is_legacy => return Ok(Self::with_defaults(issuer, &base)),
            None => return Err(Error::protocol(&base, "has no authorization server metadata")),
        };

        if !describes_issuer(&metadata.issuer, issuer) {
            return Err(Error::issuer_mismatch(issuer, &metadata.issuer));
        }
        if is_template(&metadata.issuer) {
            let template = std::mem::replace(&mut metadata.issuer, issuer.to_owned());
            metadata.issuer_template = is_multi_tenant(&template, issuer).then_some(template);
        }
        http.check_url(&metadata.authorization_endpoint)?;
        http.check_url(&metadata.token_endpoint)?;
        Ok(metadata)
    }

    /// Fails unless this server declares PKCE with S256, or declares no method and `is_assumed`.
    pub(super) fn require_pkce(&self, is_assumed: bool) -> Result<()> {
        let issuer = sanitize_text(&self.issuer);
        match &self.code_challenge_methods_supported {
            None => is_assumed.ok_or(Error::PkceNotDeclared { issuer }),
            Some(methods) if methods.iter().any(|method| method == "S256") => Ok(()),
            Some(_) => {
                let problem = "does not offer PKCE with S256, which MCP requires".into();
                Err(Error::Protocol { url: issuer, problem })
            }
        }
    }

    /// Whether `iss`, from a redirect, is exactly this issuer or that of one of its tenants.
    pub(super) fn is_response_issuer(&self, iss: &str) -> bool {
        matches_exactly(self.issuer_template.as_ref().unwrap_or(&self.issuer), iss)
    }

    pub(super) fn is_entra_id(&self) -> bool {
        self.cloud_instance_name.is_some()
    }

    fn with_defaults(issuer: &str, root: &Url) -> Self {
        Self {
            issuer: issuer.to_owned(),
            authorization_endpoint: with_path(root, "/authorize"),
            token_endpoint: with_path(root, "/token"),
            registration_endpoint: Some(with_path(root, "/register")),
            scopes_supported: None,
            token_endpoint_auth_methods_supported: None,
            client_id_metadata_document_supported: None,
            authorization_response_iss_parameter_supported: None,
            code_challenge_methods_supported: None,
            cloud_instance_name: None,
            issuer_template: None,
            is_default: true,
        }
    }
}

fn list_metadata_urls(issuer: &Url) -> Vec<Url> {
    vec![
        build_well_known_url(issuer, "oauth-authorization-server"),
        build_well_known_url(issuer, "openid-configuration"),
        with_path(issuer, &format!("{}/.well-known/openid-configuration", trim_path(issuer))),
    ]
}

/// Returns the first of `urls` that has a document, with that document, or `None` if none has.
/// An outage is an error, so that it is never mistaken for a legacy server.
async fn fetch_first_document<T: DeserializeOwned>(
    http: HttpClient,
    urls: &[Url],
) -> Result<Option<(&Url, T)>> {
    let (mut urls, mut first_error) = (Vec::from_iter(urls), None);
    urls.dedup();
    for url in urls {
        match fetch_document(http, url).await {
            Ok(Some(document)) => return Ok(Some((url, document))),
            Ok(None) => {}
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    first_error.map_or(Ok(None), Err)
}

async fn fetch_document<T: DeserializeOwned>(http: HttpClient, url: &Url) -> Result<Option<T>> {
    let response = http.get_document(url).await?;
    // Many servers respond to every unknown path with their home page.
    match serde_json::from_slice(response.body()) {
        Ok(object @ Value::Object(_)) if response.status().is_success() => {
            serde_path_to_error::deserialize(object).map(Some).map_err(|error| {
                Error::protocol(
                    url,
                    format!("has invalid metadata: {}", sanitize_text(&error.to_string())),
                )
            })
        }
        _ => Ok(None),
    }
}

/// Whether `resource` is equal to `server`, or is a prefix of it.
fn covers_server(resource: &Url, server: &Url) -> bool {
    let suffix = server.path().strip_prefix(trim_path(resource));
    resource.origin() == server.origin()
        && suffix.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        && resource.query_pairs().all(|pair| server.query_pairs().any(|other| other == pair))
}

fn build_well_known_url(url: &Url, name: &str) -> Url {
    with_path(url, &format!("/.well-known/{name}{}", trim_path(url)))
}

fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url
}

fn trim_path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn build_url_error(source: &Url, text: &str) -> Error {
    Error::protocol(source, format!("sent the invalid URL `{}`", sanitize_text(text)))
}

/// Fetches the keys with which `issuer` signs tokens, for a server that verifies them: each member
/// of the JSON Web Key Set at `location`, or else of the one that the issuer's metadata names.
///
/// # Errors
/// If a URL is unsafe or unreachable, or a document is missing, invalid or names another issuer.
pub async fn fetch_signing_keys(issuer: &str, location: Option<&Url>) -> Result<Vec<Value>> {
    #[derive(Deserialize)]
    struct Metadata {
        issuer: String,
        jwks_uri: Url,
    }
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Value>,
    }
    let mut has_shared_keys = false;
    let (http, location) = match location {
        Some(location) => (HttpClient::for_server(location), location.clone()),
        None => {
            let base = Url::parse(issuer).map_err(|_| Error::UnsafeUrl {
                url: sanitize_text(issuer),
                reason: "invalid URL",
            })?;
            let http = HttpClient::for_server(&base);
            let urls = list_metadata_urls(&base);
            let Some((_, metadata)) = fetch_first_document::<Metadata>(http, &urls).await? else {
                return Err(Error::protocol(&base, "has no authorization server metadata"));
            };
            if !matches_exactly(&metadata.issuer, issuer) {
                return Err(Error::issuer_mismatch(issuer, &metadata.issuer));
            }
            if is_multi_tenant(&metadata.issuer, issuer) {
                let problem = "is not the issuer of any token; use the URL with your tenant's id";
                return Err(Error::protocol(&base, problem));
            }
            has_shared_keys = is_template(&metadata.issuer);
            (http, metadata.jwks_uri)
        }
    };
    let key_set = fetch_document::<KeySet>(http, &location).await?;
    let mut keys = key_set.ok_or_else(|| Error::protocol(&location, "has no key set"))?.keys;
    if has_shared_keys {
        // In a key set that tenants share, a key can be restricted to one of them.
        keys.retain(|key| {
            key["issuer"].as_str().is_none_or(|owner| matches_exactly(owner, issuer))
        });
    }
    Ok(keys)
}

/// Sends `server` a request without a token, and returns its challenge if it responds with 401.
pub(super) async fn fetch_challenge(server: &Url) -> Result<Option<Challenge>> {
    let revision = Revision::LATEST.as_str();
    let meta = json!({ meta::VERSION: revision, meta::CAPABILITIES: {} });
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": LIST_TOOLS, "params": {"_meta": meta}});
    let mut post = build_post(server, JSON, body.to_string());
    for (name, value) in [(&header::VERSION, revision), (&header::METHOD, LIST_TOOLS)] {
        post.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    // The old HTTP+SSE transport answers only a GET at this URL.
    let get = reqwest::Request::new(Method::GET, server.clone());

    for mut request in [post, get] {
        let accepted = HeaderValue::from_static("application/json, text/event-stream");
        request.headers_mut().insert(ACCEPT, accepted);
        let response = HttpClient::for_server(server).send_request(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Ok(Challenge::from_headers(response.headers()));
        }
    }
    Ok(None)
}
