//! `tercet serve` for a team: a real server on loopback, and its callers.

mod access_rules;
mod configuration;
mod databases;
mod entries;
mod gateway;
mod oauth;
mod operations;
mod reload;

use tercet_testing::assert_contains;

use crate::support::TestProject;

const ANN: &str = "ann-0123456789abcdef";
const ROOT: &str = "root-0123456789abcdef";

/// The base configuration. The token `ann` has the scope `staff`, which each test defines.
const BASE_CONFIG: &str = r#"
[databases.shop]
url = "demo:shop"
ad_hoc = true

[folders.docs]
path = "docs"

[expose.hours]
description = "Opening hours."
text = "9 to 5"
tool = "get_hours"
prompt = "hours"

[expose.salaries]
description = "What everyone earns."
text = "a fortune"
tool = "get_salaries"

[http.tokens.root]
token = "root-0123456789abcdef"
scopes = ["*"]

[http.tokens.ann]
token_file = "docs/ann.txt"
scopes = ["staff"]
"#;

impl TestProject {
    /// Creates a project with `config` as its `tercet.toml`, and the files of [`BASE_CONFIG`].
    fn with_team_config(config: &str) -> Self {
        Self::with_files(&[
            ("tercet.toml", config),
            ("docs/ann.txt", &format!("{ANN}\n")),
            ("docs/plan.md", "the plan"),
            ("docs/payroll.key", "a fortune"),
            ("docs/hr/payroll.md", "a fortune"),
        ])
    }

    /// Replaces `from`, which must occur, with `to` in `tercet.toml`.
    #[track_caller]
    fn edit_config(&self, from: &str, to: &str) {
        let config = self.read("tercet.toml");
        assert_contains(&config, from);
        self.write("tercet.toml", config.replace(from, to));
    }
}
