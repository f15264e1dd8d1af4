//! How much of the status one caller may see.

use std::sync::Arc;

use tercet::UriTemplate;
use tercet::client::ClientError;
use tercet::invisible_chars;
use tercet::process::Secrets;
use tercet::protocol::Tool;
use tercet::provider::{Caller, DefinitionList};
use tercet_config::ServerSource;
use tercet_gateway::qualify_name;
use tercet_team::{GrantHandle, GrantSet};

/// Stands for the tools of a server that has listed none. Only a wildcard matches it.
const PLACEHOLDER_TOOL: &str = "0";

/// A reader of the status. The default is unrestricted.
#[derive(Clone, Default)]
pub(super) struct Viewer {
    /// `Some` if an access rule hides anything from the reader.
    grants: Option<Arc<GrantSet>>,
}

impl Viewer {
    pub(super) fn from_caller(caller: &Caller) -> Self {
        Self { grants: GrantHandle::get_grants(caller).filter(|grants| !grants.is_everything()) }
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.grants.is_none()
    }

    pub(super) fn may_call(&self, tool: &str) -> bool {
        self.grants.as_ref().is_none_or(|grants| grants.may_call(tool))
    }

    /// Whether the reader may use `tool` on `database`.
    pub(super) fn may_query(&self, tool: &str, database: &str) -> bool {
        self.grants.as_ref().is_none_or(|grants| {
            let template = UriTemplate::new("db://{name}/").expect("the template is valid");
            grants.may_call(tool) && grants.may_reach(tool, &template.expand([("name", database)]))
        })
    }

    /// Whether the reader may call one of a server's `tools` or, if it has none, all that it could.
    pub(super) fn may_use_server(
        &self,
        namespace: Option<&str>,
        tools: Option<&DefinitionList<Tool>>,
    ) -> bool {
        let may_call = |tool: &str| match namespace {
            Some(server) => self.may_call(&qualify_name(server, tool)),
            None => self.may_call(tool),
        };
        match tools.filter(|tools| !tools.is_empty()) {
            Some(tools) => tools.keys().any(may_call),
            None => may_call(PLACEHOLDER_TOOL),
        }
    }

    /// Returns the error `text` without secrets and hidden characters. A restricted reader gets no
    /// output of the server, which can be about other callers' requests.
    pub(super) fn redact_error(&self, text: &str) -> String {
        let text = match text.split_once(ClientError::OUTPUT_HEADING) {
            Some((summary, _)) if !self.is_unrestricted() => summary,
            _ => text,
        };
        // A server's name can look like a key.
        let name_end = text.find("` ").filter(|_| text.starts_with("the server `"));
        let (subject, rest) = text.split_at(name_end.unwrap_or(0));
        let rest = invisible_chars::remove(rest).into_owned();
        subject.to_owned() + &Secrets::from_output(&rest).redact(rest)
    }

    /// Returns why the entry of `server` cannot be used. A restricted reader gets no file's path.
    pub(super) fn describe_invalid_server(&self, server: &ServerSource) -> String {
        match &server.error {
            Some(error) if self.is_unrestricted() => error.to_string(),
            _ => format!("the server `{}` has an invalid entry", server.label),
        }
    }
}
