//! A configuration or a case file is the same in any encoding, an environment file's quoted value is
//! literal, and no error about a database URL has its password. Nothing here opens a source.

#![no_main]

use tercet_config::Config;
use tercet_fuzz::{encode_for_windows, isolate_environment, write_file};
use tercet_host::eval::{CaseFile, CaseFormat};
use tercet_sql::Database;

const PASSWORD: &str = "k7Qw9zXv";

// The first byte selects the kind of input.
libfuzzer_sys::fuzz_target!(init: isolate_environment(), |input: &str| {
    let Some((kind, text)) = input.split_at_checked(1) else { return };
    match kind {
        "u" => check_url(text),
        "e" => check_env_file(text),
        "k" => check_cases(text),
        "t" => check_file("tercet.toml", text),
        "x" => check_file(".codex/config.toml", text),
        "v" => check_file(".vscode/mcp.json", text),
        "g" => check_file(".gemini/settings.json", text),
        "r" => check_file(".cursor/mcp.json", text),
        _ => check_file(".mcp.json", text),
    }
});

fn check_file(path: &str, text: &str) {
    let load = |contents: &[u8]| {
        let config = Config::from_file(write_file(&format!("project/{path}"), contents));
        let servers = config.map_err(|error| drop(error.to_string()))?.servers.into_iter();
        Ok::<_, ()>(Vec::from_iter(servers.map(|server| (server.label, server.error.is_none()))))
    };
    let servers = load(text.as_bytes());
    if let Some(converted) = encode_for_windows(text) {
        assert_eq!(load(&converted), servers);
    }
}

fn check_env_file(text: &str) {
    let value = text.replace(['\'', '\r', '\n', '\0'], "");
    write_file("env/.env", format!("FIRST='{value}'\n{}", text.replace("FIRST", "")));
    let host_file = r#"{"servers": {"a": {"command": "a", "envFile": ".env"}}}"#;
    let config = Config::from_file(write_file("env/.vscode/mcp.json", host_file)).unwrap();
    let server = &config.servers[0];
    assert!(server.error.is_some() || server.settings.env["FIRST"] == value);
}

fn check_url(text: &str) {
    for scheme in ["postgres", "mysql", "trino"] {
        for url in [format!("{scheme}://user:{PASSWORD}@{text}"), format!("{scheme}://{text}")] {
            let shown = Database::open(&url, None)
                .map_or_else(|error| error.to_string(), |database| database.name().into());
            assert!(!shown.contains(PASSWORD) || text.contains(PASSWORD), "{shown}");
        }
    }
}

fn check_cases(text: &str) {
    let parse =
        |text: &str| CaseFile::parse(text, CaseFormat::from_text(text)).ok().map(|file| file.cases);
    let cases = parse(text);
    assert!(cases.iter().flatten().all(|case| (1..=text.lines().count()).contains(&case.line)));
    if !text.contains('\r') {
        assert_eq!(parse(&text.replace('\n', "\r\n")), cases);
    }
}
