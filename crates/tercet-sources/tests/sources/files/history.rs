use super::support::*;

fn get_subjects(log: &str) -> Vec<&str> {
    log.lines().filter_map(|line| Some(line.split_once(" Tester: ")?.1)).collect()
}

#[tokio::test]
async fn file_commit_log_and_diff_are_readable() {
    let directory =
        ServedDirectory::new(&[("a.md", "one\ntwo\n"), ("old.md", "moved\n"), ("gone.md", "bye")]);
    let first = directory.commit("Start");
    directory.write("a.md", "one\n2\n");
    directory.rename("old.md", "new.md");
    directory.remove("gone.md");
    let second = directory.commit("Edit\n\ndiff --git a/fake b/fake\n");
    directory.create_branch("fix/x", second);
    let provider = directory.serve_history();

    for revision in ["HEAD~1", "HEAD^", "main%5E1", "fix%2Fx~1", &first.to_string()[..8]] {
        assert_eq!(
            read_resource_text(&provider, &format!("git://docs/file/{revision}/gone.md")).await,
            "bye"
        );
    }
    let diff = "diff --git a/a.md b/a.md\n--- a/a.md\n+++ b/a.md\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n\
        diff --git a/gone.md b/gone.md\ndeleted file mode 100644\n--- a/gone.md\n+++ /dev/null\n\
        @@ -1 +0,0 @@\n-bye\n\\ No newline at end of file\n\
        diff --git a/old.md b/new.md\nsimilarity index 100%\nrename from old.md\nrename to new.md\n";
    assert_eq!(read_resource_text(&provider, "git://docs/diff/HEAD~1..HEAD").await, diff);
    assert_eq!(
        read_resource_text(&provider, "git://docs/commit/fix/x").await,
        format!(
            "commit {second}\nAuthor: Tester <tester@example.com>\nDate: 2027-01-15T08:01:00Z\n\n    \
             Edit\n    \n    diff --git a/fake b/fake\n\n{diff}"
        )
    );
    let [first, second] = [first, second].map(|id| id.to_string()[..12].to_owned());
    assert_eq!(
        read_resource_text(&provider, "git://docs/log").await,
        format!(
            "{second} 2027-01-15T08:01:00Z Tester: Edit\n{first} 2027-01-15T08:00:00Z Tester: Start\n"
        )
    );
    assert_missing(&directory.serve(), "git://docs/log").await;
    assert_contains(
        read_resource(&provider, "git://docs/log?pth=a").await.unwrap_err(),
        "Did you mean `path`?",
    );
}

#[tokio::test]
async fn history_omits_hidden_files() {
    let secrets =
        ["../secret", "../docs2/secret", ".env", "secret.log", "secret/a.md", "sub/secret.key"];
    let directory = ServedDirectory::new(&[
        ("../.gitignore", "*.log\nsecret/"),
        ("sub/.ignore", "*.key"),
        ("a.md", "a\n"),
    ]);
    secrets.iter().for_each(|path| directory.write(path, "secret one\n"));
    #[cfg(unix)]
    directory.symlink("link", "../secret");
    directory.commit("Start");
    secrets.iter().for_each(|path| directory.write(path, "secret two\n"));
    directory.commit("Rotate the secret");
    directory.rename(".env", "env.txt");
    directory.write("env.txt", "public\n");
    secrets[3..].iter().for_each(|path| directory.write(path, "secret three\n"));
    directory.write("../docs2/secret", "secret three\n");
    let provider = directory.serve_history();

    for part in
        ["log", "commit/HEAD~1", "diff", "diff/HEAD~1", "diff/HEAD~1..HEAD", "log?path=secret.log"]
    {
        let text = read_resource_text(&provider, &format!("git://docs/{part}")).await;
        assert!(!text.contains("secret") && !text.contains(".env"), "{part}: {text}");
    }
    for path in secrets.iter().chain(&["%2e%2e/secret", "link", "sub", ""]) {
        assert_missing(&provider, &format!("git://docs/file/HEAD/{path}")).await;
        let commit = read_resource(&provider, &format!("git://docs/commit/HEAD?path={path}")).await;
        assert!(commit.unwrap_err().is_resource_not_found());
    }
    for path in secrets.iter().chain(&["mistyped"]) {
        assert_missing(&provider, &format!("git://docs/diff?path={path}")).await;
    }
    directory.write(".ignore", "a.md");
    assert_missing(&provider, "git://docs/file/HEAD/a.md").await;
}

#[tokio::test]
async fn non_commit_revision_is_rejected() {
    let directory = ServedDirectory::new(&[("a.md", "a"), (".private/a.md", "secret")]);
    directory.commit("Start");
    let git = directory.open_git();
    let [blob, tree] = ["docs/.private/a.md", "docs/.private"]
        .map(|path| git.revparse_single(&format!("HEAD:{path}")).unwrap());
    git.tag_lightweight("blob", &blob, false).unwrap();
    git.tag_lightweight("tree", &tree, false).unwrap();
    let output_path = directory.root().join("written").display().to_string().replace('/', "%2F");
    let revisions = [
        &blob.id().to_string(),
        &tree.id().to_string(),
        "blob",
        "tree",
        "HEAD:docs%2F.private",
        "HEAD^{tree}",
        ":%2FStart",
        "HEAD@{0}",
        "--all",
        &format!("--output={output_path}"),
        "HEAD%00",
        "HEAD~9",
        "config",
        "nothing",
        &"^".repeat(9999),
    ];
    let provider = directory.serve_history();
    for revision in revisions {
        for template in
            ["file/R/a.md", "commit/R", "diff/R", "diff/R..HEAD", "diff/HEAD...R", "log?revision=R"]
        {
            assert_missing(&provider, &format!("git://docs/{}", template.replace('R', revision)))
                .await;
        }
    }
    assert!(!directory.root().join("written").exists());
}

#[cfg(unix)]
#[tokio::test]
async fn git_config_commands_are_not_executed() {
    use std::os::unix::fs::PermissionsExt;

    let directory = ServedDirectory::new(&[("a.md", "one\n")]);
    directory.commit("Start");
    let (script, marker) = (directory.root().join("script"), directory.root().join("ran"));
    directory.write(&script, format!("#!/bin/sh\ntouch '{}'\n", marker.display()));
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    directory.write(".gitattributes", "* filter=x diff=x");
    let keys = "core.fsmonitor core.pager diff.external diff.x.command diff.x.textconv filter.x.clean filter.x.smudge filter.x.process gpg.program";
    for key in keys.split(' ') {
        directory.open_git().config().unwrap().set_str(key, script.to_str().unwrap()).unwrap();
    }
    directory.write("a.md", "two\n");

    let provider = directory.serve_history();
    assert_contains(read_resource_text(&provider, "git://docs/diff").await, "-one\n+two\n");
    for part in ["log", "commit/HEAD", "file/HEAD/a.md"] {
        read_resource_text(&provider, &format!("git://docs/{part}")).await;
    }
    get_prompt(&provider, "code_review", &[("code", "uncommitted")]).await.unwrap();
    assert!(!marker.exists());
}

#[tokio::test]
async fn diff_lists_omitted_files() {
    let build_lines = |bytes: usize| "a line of twenty ch\n".repeat(bytes / 20);
    let directory = ServedDirectory::new(&[
        ("huge", &build_lines(5 << 20)),
        ("long", &build_lines(1 << 20)),
        ("z.md", "fine\n"),
    ]);
    directory.write("latin1.txt", b"caf\xe9\n");
    directory.write("image.png", b"\x89PNG\0");
    ["part1", "part2"].iter().for_each(|path| directory.write(path, build_lines(300_000)));
    directory.commit("Start");
    let provider = directory.serve_history();

    let commit = read_resource_text(&provider, "git://docs/commit/HEAD").await;
    let notes = "Not shown:\nhuge: it has 5242880 bytes, and the limit is 4194304\nimage.png: it is binary\n\
        latin1.txt: bytes that are not UTF-8, each shown as \u{fffd}\nlong: \
        its diff is too large; the limit is 512 KiB\n\
        part2: size limit of 512 KiB reached; request it with ?path=\n\n";
    for part in [notes, "+caf\u{fffd}\n", "+fine\n", "+++ b/part1\n"] {
        assert!(commit.contains(part), "{part:?} is not in {commit:.900}");
    }
    assert!(commit.len() < 512 << 10);
    for (query, is_truncated) in [("", true), ("?path=z.md", false)] {
        let contents =
            read_resource(&provider, &format!("git://docs/commit/HEAD{query}")).await.unwrap();
        assert_eq!(contents[0].is_truncated(), is_truncated);
    }
    assert!(
        read_resource_text(&provider, "git://docs/commit/HEAD?path=part2")
            .await
            .contains("+++ b/part2\n")
    );
    let latin1 = read_resource(&provider, "git://docs/file/HEAD/latin1.txt").await.unwrap();
    assert_eq!(latin1[0].as_blob().unwrap().bytes().unwrap(), b"caf\xe9\n");
}

#[tokio::test]
async fn diff_includes_staged_unstaged_and_untracked_changes() {
    let directory = ServedDirectory::new(&[
        ("edited", "a\nb\n"),
        ("gone", "c\n"),
        ("same", "d\n"),
        ("staged", "e\n"),
    ]);
    directory.open_git();
    let provider = directory.serve_history();
    assert_eq!(read_resource_text(&provider, "git://docs/log").await, "No commits.\n");
    directory.commit("Start");
    assert_eq!(read_resource_text(&provider, "git://docs/diff").await, "No changes.\n");

    directory.write("staged", "staged\n");
    let git = directory.open_git();
    let mut index = git.index().unwrap();
    index.add_path("docs/staged".as_ref()).and_then(|()| index.write()).unwrap();
    directory.write("edited", "a\r\nB\r\n");
    directory.write("sub/new", "new\n");
    directory.remove("gone");
    let diff = read_resource_text(&provider, "git://docs/diff").await;
    let changed: Vec<_> =
        diff.lines().filter(|line| line.starts_with(['+', '-']) && !line.contains('/')).collect();
    assert_eq!(changed, ["-b", "+B", "-c", "-e", "+staged", "+new"]);
}

#[tokio::test]
async fn diff_and_log_support_ranges_and_merges() {
    let directory = ServedDirectory::new(&[("a", "a\n")]);
    let start = directory.commit("Start");
    directory.write("b", "b\n");
    let main = directory.commit("On main");
    directory.create_branch("topic", start);
    directory.write("c", "c\n");
    directory.commit("On topic");
    let provider = directory.serve_history();
    assert_contains(read_resource_text(&provider, "git://docs/diff/main..topic").await, "-b\n");
    let merge_base_diff = read_resource_text(&provider, "git://docs/diff/main...").await;
    assert!(merge_base_diff.contains("+c\n") && !merge_base_diff.contains("-b\n"));
    assert_eq!(
        get_subjects(&read_resource_text(&provider, "git://docs/log?revision=main..topic").await),
        ["On topic"]
    );

    directory.write("b", "b\n");
    directory.commit_merge("Merge", Some(main));
    assert_contains(
        read_resource_text(&provider, "git://docs/commit/HEAD").await,
        "(compared with the first)",
    );
    assert_eq!(
        get_subjects(&read_resource_text(&provider, "git://docs/log?revision=&path=b").await),
        ["On main"]
    );
}

#[tokio::test]
async fn log_pagination_is_stable_across_new_commits() {
    let directory = ServedDirectory::new(&[]);
    for n in 0..103 {
        directory.write("a b", n.to_string());
        directory.commit(&n.to_string());
    }
    let provider = directory.serve_history();
    let first = read_resource_text(&provider, "git://docs/log?path=a%20b").await;
    assert_eq!(get_subjects(&first).len(), 100);
    directory.write("a b", "later");
    directory.commit("Later");
    let (_, next) = first.trim_end().split_once("Older commits: ").unwrap();
    assert_eq!(get_subjects(&read_resource_text(&provider, next).await), ["2", "1", "0"]);
    assert!(!read_resource(&provider, next).await.unwrap()[0].is_truncated());
    assert!(read_resource(&provider, "git://docs/log").await.unwrap()[0].is_truncated());
}

#[tokio::test]
async fn shallow_clone_log_ends_at_oldest_commit() {
    let directory = ServedDirectory::new(&[("a", "one\n")]);
    let first = directory.commit("First").to_string();
    directory.write("a", "two\n");
    let second = directory.commit("Second");
    directory.write("../.git/shallow", format!("{second}\n"));
    directory.remove(&format!("../.git/objects/{}/{}", &first[..2], &first[2..]));
    let provider = directory.serve_history();
    assert_eq!(get_subjects(&read_resource_text(&provider, "git://docs/log").await), ["Second"]);
    assert_contains(read_resource_text(&provider, "git://docs/commit/HEAD").await, "+two\n");
}

#[tokio::test]
async fn stash_revision_is_rejected() {
    let directory = ServedDirectory::new(&[("a.md", "a")]);
    directory.commit("Start");
    directory.write("a.md", "secret");
    let author = git2::Signature::now("Tester", "tester@example.com").unwrap();
    directory.open_git().stash_save(&author, "Aside", None).unwrap();
    let provider = directory.serve_history();
    assert_eq!(read_resource_text(&provider, "git://docs/file/HEAD/a.md").await, "a");
    for part in ["commit/stash", "commit/refs/stash", "file/stash^2/a.md", "diff/HEAD..stash~0"] {
        assert_missing(&provider, &format!("git://docs/{part}")).await;
    }
}
