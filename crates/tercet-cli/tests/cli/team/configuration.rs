//! `[http]` errors that prevent startup, and the sources of a token.

use std::process::Command;

use serde_json::json;
use tercet_testing::assert_contains;

use super::ANN;
use crate::support::{TestProject, build_tercet_command};

const SOURCES: &str =
    "databases.shop = { url = 'demo:shop', ad_hoc = true }\nfolders.docs.path = 'docs'\n";
const TOKEN: &str = "tokens.ann = { token_file = 'docs/ann.txt', scopes = ['*'] }";

fn expect_startup_error(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{stderr}");
    stderr
}

#[test]
fn invalid_http_setting_is_rejected_with_location() {
    let oauth = |keys: &str| {
        format!("oauth = {{ {keys} }}\nurl = 'https://a.example/mcp'\nscopes.s = {{}}")
    };
    let token = |keys: &str| format!("tokens.b = {{ {keys} }}");
    let scope = |keys: &str| format!("scopes.s = {{ {keys} }}");
    for (line, marker, message) in [
        (token("scopes = ['*']"), "{", "Give one of"),
        (token("token = 'hunter2', sha256 = 'x', scopes = []"), "{", "Give one of"),
        (token("token = 'hunter2'"), "{", "needs `scopes`"),
        (token("token = '${NOT_SET}', scopes = []"), "'$", "`NOT_SET` is not set"),
        (token("token = '${NOT_SET:-}', scopes = []"), "'$", "empty"),
        (token("token = '$hunter2', scopes = []"), "'$", "with the braces"),
        (token("token = 'Bearer hunter2', scopes = []"), "'B", "one word"),
        (token("sha256 = 'hunter2', scopes = []"), "'h", "64 hexadecimal"),
        (token("token_file = 'absent', scopes = []"), "'a", "cannot read"),
        (token("token = 'hunter2', scopes = ['*', 'staf']"), "'staf", "has no `staf`"),
        (token(&format!("token = '{ANN}', scopes = []")), "{", "`ann` has the same token"),
        (scope("tool = ['*']"), "tool", "Did you mean `tools`"),
        (scope("tools = '*'"), "'*", "must be a list"),
        (scope("tools = ['a, b']"), "'a", "an item of its own"),
        (scope("except_tools = ['run_sql_query']"), "[", "no `tools` to except from"),
        (
            scope("tools = ['*'], except_tools = ['run_sql_qury']"),
            "'run",
            "Did you mean `run_sql_query`",
        ),
        (scope("tools = ['*'], except_tools = ['Run_*']"), "'Run", "Did you mean `run_sql_query`"),
        (scope("resources = ['*'], except_resources = ['docs/hr']"), "'docs", "start as a URI"),
        (
            scope("resources = ['*'], except_resources = ['file:///doc/hr']"),
            "'file",
            "Did you mean `docs`",
        ),
        (
            scope("resources = ['*'], except_resources = ['fiel:///docs/hr']"),
            "'fiel",
            "Did you mean `file:///docs/hr`",
        ),
        (
            scope("resources = ['*'], except_resources = ['bd://shop/tables/*']"),
            "'bd",
            "Did you mean `db://shop/tables/*`",
        ),
        (scope("resources = ['db://shop/tables/{table}']"), "'db", "Write `*`"),
        (
            scope("resources = ['*'], except_resources = ['tercet://hr/*']"),
            "'ter",
            "unprefixed URI",
        ),
        ("scopes.'a b' = {}".into(), "{", "one word"),
        (
            "oauth = { issuer = 'https://id.example', scopes = ['s'] }\nscopes.s = {}".into(),
            "{",
            "needs `url`",
        ),
        (oauth("issuer = 'http://id.example', scopes = ['s']"), "'http", "https://"),
        (oauth("issuer = 'https://id.example', scopes = []"), "[", "cannot be empty"),
        (oauth("issuer = 'https://id.example', scopes = ['*']"), "'*", "has no `*`"),
        (
            oauth("issuer = 'https://id.example', scopes = ['s'], algorithms = ['HS256']"),
            "['H",
            "RS256",
        ),
        ("url = 'https://me:hunter2@a.example/mcp'".into(), "'", "password"),
        ("origins = ['*']".into(), "'", "a scheme and a host"),
        ("state_key = 'hunter2'".into(), "'", "32 characters"),
        (
            "tls = { certificate_file = 'docs/plan.md', key_file = 'docs/ann.txt' }".into(),
            "'",
            "no certificate",
        ),
        ("audit.file = 'absent/audit'".into(), "'", "Cannot write"),
        ("limits.caller_rate = 0".into(), "0", "at least 1"),
    ] {
        let stderr = expect_startup_error(
            &mut TestProject::with_team_config(&format!("{SOURCES}[http]\n{TOKEN}\n{line}"))
                .build_http_command(),
        );
        let location = format!("tercet.toml:5:{}: ", line.find(marker).unwrap() + 1);
        assert!(
            stderr.lines().any(|error| error.contains(&location) && error.contains(message)),
            "{line}\n{stderr}"
        );
        assert!(!stderr.contains("hunter2") && !stderr.contains(ANN), "{stderr}");
    }
}

#[test]
fn unmatched_resource_exception_is_reported() {
    let create_project = |patterns: &str| {
        TestProject::with_team_config(&format!(
            "{SOURCES}expose.pay = {{ text = '1', resource = 'memo://pay' }}
            [http]\n{TOKEN}\nscopes.s = {{ resources = ['*'], except_resources = [{patterns}] }}"
        ))
    };
    assert_contains(
        expect_startup_error(&mut create_project("'meme://pay'").build_http_command()),
        "Did you mean `memo://pay`",
    );

    // These patterns only warn, since they may match an unreachable server's resources.
    let unmatched = ["memo://pya", "filed://cabinet/*", "db://shop/table/customers"];
    let valid = "'MEMO://p*', 'file:///*.key', 'file:///docs/hr', 'db://shop/schema'";
    let project = create_project(&format!("{valid}, '{}'", unmatched.join("', '")));
    let log = project.serve_http().read_log();
    unmatched.iter().for_each(|pattern| {
        assert_contains(&log, &format!("Nothing that is served matches `{pattern}`"))
    });
    assert_eq!(log.matches("Nothing that is served").count(), unmatched.len(), "{log}");
}

#[test]
fn scopes_or_public_url_without_authentication_are_rejected() {
    for line in ["scopes.s.tools = ['*']", "tokens = {}", "url = 'https://a.example/mcp'"] {
        let project = TestProject::with_team_config(&format!("{SOURCES}[http]\n{line}"));
        assert_contains(expect_startup_error(&mut project.build_http_command()), "No token is set");
    }
    let project = TestProject::with_team_config(&format!("{SOURCES}[http]\n{TOKEN}"));
    project.write("more.toml", "[http]");
    assert_contains(
        expect_startup_error(project.build_http_command().args(["tercet.toml", "more.toml"])),
        "has `[http]` too",
    );
}

#[test]
fn empty_token_variable_is_rejected() {
    let mut command = build_tercet_command(&["serve", "--demo", "--listen", "0"]);
    assert_contains(
        expect_startup_error(command.env("TERCET_TOKEN", " ")),
        "TERCET_TOKEN: The token is empty",
    );
}

#[test]
fn token_variable_enables_authentication() {
    let project = TestProject::with_team_config("");
    let server = project.serve_http_with(|command| command.arg("--demo").env("TERCET_TOKEN", ANN));
    assert_contains(server.read_log(), "Bearer ${TERCET_TOKEN}");
    assert_contains(
        server.call_tool(ANN, "run_sql_query", json!({ "query": "SELECT 6 * 7" })),
        "42",
    );
    let send_ping = |headers: &[(&str, &str)]| {
        let reply = server.send_http(
            "POST /mcp",
            "",
            headers,
            r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#,
        );
        (reply.status, reply.header("www-authenticate").to_owned())
    };
    let valid_header = ("authorization", &*format!("bearer  {ANN}"));
    assert_eq!(send_ping(&[]), (401, r#"Bearer realm="tercet""#.into()));
    assert_eq!(send_ping(&[("authorization", &format!("Basic {ANN}"))]).0, 401);
    assert_eq!(send_ping(&[("authorization", "Bearer")]).0, 400);
    assert_eq!(send_ping(&[valid_header, valid_header]).0, 400);
    assert_eq!(send_ping(&[valid_header, ("host", "mcp.example.com")]).0, 200);
    assert_eq!(send_ping(&[valid_header, ("origin", "https://page.example.com")]).0, 403);
    for invalid_token in [&ANN[1..], &ANN[..ANN.len() - 1], &format!("{ANN}0"), &ANN.to_uppercase()]
    {
        assert_eq!(server.get_status(invalid_token), 401);
    }
    assert!(!server.read_log().contains(&ANN[1..]));
}

#[test]
fn token_loads_from_variable_digest_or_utf16_file() {
    let project = TestProject::with_team_config(
        "[http]
        origins = ['https://Page.example.com/']
        tokens.a = { token = '${A}', scopes = ['*'] }
        tokens.b = { token_file = 'b.txt', scopes = ['*'] }
        [http.tokens.c]
        sha256 = 'BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD'
        scopes = ['*']",
    );
    let utf16 = "\u{feff}from-a-file\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    project.write("b.txt", Vec::from_iter(utf16));
    let server =
        project.serve_http_with(|command| command.args(["--demo", "tercet.toml"]).env("A", ANN));
    assert_eq!(
        [ANN, "from-a-file", "abc", "abd"].map(|token| server.get_status(token)),
        [200, 200, 200, 401]
    );
    assert_contains(server.read_log(), "tercet.toml:4:35: This token is short");
    let origin_headers = [("origin", "https://page.example.com")];
    assert_eq!(server.send_http("GET /metrics", ANN, &origin_headers, "").status, 200);
}
