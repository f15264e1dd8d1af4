//! REST APIs, as `[apis.NAME]` or the command line names them.

use indexmap::IndexMap;
use tercet_openapi::{Credential, Location, Settings, Url};
use tercet_sql::Limits;

use crate::environment::get_stem;
use crate::error::{Diagnostic, Error};
use crate::file::{Origin, Section};
use crate::format::{ApiConfig, CredentialConfig};
use crate::options::{Operand, Options, find_free_name, get_scheme, join_words};
use crate::servers::{TrustLevel, parse_headers};

const NOT_A_URL: &str = "This is not a URL that starts with `http://` or `https://`.";
const MIXED_CREDENTIAL: &str = "A credential has a `token`, or a `username` and a `password`, or a \
    `client_id` and a `client_secret`. Only the last takes `token_url` and `scopes`.";

/// Lowers the documents among `operands`. Each is named after its file or its host.
pub(crate) fn list_operand_apis(
    options: &Options,
    operands: &[Operand],
) -> Result<Vec<Section<ApiConfig>>, Error> {
    let mut apis = Vec::<Section<ApiConfig>>::new();
    for operand in operands {
        let (spec, base) = match operand {
            Operand::ApiFile(path) => (path.to_string_lossy().into_owned(), get_stem(path)),
            Operand::ApiUrl(url) => {
                let host = parse_http_url(url).and_then(|url| Some(url.host_str()?.to_owned()));
                (url.clone(), host.ok_or(Error::InvalidUrl { reason: "it has no host".into() })?)
            }
            _ => continue,
        };
        let base = Some(join_words(&base, "-")).filter(|name| !name.is_empty());
        let is_taken = |name: &str| apis.iter().any(|api| api.name == name);
        let name = find_free_name(base.as_deref().unwrap_or("api"), '-', is_taken);
        let settings = ApiConfig {
            spec,
            url: options.api_url.clone(),
            headers: parse_headers(&options.headers)?,
            writes: options.allow_writes.then_some(true),
            ..ApiConfig::default()
        };
        apis.push(Section { name, settings, origin: Origin::CommandLine(operand.to_argument()) });
    }

    let (option, problem) = match (&options.api_url, apis.len()) {
        (Some(_), 0) => ("--api-url", "needs an OpenAPI document. In tercet.toml, write `url`"),
        (Some(_), 2..) => ("--api-url", "is for one OpenAPI document. Name several in tercet.toml"),
        (Some(url), _) if parse_http_url(url).is_none() => {
            ("--api-url", "must start with `http://` or `https://`")
        }
        (_, 0) if options.allow_writes => {
            ("--allow-writes", "needs an OpenAPI document. In tercet.toml, write `writes = true`")
        }
        _ => return Ok(apis),
    };
    Err(Error::InvalidOption { option, problem })
}

fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl Section<ApiConfig> {
    /// The trust level of the API's definitions, which are a third party's text.
    pub fn trust_level(&self) -> TrustLevel {
        if self.settings.trust { TrustLevel::Trusted } else { TrustLevel::Untrusted }
    }

    /// Expands and resolves `spec`.
    ///
    /// # Errors
    ///
    /// If a variable is not set, or the URL or the path is invalid.
    pub fn resolve_spec(&self) -> Result<Location, Diagnostic> {
        let spec = &self.settings.spec;
        match get_scheme(&self.expand_text(&["spec"], spec)?) {
            Some(_) => self.expand_url(&["spec"], spec).map(Location::Url),
            None => self.resolve_path(&["spec"], spec).map(Location::Path),
        }
    }

    /// Expands the other keys. `limits` are the defaults of the command line.
    ///
    /// # Errors
    ///
    /// If a variable is not set, a URL is invalid, or a credential has the wrong keys.
    pub fn resolve_settings(&self, limits: Limits) -> Result<Settings, Diagnostic> {
        let config = &self.settings;
        let expand_table = |key, table: &IndexMap<String, String>| {
            let expand = |(name, value): (&String, &String)| {
                Ok((name.clone(), self.expand_text(&[key, name], value)?))
            };
            table.iter().map(expand).collect::<Result<Vec<_>, Diagnostic>>()
        };
        let mut settings = Settings::new(&self.name);
        settings.url = config.url.as_ref().map(|url| self.expand_url(&["url"], url)).transpose()?;
        settings.headers = expand_table("headers", &config.headers)?;
        settings.query = expand_table("query", &config.query)?;
        for (scheme, credential) in &config.credentials {
            settings
                .credentials
                .push((scheme.clone(), self.expand_credential(scheme, credential)?));
        }
        settings.allows_writes = config.writes == Some(true);
        settings.timeout =
            config.timeout.map_or(limits.timeout, std::time::Duration::from_secs_f64);
        let changed_limit = limits.get_configured().max_bytes;
        settings.max_bytes = config.max_bytes.or(changed_limit);
        Ok(settings)
    }

    fn expand_url(&self, keys: &[&str], text: &str) -> Result<Url, Diagnostic> {
        let url = parse_http_url(&self.expand_text(keys, text)?);
        url.ok_or_else(|| self.build_diagnostic(keys, NOT_A_URL))
    }

    fn expand_credential(
        &self,
        scheme: &str,
        config: &CredentialConfig,
    ) -> Result<Credential, Diagnostic> {
        let expand = |key, text: &str| self.expand_text(&["credentials", scheme, key], text);
        let CredentialConfig {
            token,
            username,
            password,
            client_id,
            client_secret,
            token_url,
            scopes,
        } = config;
        let has_client_options = token_url.is_some() || scopes.is_some();
        Ok(match (token, username, password, client_id, client_secret) {
            (Some(token), None, None, None, None) if !has_client_options => {
                Credential::Token(expand("token", token)?)
            }
            (None, Some(username), _, None, None) if !has_client_options => Credential::Basic {
                username: expand("username", username)?,
                password: expand("password", password.as_deref().unwrap_or_default())?,
            },
            (None, None, None, Some(client_id), Some(client_secret)) => Credential::Client {
                client_id: expand("client_id", client_id)?,
                client_secret: expand("client_secret", client_secret)?,
                token_url: (token_url.as_ref())
                    .map(|url| self.expand_url(&["credentials", scheme, "token_url"], url))
                    .transpose()?,
                scopes: scopes.clone().unwrap_or_default(),
            },
            _ => return Err(self.build_diagnostic(&["credentials", scheme], MIXED_CREDENTIAL)),
        })
    }
}
