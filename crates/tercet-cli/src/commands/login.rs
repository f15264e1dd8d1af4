//! `tercet login`.

use std::env;

use tercet::client::Remote;
use tercet::oauth::{Authorizer, Browser, Error, Options, Url};

use crate::error::CliError;
use crate::terminal::print_message;

/// The variable with the client secret. An argument would be visible in the process list.
const SECRET_VARIABLE: &str = "TERCET_CLIENT_SECRET";

const EXAMPLES: &str = "\
Examples:
  tercet login https://example.com/mcp
  tercet login https://example.com/mcp --client-id my-app --callback-port 8765
  tercet login https://example.com/mcp --client-id my-entra-app --assume-pkce
  tercet login https://example.com/mcp --logout

Every command then uses the login for that URL, and refreshes it.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Login {
    /// The MCP server's URL
    url: String,

    /// Ask for this scope, instead of those that the server suggests (repeatable)
    #[arg(long)]
    scope: Vec<String>,

    /// A client that you registered; its secret, if it has one, is read from TERCET_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,

    /// A client metadata document, to use as the client's id
    #[arg(long, value_name = "URL")]
    client_metadata_url: Option<Url>,

    /// The authorization server to use, where the server lists several
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,

    /// Use PKCE (S256) although the authorization server does not declare it, as for Entra ID
    #[arg(long)]
    assume_pkce: bool,

    /// Send no `resource` parameter, for an authorization server that rejects it
    #[arg(long)]
    omit_resource: bool,

    /// The port in the redirect, `http://127.0.0.1:PORT/callback`; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    callback_port: u16,

    /// Only print the address of the login page
    #[arg(long)]
    no_browser: bool,

    /// Delete the stored login instead
    #[arg(long)]
    logout: bool,
}

impl Login {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let remote = Remote::new(&self.url).map_err(|error| error.kind.to_string());
        let remote = remote.map_err(|reason| tercet_config::Error::InvalidUrl { reason })?;
        let authorizer = Authorizer::new(remote.url().clone(), self.build_options());
        let outcome = if !self.logout {
            authorizer.login().await.map(|()| "Logged in to")
        } else {
            let existed = authorizer.logout().await;
            existed.map(|existed| if existed { "Logged out of" } else { "There was no login for" })
        };
        let outcome = outcome.map_err(|error| match error {
            Error::ClientRequired { .. } => CliError::Usage(format!("{error} with --client-id.")),
            Error::PkceNotDeclared { .. } => CliError::Connection(format!(
                "{error}. If you know that it enforces S256, as Microsoft Entra ID does, add \
                 --assume-pkce."
            )),
            _ if error.is_resource_rejected() && !self.omit_resource => {
                CliError::Connection(format!(
                    "{error}. If the scopes identify the MCP server's own API, add --omit-resource."
                ))
            }
            Error::ClientOfAnotherIssuer { .. } | Error::Store { .. } => {
                CliError::from_usage(error)
            }
            _ => CliError::Connection(error.to_string()),
        })?;
        print_message(format_args!("{outcome} {}", remote.label()));
        Ok(())
    }

    fn build_options(&self) -> Options {
        let mut browser = Browser::new(|url| {
            print_message(format_args!("Log in at this address. Ctrl+C cancels.\n\n  {url}\n"));
        });
        if self.no_browser {
            browser = browser.opener(|_| Ok(()));
        }
        let mut options =
            Options::new().interaction(browser.port(self.callback_port)).scopes(&self.scope);
        if let Some(id) = &self.client_id {
            options = options
                .client(id, env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty()));
        }
        if let Some(url) = &self.client_metadata_url {
            options = options.client_metadata_url(url.clone());
        }
        if let Some(issuer) = &self.issuer {
            options = options.issuer(issuer);
        }
        if self.assume_pkce {
            options = options.assume_pkce();
        }
        if self.omit_resource {
            options = options.omit_resource();
        }
        options
    }
}
