//! The file store for logins.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tercet::oauth::{Authorizer, Store};
use tercet_testing::{TestDirectory, wait_until_async};

use crate::mock_server::{MockAuthServer, RESOURCE_METADATA};
use crate::support::{
    assert_fails, create_interactive_options, create_options, get_token, log_in_and_detach,
};

fn get_login_path(server: &MockAuthServer, directory: &Path) -> PathBuf {
    directory.join(format!("http_127.0.0.1_{}.json", server.url().port().unwrap()))
}

#[tokio::test]
async fn nothing_is_written_without_a_login() {
    let (server, home) = (MockAuthServer::start().await, TestDirectory::new());
    let store = Store::folder(home.root().join("logins"));
    let authorizer = Authorizer::new(server.url(), create_options(&store));
    assert_eq!(get_token(&authorizer).await, None);
    assert!(!authorizer.logout().await.unwrap());
    assert_eq!(fs::read_dir(home.root()).unwrap().count(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn login_file_is_readable_only_by_owner() {
    use std::os::unix::fs::PermissionsExt;

    let (server, home) = (MockAuthServer::start().await, TestDirectory::new());
    let directory = home.root().join("logins");
    log_in_and_detach(&server, &Store::folder(&directory)).await;
    let get_mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (get_mode(&directory), get_mode(&get_login_path(&server, &directory))),
        (0o700, 0o600)
    );
}

#[tokio::test]
async fn format_1_stays_readable() {
    let (server, directory) = (MockAuthServer::start().await, TestDirectory::new());
    let login = json!({
        "issuer": server.origin,
        "resource": server.url(),
        "servers": [server.url()],
        "resource_metadata": null,
        "token_endpoint": format!("{}/token", server.origin),
        "client": {"id": "c", "proof": {"client_secret_post": "s"}, "registration": "pre_registered"},
        "requested_scopes": ["a"],
        "missing_scopes": [],
        "tokens": {"access_token": "old", "refresh_token": "r", "refresh_at": 1},
    });
    let contents = json!({"version": 1, "logins": [login]});
    fs::write(get_login_path(&server, directory.root()), contents.to_string()).unwrap();
    server.lock_state().refresh_token = Some("r".into());

    let authorizer =
        Authorizer::new(server.url(), create_options(&Store::folder(directory.root())));
    assert_eq!(get_token(&authorizer).await.unwrap(), "SECRET-access-1");
    assert_eq!(server.get_field_values("/token", "client_secret"), ["s"]);
}

#[tokio::test]
async fn corrupt_file_is_reported_and_not_modified() {
    let (server, other_server) = (MockAuthServer::start().await, MockAuthServer::start().await);
    let directory = TestDirectory::new();
    let (store, file) =
        (Store::folder(directory.root()), get_login_path(&server, directory.root()));
    log_in_and_detach(&server, &store).await;
    let original = fs::read_to_string(&file).unwrap();
    for (contents, expected) in [
        (&original[..original.len() - 9], "damaged at line"),
        ("", "damaged at line"),
        (r#"{"version": 1, "logins": "SECRET"}"#, "damaged at line"),
        (r#"{"version": 2}"#, "has format 2"),
    ] {
        fs::write(&file, contents).unwrap();
        let authorizer = Authorizer::new(server.url(), create_interactive_options(&store));
        assert_fails(authorizer.header().await, expected);
        assert_fails(authorizer.login().await, expected);
        assert_fails(authorizer.logout().await, file.to_str().unwrap());
        assert_eq!(fs::read_to_string(&file).unwrap(), contents);
    }
    assert!(get_token(&log_in_and_detach(&other_server, &store).await).await.is_some());
}

#[tokio::test]
async fn unusable_directory_fails_only_login_and_before_prompt() {
    let (server, directory) =
        (MockAuthServer::start().await, TestDirectory::with_files(&[("file", "")]));
    let authorizer = Authorizer::new(
        server.url(),
        create_interactive_options(&Store::folder(directory.path("file"))),
    );
    assert_eq!(get_token(&authorizer).await, None);
    assert_fails(authorizer.login().await, "cannot use the logins");
    assert!(server.find_requests("/authorize").is_empty());
}

#[tokio::test]
async fn each_resource_has_separate_login() {
    let (server, directory) = (MockAuthServer::start().await, TestDirectory::new());
    let store = Store::folder(directory.root());
    let sse_url = server.url().join("sse").unwrap();
    let metadata = json!({"resource": sse_url, "authorization_servers": [server.origin]});
    server.set_response(&RESOURCE_METADATA.replace("mcp", "sse"), 200, metadata);
    let create_authorizer = |url| Authorizer::new(url, create_interactive_options(&store));

    let first = log_in_and_detach(&server, &store).await;
    assert_eq!(get_token(&create_authorizer(sse_url.clone())).await, None);
    create_authorizer(sse_url.clone()).login().await.unwrap();
    assert_eq!(get_token(&first).await.unwrap(), "SECRET-access-1");

    assert!(first.logout().await.unwrap());
    assert_eq!(
        (get_token(&first).await, get_token(&create_authorizer(server.url())).await),
        (None, None)
    );
    assert_eq!(get_token(&create_authorizer(sse_url.clone())).await.unwrap(), "SECRET-access-2");
    assert!(create_authorizer(sse_url).logout().await.unwrap());
    assert!(!get_login_path(&server, directory.root()).exists());
}

#[tokio::test]
async fn urls_of_one_resource_share_login_after_login_to_each() {
    let (server, store) = (MockAuthServer::start().await, Store::memory());
    server.patch_response(RESOURCE_METADATA, json!({"resource": server.origin}));
    server.set_response(
        "/.well-known/oauth-protected-resource",
        200,
        server.take_response(RESOURCE_METADATA),
    );
    let first = log_in_and_detach(&server, &store).await;
    let second =
        Authorizer::new(server.url().join("sse").unwrap(), create_interactive_options(&store));
    assert_eq!(get_token(&second).await, None);
    second.login().await.unwrap();
    assert_eq!(get_token(&first).await.unwrap(), "SECRET-access-2");
}

#[tokio::test]
async fn logout_affects_active_authorizer() {
    let (server, directory) = (MockAuthServer::start().await, TestDirectory::new());
    let active_authorizer = log_in_and_detach(&server, &Store::folder(directory.root())).await;
    assert!(get_token(&active_authorizer).await.is_some());
    let other_authorizer =
        Authorizer::new(server.url(), create_options(&Store::folder(directory.root())));
    assert!(other_authorizer.logout().await.unwrap());
    wait_until_async(async || get_token(&active_authorizer).await.is_none()).await;
}
