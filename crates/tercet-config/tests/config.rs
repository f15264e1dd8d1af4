//! Lowering, diagnostics and writing, through the public API.

use std::assert_matches;
use std::path::PathBuf;
use std::sync::Arc;

use tercet_config::{Config, ConfigFile, ConfigWriter, Error, Options, TrustLevel};
use tercet_testing::{TestDirectory, assert_contains};

fn create_options(operands: impl IntoIterator<Item = impl Into<PathBuf>>) -> Options {
    Options { operands: operands.into_iter().map(Into::into).collect(), ..Options::default() }
}

fn parse_file(text: &str) -> Arc<ConfigFile> {
    let directory = TestDirectory::with_files(&[("tercet.toml", text)]);
    Arc::new(ConfigFile::read(&directory.path("tercet.toml")))
}

#[test]
fn load_lowers_operands_host_files_and_config_files() {
    let directory = TestDirectory::with_files(&[
        (
            "tercet.toml",
            "databases.shop = { url = 'a.db', ad_hoc = true }\nservers.a = { command = 'a', trust = true }",
        ),
        (".mcp.json", r#"{"mcpServers": {"b": {"command": "b"}, "c": {"url": "ws://localhost"}}}"#),
        ("old/shop.db", ""),
        ("docs/a.md", ""),
    ]);
    let operands =
        ["tercet.toml", ".mcp.json", "old/shop.db", "docs"].map(|path| directory.path(path));
    let config =
        Config::load(Options { command: vec!["d".into()], ..create_options(operands) }).unwrap();

    assert_eq!(
        Vec::from_iter(config.databases.iter().map(|database| &database.name)),
        ["shop", "old-shop"]
    );
    assert_eq!(config.directories[0].name, "docs");
    let servers = config
        .servers
        .iter()
        .map(|server| (server.name(), server.trust_level(), server.error.is_some()));
    assert_eq!(
        Vec::from_iter(servers),
        [
            (Some("a"), TrustLevel::Trusted, false),
            (Some("b"), TrustLevel::Untrusted, false),
            (Some("c"), TrustLevel::Untrusted, true),
            (None, TrustLevel::Untrusted, false),
        ]
    );
}

#[test]
fn violations_have_locations_and_omit_values() {
    let file = parse_file(
        "[databases.a]\nurl = ['hunter2']\nmax_rows = 1.0\n[servers.b]\ntransport = 'hunter2'\n\
         timeout = inf\nlimits = 1\n[budget]\ntokens = -1",
    );
    let Err(Error::Invalid(diagnostics)) = file.validate() else { panic!("the file is invalid") };
    let text = diagnostics.to_string();
    assert_eq!(
        Vec::from_iter(text.lines().map(|line| line.split_once("tercet.toml:").unwrap().1)),
        [
            "2:7: `databases.a.url` must be text in quotes, not a list.",
            "3:12: `databases.a.max_rows` must be a whole number, not a number.",
            "5:13: `servers.b.transport` must be one of: http, sse.",
            "6:11: `servers.b.timeout` must be a finite number that fits in 64 bits.",
            "7:1: Unknown key `limits`. It belongs at the top, above the first table.",
            "9:10: `budget.tokens` must be at least 0.",
        ]
    );
}

#[test]
fn get_valid_http_drops_only_invalid_tokens() {
    let file = parse_file(
        "unknown = 1\n[http]\norigins = 1\ntokens.007 = { token = 'a', scopes = '*' }\n\
         tokens.'a/b' = { scopes = [], typo = 1 }\ntokens.valid = { token = 'b', scopes = ['*'] }",
    );
    let http = file.get_valid_http().unwrap().unwrap().settings;
    assert_eq!(Vec::from_iter(http.tokens.unwrap().into_keys()), ["valid"]);
}

#[test]
fn restrictions_are_readable_after_syntax_error() {
    let file = parse_file("[servers.a]\ndeny = 'drop'\n[oops");
    let restrictions = file.get_server_restrictions("a").unwrap();
    assert_eq!((restrictions.deny, restrictions.enabled), (vec!["drop".into()], true));
    assert!(file.get_server_restrictions("absent").is_none());
    assert!(
        !parse_file("servers.a.command = 'a'").get_server_restrictions("absent").unwrap().enabled
    );
}

#[test]
fn invalid_options_have_typed_errors() {
    let with_header = Options { demo: true, headers: vec!["A: b".into()], ..Options::default() };
    assert_matches!(
        Config::load(with_header).err(),
        Some(Error::InvalidOption { option: "--header", .. })
    );
    assert_matches!(
        Config::from_file("server --key hunter2").err(),
        Some(Error::CommandAsOperand { .. })
    );
    assert_matches!(Config::from_file("missing.toml").err(), Some(Error::Read { .. }));
}

#[test]
fn writer_replaces_password_with_variable() {
    let password_keys =
        "url = \"postgres://me@db/shop?sslmode=require\"\npassword = \"${SHOP_PASSWORD}\"";
    let url_keys = "url = \"${SHOP_URL}\"";
    for (url, expected_keys, expected_variables) in [
        (
            "postgres://me:a#hunter2@c/%d@db/shop?sslmode=require",
            password_keys,
            &["SHOP_PASSWORD"][..],
        ),
        ("postgres://me@db/shop?password=hunter2", url_keys, &["SHOP_URL"]),
        ("postgres://db/shop?user=me&password=a@hunter2", url_keys, &["SHOP_URL"]),
        ("trino://db/shop?accessToken=hunter2", url_keys, &["SHOP_URL"]),
        ("mysql://me@db:3306/shop", "url = \"mysql://me@db:3306/shop\"\nad_hoc", &[]),
    ] {
        let writer = ConfigWriter::from_options(&create_options([url])).unwrap();
        let text = writer.to_text();
        assert_contains(&text, expected_keys);
        assert!(!text.contains("hunter2"), "{url}");
        assert_eq!(Vec::from_iter(writer.variables().keys()), expected_variables);
        assert!(parse_file(&text).to_document().unwrap().databases["shop"].ad_hoc);
    }
}
