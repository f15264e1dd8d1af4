use std::fs::File;
use std::time::{Duration, SystemTime};

use tercet::provider::{Context, ResourcePage};
use tercet::{Provider, RpcError};
use tercet_sources::{Folder, Folders};

use super::support::*;

async fn get_page(provider: &Folders, cursor: Option<&str>) -> ResourcePage {
    provider.resources(cursor, &Context::default()).await.unwrap()
}

fn get_uris(resources: &[tercet::protocol::Resource]) -> Vec<&str> {
    resources.iter().map(|resource| resource.uri()).collect()
}

#[tokio::test]
async fn resource_has_mime_type_size_and_modified_time() {
    let directory =
        ServedDirectory::new(&[("sub/a b.md", "héllo"), ("x.ts", ""), ("y.PNG", ""), ("zip", "")]);
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1_785_240_000_999);
    File::options()
        .write(true)
        .open(directory.path("sub/a b.md"))
        .unwrap()
        .set_modified(time)
        .unwrap();
    let resources = list_resources(&directory.serve()).await;
    assert_eq!(
        tercet::RawJson::from(resources[0].clone()).to_string(),
        r#"{"uri":"file:///docs/sub/a%20b.md","name":"sub/a b.md","mimeType":"text/markdown","size":6,"annotations":{"lastModified":"2026-07-28T12:00:00Z"}}"#
    );
    let types: Vec<_> = resources[1..].iter().map(|resource| resource.mime_type()).collect();
    assert_eq!(types, [Some("text/x-typescript".into()), Some("image/png".into()), None]);
}

#[tokio::test]
async fn listing_resumes_after_any_uri() {
    let paths = [
        "a", "a-b/c", "a.b", "a b/c/d", "a b/c.d", "a b/e", "a0", "ab/a/a", "ab/b", "b", "é/é", "~",
    ];
    let directory = ServedDirectory::new(&paths.map(|path| (path, "")));
    directory.commit("Start");
    let names = ["docs", "docs-2", "docs2"];
    let provider = Folders::new(
        names.map(|name| directory.to_source().with_name(name).with_history().unwrap()),
    )
    .unwrap();
    let resources = list_resources(&provider).await;
    let all_uris = get_uris(&resources);
    assert_eq!(all_uris.len(), 3 * (paths.len() + 2));
    assert!(all_uris.is_sorted());

    // Each prefix of a URI simulates a cursor at a deleted file or directory.
    for last_uri in all_uris.iter().flat_map(|uri| (8..=uri.len()).map(|end| &uri[..end])) {
        let page =
            get_page(&provider, Some(&ResourcePage::encode_cursor(last_uri))).await.resources;
        assert_eq!(
            get_uris(&page),
            all_uris[all_uris.partition_point(|uri| *uri <= last_uri)..],
            "after {last_uri}"
        );
    }
}

#[tokio::test]
async fn stateless_pagination_lists_each_file_once() {
    let directory = ServedDirectory::new(&[]);
    let name = |n| format!("flat/{n:04}");
    (0..4200).for_each(|n| directory.write(name(n), ""));
    let provider = directory.serve();
    assert_eq!(list_names(&provider).await, Vec::from_iter((0..4200).map(name)));

    let first = get_page(&provider, None).await;
    assert_eq!(first.resources.len(), 2000);
    ["flat/1999", "flat/2001"].iter().for_each(|path| directory.remove(path));
    directory.write("flat/2000a", "");
    for provider in [provider, directory.serve()] {
        let second = get_page(&provider, first.next_cursor.as_deref()).await.resources;
        assert_eq!(get_uris(&second[..3]), ["flat/2000", "flat/2000a", "flat/2002"].map(to_uri));
    }
}

#[tokio::test]
async fn cursor_does_not_expose_hidden_files() {
    let directory = ServedDirectory::new(&[
        (".git/b", ""),
        (".ignore", "out"),
        ("out/b", ""),
        ("../b", ""),
        ("z", ""),
    ]);
    let provider = directory.serve();
    for last_uri in [".git/a", "../a", "out/a"] {
        let page = get_page(&provider, Some(&ResourcePage::encode_cursor(&to_uri(last_uri)))).await;
        assert_eq!(get_uris(&page.resources), [to_uri("z")]);
    }
    let error = provider.resources(Some("nonsense"), &Context::default()).await.unwrap_err();
    assert_eq!(error.code(), RpcError::INVALID_PARAMS);
}

#[tokio::test]
async fn recreated_directory_is_listed() {
    let directory = ServedDirectory::new(&[("a.md", "a")]);
    let provider = directory.serve();
    directory.remove("");
    assert!(list_names(&provider).await.is_empty());
    directory.write("b.md", "b");
    assert_eq!(list_names(&provider).await, ["b.md"]);
}

#[test]
fn invalid_directory_error_names_cause() {
    let directory = ServedDirectory::new(&[("a.md", "")]);
    for path in ["missing", "a.md"] {
        assert_contains(
            Folder::open(directory.path(path)).unwrap_err(),
            &directory.path(path).display().to_string(),
        );
    }
    assert_contains(
        Folders::new([directory.to_source(), directory.to_source()]).unwrap_err(),
        "two directories are named `docs`",
    );
    assert_contains(
        Folders::new([directory.to_source().with_name("..")]).unwrap_err(),
        "cannot be the name",
    );
    assert_contains(directory.to_source().with_history().unwrap_err(), "not in a git work tree");
}
