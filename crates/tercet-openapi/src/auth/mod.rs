//! Adds the configured credentials to a request, by the document's security schemes.

mod oauth;
mod secrets;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tercet::did_you_mean;
use tercet::process::Secrets;
use tercet_sources::http::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use tercet_sources::http::{Client, Request, Url, percent_encode};

use self::oauth::TokenSource;
use self::secrets::SecretSet;
pub(crate) use self::secrets::abridge_text;
use crate::document::{Document, Node};
use crate::error::{CallError, Error};
use crate::operation::Position;
use crate::settings::{Credential, Settings};

/// Headers and query parameters whose values are known in advance.
#[derive(Clone, Default)]
pub(crate) struct FixedValues {
    headers: HeaderMap,
    query: Vec<(String, String)>,
}

/// What one credential adds to a request.
enum Authorizer {
    Fixed(FixedValues),
    OAuth(Box<TokenSource>),
}

pub(crate) struct Auth {
    /// The values that every request has.
    fixed: FixedValues,
    /// Each credential, with the name of its scheme.
    authorizers: Vec<(String, Authorizer)>,
    /// The parameters that the configuration sets, or that a scheme's key goes in.
    reserved: Vec<(Position, String)>,
    secrets: SecretSet,
}

impl FixedValues {
    pub(crate) fn from_settings(settings: &Settings) -> Result<Self, Error> {
        let mut values = Self { query: settings.query.clone(), ..Self::default() };
        settings.headers.iter().try_for_each(|(name, value)| values.add_header(name, value))?;
        Ok(values)
    }

    fn add_header(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let header = name.trim().parse::<HeaderName>().ok().zip(value.trim().parse().ok());
        let (name, value) = header.ok_or(Error::InvalidHeader)?;
        self.headers.append(name, value);
        Ok(())
    }

    /// Adds the values to `request`. A header replaces the request's, except that cookies add up.
    pub(crate) fn apply_to(&self, request: &mut Request) {
        let cookies = request.headers.get_all(COOKIE).iter().chain(self.headers.get_all(COOKIE));
        let cookies = Vec::from_iter(cookies.map(HeaderValue::as_bytes)).join(&b"; "[..]);
        request.headers.extend(self.headers.clone());
        if let Some(value) =
            HeaderValue::from_bytes(&cookies).ok().filter(|value| !value.is_empty())
        {
            request.headers.insert(COOKIE, value);
        }
        let pairs = self.query.iter();
        request.append_query(
            pairs.map(|(name, value)| percent_encode(name) + "=" + &percent_encode(value)),
        );
    }

    fn list_names(&self) -> impl Iterator<Item = (Position, String)> {
        let headers = self.headers.keys().map(|name| (Position::Header, name.to_string()));
        let cookies = self.headers.get_all(COOKIE).iter().flat_map(HeaderValue::to_str);
        let cookies =
            cookies.flat_map(|list| list.split(';')).filter_map(|pair| pair.split_once('='));
        headers
            .chain(cookies.map(|(name, _)| (Position::Cookie, name.trim().into())))
            .chain(self.query.iter().map(|(name, _)| (Position::Query, name.clone())))
    }
}

impl Auth {
    /// Matches the credentials of `settings` with the security schemes of `document`.
    pub(crate) fn new(
        document: &Document,
        document_url: Option<&Url>,
        settings: &Settings,
        fixed: FixedValues,
    ) -> Result<Self, Error> {
        let root = document.root();
        let schemes =
            root.get("components").get("securitySchemes").or(root.get("securityDefinitions"));
        let mut reserved = Vec::from_iter(fixed.list_names());
        let base_query = settings.url.iter().flat_map(Url::query_pairs);
        reserved.extend(base_query.map(|(name, _)| (Position::Query, name.into())));
        let resolved = schemes.members().flat_map(|(_, scheme)| document.resolve_reference(scheme));
        reserved.extend(
            resolved.filter_map(get_key_parameter).map(|(position, name)| (position, name.into())),
        );

        let mut authorizers = Vec::new();
        for (name, credential) in &settings.credentials {
            let reject = |problem| Error::InvalidCredential { scheme: name.clone(), problem };
            let scheme =
                document.resolve_reference(schemes.get(name)).ok().filter(|node| node.is_object());
            let scheme = scheme.ok_or_else(|| reject(describe_unknown_scheme(name, schemes)))?;
            let authorizer = match credential {
                Credential::Client { .. } => {
                    let source = TokenSource::new(scheme, credential, document_url, settings);
                    Authorizer::OAuth(source.map_err(|error| reject(error.to_string()))?.into())
                }
                _ => Authorizer::Fixed(
                    build_fixed_values(scheme, credential)
                        .map_err(|error| reject(error.to_string()))?,
                ),
            };
            authorizers.push((name.clone(), authorizer));
        }
        Ok(Self { fixed, authorizers, reserved, secrets: SecretSet::new(settings, document_url) })
    }

    /// Whether the parameter `name` is not the model's to supply.
    pub(crate) fn reserves_parameter(&self, position: Position, name: &str) -> bool {
        self.reserved
            .iter()
            .any(|reserved| reserved.0 == position && reserved.1.eq_ignore_ascii_case(name))
    }

    /// Returns the credentials for the first of the alternatives in `security` that has them all,
    /// or else for the one that has most. A document without any requirement gets all of them.
    pub(crate) fn select_credentials(&self, security: Node) -> Vec<usize> {
        if security.is_null() {
            return (0..self.authorizers.len()).collect();
        }
        let alternatives = security.items().map(|requirement| {
            let is_required = |index: &usize| {
                requirement.members().any(|(name, _)| name == self.authorizers[*index].0)
            };
            let indexes = Vec::from_iter((0..self.authorizers.len()).filter(is_required));
            (requirement.members().len() - indexes.len(), indexes)
        });
        let usable = alternatives.filter(|(_, indexes)| !indexes.is_empty());
        usable
            .min_by_key(|(missing_count, _)| *missing_count)
            .map_or_default(|(_, indexes)| indexes)
    }

    /// Adds the credentials at `indexes` and the fixed values to `request`. It may fetch a token.
    pub(crate) async fn authorize_request(
        &self,
        request: &mut Request,
        indexes: &[usize],
        client: &Client,
    ) -> Result<(), CallError> {
        for index in indexes {
            match &self.authorizers[*index].1 {
                Authorizer::Fixed(values) => values.apply_to(request),
                Authorizer::OAuth(source) => {
                    let header = source.get_header(client, &self.secrets).await?;
                    request.headers.insert(AUTHORIZATION, header);
                }
            }
        }
        self.fixed.apply_to(request);
        Ok(())
    }

    /// Discards the access tokens among the credentials at `indexes`, and returns whether any exist.
    pub(crate) async fn discard_tokens(&self, indexes: &[usize]) -> bool {
        let mut has_token = false;
        for index in indexes {
            if let Authorizer::OAuth(source) = &self.authorizers[*index].1 {
                source.discard_token().await;
                has_token = true;
            }
        }
        has_token
    }

    /// Returns the configured secrets, and the recent access tokens.
    pub(crate) fn get_secrets(&self) -> Arc<Secrets> {
        self.secrets.get_secrets()
    }
}

/// Returns where the key of an `apiKey` scheme goes.
fn get_key_parameter(scheme: Node<'_>) -> Option<(Position, &str)> {
    scheme.get("type").as_text().filter(|kind| kind.eq_ignore_ascii_case("apiKey"))?;
    Position::parse(scheme.get("in").as_text()?).zip(scheme.get("name").as_trimmed_text())
}

/// Why a credential does not fit its scheme.
#[derive(Debug, thiserror::Error)]
enum SchemeError {
    #[error("This scheme is HTTP basic authentication, which needs `username` and `password`.")]
    NeedsLogin,
    #[error("This scheme needs a `token`.")]
    NeedsToken,
    #[error("Tercet does not support this kind of scheme. Set its header in `headers`.")]
    Unsupported,
    #[error("This credential cannot be sent in a header, since it is not one line.")]
    InvalidValue,
}

fn build_fixed_values(scheme: Node, credential: &Credential) -> Result<FixedValues, SchemeError> {
    let get_lowercase = |key| scheme.get(key).as_text().map_or_default(str::to_ascii_lowercase);
    let kind = if get_lowercase("type") == "http" {
        get_lowercase("scheme")
    } else {
        get_lowercase("type")
    };
    let mut values = FixedValues::default();
    let (name, value) = match (&*kind, credential) {
        ("basic", Credential::Basic { username, password }) => {
            ("authorization", format!("Basic {}", encode_login(username, password)))
        }
        ("basic", _) => return Err(SchemeError::NeedsLogin),
        ("bearer" | "oauth2" | "openidconnect", Credential::Token(token)) => {
            ("authorization", format!("Bearer {}", token.trim()))
        }
        ("apikey", Credential::Token(token)) => match get_key_parameter(scheme) {
            Some((Position::Header, name)) => (name, token.clone()),
            Some((Position::Cookie, name)) => ("cookie", format!("{name}={}", token.trim())),
            Some((Position::Query, name)) => {
                values.query.push((name.into(), token.trim().into()));
                return Ok(values);
            }
            _ => return Err(SchemeError::Unsupported),
        },
        ("apikey" | "bearer" | "oauth2" | "openidconnect", _) => {
            return Err(SchemeError::NeedsToken);
        }
        _ => return Err(SchemeError::Unsupported),
    };
    values.add_header(name, &value).map(|()| values).or(Err(SchemeError::InvalidValue))
}

fn encode_login(username: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{username}:{password}"))
}

fn describe_unknown_scheme(name: &str, schemes: Node) -> String {
    let names = Vec::from_iter(schemes.members().take(10).map(|(name, _)| name));
    let hint = match did_you_mean(name, &names) {
        _ if names.is_empty() => " It has none, so use `headers` or `query`.".into(),
        hint if hint.is_empty() => format!(" It has {names:?}."),
        hint => hint,
    };
    format!("The document has no security scheme `{name}`.{hint}")
}
