use std::fs::File;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tercet::{RpcError, Server};
use tercet_sources::Folders;

use super::support::*;

#[tokio::test]
async fn read_returns_exact_text_or_blob() {
    let directory = ServedDirectory::new(&[("bom.txt", "\u{feff}a\r\nb"), ("empty", "")]);
    let provider = directory.serve();
    assert_eq!(read_resource_text(&provider, &to_uri("bom.txt")).await, "\u{feff}a\r\nb");
    assert_eq!(
        read_resource(&provider, &to_uri("empty")).await.unwrap()[0].mime_type().unwrap(),
        "text/plain"
    );

    let blobs: [(_, &[u8], _); 4] = [
        ("latin1.txt", b"caf\xe9", "text/plain"),
        ("nul", b"a\0b", "application/octet-stream"),
        ("a.png", b"\x89PNG", "image/png"),
        ("a.pdf", b"%PDF-1.4", "application/pdf"),
    ];
    for (name, bytes, mime_type) in blobs {
        directory.write(name, bytes);
        let contents = read_resource(&provider, &to_uri(name)).await.unwrap();
        let blob = contents[0].as_blob().unwrap();
        assert_eq!((blob.bytes().unwrap(), &*blob.mime_type), (bytes.to_vec(), mime_type));
    }
}

#[tokio::test]
async fn concurrent_reads_return_matching_results() {
    let visible = ["a/b/x", "a/bc/x", "a/x", "ab/x", "b/x.key", "x"];
    let directory = ServedDirectory::new(&[("a/.ignore", "*.key\nout")]);
    let hidden = ["a/b/x.key", "a/out/x", "a/x.key"];
    visible.iter().chain(&hidden).for_each(|path| directory.write(path, path));
    let provider = directory.serve();
    let reads = visible.iter().chain(&hidden).chain(&["a/x/y", "a/none/x"]).cycle().take(110);
    let reads = reads.map(async |path| match visible.contains(path) {
        true => assert_eq!(read_resource_text(&provider, &to_uri(path)).await, *path),
        false => assert_missing(&provider, &to_uri(path)).await,
    });
    join_all(reads).await;
}

#[tokio::test]
async fn server_read_applies_rules_written_before_request() {
    let directory = ServedDirectory::new(&[("a.md", "text")]);
    let mut peer = Server::from_provider("docs", "1", directory.serve()).in_memory().unwrap();
    let mut send_request = async |method: &str, params: Value| {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        peer.send(request.to_string()).await.unwrap();
        peer.receive().await.unwrap().unwrap()
    };
    send_request("initialize", json!({"protocolVersion": "2025-11-25"})).await;
    for _ in 0..3 {
        assert_contains(
            send_request("resources/read", json!({"uri": to_uri("a.md")})).await,
            r#""text":"text""#,
        );
    }
    directory.write(".ignore", "a.md");
    assert_contains(
        send_request("resources/read", json!({"uri": to_uri("a.md")})).await,
        r#""code":-32002"#,
    );
}

#[cfg(unix)]
#[tokio::test]
async fn read_during_atomic_save_returns_complete_version() {
    let versions = ["short".to_owned(), "long".repeat(1000)];
    let directory =
        ServedDirectory::new(&[("a.md", &versions[0]), (".0", &versions[0]), (".1", &versions[1])]);
    let (provider, [file, new]) =
        (directory.serve(), ["a.md", ".new"].map(|name| directory.path(name)));
    let sources = [".1", ".0"].map(|name| directory.path(name));
    let writer = std::thread::spawn(move || {
        for source in sources.iter().cycle().take(2000) {
            std::fs::hard_link(source, &new).unwrap();
            std::fs::rename(&new, &file).unwrap();
        }
    });
    while !writer.is_finished() {
        assert!(versions.contains(&read_resource_text(&provider, &to_uri("a.md")).await));
    }
    writer.join().unwrap();
}

#[tokio::test]
async fn oversized_file_is_listed_but_read_fails() {
    let directory = ServedDirectory::new(&[]);
    File::create(directory.path("huge.bin")).unwrap().set_len((16 << 20) + 1).unwrap();
    let provider = directory.serve();
    assert_eq!(list_names(&provider).await, ["huge.bin"]);
    let message =
        "`huge.bin` is too large to read: it has 16777217 bytes, and the limit is 16777216.";
    assert_eq!(
        read_resource(&provider, &to_uri("huge.bin")).await,
        Err(RpcError::invalid_params(message))
    );
}

#[tokio::test]
async fn directory_read_returns_files_and_lists_omitted_entries() {
    let large = "x".repeat(1 << 20);
    let directory = ServedDirectory::new(&[
        ("a.md", "a"),
        ("big", &large),
        ("c.md", "c"),
        ("sub/d.md", "d"),
        (".env", ""),
    ]);
    std::fs::create_dir(directory.path(".hidden")).unwrap();
    let provider = directory.serve();
    for root_uri in ["file:///docs/", "file:///docs"] {
        let contents = read_resource(&provider, root_uri).await.unwrap();
        let contents: Vec<_> =
            contents.iter().map(|item| (item.uri(), item.as_text().unwrap())).collect();
        let note = "Omitted, to be read separately:\n\
            file:///docs/big (1048576 bytes, over the limit of 1048576 in all)\n\
            file:///docs/sub/ (a directory)\n";
        let expected =
            [("file:///docs/a.md", "a"), ("file:///docs/c.md", "c"), ("file:///docs/", note)];
        assert_eq!(contents, expected.map(|(uri, text)| (uri, text.into())));
    }
    assert_eq!(
        read_resource(&provider, &to_uri("sub")).await.unwrap()[0].uri(),
        to_uri("sub/d.md")
    );
    directory.remove("sub/d.md");
    assert_eq!(read_resource_text(&provider, &to_uri("sub/")).await, "There are no files.\n");
}

#[tokio::test]
async fn directory_read_is_truncated_at_file_limit() {
    let directory = ServedDirectory::new(&[]);
    (0..350).for_each(|n| directory.write(format!("{n:03}"), ""));
    let contents = read_resource(&directory.serve(), &to_uri("")).await.unwrap();
    assert_eq!(contents.len(), 101);
    assert!(contents[100].is_truncated());
    assert_contains(
        contents[100].as_text().unwrap(),
        "file:///docs/299 (past 100 files)\nand 50 more\n",
    );
}

#[tokio::test]
async fn directory_name_is_percent_encoded() {
    let directory = ServedDirectory::new(&[("a.md", "a")]);
    let provider = Folders::new([directory.to_source().with_name("Mes {notes} d'été")]).unwrap();
    let listed = list_resources(&provider).await;
    assert_eq!(listed[0].uri(), "file:///Mes%20%7Bnotes%7D%20d%27%C3%A9t%C3%A9/a.md");
    assert_eq!(read_resource_text(&provider, listed[0].uri()).await, "a");
    assert_eq!(read_resource_text(&provider, "file:///Mes {notes} d'été/a.md").await, "a");
}

/// Other systems reject or normalise some of these names.
#[cfg(target_os = "linux")]
#[test]
fn arbitrary_name_is_readable_by_listed_uri_and_template() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    let fragments: Vec<&[u8]> =
        b"a|F|2|5|%|%2F|.|..| |#|?|&|+|\\|:|*|[|{|\"|\n|\x1b|\xff|\xc3\xa9|e\xcc\x81|-"
            .split(|byte| *byte == b'|')
            .collect();
    let name = prop::collection::vec(prop::sample::select(fragments), 1..6)
        .prop_map(|parts| parts.concat());
    let name = name.prop_filter("hidden", |name| name[0] != b'.');
    let template = tercet::UriTemplate::new(&to_uri("{+path}")).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let config = Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&(name.clone(), name), |(parent, file)| {
        let directory = ServedDirectory::new(&[]);
        directory.write(OsStr::from_bytes(&[parent, file].join(&b'/')), "found");
        let provider = directory.serve();
        runtime.block_on(async {
            assert_eq!(
                read_resource_text(&provider, list_resources(&provider).await[0].uri()).await,
                "found"
            );
            let directory = &complete_path(&provider, "").await[0];
            let path = &complete_path(&provider, directory).await[0];
            assert_eq!(
                read_resource_text(&provider, &template.expand([("path", &**path)])).await,
                "found"
            );
        });
        Ok(())
    });
    result.unwrap();
}
