use tercet::Provider;

use super::support::*;

/// Asserts that listing, reading and completion all include `visible` and exclude `hidden`.
pub(super) async fn assert_visible(provider: &impl Provider, visible: &[&str], hidden: &[&str]) {
    assert_eq!(list_names(provider).await, visible);
    for path in visible {
        assert!(read_resource(provider, &to_uri(path)).await.is_ok(), "{path}");
        assert!(complete_path(provider, path).await.contains(&path.to_string()), "{path}");
    }
    for path in hidden {
        assert_missing(provider, &to_uri(path)).await;
        assert!(!complete_path(provider, path).await.contains(&path.to_string()), "{path}");
    }
}

fn create_files(rules: &[(&str, &str)], files: &[&[&str]]) -> ServedDirectory {
    let directory = ServedDirectory::new(rules);
    files.concat().iter().for_each(|path| directory.write(path, "text"));
    directory
}

#[tokio::test]
async fn hidden_and_ignored_files_are_not_found() {
    let hidden = [".env", "b.log", ".git/config", "sub/.key", ".ssh/id", "build/a.md"];
    let directory = create_files(&[(".gitignore", "*.log\nbuild/\n!.env")], &[&["a.md"], &hidden]);
    let provider = directory.serve();
    assert_visible(&provider, &["a.md"], &hidden).await;
    for directory in [".git", ".git/", "build", "build/", "%2Egit/config", "b%2Elog"] {
        assert_missing(&provider, &to_uri(directory)).await;
    }
}

#[tokio::test]
async fn patterns_match_as_in_git() {
    let rules = [
        ("../.gitignore", "/docs/top.txt\n*.tmp\nout/\n!out/kept\n{{name}}\n[[:digit:]].txt\n"),
        (".gitignore", "!keep.tmp\n/only\n\\#hash\n[\nspace  \n"),
        ("sub/.gitignore", "keep.tmp\n!b.tmp\ndeep/**/x\n"),
    ];
    let visible = ["keep.tmp", "name", "sub/b.tmp", "sub/only", "sub/out", "sub/top.txt", "x"];
    let hidden = [
        "top.txt",
        "a.tmp",
        "out/kept",
        "only",
        "#hash",
        "space",
        "{{name}}",
        "7.txt",
        "sub/keep.tmp",
        "sub/deep/a/b/x",
    ];
    let directory = create_files(&rules, &[&visible, &hidden]);
    assert_visible(&directory.serve(), &visible, &hidden).await;

    let git = directory.open_git();
    assert_visible(&directory.serve(), &visible, &hidden).await;
    for path in visible.iter().chain(&hidden).filter(|path| **path != "out/kept") {
        let is_ignored = git.is_path_ignored(format!("docs/{path}")).unwrap();
        // libgit2 ignores a negation of a pattern in another file.
        assert!(is_ignored == hidden.contains(path) || path.ends_with(".tmp"), "{path}");
    }
}

#[tokio::test]
async fn dot_ignore_overrides_gitignore() {
    let rules = [("../.ignore", "!*.csv\ndraft*"), (".gitignore", "*.csv\n*.log\n!draft.md")];
    let directory = create_files(&rules, &[&["a.csv", "a.log", "draft.md"]]);
    assert_visible(&directory.serve(), &["a.csv"], &["a.log", "draft.md"]).await;
}

#[tokio::test]
async fn info_exclude_and_excludes_file_apply() {
    let rules = [
        ("../.git/info/exclude", "a.txt"),
        ("../mine", "b.txt"),
        ("inner/.git/info/exclude", "c.txt"),
    ];
    let hidden = ["a.txt", "b.txt", "inner/c.txt"];
    let directory = create_files(&rules, &[&["c.txt"], &hidden]);
    let excludes = directory.root().join("mine");
    directory
        .open_git()
        .config()
        .unwrap()
        .set_str("core.excludesFile", excludes.to_str().unwrap())
        .unwrap();
    assert_visible(&directory.serve(), &["c.txt"], &hidden).await;
}

#[tokio::test]
async fn linked_work_tree_inherits_repository_excludes() {
    let directory = ServedDirectory::new(&[
        ("a.md", "a"),
        ("key.pem", "key"),
        ("../.git/info/exclude", "*.pem"),
    ]);
    directory.commit("Start");
    let linked = directory.root().join("linked");
    directory.open_git().worktree("linked", &linked, None).unwrap();
    let source = tercet_sources::Folder::open(linked.join("docs")).unwrap();
    assert_visible(&tercet_sources::Folders::new([source]).unwrap(), &["a.md"], &["key.pem"]).await;
}

#[tokio::test]
async fn ancestor_rules_stop_at_work_tree_and_never_hide_root() {
    let directory =
        ServedDirectory::new(&[("../.gitignore", "docs/\n*.md"), ("a.md", "a"), ("b.txt", "b")]);
    assert_visible(&directory.serve(), &["b.txt"], &["a.md"]).await;
    git2::Repository::init(directory.path("")).unwrap();
    assert_visible(&directory.serve(), &["a.md", "b.txt"], &[]).await;
}

#[tokio::test]
async fn rule_edit_applies_to_next_request() {
    let directory = create_files(&[], &[&["a.md", "sub/b.md"]]);
    let provider = directory.serve();
    for file in [".gitignore", "../.gitignore", ".ignore"] {
        assert_visible(&provider, &["a.md", "sub/b.md"], &[]).await;
        directory.write(file, "a.md");
        assert_visible(&provider, &["sub/b.md"], &["a.md"]).await;
        directory.write(file, "b.md");
        assert_visible(&provider, &["a.md"], &["sub/b.md"]).await;
        directory.remove(file);
    }
}

/// Ignore files that have not changed are cached.
#[cfg(unix)]
#[tokio::test]
async fn file_system_change_invalidates_cached_rules() {
    type Step = fn(&ServedDirectory);
    let (no_op, init_git): (Step, Step) = (|_| {}, |directory| drop(directory.open_git()));
    let links: Step = |directory| {
        directory.symlink(".ignore", "../rules/there");
        directory.symlink("a/.ignore", "../../rules/absent");
    };
    let without_exclude: Step = |directory| {
        directory.open_git();
        std::fs::remove_dir_all(directory.path("../.git/info")).unwrap();
    };
    let cases: [(&str, Step, Step); 16] = [
        ("a new ignore file", no_op, |directory| directory.write("a/b/.ignore", "*.md")),
        ("a new ignore file in a parent", no_op, |directory| directory.write("a/.gitignore", "b/")),
        (
            "an edit in a subdirectory",
            |directory| directory.write("a/.ignore", "*.xx"),
            |directory| directory.write("a/.ignore", "*.md"),
        ),
        ("a new file in the root", init_git, |directory| directory.write(".ignore", "b/")),
        ("a new file above the root", init_git, |directory| directory.write("../.ignore", "*.md")),
        ("an edit in place, of the same length", init_git, |directory| {
            directory.write(".gitignore", "*.md")
        }),
        ("a save by renaming", init_git, |directory| {
            directory.rename("../rules/new", ".gitignore")
        }),
        ("info/exclude changes", init_git, |directory| {
            directory.write("../.git/info/exclude", "*.md")
        }),
        ("info/exclude is created", without_exclude, |directory| {
            directory.write("../.git/info/exclude", "*.md")
        }),
        (".git/info is replaced", init_git, |directory| {
            directory.rename("../.git/info", "../rules/info");
            directory.write("../.git/info/exclude", "*.md");
        }),
        ("an edit behind a link", links, |directory| directory.write("../rules/there", "*.md")),
        ("a link's target appears", links, |directory| directory.write("../rules/absent", "*.md")),
        ("a directory moves out", init_git, |directory| directory.rename("a/b", "../rules/b")),
        ("the root moves", init_git, |directory| directory.rename("", "../moved")),
        ("the root moves, outside git", no_op, |directory| directory.rename("", "../moved")),
        ("a link replaces a directory", init_git, |directory| {
            directory.rename("a", "../rules/a");
            directory.symlink("a", "../rules/a");
        }),
    ];
    let check_case = async |(label, prepare, change): (&str, Step, Step)| {
        let rules = [(".gitignore", "*.xx"), ("../rules/there", ""), ("../rules/new", "*.md")];
        let directory = ServedDirectory::new(&rules);
        directory.write("a/b/c.md", "text");
        prepare(&directory);
        let provider = directory.serve();
        for _ in 0..2 {
            assert_eq!(read_resource_text(&provider, &to_uri("a/b/c.md")).await, "text");
        }
        change(&directory);
        assert!(read_resource(&provider, &to_uri("a/b/c.md")).await.is_err(), "{label}");
    };
    futures_util::future::join_all(cases.map(check_case)).await;
}

/// The path exceeds `PATH_MAX`, so its directories are accessible only through their handles.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn new_ignore_file_applies_beyond_path_max() {
    let segment = vec!["d".repeat(250); 9].join("/");
    let directory = ServedDirectory::new(&[
        (&format!("{segment}/a"), ""),
        (&format!("lower/{segment}/b.md"), "text"),
    ]);
    let deepest = std::fs::File::open(directory.path(format!("lower/{segment}"))).unwrap();
    directory.rename("lower", &format!("{segment}/lower"));
    let (provider, uri) = (directory.serve(), to_uri(&format!("{segment}/lower/{segment}/b.md")));
    for _ in 0..2 {
        assert_eq!(read_resource_text(&provider, &uri).await, "text");
    }
    rustix::fs::symlinkat("b.md", &deepest, ".ignore").unwrap();
    assert!(read_resource(&provider, &uri).await.is_err());
}

#[tokio::test]
async fn revisited_directory_uses_current_rules() {
    let files = [("a/x.md", "a"), ("b/x.md", "b"), ("c/x.md", "c"), ("c/.ignore", "*.xx")];
    let directory = ServedDirectory::new(&files);
    let provider = directory.serve();
    for name in ["b", "a", "c", "b"] {
        assert_eq!(read_resource_text(&provider, &to_uri(&format!("{name}/x.md"))).await, name);
    }
    for name in ["a", "c"] {
        directory.write(format!("{name}/.ignore"), "*.md");
        assert!(
            read_resource(&provider, &to_uri(&format!("{name}/x.md"))).await.is_err(),
            "{name}"
        );
    }
}

#[tokio::test]
async fn ignore_files_accept_bom_utf16_and_crlf() {
    let directory = create_files(&[], &[&["a.md", "clé.pem", "b.log"]]);
    let rules = "\u{feff}clé.pem\r\n*.log\r\n";
    let utf16: Vec<_> = rules.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1_comment = b"# caf\xe9\n*.pem\n*.log";
    for bytes in [rules.as_bytes(), &utf16, latin1_comment, b"*.pem\r*.log\r"] {
        directory.write(".gitignore", bytes);
        assert_visible(&directory.serve(), &["a.md"], &["cl%C3%A9.pem", "b.log"]).await;
    }
}

#[tokio::test]
async fn undecodable_pattern_hides_its_directory() {
    let directory = create_files(&[], &[&["a.md", "latin1/b.md", "utf16/b.md"]]);
    directory.write("latin1/.gitignore", b"*.log\ncl\xe9.pem\n");
    directory.write("utf16/.gitignore", b"*\0.\0m\0d\0");
    assert_visible(&directory.serve(), &["a.md"], &["latin1/b.md", "utf16/b.md"]).await;
}

#[tokio::test]
async fn oversized_ignore_file_hides_its_directory() {
    let directory =
        create_files(&[("sub/.gitignore", &"#".repeat(5 << 20))], &[&["a.md", "sub/b.md"]]);
    assert_visible(&directory.serve(), &["a.md"], &["sub/b.md"]).await;
}

#[tokio::test]
async fn path_traversal_is_rejected() {
    let directory = create_files(&[], &[&["a.md", "sub/b.md", "../secret", "../docs2/secret"]]);
    let (provider, secret) =
        (directory.serve(), directory.root().join("secret").display().to_string());
    let long_path = "a".repeat(100_000);
    let paths = [
        "../secret",
        "%2e%2e/secret",
        "%2E%2E%2Fsecret",
        "%252e%252e/secret",
        "..%5Csecret",
        "sub/../../secret",
        "sub/../a.md",
        "./a.md",
        "/a.md",
        "a.md%00",
        "a.md/",
        "a.md/b",
        "%",
        "%ff",
        &secret,
        &long_path,
    ];
    for path in paths {
        assert_missing(&provider, &to_uri(path)).await;
        assert!(complete_path(&provider, path).await.iter().all(|value| !value.contains("secret")));
    }
    for other_uri in
        ["file:///docs2/secret", "file:///", "file://docs/a.md", &format!("file://{secret}")]
    {
        assert_missing(&provider, other_uri).await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn symlink_is_served_only_with_visible_target() {
    let files = ["sub/a.md", ".env", "b.log", "build/c.md", "../secret"];
    let directory = create_files(&[(".gitignore", "*.log\nbuild")], &[&files]);
    let links = [
        ("out", "../secret"),
        ("hidden", ".env"),
        ("ignored", "b.log"),
        ("inside", "build/c.md"),
        ("chain", "hidden"),
        ("up", ".."),
        ("dir", "sub"),
        ("loop", "loop"),
        ("broken", "nothing"),
        ("a.log", "sub/a.md"),
    ];
    links.iter().for_each(|(path, target)| directory.symlink(path, target));
    directory.symlink("absolute-out", directory.root().join("secret"));
    directory.symlink("absolute", directory.path("sub/a.md"));
    directory.symlink("relative", "sub/a.md");

    let mut hidden = links.map(|(path, _)| path).to_vec();
    hidden.extend(["absolute-out", "up/secret", "up/docs/sub/a.md", "dir/a.md"]);
    let provider = directory.serve();
    assert_visible(&provider, &["absolute", "relative", "sub/a.md"], &hidden).await;
    assert_eq!(list_resources(&provider).await[1].size(), Some(4));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn special_files_are_not_found() {
    use rustix::fs::{CWD, Mode, mkfifoat};

    let directory = create_files(&[], &[&["a.md"]]);
    for fifo in ["fifo", ".gitignore"] {
        mkfifoat(CWD, directory.path(fifo), Mode::RWXU).unwrap();
    }
    let _socket = std::os::unix::net::UnixListener::bind(directory.path("socket")).unwrap();
    directory.symlink("device", "/dev/null");
    directory.symlink("to-fifo", "fifo");
    let provider = directory.serve();
    assert_visible(&provider, &["a.md"], &["fifo", "socket", "device", "to-fifo"]).await;
    assert_eq!(read_resource(&provider, &to_uri("")).await.unwrap().len(), 1);
}

#[cfg(unix)]
#[tokio::test]
async fn excluded_files_are_hidden_through_symlinks_and_in_history() {
    let files = ["tercet.toml", "sub/Tercet.toml", "sub/shop.db", "late.db"];
    let directory = create_files(&[(".ignore", "!*")], &[&["shop.db"]]);
    files[..3].iter().for_each(|path| directory.write(path, "secret one"));
    directory.symlink("to-config", "tercet.toml");
    directory.symlink("to-shop", "sub/shop.db");
    directory.symlink("../alias", "docs");
    directory.commit("Start");
    let source = directory
        .to_source()
        .without_files([directory.path("to-shop"), directory.path("../alias/late.db")]);
    let provider = tercet_sources::Folders::new([source.with_history().unwrap()]).unwrap();
    files.iter().for_each(|path| directory.write(path, "secret two"));

    assert_eq!(list_names(&provider).await, ["shop.db", "docs diff", "docs log"]);
    for path in files.iter().chain(&["to-config", "to-shop"]) {
        assert_missing(&provider, &to_uri(path)).await;
        assert_missing(&provider, &format!("git://docs/file/HEAD/{path}")).await;
    }
    for part in ["commit/HEAD", "diff"] {
        let text = read_resource_text(&provider, &format!("git://docs/{part}")).await;
        assert!(!text.contains("secret"), "{text}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn patterns_follow_core_ignore_case() {
    let rules = [(".gitignore", "*.PEM"), ("inner/.gitignore", "*.KEY")];
    let directory = create_files(&rules, &[&["inner/a.key", "k.pem"]]);
    let (outer, inner) =
        (directory.open_git(), git2::Repository::init(directory.path("inner")).unwrap());
    assert_visible(&directory.serve(), &["inner/a.key", "k.pem"], &[]).await;
    outer.config().unwrap().set_bool("core.ignorecase", true).unwrap();
    assert_visible(&directory.serve(), &["inner/a.key"], &["k.pem"]).await;
    inner.config().unwrap().set_bool("core.ignorecase", true).unwrap();
    assert_visible(&directory.serve(), &[], &["inner/a.key", "k.pem"]).await;
}
