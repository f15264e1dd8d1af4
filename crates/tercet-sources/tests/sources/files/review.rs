use tercet::protocol::{ContentKind, Reference};
use tercet::provider::Context;
use tercet::{Provider, RpcError};
use tercet_sources::{Folder, Folders};

use super::support::*;

/// Returns the URI and the text of each resource embedded in the review of `code`.
async fn get_embeds(provider: &Folders, code: &str) -> Result<Vec<(String, String)>, RpcError> {
    let messages = get_prompt(provider, "code_review", &[("code", code)]).await?;
    let to_pair = |content: tercet::protocol::Content| match content.kind() {
        ContentKind::Embedded(resource) => {
            Some((resource.uri().into(), resource.as_text().unwrap().into()))
        }
        _ => None,
    };
    Ok(messages.iter().filter_map(|message| to_pair(message.content().unwrap())).collect())
}

#[tokio::test]
async fn prompt_requires_work_tree_and_code_argument() {
    let directory = ServedDirectory::new(&[]);
    assert!(directory.serve().catalog(&Context::default()).await.unwrap().prompts.is_empty());
    directory.open_git();
    let provider = directory.serve();
    let missing = get_prompt(&provider, "code_review", &[("focus", "tests")]).await;
    assert_eq!(missing, Err(RpcError::invalid_params("Missing argument `code`.")));
    assert_contains(get_embeds(&provider, " ").await.unwrap_err(), "is empty");
}

#[tokio::test]
async fn inline_code_cannot_escape_fence() {
    let directory = ServedDirectory::new(&[]);
    directory.open_git();
    for (code, fence) in [("print(a.b)", "```"), ("x", "```"), ("  a\n```\nb", "````")] {
        let arguments = [("code", code), ("focus", "naming")];
        let messages = get_prompt(&directory.serve(), "code_review", &arguments).await.unwrap();
        let [message] = &messages[..] else { panic!("{messages:?}") };
        let content = message.content().unwrap();
        let ContentKind::Text(text) = content.kind() else { panic!("{content:?}") };
        assert!(text.ends_with(&format!("Focus on: naming\n\n{fence}\n{code}\n{fence}")), "{text}");
    }
}

#[tokio::test]
async fn files_are_embedded_and_hidden_file_is_reported_missing() {
    let directory = ServedDirectory::new(&[
        ("src/a b.rs", "fn a() {}"),
        (".env", "secret"),
        ("../secret.rs", "secret"),
    ]);
    directory.open_git();
    let provider = directory.serve();
    for code in
        ["src/a b.rs", " ./src/a b.rs\n", "docs/src/a b.rs", "src", "file:///docs/src/a%20b.rs"]
    {
        assert_eq!(get_embeds(&provider, code).await.unwrap()[0].1, "fn a() {}", "{code}");
    }
    let get_error = async |code| get_embeds(&provider, code).await.unwrap_err().to_string();
    for code in ["src/b.rs", "lib/", ".env", "../secret.rs"] {
        assert_eq!(get_error(code).await, format!("`{code}` names no file or directory."));
    }
    for code in ["HEAD", "a44933f", "origin/main", "v1.2", "main..HEAD"] {
        assert_contains(
            get_error(code).await,
            &format!("`{code}` names no file or directory. Commits can"),
        );
    }
    assert_contains(get_embeds(&provider, "uncomitted").await.unwrap_err(), "mean `uncommitted`?");
}

#[tokio::test]
async fn default_branch_name_fails_without_history() {
    let directory = ServedDirectory::new(&[("a.md", "a")]);
    directory.commit("Start");
    assert_contains(
        get_embeds(&directory.serve(), "main").await.unwrap_err(),
        "only if history is served",
    );
    assert_eq!(
        get_embeds(&directory.serve_history(), "main").await.unwrap()[0].0,
        "git://docs/commit/main"
    );
}

#[tokio::test]
async fn deleted_lines_are_reviewed_only_with_history() {
    let directory =
        ServedDirectory::new(&[("a.rs", "secret\n"), ("b.rs", "same\n"), ("gone.rs", "secret\n")]);
    directory.commit("Start");
    for provider in [directory.serve(), directory.serve_history()] {
        assert_contains(get_embeds(&provider, "uncommitted").await.unwrap_err(), "no changes");
    }
    directory.write("a.rs", "clean\n");
    directory.remove("gone.rs");
    assert_eq!(
        get_embeds(&directory.serve(), "uncommitted").await.unwrap(),
        [(to_uri("a.rs"), "clean\n".into())]
    );

    let provider = directory.serve_history();
    assert_contains(&get_embeds(&provider, "uncommitted").await.unwrap()[0].1, "-secret\n+clean\n");
    directory.commit("Clean up");
    for code in ["HEAD", "main", "HEAD~1..HEAD"] {
        let (uri, diff) = &get_embeds(&provider, code).await.unwrap()[0];
        assert_contains(diff, "-secret\n+clean\n");
        assert_eq!(read_resource_text(&provider, uri).await, *diff);
    }
}

#[tokio::test]
async fn multiple_directories_share_prompt() {
    let directory =
        ServedDirectory::new(&[("api/a.rs", "api"), ("web/a.rs", "web"), ("web/b.rs", "only")]);
    directory.open_git();
    let provider =
        Folders::new(["web", "api"].map(|name| Folder::open(directory.path(name)).unwrap()))
            .unwrap();
    let get_texts = async |code| {
        Vec::from_iter(get_embeds(&provider, code).await.unwrap().into_iter().map(|pair| pair.1))
    };
    assert_eq!(get_texts("web/a.rs").await, ["web"]);
    assert_eq!(get_texts("b.rs").await, ["only"]);
    assert_eq!(get_texts("uncommitted").await, ["api", "web", "only"]);
    assert_eq!(get_texts("api/uncommitted").await, ["api"]);
    assert_contains(
        get_embeds(&provider, "a.rs").await.unwrap_err(),
        "can mean `api/a.rs` or `web/a.rs`",
    );
    assert_eq!(
        complete_argument(&provider, Reference::prompt("code_review"), "code", "a.").await,
        ["api/a.rs", "web/a.rs"]
    );
}
