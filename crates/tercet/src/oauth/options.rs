//! The options of an OAuth login.

use std::fmt;
use std::sync::Arc;

use oauth2::ClientSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::challenge::{Scopes, parse_scopes};
use super::discovery::AuthServer;
use super::error::{Error, Result, redact_url};
use super::interaction::Interaction;
use super::registration::{AuthMethod, Client, Registration};
use super::store::Store;

/// How an [`Authorizer`](super::Authorizer) logs in.
///
/// By default it uses and refreshes the user's stored logins, and never starts a new one.
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(super) store: Store,
    pub(super) interaction: Option<Arc<dyn Interaction>>,
    pub(super) client_name: Option<String>,
    pub(super) client_id: Option<String>,
    pub(super) client_secret: Option<ClientSecret>,
    pub(super) client_metadata_url: Option<Url>,
    pub(super) issuer: Option<String>,
    pub(super) scopes: Scopes,
    pub(super) exceptions: Exceptions,
}

/// The requirements of MCP that the user has waived for one authorization server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Exceptions {
    pub(super) assumes_pkce: bool,
    pub(super) omits_resource: bool,
}

impl Exceptions {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn merge_with(self, other: Self) -> Self {
        Self {
            assumes_pkce: self.assumes_pkce || other.assumes_pkce,
            omits_resource: self.omits_resource || other.omits_resource,
        }
    }
}

impl Options {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores logins in `store`, instead of [`Store::user`].
    pub fn store(self, store: Store) -> Self {
        Self { store, ..self }
    }

    /// Prompts the user through `interaction` whenever a login is needed.
    pub fn interaction(self, interaction: impl Interaction) -> Self {
        Self { interaction: Some(Arc::new(interaction)), ..self }
    }

    /// Sets the name on the consent page, for dynamic client registration.
    pub fn client_name(self, name: impl Into<String>) -> Self {
        Self { client_name: Some(name.into()), ..self }
    }

    /// Uses a client that was registered with the authorization server beforehand.
    pub fn client(self, id: impl Into<String>, secret: Option<String>) -> Self {
        Self { client_id: Some(id.into()), client_secret: secret.map(ClientSecret::new), ..self }
    }

    /// Uses the client metadata document at `url` as the client id, where that is accepted.
    pub fn client_metadata_url(self, url: Url) -> Self {
        Self { client_metadata_url: Some(url), ..self }
    }

    /// Logs in only at this authorization server, which the MCP server must list. If it lists an
    /// issuer for several tenants of Entra ID, this can be the issuer of one tenant.
    pub fn issuer(self, issuer: impl Into<String>) -> Self {
        Self { issuer: Some(issuer.into()), ..self }
    }

    /// Requests `scopes`, instead of those that the server suggests.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { scopes: parse_scopes(scopes), ..self }
    }

    /// Logs in with PKCE (S256) also if the authorization server's metadata does not mention it, as
    /// that of Microsoft Entra ID does not. Use it only for a server that you know to enforce PKCE.
    ///
    /// It is stored with the login, and applies to later ones for the same issuer and resource.
    pub fn assume_pkce(mut self) -> Self {
        self.exceptions.assumes_pkce = true;
        self
    }

    /// Sends no `resource` parameter, for an authorization server that rejects it. The scopes alone
    /// then decide which API accepts the token.
    ///
    /// It is stored with the login, and applies to later ones for the same issuer and resource.
    pub fn omit_resource(mut self) -> Self {
        self.exceptions.omits_resource = true;
        self
    }

    /// Returns the configured OAuth client, if there is one that `auth` accepts.
    pub(super) fn build_client(&self, auth: &AuthServer) -> Result<Option<Client>> {
        let (id, auth_method, registration) = if let Some(id) = &self.client_id {
            let auth_method = AuthMethod::from_secret(self.client_secret.clone(), None, auth)?;
            (id.clone(), auth_method, Registration::PreRegistered)
        } else if let Some(url) = &self.client_metadata_url
            && auth.client_id_metadata_document_supported == Some(true)
        {
            if url.scheme() != "https" || url.path() == "/" {
                let reason = "a client metadata URL needs https and a path";
                return Err(Error::UnsafeUrl { url: redact_url(url), reason });
            }
            (url.to_string(), AuthMethod::None, Registration::MetadataDocument)
        } else {
            return Ok(None);
        };
        Ok(Some(Client { id, auth_method, registration }))
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("store", &self.store)
            .field("interactive", &self.interaction.is_some())
            .field("client_id", &self.client_id)
            .field("issuer", &self.issuer)
            .field("scopes", &self.scopes)
            .field("exceptions", &self.exceptions)
            .finish_non_exhaustive()
    }
}
