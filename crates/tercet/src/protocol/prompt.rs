//! Prompts, which are message templates that the user selects.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::view::{get_items, impl_metadata, view};
use super::{Content, Role, RpcError};
use crate::json::{RawJson, RawObject};

/// The values of a prompt's arguments, which the protocol always sends as text.
pub type Arguments = BTreeMap<String, String>;

view! {
    /// The definition of a prompt, as `prompts/list` returns it.
    Prompt, "a prompt", strings: "name"
}

view! {
    /// One argument of a prompt.
    PromptArgument, "a prompt argument", strings: "name"
}

impl_metadata!(Prompt, PromptArgument);

impl Prompt {
    /// Creates a prompt. Unless you add arguments, they are derived from its handler's types.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self(RawObject::new().with("name", name.into())).with_description(description)
    }

    /// Adds an argument.
    #[must_use]
    pub fn with_argument(self, argument: PromptArgument) -> Self {
        let arguments = self.arguments().into_iter().chain([argument]);
        self.with("arguments", RawJson::from_iter(arguments))
    }

    /// The arguments, in order.
    pub fn arguments(&self) -> Vec<PromptArgument> {
        get_items(&self.0, "arguments")
    }

    /// Validates `arguments` and removes empty optional ones, since hosts send a blank field as an
    /// empty string.
    ///
    /// # Errors
    /// If `arguments` has an undeclared argument or lacks a required one.
    pub fn check_arguments(&self, mut arguments: Arguments) -> Result<Arguments, RpcError> {
        let declared = self.arguments();
        let names = || declared.iter().map(PromptArgument::name);
        if let Some(unknown) =
            arguments.keys().find(|name| names().all(|candidate| candidate != *name))
        {
            return Err(RpcError::unknown("argument", unknown, names()));
        }
        for argument in &declared {
            let name = argument.name();
            if !argument.is_required() {
                arguments.retain(|key, text| key != name || !text.is_empty());
            } else if !arguments.contains_key(name) {
                return Err(RpcError::invalid_params(format!("Missing argument `{name}`.")));
            }
        }
        Ok(arguments)
    }
}

impl PromptArgument {
    /// Creates a required argument.
    pub fn required(name: impl Into<String>) -> Self {
        Self::optional(name).with("required", true)
    }

    /// Creates an optional argument.
    pub fn optional(name: impl Into<String>) -> Self {
        Self(RawObject::new().with("name", name.into()).with("required", false))
    }

    /// Whether the argument is required.
    pub fn is_required(&self) -> bool {
        self.0.get("required").and_then(RawJson::as_bool) == Some(true)
    }
}

view! {
    /// One message of a prompt.
    PromptMessage, "a prompt message", strings: "role"
}

impl PromptMessage {
    /// Creates a message with `role` and `content`.
    pub fn new(role: Role, content: impl Into<Content>) -> Self {
        Self(RawObject::new())
            .with("role", RawJson::from_value(&role))
            .with("content", content.into())
    }

    /// Creates a message with the role `user`.
    pub fn user(content: impl Into<Content>) -> Self {
        Self::new(Role::User, content)
    }

    /// Creates a message with the role `assistant`.
    pub fn assistant(content: impl Into<Content>) -> Self {
        Self::new(Role::Assistant, content)
    }

    /// The sender's role.
    pub fn role(&self) -> Role {
        if self.0.get_unescaped("role") == "assistant" { Role::Assistant } else { Role::User }
    }

    /// The content block, if it is an object.
    pub fn content(&self) -> Option<Content> {
        self.0.get("content")?.clone().try_into().ok()
    }
}

view! {
    /// The result of `prompts/get`.
    PromptResult, "a prompt result"
}

impl PromptResult {
    /// Creates a result with `messages`, in order.
    pub fn new(messages: impl IntoIterator<Item = PromptMessage>) -> Self {
        Self(RawObject::new().with("messages", RawJson::from_iter(messages)))
    }

    /// Returns the messages. One without a role gets the role `user` and a logged warning, since
    /// dropping it would change the prompt's meaning.
    pub fn messages(&self) -> Vec<PromptMessage> {
        let raw_messages = self.0.get("messages").and_then(RawJson::to_array).unwrap_or_default();
        let mut is_role_missing = false;
        let messages = Vec::from_iter(raw_messages.into_iter().map(|message| {
            let mut members = message.into_object().unwrap_or_default();
            if members.unescape_member("role") {
                return PromptMessage(members);
            }
            is_role_missing = true;
            PromptMessage(members).with("role", "user")
        }));
        if is_role_missing {
            tracing::warn!("a message of the prompt has no role, so it gets the role `user`.");
        }
        messages
    }

    /// The description of the prompt.
    pub fn description(&self) -> Option<Cow<'_, str>> {
        self.0.get_str("description")
    }

    /// Sets the description of the prompt.
    #[must_use]
    pub fn with_description(self, description: impl Into<String>) -> Self {
        self.with("description", description.into())
    }
}
