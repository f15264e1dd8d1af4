//! Output filtered by the caller's permissions.

use tercet::protocol::{Arguments, Change, CompletionRequest, Interest, Reference};
use tercet::provider::{Context, Permissions};
use tercet::{Provider, RpcError};
use tercet_sources::{Folder, Folders};

use super::support::*;

/// Permits everything but the URIs with this prefix.
struct ExceptPrefix(&'static str);

impl Permissions for ExceptPrefix {
    fn may_read(&self, uri: &str) -> bool {
        !self.is_excepted(uri)
    }

    fn is_excepted(&self, uri: &str) -> bool {
        uri.starts_with(self.0)
    }

    fn may_access(&self, _: &str) -> bool {
        true
    }
}

#[cfg(unix)]
#[tokio::test]
async fn exception_covers_links_overlapping_directories_and_history() {
    let directory = ServedDirectory::new(&[("hr/pay.md", "salary"), ("z.md", "public")]);
    directory.symlink("link.md", "hr/pay.md");
    directory.commit("Start");
    let inner = Folder::open(directory.path("hr")).unwrap();
    let provider = Folders::new([directory.to_source().with_history().unwrap(), inner]).unwrap();
    let context = Context::default().with_permissions(ExceptPrefix("file:///docs/hr"));

    let page = provider.resources(None, &context).await.unwrap();
    let listed: Vec<_> = page.resources.iter().map(|resource| resource.uri()).collect();
    assert_eq!(listed, ["file:///docs/z.md", "git://docs/diff", "git://docs/log"]);
    for uri in ["file:///docs/link.md", "file:///hr/pay.md", "git://docs/file/HEAD/hr/pay.md"] {
        assert!(provider.read(uri, &context).await.is_err(), "{uri}");
        assert_eq!(read_resource_text(&provider, uri).await, "salary");
    }
    for uri in ["file:///docs/", "git://docs/commit/HEAD"] {
        let result = format!("{:?}", provider.read(uri, &context).await.unwrap().done());
        assert!(result.contains("public") && !result.contains("salary"), "{result}");
    }

    let interest = Interest::default().with_uri(to_uri(""));
    let mut changes = provider.changes(interest, &context).await.unwrap();
    directory.write("hr/pay.md", "raise");
    directory.write("z.md", "edited");
    assert_eq!(next_change(&mut changes).await, Change::Updated(to_uri("z.md")));
}

/// Permits only the URIs with one of these prefixes.
struct AllowPrefixes(&'static [&'static str]);

impl Permissions for AllowPrefixes {
    fn may_read(&self, uri: &str) -> bool {
        self.0.iter().any(|prefix| uri.starts_with(prefix))
    }

    fn may_read_below(&self, base_uri: &str) -> bool {
        self.may_read(base_uri) || self.0.iter().any(|prefix| prefix.starts_with(base_uri))
    }

    fn is_excepted(&self, _: &str) -> bool {
        false
    }

    fn may_access(&self, _: &str) -> bool {
        true
    }
}

/// Permits the directory `team` and the file `plan.md`.
fn create_team_context() -> Context {
    let prefixes = &["file:///docs/team/", "file:///docs/plan.md"];
    Context::default().with_permissions(AllowPrefixes(prefixes))
}

fn create_repository() -> ServedDirectory {
    let directory = ServedDirectory::new(&[
        ("hr/pay.md", "salary"),
        ("pay.md", "salary"),
        ("plan.md", "the plan"),
        ("team/notes.md", "the notes"),
    ]);
    directory.create_branch("layoffs", directory.commit("Start"));
    directory
}

async fn get_review(provider: &Folders, code: &str, context: &Context) -> Result<String, RpcError> {
    let arguments = Arguments::from_iter([("code".into(), code.into())]);
    Ok(format!("{:?}", provider.prompt("code_review", arguments, context).await?.done()))
}

#[tokio::test]
async fn list_and_read_omit_unpermitted_resources() {
    let directory = create_repository();
    let (provider, context) = (directory.serve_history(), create_team_context());

    let page = provider.resources(None, &context).await.unwrap();
    let listed: Vec<_> = page.resources.iter().map(|resource| resource.uri()).collect();
    assert_eq!(listed, [to_uri("plan.md"), to_uri("team/notes.md")]);
    for uri in ["file:///docs/pay.md", "file:///docs/hr/", "git://docs/log"] {
        let error = provider.read(uri, &context).await.unwrap_err();
        assert_eq!(error, RpcError::resource_not_found(), "{uri}");
    }
}

#[tokio::test]
async fn directory_read_omits_unpermitted_entries() {
    /// Permits the directory itself, `plan.md`, and what is below `team`.
    struct PartialDirectory;

    impl Permissions for PartialDirectory {
        fn may_read(&self, uri: &str) -> bool {
            matches!(uri.trim_prefix("file:///docs/"), "" | "plan.md" | "team/")
        }

        fn is_excepted(&self, _: &str) -> bool {
            false
        }

        fn may_access(&self, _: &str) -> bool {
            true
        }
    }

    let directory = create_repository();
    let context = Context::default().with_permissions(PartialDirectory);
    let result = directory.serve().read(&to_uri(""), &context).await.unwrap().done().unwrap();
    let contents = result.contents();
    let texts: Vec<_> = contents.iter().map(|contents| contents.as_text().unwrap()).collect();
    let note = "Omitted, to be read separately:\nfile:///docs/team/ (a directory)\n";
    assert_eq!(texts, ["the plan", note]);
}

#[tokio::test]
async fn review_returns_same_error_for_hidden_and_missing_subjects() {
    let directory = create_repository();
    directory.write("pay.md", "higher salary");
    let context = create_team_context();
    for provider in [directory.serve(), directory.serve_history()] {
        let expected = get_review(&provider, "missing.md", &context).await.unwrap_err();
        assert_contains(&expected, "that you may read");
        for code in ["pay.md", "file:///docs/pay.md", "hr", "hs", "layoffs", "uncommitted", "f(x)"]
        {
            assert_eq!(
                get_review(&provider, code, &context).await,
                Err(expected.clone()),
                "{code}"
            );
        }
    }
}

#[tokio::test]
async fn review_embeds_only_permitted_files() {
    let directory = create_repository();
    directory.write("pay.md", "higher salary");
    directory.write("plan.md", "the plan, edited");
    let (provider, context) = (directory.serve(), create_team_context());
    for code in [".", "uncommitted"] {
        let review = get_review(&provider, code, &context).await.unwrap();
        assert!(review.contains("the plan") && !review.contains("pay.md"), "{review}");
    }
    assert_contains(get_review(&provider, "let a;\nlet b;", &context).await.unwrap(), "let b");
}

#[tokio::test]
async fn completions_omit_unpermitted_paths_and_revisions() {
    let directory = create_repository();
    let provider = directory.serve_history();
    let get_values = async |reference: &Reference, argument, value, context: &Context| {
        let request = CompletionRequest::new(reference.clone(), argument, value);
        provider.complete(request, context).await.unwrap().values
    };
    let review = Reference::prompt("code_review");
    let files = Reference::template(to_uri("{+path}"));
    let commits = Reference::template("git://docs/commit/{revision}{?path}");

    let team = create_team_context();
    assert_eq!(get_values(&files, "path", "", &team).await, ["plan.md", "team/"]);
    assert_eq!(get_values(&review, "code", "", &team).await, ["uncommitted", "plan.md", "team/"]);
    assert!(get_values(&files, "path", "pay", &team).await.is_empty());
    assert!(get_values(&commits, "revision", "", &team).await.is_empty());

    let history = Context::default().with_permissions(AllowPrefixes(&["git://docs/"]));
    assert_eq!(get_values(&review, "code", "layo", &history).await, ["layoffs"]);
    assert_eq!(get_values(&commits, "path", "plan", &history).await, ["plan.md"]);
}
