use std::collections::BTreeSet;
use std::fs;

use tercet::Provider;
use tercet::protocol::{Change, Interest};
use tercet::provider::{Changes, Context};
use tercet_sources::Folders;

use super::support::*;

/// A subscriber to the list and to some URIs.
struct Listener<'a> {
    directory: &'a ServedDirectory,
    changes: Changes,
    check_count: usize,
    _provider: Folders,
}

impl<'a> Listener<'a> {
    async fn new(directory: &'a ServedDirectory, paths: &[&str]) -> Self {
        let sentinels = (0..12).map(|n| format!("zz/{n}"));
        sentinels.clone().for_each(|sentinel| directory.write(sentinel, ""));
        let paths = paths.iter().map(|path| path.to_string()).chain(sentinels);
        let interest = paths.map(|path| to_uri(&path)).fold(Interest::lists(), Interest::with_uri);
        let provider = directory.serve();
        let changes = provider.changes(interest, &Context::default()).await.unwrap();
        Self { directory, changes, check_count: 0, _provider: provider }
    }

    /// Asserts that `expected` were notified since the last call, with `*` for the list. Changes
    /// arrive in order, so the update of a sentinel file marks the end.
    async fn assert_changes(&mut self, expected: &[&str]) {
        let sentinel = format!("zz/{}", self.check_count);
        self.check_count += 1;
        self.directory.write(&sentinel, "now");
        let mut received = BTreeSet::new();
        loop {
            match next_change(&mut self.changes).await {
                Change::Updated(updated) if updated == to_uri(&sentinel) => break,
                Change::Updated(updated) if updated.starts_with(&to_uri("zz/")) => {}
                Change::Updated(updated) => drop(received.insert(updated.replace(&to_uri(""), ""))),
                _ => drop(received.insert("*".into())),
            }
        }
        assert_eq!(Vec::from_iter(received), expected);
    }
}

#[tokio::test]
async fn list_changes_only_on_create_rename_or_delete() {
    let directory = ServedDirectory::new(&[("a.md", "one")]);
    let mut listener = Listener::new(&directory, &[""]).await;
    directory.write("a.md", "two");
    listener.assert_changes(&["a.md"]).await;
    directory.write_atomic("a.md", "three");
    listener.assert_changes(&["a.md"]).await;
    directory.write("b c.md", "new");
    listener.assert_changes(&["*", "b%20c.md"]).await;
    directory.rename("b c.md", "d.md");
    listener.assert_changes(&["*", "b%20c.md", "d.md"]).await;
    directory.remove("d.md");
    listener.assert_changes(&["*", "d.md"]).await;
}

#[tokio::test]
async fn hidden_and_ignored_files_send_no_notification() {
    let directory =
        ServedDirectory::new(&[(".gitignore", "*.log\nbuild/"), ("build/a", ""), ("sub/a.md", "")]);
    let mut listener = Listener::new(&directory, &["", ".env", "a.log"]).await;
    for path in [".env", "a.log", "build/b", ".git/index", "sub/.swap", "sub/build/c", "../other"] {
        directory.write(path, "text");
    }
    directory.write_atomic("sub/.gitignore", "matches-nothing");
    fs::read(directory.path("sub/a.md")).unwrap();
    listener.assert_changes(&[]).await;
    [".env", "a.log", "build"].iter().for_each(|path| directory.remove(path));
    listener.assert_changes(&[]).await;
}

#[tokio::test]
async fn subdirectory_create_rename_and_delete_are_tracked() {
    let directory = ServedDirectory::new(&[]);
    let mut listener = Listener::new(&directory, &[""]).await;
    directory.write("m/b/c.md", "");
    listener.assert_changes(&["*", "m/b/c.md"]).await;
    for (from, to) in [("m", "a"), ("a", "x")] {
        directory.rename(from, to);
        let mut expected = ["*".into(), format!("{from}/b/c.md"), format!("{to}/b/c.md")];
        expected.sort();
        listener.assert_changes(&expected.each_ref().map(|path| &**path)).await;
        directory.write(format!("{to}/b/c.md"), "edited");
        listener.assert_changes(&[&format!("{to}/b/c.md")]).await;
    }
    directory.remove("x");
    listener.assert_changes(&["*", "x/b/c.md"]).await;
}

#[tokio::test]
async fn rule_edit_updates_watched_files() {
    let directory =
        ServedDirectory::new(&[("../.gitignore", "out/"), ("out/a.md", ""), ("b.md", "")]);
    let mut listener = Listener::new(&directory, &[""]).await;
    directory.write_atomic("../.gitignore", "b.md");
    listener.assert_changes(&["*", "b.md", "out/a.md"]).await;
    directory.write("out/a.md", "edited");
    directory.write("b.md", "edited");
    listener.assert_changes(&["out/a.md"]).await;
    directory.write_atomic("out/.ignore", "a.md");
    listener.assert_changes(&["*", "out/a.md"]).await;
}

#[tokio::test]
async fn subscriber_receives_only_subscribed_uris_verbatim() {
    let directory = ServedDirectory::new(&[
        ("a b.md", ""),
        ("other.md", ""),
        ("sub/c.md", ""),
        ("sub2/d.md", ""),
    ]);
    let mut listener = Listener::new(&directory, &["a b.md", "sub"]).await;
    ["a b.md", "other.md", "sub2/d.md"].iter().for_each(|path| directory.write(path, "edited"));
    listener.assert_changes(&["a b.md"]).await;
    directory.write("sub/c.md", "edited");
    listener.assert_changes(&["sub"]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn target_change_notifies_symlink_subscriber() {
    let directory = ServedDirectory::new(&[("target.md", "")]);
    directory.symlink("link.md", "target.md");
    let mut listener = Listener::new(&directory, &["link.md"]).await;
    directory.write("target.md", "edited");
    listener.assert_changes(&["link.md"]).await;
    directory.remove("target.md");
    listener.assert_changes(&["*", "link.md"]).await;
    directory.write("target.md", "back");
    listener.assert_changes(&["*", "link.md"]).await;
}

#[tokio::test]
async fn replaced_root_is_still_watched() {
    let directory = ServedDirectory::new(&[("a.md", "")]);
    let mut listener = Listener::new(&directory, &["a.md"]).await;
    directory.remove("");
    directory.write("a.md", "rebuilt");
    while next_change(&mut listener.changes).await != Change::Updated(to_uri("a.md")) {}
    directory.write("zz/0", "");
    while next_change(&mut listener.changes).await != Change::Updated(to_uri("zz/0")) {}
}

#[tokio::test]
async fn list_change_during_watcher_startup_is_delivered() {
    let directory = ServedDirectory::new(&[]);
    (0..1500).for_each(|n| fs::create_dir(directory.path(format!("{n:04}"))).unwrap());
    let provider = directory.serve();
    let mut changes = provider.changes(Interest::lists(), &Context::default()).await.unwrap();
    directory.write("1499/new.md", "");
    assert_eq!(next_change(&mut changes).await, Change::Resources);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn watches_require_subscriber_and_visible_directory() {
    use std::os::unix::fs::MetadataExt;

    let directory = ServedDirectory::new(&[(".ignore", "out"), ("out/a", ""), ("sub/a", "")]);
    let is_watched = |path: &str| {
        let inode = format!(" ino:{:x} ", fs::metadata(directory.path(path)).unwrap().ino());
        let descriptors = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
        descriptors
            .filter_map(|entry| fs::read_to_string(entry.path()).ok())
            .any(|info| info.contains(&inode))
    };
    let provider = directory.serve();
    list_resources(&provider).await;
    assert!(!is_watched("sub"));
    let interest = Interest::default().with_uri(to_uri(""));
    let changes = provider.changes(interest, &Context::default()).await.unwrap();
    assert!(is_watched("sub") && !is_watched("out"));

    drop(changes);
    tercet_testing::wait_until_async(async || !is_watched("sub")).await;
}
