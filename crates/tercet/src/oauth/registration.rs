//! The sources of a client id: pre-registration, a metadata URL, or dynamic registration.

use oauth2::ClientSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::discovery::AuthServer;
use super::error::{Error, Result, sanitize_text};
use super::http_client::{HttpClient, JSON, build_post};
use crate::http_client::is_loopback;

const NONE: &str = "none";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

/// The client's identity at one authorization server.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) id: String,
    #[serde(rename = "proof")]
    pub(super) auth_method: AuthMethod,
    pub(super) registration: Registration,
}

/// How the client authenticates at the token endpoint.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AuthMethod {
    None,
    ClientSecretBasic(ClientSecret),
    ClientSecretPost(ClientSecret),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Registration {
    PreRegistered,
    MetadataDocument,
    Dynamic { redirect_uri: Url },
}

#[derive(Deserialize)]
struct RegistrationResponse {
    client_id: String,
    client_secret: Option<ClientSecret>,
    token_endpoint_auth_method: Option<String>,
}

impl Client {
    pub(super) async fn register(
        http: HttpClient,
        auth: &AuthServer,
        name: &str,
        redirect_uri: &Url,
    ) -> Result<Self> {
        let Some(endpoint) = &auth.registration_endpoint else {
            return Err(Error::ClientRequired { issuer: sanitize_text(&auth.issuer) });
        };
        let is_web = redirect_uri.scheme() == "https" && !is_loopback(redirect_uri);
        let method = [NONE, BASIC, POST].into_iter().find(|method| supports_method(auth, method));
        let metadata = json!({
            "client_name": name,
            "application_type": if is_web { "web" } else { "native" },
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method.unwrap_or(NONE),
        });

        let response =
            http.fetch_response(build_post(endpoint, JSON, metadata.to_string())).await?;
        let (status, body) = (response.status(), response.body());
        match serde_json::from_slice::<RegistrationResponse>(body) {
            Ok(client) if status.is_success() => {
                let method = client.token_endpoint_auth_method.as_deref();
                let auth_method = AuthMethod::from_secret(client.client_secret, method, auth)?;
                let registration = Registration::Dynamic { redirect_uri: redirect_uri.clone() };
                Ok(Self { id: client.client_id, auth_method, registration })
            }
            _ if auth.is_default && status != http::StatusCode::BAD_REQUEST => {
                let reason = "it publishes no OAuth metadata, and may need a static header".into();
                Err(Error::NotOffered { server: sanitize_text(&auth.issuer), reason })
            }
            _ => Err(Error::from_body(body, &[]).unwrap_or_else(|| {
                Error::protocol(endpoint, format!("returned no client id (HTTP {status})"))
            })),
        }
    }
}

impl AuthMethod {
    /// Uses the method `assigned` at registration, or else the best one that `auth` accepts.
    pub(super) fn from_secret(
        secret: Option<ClientSecret>,
        assigned: Option<&str>,
        auth: &AuthServer,
    ) -> Result<Self> {
        let Some(secret) = secret.filter(|secret| !secret.secret().is_empty()) else {
            return Ok(Self::None);
        };
        match assigned
            .or_else(|| [BASIC, POST, NONE].into_iter().find(|m| supports_method(auth, m)))
        {
            Some(BASIC) => Ok(Self::ClientSecretBasic(secret)),
            Some(POST) => Ok(Self::ClientSecretPost(secret)),
            Some(NONE) => Ok(Self::None),
            _ => {
                let problem = format!("accepts neither {BASIC} nor {POST}");
                Err(Error::protocol(&auth.token_endpoint, problem))
            }
        }
    }
}

/// Whether `auth` lists `method`. A server that lists no methods is assumed to support all.
fn supports_method(auth: &AuthServer, method: &str) -> bool {
    let methods = auth.token_endpoint_auth_methods_supported.as_ref();
    methods.is_none_or(|methods| methods.iter().any(|name| name == method))
}
