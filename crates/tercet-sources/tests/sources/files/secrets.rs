//! Credential files, private keys and configuration files. Every key here is fake.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tercet::Provider;
use tercet::protocol::{Change, Interest};
use tercet::provider::Context;
use tercet_sources::PromptFiles;

use super::support::*;
use super::visibility::assert_visible;

const KEY_LINE: &str = "bWFkZSB1cCBmb3IgYSB0ZXN0LCBhbmQgbm90IGEga2V5IG9mIGFueSBraW5kLiAu";

fn build_armor(label: &str) -> String {
    format!("-----BEGIN {label}-----\n{KEY_LINE}\n{KEY_LINE}\n-----END {label}-----\n")
}

fn build_key() -> String {
    build_armor("PRIVATE KEY")
}

/// Asserts that exactly the files of `visible` are listed, and that none of `hidden` can be read.
async fn assert_partition(visible: &[(&str, Vec<u8>)], hidden: &[(&str, Vec<u8>)]) {
    let directory = ServedDirectory::new(&[]);
    visible.iter().chain(hidden).for_each(|(name, bytes)| directory.write(name, bytes));
    let provider = directory.serve();
    let (mut actual, mut expected) =
        (list_names(&provider).await, Vec::from_iter(visible.iter().map(|file| file.0)));
    actual.sort();
    expected.sort();
    assert_eq!(actual, expected);
    assert_eq!(read_resource(&provider, &to_uri("")).await.unwrap().len(), visible.len());
    for (name, _) in hidden {
        assert_missing(&provider, &to_uri(name)).await;
    }
}

#[tokio::test]
async fn credential_and_configuration_names_are_excluded() {
    let hidden = "id_rsa|ID_ED25519.old|id_ecdsa_sk|credentials.json|credentials (1).json|credentials|\
        client_secret_1-a.apps.json|serviceAccountKey.json|secrets.yaml|prod.env|backup.p12|example.com.pfx|\
        terraform.tfstate.backup|_netrc|tercet.toml.bak|tercet.toml~|#tercet.toml#|Copy of tercet.toml|\
        tercet.prod.toml|tercet - Copy (2).toml|tercet-sources.toml|mcp.json|mcp.json.2.bak|mcp.tercet.json|\
        config.tercet.toml|claude_desktop_config.json.bak|credentials.json.20270108T1200|\
        secrets.production.json|prod.secrets.yaml|app.env.production|app.env.local";
    let visible = "id_rsa.pub|credentials.rs|credentials.md|credentials.example.json|env.example|example.env|\
        tercet.example.toml|tercet.schema.json|tercet.lock|tercet.toml.md|mcp.py|secrets.py|slides.key|Cargo.toml|env|\
        setup-env|check_env|make-keystore|tercet.toml.rst|external-secrets.yaml";
    let build_files =
        |names: &'static str| Vec::from_iter(names.split('|').map(|name| (name, b"text".to_vec())));
    assert_partition(&build_files(visible), &build_files(hidden)).await;
}

#[tokio::test]
async fn private_keys_are_excluded_under_any_name() {
    let key = build_key();
    let escaped = key.replace('\n', "\\n");
    let utf16 = format!("\u{feff}{key}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let hidden = [
        ("rsa", build_armor("RSA PRIVATE KEY").replace('\n', "\r\n")),
        ("openssh.txt", "-----BEGIN OPENSSH PRIVATE KEY-----\nshort\n".into()),
        ("pgp.asc", build_armor("PGP PRIVATE KEY BLOCK")),
        ("bundle.pem", build_armor("CERTIFICATE") + &key),
        ("putty", "PuTTY-User-Key-File-3: ssh-ed25519\n".into()),
        ("age.txt", format!("# created: today\nAGE-SECRET-KEY-1{}\n", "Q".repeat(58))),
        ("project.json", format!(r#"{{"type": "service_account", "private_key": "{escaped}"}}"#)),
        ("jwk.json", format!(r#"{{"kty": "OKP", "d": "{KEY_LINE}"}}"#)),
        ("values.yaml", format!("tls:\n  key: |\n    {}", key.replace('\n', "\n    "))),
        ("cluster.yaml", format!("client-key-data: {}\n", BASE64_STANDARD.encode(&key))),
        ("wg0.conf", format!("[Interface]\nPrivateKey = {}=\n", &KEY_LINE[..43])),
        ("notes.md", format!("{}\n{key}", "Some notes.\n".repeat(2000))),
        ("servers.json", r#"{"mcpServers": {"a": {"command": "a"}}}"#.into()),
        ("team.toml", "# Team\n[databases.shop]\nurl = 'postgres://a:b@c/d'\n".into()),
    ];
    let mut hidden = Vec::from_iter(hidden.map(|(name, text)| (name, text.into_bytes())));
    hidden.push(("utf16.txt", utf16));
    let encrypted = b"\x30\x81\xa3\x30\x5f\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d";
    hidden.push(("encrypted.der", encrypted.into()));
    hidden.push((
        "pkcs8.der",
        [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70"[..], &[7; 36]].concat(),
    ));

    let (begin, end) = ("-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----");
    let visible = [
        ("public.pem", build_armor("PUBLIC KEY")),
        ("certificate.pem", build_armor("CERTIFICATE")),
        ("pgp-public.asc", build_armor("PGP PUBLIC KEY BLOCK")),
        ("parse.rs", format!("const BEGIN: &str = \"{begin}\";\nconst END: &str = \"{end}\";\n")),
        ("elided.md", format!("# Keys\n\n```\n{begin}\n{KEY_LINE}\n...\n{end}\n```\n")),
        ("placeholder.md", format!("# Keys\n{begin}\n{}\n{end}\n", "X".repeat(64))),
        ("age.md", "An identity starts with `AGE-SECRET-KEY-1`.\n".into()),
        (
            "setup.md",
            "# Setup\n```json\n{\"mcpServers\": {\"a\": {\"command\": \"a\"}}}\n```\n".into(),
        ),
        ("mcp.example.json", r#"{"mcpServers": {"a": {"command": "a"}}}"#.into()),
        ("jwks.json", format!(r#"{{"kty": "OKP", "x": "{KEY_LINE}"}}"#)),
        ("ca.yaml", format!("ca-data: {}\n", BASE64_STANDARD.encode(build_armor("CERTIFICATE")))),
    ];
    assert_partition(&visible.map(|(name, text)| (name, text.into_bytes())), &hidden).await;
}

#[tokio::test]
async fn wrapped_base64_keys_and_service_accounts_are_excluded() {
    let encode_wrapped = |text: &str, separator: &[u8]| {
        let encoded = BASE64_STANDARD.encode(text);
        Vec::from_iter(encoded.as_bytes().chunks(76)).join(separator)
    };
    let escaped_key = build_key().replace('\n', "\\n");
    let account =
        format!("{{\n  \"type\": \"service_account\",\n  \"private_key\": \"{escaped_key}\"\n}}");
    let hidden = [
        ("key.b64", encode_wrapped(&build_key(), b"\n")),
        ("indented.txt", encode_wrapped(&build_key(), b"\r\n    ")),
        ("account.txt", encode_wrapped(&account, b"")),
    ];
    let visible = [("certificate.b64", encode_wrapped(&build_armor("CERTIFICATE"), b"\n"))];
    assert_partition(&visible, &hidden).await;
}

#[tokio::test]
async fn configurations_are_recognised_by_structure() {
    let hidden = [
        ("editor.json", r#"{"servers": {"a": {"env": {"KEY": "}\"${b}"}, "command": "a"}}}"#),
        ("remote.json", r#"{"servers": {"a": {"headers": {}}, "b": {"type": "http"}}}"#),
        ("team.toml", "[databases.shop]\nad_hoc = true\n\nurl = 'postgres://a:b@c/d'\n"),
        ("web.toml", "[http]\norigins = [\n  'a',\n]\n[servers.a]\n# Comment\ncommand = 'a'\n"),
    ];
    let visible = [
        (
            "asyncapi.json",
            r#"{"servers": {"a": {"host": "a"}}, "schemes": {"b": {"type": "http"}}}"#,
        ),
        ("package.json", r#"{"servers": {"a": 1}, "commands": [{"command": "run"}]}"#),
        ("site.toml", "[databases.shop]\nport = 1\n[site]\nurl = 'https://example.com'\n"),
    ];
    let to_file = |(name, text): (&'static str, &str)| (name, text.as_bytes().to_vec());
    assert_partition(&visible.map(to_file), &hidden.map(to_file)).await;
}

#[tokio::test]
async fn key_beyond_scanned_prefix_blocks_read() {
    let directory =
        ServedDirectory::new(&[("long.txt", &("filler\n".repeat(20_000) + &build_key()))]);
    let provider = directory.serve();
    assert_missing(&provider, &to_uri("long.txt")).await;
    assert_eq!(read_resource_text(&provider, &to_uri("")).await, "There are no files.\n");
}

#[tokio::test]
async fn only_literal_negation_in_dot_ignore_serves_secret() {
    let key = build_key();
    let directory = ServedDirectory::new(&[
        (
            ".ignore",
            "!/fixtures/test.pem\n!tercet.toml.bak\n!tercet.toml\n!*.json\n!*.pem\n!fixtures/",
        ),
        (".gitignore", "!id_rsa"),
        ("fixtures/test.pem", &key),
        ("fixtures/other.pem", &key),
    ]);
    let names = ["credentials.json", "id_rsa", "tercet.toml", "tercet.toml.bak"];
    names.iter().for_each(|name| directory.write(name, "text"));
    let hidden = [&names[..3], &["fixtures/other.pem"]].concat();
    assert_visible(&directory.serve(), &["fixtures/test.pem", "tercet.toml.bak"], &hidden).await;
}

#[cfg(unix)]
#[tokio::test]
async fn secrets_are_excluded_from_symlinks_reviews_and_prompts() {
    let directory = ServedDirectory::new(&[
        ("deploy", &build_key()),
        ("credentials.json", "{}"),
        ("a.txt", "a"),
    ]);
    directory.symlink("to-key", "deploy");
    directory.symlink("to-credentials", "credentials.json");
    directory.open_git();
    let hidden = ["deploy", "credentials.json", "to-key", "to-credentials"];
    assert_visible(&directory.serve(), &["a.txt"], &hidden).await;
    for provider in [directory.serve(), directory.serve_history()] {
        for code in ["uncommitted", "."] {
            let review = format!(
                "{:?}",
                get_prompt(&provider, "code_review", &[("code", code)]).await.unwrap()
            );
            assert!(
                review.contains("a.txt") && hidden.iter().all(|name| !review.contains(name)),
                "{review}"
            );
        }
    }
    directory.write("embed.md", "<!-- embed: deploy -->");
    assert_contains(PromptFiles::open(directory.path("")).unwrap_err(), "cannot embed `deploy`");
}

#[tokio::test]
async fn secrets_send_no_notification() {
    let directory = ServedDirectory::new(&[("deploy", &build_key()), ("z.md", "")]);
    let provider = directory.serve();
    let interest = Interest::lists().with_uri(to_uri(""));
    let mut changes = provider.changes(interest, &Context::default()).await.unwrap();
    directory.remove("deploy");
    directory.write_atomic("new-key", build_key());
    directory.write("id_rsa", "text");
    directory.write("z.md", "edited");
    assert_eq!(next_change(&mut changes).await, Change::Updated(to_uri("z.md")));
}

/// Asserts that no resource of the history of the last three commits has any of `secrets`.
async fn assert_history_omits(directory: &ServedDirectory, secrets: &[&str]) {
    let provider = directory.serve_history();
    let commits = ["HEAD", "HEAD~1", "HEAD~2"];
    let parts = commits
        .iter()
        .flat_map(|id| [format!("commit/{id}"), format!("diff/{id}"), format!("diff/HEAD..{id}")]);
    for part in parts {
        let result = format!("{:?}", read_resource(&provider, &format!("git://docs/{part}")).await);
        assert!(secrets.iter().all(|secret| !result.contains(secret)), "{part}: {result}");
    }
}

#[tokio::test]
async fn history_omits_deleted_replaced_and_renamed_secrets() {
    let directory = ServedDirectory::new(&[
        ("deploy", &build_key()),
        ("tls.txt", &build_key()),
        ("credentials.json", "first password"),
        ("settings.txt", "second password"),
        ("a.md", "one"),
    ]);
    directory.commit("Start");
    directory.rename("deploy", "moved");
    directory.rename("credentials.json", "notes.txt");
    directory.rename("settings.txt", ".env");
    directory.write("tls.txt", "The key is in the vault.");
    directory.commit("Move files");
    ["moved", "notes.txt"].iter().for_each(|name| directory.remove(name));
    directory.write("a.md", "two");
    directory.commit("Remove files");

    assert_history_omits(&directory, &[KEY_LINE, "password", "deploy", "moved"]).await;
    let provider = directory.serve_history();
    for part in ["HEAD~2/deploy", "HEAD~2/tls.txt", "HEAD~2/settings.txt", "HEAD~1/notes.txt"] {
        assert_missing(&provider, &format!("git://docs/file/{part}")).await;
    }
    assert_eq!(read_resource_text(&provider, "git://docs/file/HEAD~2/a.md").await, "one");
    assert_eq!(
        read_resource_text(&provider, "git://docs/file/HEAD/tls.txt").await,
        "The key is in the vault."
    );
    assert_contains(
        read_resource_text(&provider, "git://docs/commit/HEAD~1").await,
        "tls.txt: its earlier version is excluded",
    );
}

#[tokio::test]
async fn history_omits_files_ignored_at_commit() {
    let directory = ServedDirectory::new(&[
        ("../.gitignore", "*.cfg\nlocal/\n*.csv"),
        ("a.cfg", "password"),
        ("local/b.txt", "password"),
        ("rows.csv", "rows"),
    ]);
    directory.commit("Start");
    ["a.cfg", "local", "../.gitignore"].iter().for_each(|name| directory.remove(name));
    directory.commit("Remove files");
    directory.write(".ignore", "!*.csv");
    directory.commit("Serve the data");

    assert_history_omits(&directory, &["password"]).await;
    let provider = directory.serve_history();
    assert_missing(&provider, "git://docs/file/HEAD~2/local/b.txt").await;
    assert_eq!(read_resource_text(&provider, "git://docs/file/HEAD~2/rows.csv").await, "rows");
}

#[tokio::test]
async fn history_rejects_unreachable_commits() {
    let directory = ServedDirectory::new(&[("a.md", "a")]);
    let start = directory.commit("Start");
    let author = git2::Signature::now("Tester", "tester@example.com").unwrap();
    let stash_text = |text| {
        directory.write("a.md", text);
        directory.open_git().stash_save(&author, "Stash", None).unwrap()
    };
    let (older_stash, _) = (stash_text("password"), stash_text("other"));
    directory.write("a.md", "password");
    let discarded = directory.commit("Add the password");
    directory.open_git().reference("refs/heads/main", start, true, "reset").unwrap();
    directory.write("a.md", "b");
    directory.commit("Edit");

    let provider = directory.serve_history();
    for id in [older_stash, discarded] {
        for part in [format!("file/{id}/a.md"), format!("commit/{id}"), format!("diff/HEAD..{id}")]
        {
            assert_missing(&provider, &format!("git://docs/{part}")).await;
        }
    }
    assert_eq!(read_resource_text(&provider, &format!("git://docs/file/{start}/a.md")).await, "a");
}

#[tokio::test]
async fn ambiguous_name_is_excluded_only_with_credential() {
    let visible = [
        ("auth.json", r#"{"password": "Password", "token": "Enter the 6 digits"}"#),
        ("network.tfvars", "region = \"eu-west-1\"\ndb_password = \"${DB_PASSWORD}\""),
        ("my.cnf", "[mysqld]\nport = 3306"),
        ("notes.txt", "password = made-up"),
    ];
    let hidden = [
        ("token.json", r#"{"access_token": "made-up-123"}"#),
        ("terraform.tfvars", "db_password = \"made-up\""),
        ("my.cnf.bak", "[client]\npassword=made-up"),
        ("pg_service.conf", "[shop]\npassword=made-up"),
        ("app-secrets.yml", "api_key: made-up"),
        ("env.production", "STRIPE_SECRET_KEY=made-up"),
    ];
    let to_file = |(name, text): (&'static str, &str)| (name, text.into());
    assert_partition(&visible.map(to_file), &hidden.map(to_file)).await;
}
