//! The two OAuth grants: an authorization code with PKCE, and a refresh token.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use oauth2::{AccessToken, CsrfToken, PkceCodeChallenge, RefreshToken};
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::challenge::{Scopes, format_scopes};
use super::discovery::AuthServer;
use super::error::{Error, Result};
use super::http_client::{HttpClient, Response, build_post};
use super::interaction::{Interaction, get_query_values};
use super::registration::AuthMethod;
use super::store::{Login, Tokens, get_unix_time};

const FORM: HeaderValue = HeaderValue::from_static("application/x-www-form-urlencoded");
const PUBLIC_FIELDS: [&str; 3] = ["grant_type", "redirect_uri", "scope"];
const OFFLINE_ACCESS: &str = "offline_access";
const GOOGLE_ISSUER: &str = "https://accounts.google.com";
const GOOGLE_SCOPE_PREFIX: &str = "https://www.googleapis.com/auth/";
/// How long before it expires a token is refreshed, in seconds.
const REFRESH_MARGIN: u64 = 60;

/// Unlike the standard, this allows `expires_in` as a string, any `scope` and no `token_type`.
#[derive(Deserialize)]
struct TokenResponse {
    access_token: AccessToken,
    token_type: Option<String>,
    refresh_token: Option<RefreshToken>,
    #[serde(default)]
    expires_in: Value,
}

impl Login {
    /// Sends the user to `auth`, and exchanges the authorization code for tokens.
    pub(super) async fn authorize(
        &self,
        http: HttpClient,
        auth: &AuthServer,
        interaction: &dyn Interaction,
        redirect_uri: &Url,
    ) -> Result<Tokens> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (state, mut url) = (CsrfToken::new_random(), auth.authorization_endpoint.clone());
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client.id),
            ("state", state.secret()),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", challenge.method().as_str()),
            ("redirect_uri", redirect_uri.as_str()),
        ]);
        url.query_pairs_mut().extend_pairs(self.get_resource_parameter());
        // Without scopes the server grants its defaults, which `offline_access` would displace.
        let mut scopes = self.requested_scopes.clone();
        if !scopes.is_empty() {
            let offline =
                auth.scopes_supported.as_ref().and_then(|scopes| scopes.get(OFFLINE_ACCESS));
            scopes.extend(offline.cloned());
            url.query_pairs_mut().append_pair("scope", &format_scopes(&scopes));
        }
        url.query_pairs_mut().extend_pairs(list_offline_parameters(auth, &scopes));

        let redirect = interaction.authorize(url).await;
        let redirect = redirect.map_err(|error| Error::Interaction(error.to_string()))?;
        let code = extract_code(&redirect, &state, auth)?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", verifier.secret()),
            ("redirect_uri", redirect_uri.as_str()),
        ];
        self.request_tokens(http, &form).await
    }

    pub(super) async fn refresh_tokens(
        &self,
        http: HttpClient,
        token: &RefreshToken,
    ) -> Result<Tokens> {
        let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", token.secret())];
        // Without `resource`, only the scopes say which API the new token is for.
        let scopes = format_scopes(&self.requested_scopes);
        if self.exceptions.omits_resource && !scopes.is_empty() {
            form.push(("scope", &scopes));
        }
        let mut tokens = self.request_tokens(http, &form).await?;
        // A server that does not rotate refresh tokens sends none.
        tokens.refresh_token.get_or_insert_with(|| token.clone());
        Ok(tokens)
    }

    /// Posts `form` to the token endpoint, with the resource and the client's credentials.
    async fn request_tokens(&self, http: HttpClient, form: &[(&str, &str)]) -> Result<Tokens> {
        let secrets = form.iter().filter(|(name, _)| !PUBLIC_FIELDS.contains(name));
        let mut secrets = Vec::from_iter(secrets.map(|(_, value)| *value));
        let (mut form, mut authorization, id) = (form.to_vec(), None, &*self.client.id);
        match &self.client.auth_method {
            AuthMethod::None => form.push(("client_id", id)),
            AuthMethod::ClientSecretPost(secret) => {
                secrets.push(secret.secret());
                form.extend([("client_id", id), ("client_secret", secret.secret())]);
            }
            AuthMethod::ClientSecretBasic(secret) => {
                secrets.push(secret.secret());
                // RFC 6749, section 2.3.1, requires form encoding of each part.
                let parts = [id, secret.secret()].map(|part| byte_serialize(part.as_bytes()));
                let credentials = BASE64_STANDARD.encode(parts.map(String::from_iter).join(":"));
                authorization = HeaderValue::try_from(format!("Basic {credentials}")).ok();
            }
        }
        form.extend(self.get_resource_parameter());
        let body = Serializer::new(String::new()).extend_pairs(form).finish();
        let mut request = build_post(&self.token_endpoint, FORM, body);
        request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
        self.parse_tokens(&http.fetch_response(request).await?, &secrets)
    }

    fn get_resource_parameter(&self) -> Option<(&str, &str)> {
        (!self.exceptions.omits_resource).then_some(("resource", &self.resource))
    }

    /// Returns the tokens in `response`, or its error with `secrets` redacted.
    fn parse_tokens(&self, response: &Response, secrets: &[&str]) -> Result<Tokens> {
        let build_error = |problem| Error::protocol(&self.token_endpoint, problem);
        // The parser's error could quote tokens from the body.
        let malformed = build_error("responded with neither a token nor an OAuth error in JSON");
        if response.status().is_redirection() {
            return Err(build_error("redirected a request that carries credentials"));
        } else if response.status() != StatusCode::OK {
            return Err(Error::from_body(response.body(), secrets).unwrap_or(malformed));
        }
        let is_json = response.headers().get(CONTENT_TYPE).is_none_or(|value| {
            value.as_bytes().to_ascii_lowercase().starts_with(b"application/json")
        });
        let body = serde_json::from_slice(response.body()).ok().filter(|_| is_json);
        let TokenResponse { access_token, token_type, refresh_token, expires_in } =
            body.ok_or(malformed)?;

        let is_bearer = token_type.is_none_or(|name| name.eq_ignore_ascii_case("bearer"));
        let text = access_token.secret();
        if !is_bearer || text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(build_error("issued something other than a bearer token"));
        }
        let refresh_token = refresh_token.filter(|token| !token.secret().is_empty());
        Ok(Tokens { access_token, refresh_token, refresh_at: compute_refresh_time(&expires_in) })
    }
}

/// Lists the parameters with which `auth` issues a refresh token for `scopes`.
fn list_offline_parameters(
    auth: &AuthServer,
    scopes: &Scopes,
) -> &'static [(&'static str, &'static str)] {
    let has_google_scope = scopes.iter().any(|scope| scope.starts_with(GOOGLE_SCOPE_PREFIX));
    if auth.issuer == GOOGLE_ISSUER || has_google_scope {
        // Google has no scope `offline_access`, and issues a refresh token only on consent.
        &[("access_type", "offline"), ("prompt", "consent")]
    } else if scopes.contains("openid") && scopes.contains(OFFLINE_ACCESS) && !auth.is_entra_id() {
        // OpenID Connect ignores `offline_access` without consent. Entra ID does not, and the
        // prompt fails in a tenant where only administrators may consent.
        &[("prompt", "consent")]
    } else {
        &[]
    }
}

/// Returns the Unix time at which to refresh a token that is valid for `expires_in` seconds.
fn compute_refresh_time(expires_in: &Value) -> Option<u64> {
    let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok())?;
    let lifetime =
        Duration::try_from_secs_f64(seconds).ok().filter(|duration| !duration.is_zero())?;
    let seconds = lifetime.as_secs();
    Some(get_unix_time().saturating_add(seconds - REFRESH_MARGIN.min(seconds.div_ceil(2))))
}

/// Returns the code in `redirect`, after verifying its `state` and its issuer (RFC 9207).
fn extract_code(redirect: &Url, state: &CsrfToken, auth: &AuthServer) -> Result<String> {
    let build_error = |problem| Error::protocol(&auth.authorization_endpoint, problem);
    let get_parameter = |name| {
        let mut values = get_query_values(redirect, name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(build_error("repeated a parameter in its redirect")),
        }
    };

    if get_parameter("state")?.as_ref() != Some(state.secret()) {
        return Err(build_error("redirected without the `state` of this login"));
    }
    // Until the issuer is verified, its error must not be shown.
    match get_parameter("iss")? {
        Some(iss) if !auth.is_response_issuer(&iss) => {
            return Err(Error::issuer_mismatch(&auth.issuer, &iss));
        }
        None if auth.authorization_response_iss_parameter_supported == Some(true) => {
            return Err(build_error("redirected without the `iss` that its metadata declares"));
        }
        _ => {}
    }
    if let Some(code) = get_parameter("error")? {
        return Err(Error::denied(&code, get_parameter("error_description")?.as_deref(), &[]));
    }
    get_parameter("code")?.ok_or_else(|| build_error("redirected without a code"))
}
