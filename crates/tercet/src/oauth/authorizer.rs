//! Supplies the `Authorization` header of each request, and handles authorization challenges.

use std::fmt;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use url::Url;

use super::challenge::{Challenge, Scopes, format_scopes};
use super::discovery::{AuthServer, Resource, fetch_challenge};
use super::error::{Error, Result, redact_text, redact_url, sanitize_text};
use super::http_client::HttpClient;
use super::interaction::Interaction;
use super::issuer::{describes_issuer, includes_tenant};
use super::options::Options;
use super::registration::{Client, Registration};
use super::store::{Login, Store, Tokens, get_unix_time, is_due};

const MAX_RETRIES: u32 = 3;
/// Delay in seconds before a failed early refresh is retried.
const REFRESH_RETRY_DELAY: u64 = 10;
/// How long a token is sent without a check that its login is still in the store.
const STORE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Manages the login to one MCP server. Share one among all requests to that server.
pub struct Authorizer {
    server: Url,
    options: Options,
    /// `None` until the store has been read.
    cached: Mutex<Option<CachedToken>>,
    /// Held while [`Self::header`] reloads `cached`.
    load_lock: tokio::sync::Mutex<()>,
    /// Held while a challenge is handled. Waiting requests share its last failure, so that they do
    /// not each repeat a timeout or a login prompt.
    challenge_lock: tokio::sync::Mutex<Option<(Instant, Challenge, Error)>>,
}

struct CachedToken {
    header: Option<HeaderValue>,
    refresh_at: Option<u64>,
    source: TokenSource,
    checked_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum TokenSource {
    Store,
    Refresh,
    Login,
}

#[derive(Clone, Copy, PartialEq)]
enum LoginReason {
    /// The user requested a login.
    Explicit,
    /// The server requires a token, and there is no valid one.
    Unauthorized,
    /// The token is valid, but its scopes are insufficient.
    StepUp,
}

impl Authorizer {
    /// Creates an authorizer for the MCP endpoint `server`, without any I/O.
    pub fn new(mut server: Url, options: Options) -> Self {
        server.set_fragment(None);
        let server = crate::http_client::strip_credentials(server);
        let (cached, load_lock, challenge_lock) = Default::default();
        Self { server, options, cached, load_lock, challenge_lock }
    }

    /// Returns the `Authorization` header for the next request, if there is a login.
    ///
    /// It reads the store at most once a second, so it follows another process's login or logout.
    /// A token that is about to expire is refreshed. The user is never prompted.
    ///
    /// # Errors
    /// If the store cannot be read or written.
    pub async fn header(&self) -> Result<Option<HeaderValue>> {
        if let Some(header) = self.fresh_header() {
            return Ok(header);
        }
        let _guard = self.load_lock.lock().await;
        if let Some(header) = self.fresh_header() {
            return Ok(header);
        }

        let mut login = self.options.store.read_login(&self.server).await?;
        if let Some(cached) = self.cached.lock().as_mut()
            && cached.header == login.as_ref().and_then(Login::header)
            && !is_due(cached.refresh_at)
        {
            cached.checked_at = Instant::now();
            return Ok(cached.header.clone());
        }
        if is_due(login.as_ref().and_then(Login::refresh_at)) {
            match self.refresh_token(None).await {
                Ok(refreshed) => login = refreshed,
                Err(error @ Error::Store { .. }) => return Err(error),
                // The token may still be valid. If not, the challenge will show whether the server
                // has moved to another issuer.
                Err(error) => tracing::debug!(%error, "early token refresh failed"),
            }
            let tokens = login.as_mut().and_then(|login| login.tokens.as_mut());
            if let Some(tokens) = tokens.filter(|tokens| is_due(tokens.refresh_at)) {
                tokens.refresh_at = Some(get_unix_time() + REFRESH_RETRY_DELAY);
            }
        }
        self.cache_token(login.as_ref(), TokenSource::Store);
        Ok(login.and_then(|login| login.header()))
    }

    /// Handles a 401 or 403 response. On `Ok`, retry with a new [`header`](Self::header).
    ///
    /// `rejected` is the header that the request carried. `attempt` counts the times that this
    /// request has been sent, from 1; the fourth rejection is final.
    ///
    /// # Errors
    /// If a login is needed but impossible or fails, or if no other token would be accepted.
    pub async fn challenged(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        rejected: Option<&HeaderValue>,
        attempt: u32,
    ) -> Result<()> {
        let Some(challenge) = Challenge::from_headers(headers) else {
            return Err(self.build_not_offered("it asks for a scheme other than Bearer"));
        };
        let needs_scope = challenge.error.as_deref() == Some("insufficient_scope");
        let reason = match (status, needs_scope) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, true) => Some(LoginReason::StepUp),
            (StatusCode::UNAUTHORIZED, false) => Some(LoginReason::Unauthorized),
            _ => None,
        };
        let rejection = self.build_rejection(status, &challenge, rejected);
        let Some(reason) = reason.filter(|_| attempt <= MAX_RETRIES) else {
            return Err(rejection);
        };

        let received_at = Instant::now();
        let mut last_failure = self.challenge_lock.lock().await;
        if let Some((failed_at, failed_challenge, error)) = &*last_failure
            && *failed_at > received_at
            && *failed_challenge == challenge
        {
            return Err(error.clone());
        }
        // Boxed, so that the login's state does not enlarge the future of every request.
        let result = Box::pin(self.acquire_token(&challenge, reason, rejected, attempt > 1)).await;
        let outcome = result.and_then(|has_new_token| has_new_token.ok_or(rejection));
        *last_failure = outcome.clone().err().map(|error| (Instant::now(), challenge, error));
        outcome
    }

    /// Runs an interactive login, even if one is stored. On failure, the stored login is unchanged.
    ///
    /// # Errors
    /// If there is no interaction, the server offers no login, or a step of the login fails.
    pub async fn login(&self) -> Result<()> {
        self.require_interaction()?;
        let _guard = self.challenge_lock.lock().await;
        let stored = self.options.store.read_login(&self.server).await?;
        let response = fetch_challenge(&self.server).await?;
        let is_public = response.is_none();
        let challenge = response.unwrap_or_default();

        let last_url = stored.as_ref().and_then(|login| login.resource_metadata.as_ref());
        let resource = Resource::discover(&self.server, &challenge, last_url).await?;
        if is_public && resource.metadata_url.is_none() {
            return Err(
                self.build_not_offered("it asks for no bearer token, and has no OAuth metadata")
            );
        }
        let auth = self.discover_issuer(&resource, stored.as_ref()).await?;
        self.log_in(resource, auth, LoginReason::Explicit).await
    }

    /// Deletes the stored login, client included, and returns whether there was one.
    ///
    /// # Errors
    /// If the store cannot be read or written.
    pub async fn logout(&self) -> Result<bool> {
        let _guard = self.load_lock.lock().await;
        let existed = self.options.store.read_login(&self.server).await?.is_some();
        if existed {
            let mut locked = self.options.store.lock_logins(&self.server).await?;
            locked.logins.0.retain(|login| !login.servers.contains(&self.server));
            locked.save().await?;
        }
        self.cache_token(None, TokenSource::Store);
        Ok(existed)
    }

    /// Tries the store, a refresh and a login, in that order. Returns whether it got a new token.
    async fn acquire_token(
        &self,
        challenge: &Challenge,
        reason: LoginReason,
        rejected: Option<&HeaderValue>,
        is_retry: bool,
    ) -> Result<bool> {
        let is_new = |login: &&Login| login.header().is_some_and(|new| Some(&new) != rejected);

        // Another request or process may have got a new token already.
        let stored = self.options.store.read_login(&self.server).await?;
        if let Some(login) = stored.as_ref().filter(is_new) {
            self.cache_token(Some(login), TokenSource::Store);
            return Ok(true);
        }
        if stored.as_ref().is_none_or(|login| login.tokens.is_none()) {
            self.cache_token(None, TokenSource::Store);
            HttpClient::for_server(&self.server).check_url(&self.server)?;
            self.require_interaction()?;
        }

        let last_url = stored.as_ref().and_then(|login| login.resource_metadata.as_ref());
        let resource = Resource::discover(&self.server, challenge, last_url).await?;
        let auth = self.discover_issuer(&resource, stored.as_ref()).await?;
        if let Some(login) = stored.filter(|login| login.is_for(&auth.issuer, &resource.id))
            && let Some(header) = login.header()
        {
            // A retry does not repeat the step that produced the rejected token.
            let last_source =
                self.cached.lock().as_ref().filter(|_| is_retry).map(|cached| cached.source);
            match (reason, last_source) {
                (LoginReason::StepUp, _)
                    if login.requested_scopes.is_superset(&resource.scopes) =>
                {
                    return Ok(false);
                }
                (LoginReason::StepUp, _) => {
                    // The next login requests these scopes, also if this one cannot start.
                    let mut locked = self.options.store.lock_logins(&self.server).await?;
                    if let Some(login) = locked.logins.find_mut(&self.server) {
                        login.missing_scopes.extend(resource.scopes.clone());
                    }
                    locked.save().await?;
                }
                (_, Some(TokenSource::Login)) => return Ok(false),
                (_, Some(TokenSource::Refresh)) => {}
                (_, Some(TokenSource::Store) | None) => {
                    match self.refresh_token(Some((header, auth.token_endpoint.clone()))).await {
                        Ok(login) if login.as_ref().filter(is_new).is_some() => {
                            self.cache_token(login.as_ref(), TokenSource::Refresh);
                            return Ok(true);
                        }
                        Ok(_) | Err(Error::Denied { .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        self.log_in(resource, auth, reason).await.map(|()| true)
    }

    /// Discovers the configured authorization server, or else the one in use, or else the first.
    async fn discover_issuer(
        &self,
        resource: &Resource,
        stored: Option<&Login>,
    ) -> Result<AuthServer> {
        let issuers = &resource.issuers;
        let find_listed = |issuer: &String| {
            let is_tenant = issuers.iter().any(|listed| includes_tenant(listed, issuer));
            let listed = issuers.iter().find(|listed| describes_issuer(issuer, listed));
            listed.or(is_tenant.then_some(issuer)).cloned()
        };
        let issuer = match &self.options.issuer {
            Some(issuer) => {
                find_listed(issuer).ok_or_else(|| Error::issuer_mismatch(issuer, &issuers[0]))?
            }
            None => {
                stored.and_then(|login| find_listed(&login.issuer)).unwrap_or(issuers[0].clone())
            }
        };
        AuthServer::discover(&self.server, resource, &issuer).await
    }

    /// Runs an interactive login, and stores it. The store is unlocked while the user logs in.
    async fn log_in(
        &self,
        resource: Resource,
        auth: AuthServer,
        reason: LoginReason,
    ) -> Result<()> {
        let (interaction, http) =
            (self.require_interaction()?, HttpClient::for_server(&self.server));
        let mut locked = self.options.store.lock_logins(&self.server).await?;
        let mut missing = Scopes::default();
        if let Some(login) = locked.logins.find_mut(&self.server) {
            // A client's secret must not follow the MCP server to another authorization server.
            let is_same_client = self.options.client_id.as_ref() == Some(&login.client.id);
            if is_same_client && login.issuer != auth.issuer && self.options.issuer.is_none() {
                let (registered, current) =
                    (sanitize_text(&login.issuer), sanitize_text(&auth.issuer));
                return Err(Error::ClientOfAnotherIssuer { registered, current });
            }
            // Tried once only, so that a scope that the issuer rejects cannot block every login.
            missing = std::mem::take(&mut login.missing_scopes);
        }
        // An unwritable store fails here, before the user is prompted.
        locked.save().await?;
        let previous = locked.logins.0.iter().find(|old| old.is_for(&auth.issuer, &resource.id));
        let previous = previous.cloned();
        drop(locked);

        let exceptions = previous.as_ref().map_or_default(|login| login.exceptions);
        let exceptions = exceptions.merge_with(self.options.exceptions);
        // Revision 2025-03-26 requires PKCE, but not that it be declared.
        auth.require_pkce(exceptions.assumes_pkce || resource.metadata_url.is_none())?;

        let configured = &self.options.scopes;
        let retained = previous.as_ref().map_or_default(|login| &login.requested_scopes | &missing);
        let requested_scopes = match reason {
            LoginReason::Explicit if !configured.is_empty() => configured.clone(),
            LoginReason::Unauthorized if !configured.is_empty() => configured | &retained,
            _ => &(configured | &resource.scopes) | &retained,
        };

        let redirect_uri = interaction.redirect_uri().await;
        let redirect_uri = redirect_uri.map_err(|error| Error::Interaction(error.to_string()))?;
        let previous_client = previous.map(|login| login.client).filter(|client| {
            match &client.registration {
                Registration::PreRegistered | Registration::MetadataDocument => true,
                // Issuers delete dynamic clients, and then show an error page without a redirect.
                // Only a valid token proves that this client still exists.
                Registration::Dynamic { redirect_uri: registered } => {
                    reason == LoginReason::StepUp && *registered == redirect_uri
                }
            }
        });
        let name = self.options.client_name.as_deref().unwrap_or("Tercet");
        let client = match self.options.build_client(&auth)?.or(previous_client) {
            Some(client) => client,
            None => Client::register(http, &auth, name, &redirect_uri).await?,
        };

        let mut login = Login {
            issuer: auth.issuer.clone(),
            resource: resource.id,
            servers: Vec::new(),
            resource_metadata: resource.metadata_url,
            token_endpoint: auth.token_endpoint.clone(),
            client,
            requested_scopes,
            missing_scopes: Scopes::new(),
            exceptions,
            tokens: None,
        };
        login.tokens = Some(login.authorize(http, &auth, interaction, &redirect_uri).await?);
        let mut locked = self.options.store.lock_logins(&self.server).await?;
        locked.logins.insert(&self.server, login.clone());
        locked.save().await?;
        self.cache_token(Some(&login), TokenSource::Login);
        Ok(())
    }

    /// Refreshes the stored token if it is due or was `rejected`, and returns the stored login.
    ///
    /// A refresh token may be single-use, so the lock is held throughout, and a spawned task saves
    /// the new token even if this future is dropped.
    async fn refresh_token(&self, rejected: Option<RejectedToken>) -> Result<Option<Login>> {
        let task = refresh_login(self.options.store.clone(), self.server.clone(), rejected);
        tokio::spawn(task).await.unwrap_or_else(|error| {
            Err(Error::Unavailable { url: redact_url(&self.server), reason: error.to_string() })
        })
    }

    fn require_interaction(&self) -> Result<&dyn Interaction> {
        let interaction = self.options.interaction.as_deref();
        interaction.ok_or_else(|| Error::LoginRequired { server: redact_url(&self.server) })
    }

    fn fresh_header(&self) -> Option<Option<HeaderValue>> {
        let cached = self.cached.lock();
        let fresh = cached.as_ref().filter(|cached| {
            !is_due(cached.refresh_at) && cached.checked_at.elapsed() < STORE_CHECK_INTERVAL
        })?;
        Some(fresh.header.clone())
    }

    fn cache_token(&self, login: Option<&Login>, source: TokenSource) {
        let header = login.and_then(Login::header);
        let mut cached = self.cached.lock();
        // Reading a token back from the store does not change where it came from.
        let unchanged =
            cached.take().filter(|old| source == TokenSource::Store && old.header == header);
        let source = unchanged.map_or(source, |unchanged| unchanged.source);
        let refresh_at = login.and_then(Login::refresh_at);
        *cached = Some(CachedToken { header, refresh_at, source, checked_at: Instant::now() });
    }

    fn build_not_offered(&self, reason: &str) -> Error {
        Error::NotOffered { server: redact_url(&self.server), reason: reason.to_owned() }
    }

    fn build_rejection(
        &self,
        status: StatusCode,
        challenge: &Challenge,
        header: Option<&HeaderValue>,
    ) -> Error {
        let scopes = format_scopes(&challenge.scopes);
        let scope_hint = (!scopes.is_empty()).then(|| format!("needs the scope {scopes}"));
        let mut parts = vec![format!("HTTP {status}")];
        parts.extend(
            [challenge.error.clone(), scope_hint, challenge.description.clone()]
                .into_iter()
                .flatten(),
        );
        let token = header.and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let reason = redact_text(&parts.join("; "), token.as_slice());
        Error::Rejected { server: redact_url(&self.server), reason }
    }
}

/// A token that the MCP server rejected, and the current token endpoint of its issuer.
type RejectedToken = (HeaderValue, Url);

async fn refresh_login(
    store: Store,
    server: Url,
    rejected: Option<RejectedToken>,
) -> Result<Option<Login>> {
    let mut locked = store.lock_logins(&server).await?;
    let Some(mut login) = locked.logins.find_mut(&server).cloned() else { return Ok(None) };
    match rejected.filter(|(header, _)| login.header().as_ref() == Some(header)) {
        Some((_, token_endpoint)) => login.token_endpoint = token_endpoint,
        None if is_due(login.refresh_at()) => {}
        None => return Ok(Some(login)),
    }
    if let Some(Tokens { refresh_token: Some(token), .. }) = &login.tokens {
        // An unwritable store fails here, before the refresh token is consumed.
        locked.save().await?;
        login.tokens = match login.refresh_tokens(HttpClient::for_server(&server), token).await {
            Err(Error::Denied { code, .. }) if code == "invalid_grant" => None,
            tokens => Some(tokens?),
        };
        if let Some(stored) = locked.logins.find_mut(&server) {
            stored.clone_from(&login);
        }
        locked.save().await?;
    }
    Ok(Some(login))
}

impl fmt::Debug for Authorizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authorizer")
            .field("server", &redact_url(&self.server))
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
