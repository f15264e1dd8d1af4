//! Concurrent rewrites of ignore files, and edge cases of their patterns.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use super::support::*;
use super::visibility::assert_visible;

const RULES: [&str; 2] = ["# first\n*.log\nprivate.txt\n", "# second\nprivate.*\n"];
const MIN_REWRITE_COUNT: usize = 200;

/// Sets the flag when a test ends or panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs `rewrite` in a loop on each kind of ignore file, starting before the first request.
fn assert_hidden_during_rewrites(rewrite: fn(&Path, &str)) {
    let check_file = |name: &str| {
        let directory =
            ServedDirectory::new(&[("private.txt", "secret"), ("a.md", "a"), ("../global", "")]);
        directory.commit("Start");
        let global = directory.path("../global").display().to_string();
        directory.open_git().config().unwrap().set_str("core.excludesFile", &global).unwrap();
        directory.write(name, RULES[0]);
        let (is_stopped, rewrite_count) = (AtomicBool::new(false), AtomicUsize::new(0));
        thread::scope(|scope| {
            let _stop = StopOnDrop(&is_stopped);
            scope.spawn(|| {
                for text in RULES.iter().cycle().take_while(|_| !is_stopped.load(Ordering::Relaxed))
                {
                    rewrite(&directory.path(name), text);
                    rewrite_count.fetch_add(1, Ordering::Relaxed);
                    thread::yield_now();
                }
            });
            let provider = directory.serve_history();
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                for iteration in 0.. {
                    assert_missing(&provider, &to_uri("private.txt")).await;
                    assert_missing(&provider, "git://docs/file/HEAD/private.txt").await;
                    assert_eq!(
                        list_names(&provider).await,
                        ["a.md", "docs diff", "docs log"],
                        "{name}"
                    );
                    if iteration >= 100
                        && rewrite_count.load(Ordering::Relaxed) >= MIN_REWRITE_COUNT
                    {
                        break;
                    }
                }
            });
        });
    };
    [".gitignore", "../.ignore", "../.git/info/exclude", "../global"]
        .into_iter()
        .for_each(check_file);
}

#[test]
fn file_stays_hidden_while_rules_are_truncated_and_written_by_line() {
    assert_hidden_during_rewrites(|path, text| {
        let mut file = fs::File::create(path).unwrap();
        text.split_inclusive('\n').for_each(|line| file.write_all(line.as_bytes()).unwrap());
    });
}

#[test]
fn file_stays_hidden_while_rules_are_deleted_or_renamed() {
    assert_hidden_during_rewrites(|path, text| {
        let backup = path.with_file_name(".backup");
        fs::remove_file(path).unwrap();
        fs::write(path, text).unwrap();
        fs::rename(path, &backup).unwrap();
        fs::rename(&backup, path).unwrap();
    });
}

#[tokio::test]
async fn emptied_or_deleted_rules_apply_to_next_request() {
    let directory = ServedDirectory::new(&[
        ("a.md", "a"),
        (".gitignore", "a.md"),
        ("b.md", "b"),
        (".ignore", "b.md"),
    ]);
    let provider = directory.serve();
    assert_visible(&provider, &[], &["a.md", "b.md"]).await;
    directory.write(".gitignore", "");
    directory.remove(".ignore");
    assert_visible(&provider, &["a.md", "b.md"], &[]).await;
}

/// Each case is a pattern, a name that `git check-ignore` reports for it, and one that it does not.
#[cfg(unix)]
#[tokio::test]
async fn unusual_patterns_match_as_in_git() {
    let cases = [
        (r"a[\]]b", "a]b", r"a\]b"),
        (r"a[x\-z]", "a-", "ay"),
        ("[[:punct:]]a", "+a", "pa"),
        ("[![:upper:]]a", "ba", "Ba"),
        ("[z-a]b", "zb", "ab"),
        ("[a-c-e]x", "-x", "dx"),
        ("a[{]", "a{", r"a\"),
        ("tab\t", "tab\t", "tab"),
        ("wide\u{a0}", "wide\u{a0}", "wide"),
        (r"end\  ", "end ", "end"),
        ("a/***/b", "a/x/y/b", "a/x/c"),
        ("a**/b", "a/x/b", "a/x/c"),
        ("caf??", "café", "cafe"),
        ("$price", "$price", "price"),
        (r"\!a", "!a", "a"),
    ];
    let directory = ServedDirectory::new(&[]);
    let mut expected = Vec::new();
    for (index, (pattern, hidden, visible)) in cases.into_iter().enumerate() {
        directory.write(format!("{index:02}/.gitignore"), format!("{pattern}\n"));
        [hidden, visible].iter().for_each(|name| directory.write(format!("{index:02}/{name}"), ""));
        expected.push(format!("{index:02}/{visible}"));
    }
    assert_eq!(list_names(&directory.serve()).await, expected);
}

#[tokio::test]
async fn nested_repository_applies_local_excludes() {
    let directory = ServedDirectory::new(&[
        ("inner/a.md", ""),
        ("inner/b.txt", ""),
        ("inner/c.txt", ""),
        ("../rules", "b.txt"),
    ]);
    directory.open_git();
    let mut inner = git2::Repository::init_bare(directory.root().join("module")).unwrap();
    inner.set_workdir(&directory.path("inner"), true).unwrap();
    let rules = directory.path("../rules").display().to_string();
    inner.config().unwrap().set_str("core.excludesFile", &rules).unwrap();
    directory.write("../module/info/exclude", "c.txt");
    assert_visible(&directory.serve(), &["inner/a.md"], &["inner/b.txt", "inner/c.txt"]).await;
}

#[tokio::test]
async fn excludes_file_from_included_config_applies() {
    for section in ["include", "includeIf \"onbranch:main\"", "includeIf \"gitdir:**/.git\""] {
        let directory = ServedDirectory::new(&[("a.md", ""), ("b.txt", ""), ("../rules", "b.txt")]);
        directory.open_git();
        directory.write("../included", "[core]\nexcludesFile = rules\n");
        let config = fs::read_to_string(directory.path("../.git/config")).unwrap();
        directory.write("../.git/config", format!("{config}[{section}]\npath = ../included\n"));
        assert_visible(&directory.serve(), &["a.md"], &["b.txt"]).await;
    }
}

#[tokio::test]
async fn escaped_bracket_is_member_of_character_class() {
    let directory = ServedDirectory::new(&[(".gitignore", r"a[\]]b"), ("a]b", ""), ("a]]b", "")]);
    assert_eq!(list_names(&directory.serve()).await, ["a]]b"]);
}
