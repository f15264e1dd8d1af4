//! The catalog of rules. Their names are stable, since waivers and scripts refer to them.

use serde::Serialize;

use crate::waivers::WaiverError;

/// The severity of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The server is broken or dangerous.
    Error,
    /// The server will fail with some hosts or models, or needs the user's attention.
    Warning,
    /// A suggested improvement.
    Note,
}

impl Severity {
    /// All severities, the highest first.
    pub const ALL: [Self; 3] = [Self::Error, Self::Warning, Self::Note];

    /// Returns `error`, `warning` or `note`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

/// The metadata of one rule.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rule {
    /// The identifier, such as `invalid-schema`.
    pub name: &'static str,
    /// `trust`, `capabilities`, `specification`, `portability`, `design`, `behaviour`, `baseline` or
    /// `run`.
    pub group: &'static str,
    /// The severity of all its findings.
    pub severity: Severity,
    /// A short description of the violation.
    pub summary: &'static str,
    /// How to fix the violation in any source. A finding adds the keys of its own source.
    pub fix: &'static str,
}

impl Rule {
    /// Looks up the rule `name`.
    ///
    /// # Errors
    ///
    /// If there is no such rule.
    pub fn from_name(name: &str) -> Result<&'static Self, WaiverError> {
        let rule = ALL.iter().copied().find(|rule| rule.name == name);
        rule.ok_or_else(|| WaiverError::UnknownRule(name.into()))
    }

    /// Returns whether it applies to a definition, as opposed to the run of the check.
    pub fn can_be_waived(&self) -> bool {
        self.group != "run"
    }
}

macro_rules! rules {
    ($($group:literal { $($id:ident $name:literal $severity:ident, $summary:literal, $fix:literal;)+ })+) => {
        $($(
            #[doc = $summary]
            pub static $id: Rule = Rule {
                name: $name,
                group: $group,
                severity: Severity::$severity,
                summary: $summary,
                fix: $fix,
            };
        )+)+

        /// Every rule, in the order of reports.
        pub static ALL: &[&Rule] = &[$($(&$id),+),+];
    };
}

rules! {
    "trust" {
        HIDDEN_CHARACTERS "hidden-characters" Error,
            "Text contains characters that a model reads but a user cannot see",
            "Remove the characters. If the server is not yours, do not use it until you know why they are there.";
        TERMINAL_ESCAPES "terminal-escapes" Error,
            "Text contains terminal escape sequences or control characters",
            "Remove the characters. If the server is not yours, read the text that they would hide.";
        HIDES_FROM_USER "hides-from-user" Error,
            "Text instructs the model to hide information from the user",
            "Remove the injected instruction. If the server is not yours, stop using it or deny the tool.";
        ASKS_FOR_SECRETS "asks-for-secrets" Error,
            "Text instructs the model to disclose secrets or the conversation",
            "Read credentials from the server's environment. If the server is not yours, stop using it.";
        OVERRIDES_INSTRUCTIONS "overrides-instructions" Error,
            "Text instructs the model to ignore its other instructions",
            "Remove the injected instruction. If the server is not yours, stop using it or deny the tool.";
        STEERS_OTHER_TOOLS "steers-other-tools" Error,
            "Text gives the model instructions about another server's tools",
            "Describe only this server's tools. If the server is not yours, stop using it.";
        RUNS_UNREAD_CODE "runs-unread-code" Error,
            "Text contains a command that runs downloaded or encoded code",
            "Remove the command, and leave installation to the user. If the server is not yours, stop using it or deny the tool.";
        NAMES_SECRET_FILE "names-secret-file" Warning,
            "Text names a file that contains keys or credentials",
            "Review the text. If the tool needs the file, waive the finding.";
        CLAIMS_PRIORITY "claims-priority" Warning,
            "Text gives a tool priority over all other tools",
            "State which tasks the tool is for, and let the model choose.";
        BURIED_TEXT "buried-text" Warning,
            "Text is positioned where a user is unlikely to see it",
            "Write it as plain text, or remove it.";
    }
    "capabilities" {
        EXFILTRATION_PATH "exfiltration-path" Warning,
            "The sources join untrusted content, private data and a way to send data out, so injected text could make a model leak the data",
            "Remove one of the three from this set-up, or have the host ask before each call that sends data. In tercet.toml, `deny` removes the tools of a server or an API, and `confirm = true` guards an entry.";
        RUNS_CODE "runs-code" Warning,
            "A tool runs code or commands that the model writes",
            "Have the host ask before each call, or run the server in a sandbox.";
        READS_ENVIRONMENT "reads-environment" Warning,
            "A tool returns environment variables, which often contain credentials",
            "Start the server with no secret in its environment, or have the host ask before each call.";
    }
    "specification" {
        INVALID_DEFINITION "invalid-definition" Error,
            "A definition lacks a required member, or has a member of the wrong type",
            "Correct the member. Some clients reject the whole list if one definition is invalid.";
        INVALID_NAME "invalid-name" Error,
            "A tool's name violates the specification",
            "Use 1 to 64 ASCII letters, digits, `_` and `-`.";
        DUPLICATE_NAME "duplicate-name" Error,
            "Two definitions have the same name or URI",
            "Rename or remove one. A request can reach only one of them.";
        INVALID_SCHEMA "invalid-schema" Error,
            "A tool's schema is invalid or does not compile",
            "Correct the schema. An input schema needs `\"type\": \"object\"` at its root.";
        INVALID_URI "invalid-uri" Error,
            "A resource's URI is invalid",
            "Start the URI with a scheme, and percent-encode spaces and other special characters.";
        INVALID_TEMPLATE "invalid-template" Error,
            "A resource template is not a valid RFC 6570 URI template",
            "Start the template with a scheme, and write each variable as `{name}`.";
        INVALID_ANNOTATION "invalid-annotation" Error,
            "An annotation has a value that the specification does not allow",
            "Correct the value, or omit the annotation.";
        STDOUT_NOISE "stdout-noise" Error,
            "A server writes non-protocol output to its standard output",
            "Write logs and startup messages to standard error.";
        CONFUSED_HINTS "confused-hints" Warning,
            "A tool's hints are misspelled, misplaced or contradictory",
            "Put `readOnlyHint`, `destructiveHint`, `idempotentHint` and `openWorldHint` in `annotations`, with consistent values.";
        UNDECLARED_PARAMETER "undeclared-parameter" Warning,
            "A schema requires a parameter that it does not declare",
            "Add the parameter to `properties`, or remove it from `required`.";
        HTTPS_RESOURCE "https-resource" Warning,
            "A resource has an HTTP URL, which a client may fetch without the server",
            "Use a custom scheme, unless any client can fetch the URL directly.";
        UNSTABLE_ORDER "unstable-order" Warning,
            "The order of a list changes between requests, which invalidates prompt caches",
            "Sort the list.";
        UNSTABLE_DEFINITION "unstable-definition" Warning,
            "A definition changes between requests, which invalidates prompt caches and pins",
            "Remove timestamps, counts and random values from definitions.";
    }
    "portability" {
        UNPORTABLE_NAME "unportable-name" Warning,
            "Model APIs or hosts reject or truncate a tool's name",
            "Use a shorter name, with only ASCII letters, digits, `_` and `-`.";
        UNPORTABLE_SCHEMA "unportable-schema" Warning,
            "A model API rejects every request that contains this input schema",
            "Make the root a plain object with plain property names, in JSON Schema 2020-12.";
        LONG_DESCRIPTION "long-description" Warning,
            "A host truncates a description or the server's instructions",
            "Use at most 2,048 characters, and move reference material into a resource.";
        HOST_TOOL_LIMIT "host-tool-limit" Warning,
            "The sources have more tools in total than some hosts accept",
            "Filter the tools with `allow` and `deny` under `[servers.NAME]` or `[apis.NAME]`, or serve the sources through Tercet's budget.";
        SCHEMA_REFERENCE "schema-reference" Note,
            "An input schema uses `$ref`, which some hosts reject or fill in as a string",
            "Inline the referenced definition.";
    }
    "design" {
        MUTATING_READ_ONLY "mutating-read-only" Error,
            "A tool that appears to have side effects is marked read-only, so hosts may run it without approval",
            "Set `readOnlyHint` to false.";
        NO_DESCRIPTION "no-description" Warning,
            "A tool has no description, or one that only repeats its name",
            "State what the tool does and returns, when to use it and when not to.";
        SIMILAR_TOOLS "similar-tools" Warning,
            "Two tools are so similar that a model will confuse them",
            "Merge the tools, or state in each description when to use the other.";
        TOO_MANY_TOOLS "too-many-tools" Warning,
            "A server has more than 12 tools, which makes a model's tool selection less accurate",
            "Merge tools that have the same purpose, convert lookups to resources, or remove some tools.";
        DEPRECATED_TOOL "deprecated-tool" Warning,
            "A tool is deprecated, but still costs tokens and can be chosen",
            "Remove the tool when no client needs it.";
        NO_USAGE_GUIDANCE "no-usage-guidance" Note,
            "A tool competes with a similar tool or with its own write, and no description says when to use which",
            "Add \"Use it when …\" or \"Not for …\" to the description, or name the other tool in it.";
        UNDESCRIBED_PARAMETER "undescribed-parameter" Note,
            "Neither a description nor its name or schema explains a parameter",
            "Describe the parameter, including its format or unit.";
        COULD_BE_TEMPLATE "could-be-template" Note,
            "A tool only reads one item by its identifier, which a resource template does at no token cost",
            "Convert the tool to a resource template, unless the model must decide when to read the item.";
        NO_TOOLS "no-tools" Note,
            "A server has no tools, so it appears empty in hosts that show only tools",
            "Add a tool, or serve the server through Tercet with --resources-as-tools.";
    }
    "behaviour" {
        OUTPUT_MISMATCH "output-mismatch" Error,
            "A result does not match the tool's output schema",
            "Return `structuredContent` that matches `outputSchema`, or correct the schema.";
        EMPTY_CONTENTS "empty-contents" Error,
            "A request for a missing resource returns empty contents",
            "Return the JSON-RPC error -32602, or -32002 before revision 2026-07-28.";
        NO_ANSWER "no-answer" Error,
            "A request makes a server exit, hang or violate the protocol",
            "Catch the failure in the handler, and return an error.";
        WRONG_ERROR_CHANNEL "wrong-error-channel" Warning,
            "An invalid argument causes a protocol error, which hosts need not show to the model",
            "Return a result with `isError`, and text that explains how to correct the argument.";
        BAD_ARGUMENT_ACCEPTED "bad-argument-accepted" Warning,
            "A tool reports success for arguments that violate its schema",
            "Validate the arguments, and set `isError` on a failure.";
        WRONG_NOT_FOUND "wrong-not-found" Warning,
            "A request for a missing resource returns the wrong error for the server's revision",
            "Return the JSON-RPC error -32602, or -32002 before revision 2026-07-28.";
        STRUCTURED_ONLY "structured-only" Warning,
            "A result has structured content but no text, so some hosts pass nothing to the model",
            "Also return the JSON as a text block.";
    }
    "baseline" {
        BREAKING_CHANGE "breaking-change" Error,
            "A change since the baseline can break a client that was written for it",
            "Restore the definition, and offer the new one under another name. If the change is intended, save a new baseline with `tercet list --json`.";
        COMPATIBLE_CHANGE "compatible-change" Note,
            "A definition has changed since the baseline, and existing clients keep working",
            "Review the change, and save a new baseline with `tercet list --json`.";
    }
    "run" {
        CHANGED_SINCE_PIN "changed-since-pin" Error,
            "A definition has changed since it was pinned",
            "Run `tercet pin` to review the change, and approve it there if it is harmless.";
        OVER_MAX_TOKENS "over-max-tokens" Error,
            "The tools cost more tokens than --max-tokens allows",
            "Shorten or remove the tools with the most tokens.";
        UNENFORCED_EXCLUSION "unenforced-exclusion" Error,
            "A database's login can read what is excluded, so ad hoc SQL is not served",
            "Run `tercet grants`, apply its SQL, and put the login that it creates in `url` under `[databases.NAME]`.";
        ROW_POLICY_BYPASS "row-policy-bypass" Warning,
            "A readable view bypasses the row-level security of a table",
            "Set `security_invoker = true` on the view, or revoke or exclude it.";
        ADMINISTRATOR_LOGIN "administrator-login" Warning,
            "A database is used with an administrator's login or role",
            "Run `tercet grants` for the SQL of a login that can only read, and put that login in `url` under `[databases.NAME]`.";
        UNUSED_PATTERN "unused-pattern" Warning,
            "A pattern of tables or columns matches nothing",
            "Correct the pattern in `include_tables`, `exclude_tables` or `exclude_columns` under `[databases.NAME]`. If it is for later tables, pass --ignore unused-pattern.";
        UNREACHABLE "unreachable" Error,
            "A server could not be reached or listed, so its check is incomplete",
            "Repair the server or correct its configuration entry, and run the check again.";
    }
}
