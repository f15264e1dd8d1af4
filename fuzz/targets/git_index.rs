//! Any index file gives an error or entries, and libgit2 writes the same entries as were read.

#![no_main]

// This module is private, so it is included by path.
#[path = "../../crates/tercet-sources/src/git/index_file.rs"]
mod index_file;

use std::fs;
use std::path::Path;

use git2::{Index, IndexEntry, ObjectFormat};
use index_file::read_entries;
use tercet_fuzz::{isolate_environment, write_file};

libfuzzer_sys::fuzz_target!(init: isolate_environment(), |bytes: &[u8]| {
    // A split index finds this file if its link has the id that is written as twenty `a`.
    write_file(&format!("sharedindex.{}", "61".repeat(20)), bytes);
    let path = write_file("index", bytes);
    _ = read_entries(&path, ObjectFormat::Sha256);
    let Ok(entries) = read_entries(&path, ObjectFormat::Sha1) else { return };

    let copy = Path::new("copy");
    _ = fs::remove_file(copy);
    let mut index = Index::open(copy).unwrap();
    index.set_version(2 + bytes.len() as u32 % 3).unwrap();
    entries.iter().for_each(|entry| _ = index.add(entry));
    index.write().unwrap();
    let get_key = |entry: IndexEntry| (entry.path, entry.id, entry.mode, entry.file_size);
    let actual = read_entries(copy, ObjectFormat::Sha1).unwrap().into_iter().map(get_key);
    assert_eq!(Vec::from_iter(actual), Vec::from_iter(index.iter().map(get_key)));
});
