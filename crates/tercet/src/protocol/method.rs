//! The names of the protocol's methods.

macro_rules! methods {
    ($($constant:ident = $name:literal,)*) => {
        $(pub(crate) const $constant: &str = $name;)*

        /// Returns the constant that equals `name`, which avoids an allocation.
        pub(crate) fn find_known(name: &str) -> Option<&'static str> {
            match name {
                $($constant => Some($constant),)*
                _ => None,
            }
        }
    };
}

/// Whether a revision of the core protocol defines or reserves `name`, so that no extension can.
pub(crate) fn is_core(name: &str) -> bool {
    find_known(name).is_some() || name.starts_with("notifications/")
}

methods! {
    DISCOVER = "server/discover",
    LIST_TOOLS = "tools/list",
    CALL_TOOL = "tools/call",
    LIST_RESOURCES = "resources/list",
    LIST_TEMPLATES = "resources/templates/list",
    READ_RESOURCE = "resources/read",
    LIST_PROMPTS = "prompts/list",
    GET_PROMPT = "prompts/get",
    COMPLETE = "completion/complete",
    LISTEN = "subscriptions/listen",

    ELICIT = "elicitation/create",
    SAMPLE = "sampling/createMessage",
    LIST_ROOTS = "roots/list",

    GET_TASK = "tasks/get",
    UPDATE_TASK = "tasks/update",
    CANCEL_TASK = "tasks/cancel",
    CANCELLED = "notifications/cancelled",
    PROGRESS = "notifications/progress",
    LOG = "notifications/message",
    ACKNOWLEDGED = "notifications/subscriptions/acknowledged",
    TOOLS_CHANGED = "notifications/tools/list_changed",
    PROMPTS_CHANGED = "notifications/prompts/list_changed",
    RESOURCES_CHANGED = "notifications/resources/list_changed",
    RESOURCE_UPDATED = "notifications/resources/updated",

    // Only the handshake revisions have these.
    INITIALIZE = "initialize",
    INITIALIZED = "notifications/initialized",
    ROOTS_CHANGED = "notifications/roots/list_changed",
    LIST_TASKS = "tasks/list",
    TASK_RESULT = "tasks/result",
    PING = "ping",
    SET_LOG_LEVEL = "logging/setLevel",
    SUBSCRIBE = "resources/subscribe",
    UNSUBSCRIBE = "resources/unsubscribe",
}
