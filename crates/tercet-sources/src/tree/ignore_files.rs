//! Reads ignore files that another process may be rewriting.
//!
//! A save that truncates, deletes or renames a file leaves it briefly empty, partial or absent,
//! which no system call distinguishes from a finished edit. The reader therefore polls until the
//! state is unchanged for a settling time. If that times out, all observed versions apply together.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tercet::fs::FileFingerprint;

use super::patterns::{Patterns, UnusableError, Versions};

pub(crate) const MAX_FILE_BYTES: u64 = 4 << 20;

/// The settling time of a file with text.
const TEXT_SETTLING_TIME: Duration = Duration::from_millis(500);
/// The settling time of a file that is empty, or that was present before and is now absent.
const EMPTY_SETTLING_TIME: Duration = Duration::from_secs(1);
/// The settling time of an absent file in a directory that has not been read before.
const NEW_DIRECTORY_SETTLING_TIME: Duration = Duration::from_millis(250);
/// The settling time of a file that stays absent. Each change to its directory adds this delay.
const ABSENT_SETTLING_TIME: Duration = Duration::from_millis(25);
const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// How long to poll a file that keeps changing.
const POLL_TIMEOUT: Duration = Duration::from_secs(2);
/// After a poll times out, requests skip polling for this multiple of its timeout.
const BACKOFF_FACTOR: u32 = 10;

const MAX_VERSION_COUNT: usize = 256;
const MAX_LINK_COUNT: usize = 40;
const MAX_CACHED_GROUPS: usize = 100_000;

/// Shared by all trees, so that the observed versions persist across a configuration reload.
static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// Each group of files that are polled together, by its first path and its number of files.
type Cache = HashMap<(OsString, usize), Arc<Mutex<Vec<FileState>>>>;

#[derive(Default)]
struct FileState {
    /// Empty until the file is first read.
    versions: Vec<Version>,
    /// Until this time the file is read once for each request, since a poll of it has timed out.
    next_poll: Option<Instant>,
}

struct Version {
    contents: Contents,
    patterns: Arc<Patterns>,
}

/// The bytes of a file, or `None` if it is absent.
type Contents = Result<Option<Arc<[u8]>>, UnusableError>;

/// Loads the ignore files at `paths`, which are in one directory, and blocks while one has not
/// settled. A file that does not settle has several versions.
pub(super) fn load_files(paths: &[PathBuf]) -> Vec<Versions> {
    let group = {
        let mut cache = CACHE.lock();
        if cache.len() >= MAX_CACHED_GROUPS {
            cache.clear();
        }
        cache.entry((paths[0].clone().into_os_string(), paths.len())).or_default().clone()
    };
    let mut files = group.lock();
    files.resize_with(paths.len(), FileState::default);
    let start = Instant::now();
    let mut polls: Vec<_> = files.iter_mut().zip(paths).map(Poll::new).collect();
    loop {
        let mut samples =
            Vec::from_iter(polls.iter().map(|poll| read_with_age(poll.path))).into_iter();
        // This is read after all files, so that it covers the deletion of any of them.
        let directory_age = LazyCell::new(|| get_ancestor_age(&paths[0]));
        polls.retain_mut(|poll| {
            let (contents, age) = samples.next().expect("each poll has a sample");
            let age = age.unwrap_or_else(|| *directory_age);
            poll.add_sample(contents, age, start.elapsed()).is_continue()
        });
        if polls.is_empty() {
            return files.iter().map(FileState::collect_patterns).collect();
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// The progress of polling one file.
struct Poll<'a> {
    file: &'a mut FileState,
    path: &'a Path,
    is_first_read: bool,
    last_contents: Option<Contents>,
    has_changed: bool,
}

impl<'a> Poll<'a> {
    fn new((file, path): (&'a mut FileState, &'a PathBuf)) -> Self {
        let is_first_read = file.versions.is_empty();
        Self { file, path, is_first_read, last_contents: None, has_changed: false }
    }

    /// Records `contents` that last changed `age` ago, and returns whether to poll again. `elapsed`
    /// is the time spent polling.
    fn add_sample(
        &mut self,
        contents: Contents,
        age: Duration,
        elapsed: Duration,
    ) -> ControlFlow<()> {
        let (file, path) = (&mut *self.file, self.path);
        let was_present = file.versions.iter().any(|version| version.contents != Ok(None));
        let (settling_time, timeout) = match &contents {
            Ok(None) if was_present => (EMPTY_SETTLING_TIME, POLL_TIMEOUT),
            Ok(None) if self.is_first_read => {
                (NEW_DIRECTORY_SETTLING_TIME, NEW_DIRECTORY_SETTLING_TIME)
            }
            Ok(None) => (ABSENT_SETTLING_TIME, ABSENT_SETTLING_TIME),
            Ok(Some(bytes)) if bytes.is_empty() => (EMPTY_SETTLING_TIME, POLL_TIMEOUT),
            _ => (TEXT_SETTLING_TIME, POLL_TIMEOUT),
        };
        if age >= settling_time {
            file.replace_versions(path, &contents);
            file.next_poll = None;
            return ControlFlow::Break(());
        }

        // The only version has changed, so a new edit has started and the backoff is reset.
        if matches!(&file.versions[..], [only] if only.contents != contents) {
            file.next_poll = None;
        }
        file.add_version(path, &contents);
        if file.next_poll.is_some_and(|time| time > Instant::now()) {
            return ControlFlow::Break(());
        }
        self.has_changed |= self.last_contents.as_ref().is_some_and(|last| *last != contents);
        if elapsed < timeout {
            self.last_contents = Some(contents);
            return ControlFlow::Continue(());
        }

        let is_blank = |version: &Version| version.contents.is_ok() && version.byte_count() == 0;
        if !self.has_changed && contents != Ok(Some(Arc::default())) {
            // Only the timestamp changes, as when other files in the directory are created.
            file.replace_versions(path, &contents);
        } else if file.versions.iter().all(is_blank) {
            // No non-empty version was observed, so the file's patterns are unknown.
            file.add_version(path, &Err(UnusableError::Unstable));
        }
        file.next_poll = Some(Instant::now() + timeout * BACKOFF_FACTOR);
        ControlFlow::Break(())
    }
}

impl FileState {
    /// Makes `contents` the only version.
    fn replace_versions(&mut self, path: &Path, contents: &Contents) {
        self.versions.retain(|version| version.contents == *contents);
        self.add_version(path, contents);
    }

    /// Adds a version unless it is known, and warns if it is unusable.
    fn add_version(&mut self, path: &Path, contents: &Contents) {
        let byte_count: usize = self.versions.iter().map(Version::byte_count).sum();
        let is_full =
            self.versions.len() >= MAX_VERSION_COUNT || byte_count as u64 > 4 * MAX_FILE_BYTES;
        let contents = if is_full { &Err(UnusableError::Unstable) } else { contents };
        if self.versions.iter().any(|version| version.contents == *contents) {
            return;
        }
        let patterns = Arc::new(match contents {
            // An absent version has no negation, so it counts as an empty file.
            Ok(bytes) => Patterns::parse(path, bytes.as_deref().unwrap_or_default()),
            Err(error) => Patterns::from_error(path, error.clone()),
        });
        match &patterns.lines {
            Ok(_) | Err(UnusableError::Unreadable(ErrorKind::InvalidFilename)) => {}
            Err(error) => tracing::warn!("{path:?} hides all files, because {error}"),
        }
        self.versions.push(Version { contents: contents.clone(), patterns });
    }

    fn collect_patterns(&self) -> Versions {
        match &self.versions[..] {
            [only] if only.contents == Ok(None) => Versions::new(),
            versions => versions.iter().map(|version| version.patterns.clone()).collect(),
        }
    }
}

impl Version {
    fn byte_count(&self) -> usize {
        self.contents.iter().flatten().map(|bytes| bytes.len()).sum()
    }
}

/// Returns the contents of `path`, and the time since they last changed. That time is read after
/// the contents, so that it covers a change during the read. It is `None` if `path` does not exist,
/// in which case [`get_ancestor_age`] applies.
fn read_with_age(path: &Path) -> (Contents, Option<Duration>) {
    let entry = path.symlink_metadata();
    let is_link = entry.as_ref().is_ok_and(Metadata::is_symlink);
    let metadata = if is_link { path.metadata() } else { entry };
    let contents = match &metadata {
        Ok(metadata) if metadata.is_file() => read_file(path, metadata).map(Some),
        // The path is too long to determine whether the file exists.
        Err(error) if error.kind() == ErrorKind::InvalidFilename => Err(error.kind().into()),
        _ => Ok(None),
    };
    let age = if let Ok(metadata) = &metadata {
        let before = FileFingerprint::from_metadata(metadata);
        let after = FileFingerprint::from_path(path);
        Some(after.filter(|after| *after == before).map_or_default(get_age))
    } else if is_link {
        let follow_link = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
        let links = std::iter::successors(Some(path.to_owned()), follow_link);
        links.take(MAX_LINK_COUNT).map(|link| get_ancestor_age(&link)).min()
    } else {
        None
    };
    match contents {
        Err(error) if error.kind() == ErrorKind::NotFound => (Ok(None), age),
        contents => (contents.map_err(|error| UnusableError::Unreadable(error.kind())), age),
    }
}

/// Returns the time since the nearest ancestor of `path` changed, as deleting `path` makes it do.
fn get_ancestor_age(path: &Path) -> Duration {
    path.ancestors().skip(1).find_map(FileFingerprint::from_path).map_or(Duration::MAX, get_age)
}

/// Each settling time is longer than the clock's resolution, and so allows for it already.
fn get_age(fingerprint: FileFingerprint) -> Duration {
    fingerprint.min_age() + FileFingerprint::CLOCK_RESOLUTION
}

fn read_file(path: &Path, metadata: &Metadata) -> io::Result<Arc<[u8]>> {
    if metadata.len() > MAX_FILE_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let bytes = fs::read(path)?;
    // ext4 shows the new size of a truncated file before its new timestamp. This call takes the
    // inode's lock, and so returns only when the truncation is complete.
    #[cfg(target_os = "linux")]
    if bytes.is_empty() {
        let _ = rustix::fs::seek(fs::File::open(path)?, rustix::fs::SeekFrom::Data(0));
    }
    Ok(bytes.into())
}
