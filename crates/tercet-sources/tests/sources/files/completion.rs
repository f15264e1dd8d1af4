use tercet::Provider;
use tercet::protocol::{CompletionRequest, Reference};
use tercet::provider::Context;

use super::support::*;

#[tokio::test]
async fn path_completion_lists_children_then_descendants() {
    let paths = ["README.md", "guide/setup.md", "guide/old/read.md", "src/lib.rs", "spread.csv"];
    let directory = ServedDirectory::new(&paths.map(|path| (path, "")));
    let provider = directory.serve();
    assert_eq!(complete_path(&provider, "").await, ["README.md", "guide/", "spread.csv", "src/"]);
    assert_eq!(complete_path(&provider, "guide/").await, ["guide/old/", "guide/setup.md"]);
    assert_eq!(
        complete_path(&provider, "read").await,
        ["README.md", "spread.csv", "guide/old/read.md"]
    );
    assert_eq!(complete_path(&provider, "GUIDE/S").await, ["guide/setup.md"]);
    assert_eq!(complete_path(&provider, "old/r").await, ["guide/old/read.md"]);
}

#[tokio::test]
async fn truncated_completion_sets_has_more() {
    let directory = ServedDirectory::new(&[]);
    (0..150).for_each(|n| directory.write(format!("{n:03}"), ""));
    let request = CompletionRequest::new(Reference::template(to_uri("{+path}")), "path", "");
    let completion = directory.serve().complete(request, &Context::default()).await.unwrap();
    assert_eq!(
        (completion.values.len(), completion.total, completion.has_more),
        (100, Some(150), true)
    );
}

#[tokio::test]
async fn revisions_complete_only_with_history() {
    let directory = ServedDirectory::new(&[("a.md", "")]);
    directory.create_branch("fix/mail", directory.commit("Start"));
    let diff = || Reference::template("git://docs/diff/{range}{?path}");
    let provider = directory.serve_history();
    assert_eq!(
        complete_argument(&provider, diff(), "range", "").await,
        ["HEAD", "fix/mail", "main"]
    );
    assert_eq!(
        complete_argument(&provider, diff(), "range", "main...f").await,
        ["main...fix/mail"]
    );
    assert_eq!(complete_argument(&provider, diff(), "path", "").await, ["a.md"]);

    let (provider, review) = (directory.serve(), || Reference::prompt("code_review"));
    assert_eq!(complete_argument(&provider, review(), "code", "").await, ["uncommitted", "a.md"]);
    assert_eq!(complete_argument(&provider, review(), "focus", "se").await, ["security"]);
    assert!(
        complete_argument(&provider, Reference::template(to_uri("{+path}")), "revision", "")
            .await
            .is_empty()
    );
    let request = CompletionRequest::new(diff(), "range", "");
    assert!(provider.complete(request, &Context::default()).await.is_err());
}
