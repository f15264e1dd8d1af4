//! Parses git's index file, including the split and sparse forms that libgit2 rejects.
//!
//! The format is that of `gitformat-index(5)`, in versions 2 to 4.

use std::path::Path;
use std::{fs, io};

use git2::{IndexEntry, IndexEntryFlag, IndexTime, ObjectFormat, Oid};

/// Maximum length of a path. In version 4, a few bytes can repeat the whole previous path.
const MAX_PATH_BYTES: usize = 1 << 15;

/// An error in reading an index. Its message names no file of the repository.
#[derive(Debug, thiserror::Error)]
pub(super) enum IndexError {
    #[error("{}", .0.kind())]
    Read(#[from] io::Error),
    #[error("it is corrupt")]
    Corrupt,
    #[error("it has version {0}, and only versions 2 to 4 are supported")]
    Version(u32),
    #[error("it requires the extension `{0}`, which is not supported")]
    Extension(String),
}

type Result<T> = std::result::Result<T, IndexError>;

/// Reads the entries of the index at `path`, merged with those of its shared index if it is split.
/// A directory outside a sparse checkout is one entry, whose path ends in `/`.
pub(super) fn read_entries(path: &Path, format: ObjectFormat) -> Result<Vec<IndexEntry>> {
    let id_length = if format == ObjectFormat::Sha1 { 20 } else { 32 };
    let bytes = fs::read(path)?;
    let (entries, link) = parse_index(&bytes, id_length)?;
    let Some(mut link) = link else { return Ok(entries) };
    let shared_id = link.read_id(id_length)?;
    if shared_id.is_zero() {
        return Ok(entries);
    }
    let shared_bytes = fs::read(path.with_file_name(format!("sharedindex.{shared_id}")))?;
    let (shared, _) = parse_index(&shared_bytes, id_length)?;
    merge_split_index(shared, entries, link)
}

/// Applies the bitmaps of deletions and replacements in `link` to `shared`. The first `entries` are
/// the replacements, which have no path, and the others are additions.
fn merge_split_index(
    shared: Vec<IndexEntry>,
    entries: Vec<IndexEntry>,
    mut link: Reader,
) -> Result<Vec<IndexEntry>> {
    let (deleted, replaced) = (link.read_bitmap(shared.len())?, link.read_bitmap(shared.len())?);
    let (mut entries, mut merged) = (entries.into_iter(), Vec::new());
    for (index, mut entry) in shared.into_iter().enumerate() {
        if replaced[index] {
            entry = IndexEntry { path: entry.path, ..entries.next().ok_or(IndexError::Corrupt)? };
        }
        merged.extend((!deleted[index]).then_some(entry));
    }
    merged.extend(entries);
    Ok(merged)
}

/// Returns the entries of an index, and the contents of its `link` extension if it is split.
fn parse_index(bytes: &[u8], id_length: usize) -> Result<(Vec<IndexEntry>, Option<Reader<'_>>)> {
    // The last bytes are a checksum, which git itself verifies only in `git fsck`.
    let mut reader = Reader(&bytes[..bytes.len().saturating_sub(id_length)]);
    (reader.read_bytes(4)? == b"DIRC").ok_or(IndexError::Corrupt)?;
    let version = reader.read_u32()?;
    (2..=4).contains(&version).ok_or(IndexError::Version(version))?;
    let mut entries = Vec::<IndexEntry>::new();
    for _ in 0..reader.read_u32()? {
        let previous_path =
            (version == 4).then(|| entries.last().map_or_default(|last| &*last.path));
        entries.push(reader.read_entry(id_length, previous_path)?);
    }
    let mut link = None;
    while !reader.0.is_empty() {
        let (signature, length) = (reader.read_bytes(4)?, reader.read_u32()?);
        let contents = reader.read_bytes(length as usize)?;
        match signature {
            b"link" => link = Some(Reader(contents)),
            // An extension whose name starts with a capital letter is optional.
            b"sdir" | [b'A'..=b'Z', ..] => {}
            _ => return Err(IndexError::Extension(signature.escape_ascii().to_string())),
        }
    }
    Ok((entries, link))
}

/// The bytes that remain to be parsed.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(IndexError::Corrupt)
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.read_bytes(N)?.try_into().or(Err(IndexError::Corrupt))
    }

    fn read_u32(&mut self) -> Result<u32> {
        self.read_array().map(u32::from_be_bytes)
    }

    fn read_time(&mut self) -> Result<IndexTime> {
        Ok(IndexTime::new(self.read_u32()?.cast_signed(), self.read_u32()?))
    }

    fn read_id(&mut self, length: usize) -> Result<Oid> {
        Oid::from_bytes(self.read_bytes(length)?).or(Err(IndexError::Corrupt))
    }

    /// Reads an integer in git's offset encoding, which adds 1 for each continuation byte.
    fn read_varint(&mut self) -> Result<usize> {
        let mut value = 0_usize;
        loop {
            let [byte] = self.read_array()?;
            value = value.saturating_add(usize::from(byte & 0x7f));
            if byte < 0x80 {
                return Ok(value);
            }
            value = value.saturating_add(1).saturating_mul(0x80);
        }
    }

    /// Reads an EWAH bitmap as `length` flags. An absent bitmap has no flag set.
    fn read_bitmap(&mut self, length: usize) -> Result<Vec<bool>> {
        let mut flags = vec![false; length];
        if !self.0.is_empty() {
            let (bitmap, tail) = gix_bitmap::ewah::decode(self.0).or(Err(IndexError::Corrupt))?;
            let set_flag = |index: usize| flags.get_mut(index).map(|flag| *flag = true);
            bitmap.for_each_set_bit(set_flag).ok_or(IndexError::Corrupt)?;
            self.0 = tail;
        }
        Ok(flags)
    }

    /// Reads one entry. `previous_path` is `Some` in version 4, where paths share their prefixes.
    fn read_entry(&mut self, id_length: usize, previous_path: Option<&[u8]>) -> Result<IndexEntry> {
        let start_length = self.0.len();
        let mut entry = IndexEntry {
            ctime: self.read_time()?,
            mtime: self.read_time()?,
            dev: self.read_u32()?,
            ino: self.read_u32()?,
            mode: self.read_u32()?,
            uid: self.read_u32()?,
            gid: self.read_u32()?,
            file_size: self.read_u32()?,
            id: self.read_id(id_length)?,
            flags: self.read_array().map(u16::from_be_bytes)?,
            flags_extended: 0,
            path: Vec::new(),
        };
        if IndexEntryFlag::from_bits_truncate(entry.flags).is_extended() {
            entry.flags_extended = self.read_array().map(u16::from_be_bytes)?;
        }
        if let Some(previous) = previous_path {
            let prefix_length = previous.len().checked_sub(self.read_varint()?);
            entry.path.extend(&previous[..prefix_length.ok_or(IndexError::Corrupt)?]);
        }
        let suffix_length = memchr::memchr(0, self.0).ok_or(IndexError::Corrupt)?;
        entry.path.extend(self.read_bytes(suffix_length)?);
        (entry.path.len() <= MAX_PATH_BYTES).ok_or(IndexError::Corrupt)?;
        // Before version 4, NUL bytes pad an entry to a multiple of 8 bytes.
        let padding = previous_path.map_or(8 - (start_length - self.0.len()) % 8, |_| 1);
        self.read_bytes(padding).map(|_| entry)
    }
}
