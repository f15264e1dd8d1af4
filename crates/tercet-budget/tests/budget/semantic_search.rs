//! Semantic search with a mock model: its download, its vector cache, and its failures.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tercet::protocol::Tool;
use tercet::provider::Context;
use tercet_budget::{Budget, Budgeted, Hub, Model, SemanticSearchError};
use tercet_testing::TestDirectory;
use tercet_testing::http::MockServer;

use crate::mock_model::{COMMIT, build_tokenizer, build_weights, start_hub};
use crate::support::*;

fn build_tools() -> [Tool; 3] {
    [
        build_tool("a", "rent", "Rents a car."),
        build_tool("b", "warn", "Warns of rain."),
        build_tool("secret", "walk", "Walks the dog."),
    ]
}

fn write_model(directory: &Path) -> Model {
    fs::write(directory.join("model.onnx"), build_weights()).unwrap();
    fs::write(directory.join("tokenizer.json"), build_tokenizer()).unwrap();
    Model::from_directory(directory).with_cache_directory(Some(directory.join("vectors")))
}

fn build_with_hub_model(
    name: &str,
    server: &MockServer,
    directory: &TestDirectory,
    offline: bool,
) -> Budgeted {
    let mut hub = Hub::from_env();
    (hub.endpoint, hub.cache_directory, hub.offline) =
        (server.url().into(), Some(directory.root().into()), offline);
    build_over_budget(build_tools())
        .with_model(Model::from_hub(name, hub).unwrap().with_cache_directory(None))
}

async fn assert_model_loads_online_and_offline(server: &MockServer, directory: &TestDirectory) {
    for offline in [false, true] {
        let layer = build_with_hub_model("mock/model", server, directory, offline);
        assert_eq!(find_best_tool(&layer, "automobile").await, "a__rent");
    }
}

fn get_vector_cache_path(directory: &TestDirectory) -> PathBuf {
    fs::read_dir(directory.root().join("vectors")).unwrap().next().unwrap().unwrap().path()
}

async fn prepare_search(layer: &Budgeted) -> Result<(), SemanticSearchError> {
    layer.wait_for_embeddings(&Context::default()).await.unwrap()
}

async fn find_best_tool(layer: &Budgeted, query: &str) -> String {
    prepare_search(layer).await.unwrap();
    rank_tools(layer, query).await.remove(0)
}

#[tokio::test]
async fn synonym_finds_only_permitted_tools() {
    let directory = TestDirectory::new();
    let layer = build_over_budget(build_tools()).with_model(write_model(directory.root()));
    assert_eq!(find_best_tool(&layer, "automobile").await, "a__rent");
    assert_eq!(find_best_tool(&layer, "puppy").await, "secret__walk");
    assert_eq!(find_best_tool(&layer, "b__warn automobile").await, "b__warn");
    let response = call_tool_with_context(
        &layer,
        "search_tools",
        json!({"query": "puppy"}),
        &build_guest_context(),
    )
    .await
    .unwrap();
    assert!(!response.contains("secret") && !response.contains("keywords only"), "{response}");
}

#[tokio::test]
async fn vectors_are_cached_and_corrupt_cache_is_rebuilt() {
    let directory = TestDirectory::new();
    let search_after_restart = async || {
        find_best_tool(
            &build_over_budget(build_tools()).with_model(write_model(directory.root())),
            "drizzle",
        )
        .await
    };
    assert_eq!(search_after_restart().await, "b__warn");
    let (file, get_modified) = (get_vector_cache_path(&directory), || {
        fs::metadata(get_vector_cache_path(&directory)).unwrap().modified().unwrap()
    });
    let (original, modified_at) = (fs::read(&file).unwrap(), get_modified());
    assert_eq!((search_after_restart().await, get_modified()), ("b__warn".into(), modified_at));

    let mut flipped = original.clone();
    flipped[original.len() / 2] ^= 1;
    for corrupt in [&flipped[..], &original[..original.len() - 5], b""] {
        fs::write(&file, corrupt).unwrap();
        assert_eq!(search_after_restart().await, "b__warn");
        assert_eq!(fs::read(&file).unwrap(), original);
    }
}

#[tokio::test]
async fn changed_tool_adds_only_its_new_vectors() {
    let (directory, provider) = (TestDirectory::new(), MockProvider::new(build_tools()));
    let layer = Budgeted::new(provider.clone(), Budget::default())
        .with_model(write_model(directory.root()));
    prepare_search(&layer).await.unwrap();
    let old_size = fs::read(get_vector_cache_path(&directory)).unwrap().len();

    let [rent, warn, _] = build_tools();
    provider.set_tools([rent, warn.with_description("Warns of the dog.")]);
    assert_eq!(find_best_tool(&layer, "puppy").await, "b__warn");
    // Only the sentence is new, and its record has a key and three dimensions.
    assert_eq!(fs::read(get_vector_cache_path(&directory)).unwrap().len(), old_size + 16 + 3);
}

#[tokio::test]
async fn model_is_downloaded_once_and_only_over_budget() {
    let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
    let count_requests = || server.requests().len();
    assert_contains(
        prepare_search(&build_with_hub_model("mock/model", &server, &directory, true))
            .await
            .unwrap_err(),
        "HF_HUB_OFFLINE",
    );

    let layer = build_with_hub_model("mock/model", &server, &directory, false);
    layer.set_budget(Budget::default());
    list_tool_names(&layer).await;
    layer.start_indexing(&Context::default()).await;
    assert_eq!(count_requests(), 0);
    assert_eq!(find_best_tool(&layer, "automobile").await, "a__rent");

    let request_count = count_requests();
    assert_model_loads_online_and_offline(&server, &directory).await;
    assert_eq!(count_requests(), request_count);
}

#[tokio::test]
async fn download_starts_before_any_search() {
    for lists_tools in [true, false] {
        let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
        let layer = build_with_hub_model("mock/model", &server, &directory, false);
        match lists_tools {
            true => drop(list_tool_names(&layer).await),
            false => layer.start_indexing(&Context::default()).await,
        }
        let wait = move || tercet_testing::wait_until(|| !server.requests().is_empty());
        tokio::task::spawn_blocking(wait).await.unwrap();
    }
}

#[tokio::test]
async fn hash_mismatch_is_not_cached_and_falls_back_to_keywords() {
    // The default model is verified against pinned hashes, not those from the hub.
    for (name, served_weights) in
        [("mock/model", b"other".to_vec()), (Model::DEFAULT, build_weights())]
    {
        let (server, directory) = (start_hub(served_weights), TestDirectory::new());
        let layer = build_with_hub_model(name, &server, &directory, false);
        assert_contains(
            prepare_search(&layer).await.unwrap_err(),
            "does not match its SHA-256 hash",
        );
        assert_eq!(fs::read_dir(directory.root()).unwrap().count(), 0);

        let response = search_tools(&layer, json!({"query": "car"})).await;
        assert_eq!(response["tools"][0]["name"], "a__rent");
        assert_contains(&response["note"], "keywords only");
    }
}

#[tokio::test]
async fn search_uses_keywords_while_hub_is_unresponsive() {
    // The read returns when the client disconnects.
    let server = MockServer::start_raw(|_, stream| drop(std::io::Read::read(stream, &mut [0])));
    let response = search_tools(
        &build_with_hub_model("mock/model", &server, &TestDirectory::new(), false),
        json!({"query": "car"}),
    )
    .await;
    assert_eq!(response["tools"][0]["name"], "a__rent");
    assert_contains(&response["note"], "until indexing ends");
}

#[tokio::test]
async fn invalid_model_file_is_reported() {
    let directory = TestDirectory::new();
    let layer = build_over_budget(build_tools()).with_model(write_model(directory.root()));
    fs::write(directory.root().join("model.onnx"), "version https://git-lfs.github.com/spec/v1")
        .unwrap();
    assert_contains(prepare_search(&layer).await.unwrap_err(), "ONNX file cannot be used");
}

#[tokio::test]
async fn corrupt_cached_model_is_downloaded_again() {
    let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
    prepare_search(&build_with_hub_model("mock/model", &server, &directory, false)).await.unwrap();
    let snapshot = directory.root().join(format!("models--mock--model/snapshots/{COMMIT}"));
    fs::write(snapshot.join("tokenizer.json"), "<html>").unwrap();

    let error = prepare_search(&build_with_hub_model("mock/model", &server, &directory, true))
        .await
        .unwrap_err();
    assert_contains(error, "tokenizer.json cannot be used");
    assert_model_loads_online_and_offline(&server, &directory).await;
}

#[tokio::test]
async fn invalid_download_is_not_cached() {
    let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
    let error = prepare_search(&build_with_hub_model("portal/model", &server, &directory, false))
        .await
        .unwrap_err();
    assert_contains(error, "tokenizer.json cannot be used");
    assert_eq!(fs::read_dir(directory.root()).unwrap().count(), 0);
}

/// Returns the contents of each file in the hub's cache, by its path with `/` as the separator.
fn read_hub_cache(directory: &TestDirectory) -> BTreeMap<String, Vec<u8>> {
    let get_key = |path: PathBuf| {
        path.strip_prefix(directory.root()).unwrap().to_str().unwrap().replace('\\', "/")
    };
    directory
        .read_all_files()
        .into_iter()
        .map(|(path, contents)| (get_key(path), contents))
        .collect()
}

#[tokio::test]
async fn renamed_model_is_cached_under_reported_commit() {
    let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
    prepare_search(&build_with_hub_model("renamed/model", &server, &directory, false))
        .await
        .unwrap();
    let snapshot = format!("models--renamed--model/snapshots/{COMMIT}");
    let expected = BTreeMap::from([
        ("models--renamed--model/refs/main".into(), COMMIT.into()),
        (format!("{snapshot}/onnx/model.onnx"), build_weights()),
        (format!("{snapshot}/tokenizer.json"), build_tokenizer()),
    ]);
    assert_eq!(read_hub_cache(&directory), expected);
    prepare_search(&build_with_hub_model("renamed/model", &server, &directory, true))
        .await
        .unwrap();
}

#[tokio::test]
async fn renamed_model_is_verified_against_its_hash() {
    let (server, directory) = (start_hub(b"other".to_vec()), TestDirectory::new());
    let error = prepare_search(&build_with_hub_model("renamed/model", &server, &directory, false))
        .await
        .unwrap_err();
    assert_contains(error, "does not match its SHA-256 hash");
}

#[tokio::test]
async fn model_without_commit_is_used_but_not_cached() {
    let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
    directory.write("models--unversioned--model/refs/main", COMMIT);
    let old_cache = read_hub_cache(&directory);
    assert_eq!(
        find_best_tool(
            &build_with_hub_model("unversioned/model", &server, &directory, false),
            "automobile"
        )
        .await,
        "a__rent"
    );
    assert_eq!(read_hub_cache(&directory), old_cache);
}

#[tokio::test]
async fn redirect_loop_is_error() {
    let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
    let error = prepare_search(&build_with_hub_model("cyclic/model", &server, &directory, false))
        .await
        .unwrap_err();
    assert_contains(error, "too many redirects");
}

#[cfg(unix)]
#[tokio::test]
async fn download_preserves_blobs_and_valid_links_of_other_clients() {
    let (server, directory) = (start_hub(build_weights()), TestDirectory::new());
    let blobs = "models--mock--model/blobs";
    let snapshot = format!("models--mock--model/snapshots/{COMMIT}");
    let [tokenizer_path, weights_path] =
        ["tokenizer.json", "onnx/model.onnx"].map(|path| format!("{snapshot}/{path}"));
    directory
        .write(format!("{blobs}/valid"), build_tokenizer())
        .write(format!("{blobs}/corrupt"), "corrupt");
    fs::create_dir_all(directory.path(format!("{snapshot}/onnx"))).unwrap();
    directory.create_symlink(&tokenizer_path, directory.path(format!("{blobs}/valid")));
    directory.create_symlink(&weights_path, directory.path(format!("{blobs}/corrupt")));

    prepare_search(&build_with_hub_model("mock/model", &server, &directory, false)).await.unwrap();
    assert!(directory.path(tokenizer_path).is_symlink());
    assert_eq!(directory.read(format!("{blobs}/corrupt")), "corrupt");
    assert_eq!(fs::read(directory.path(&weights_path)).unwrap(), build_weights());
    // The cache can be shared between users, so the mode is that of any other new file.
    assert_eq!(directory.get_mode(&weights_path), directory.get_mode(format!("{blobs}/valid")));
}
