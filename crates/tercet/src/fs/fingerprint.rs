//! Metadata that identifies one version of a file.

use std::fs::Metadata;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Changes when a file is written or replaced, or when a directory gains or loses an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileFingerprint {
    length: u64,
    /// Since the Unix epoch. On Unix this is `ctime`, which a program cannot set back.
    change_time: Duration,
    file_id: Option<(u64, u64)>,
}

impl FileFingerprint {
    /// The maximum lag of the clock that file systems take timestamps from.
    pub const CLOCK_RESOLUTION: Duration = Duration::from_millis(20);

    /// The fingerprint of the target of `path`, or `None` if its metadata cannot be read.
    pub fn from_path(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::from_metadata)
    }

    /// The fingerprint of the file that `metadata` describes.
    pub fn from_metadata(metadata: &Metadata) -> Self {
        cfg_select! {
            unix => {
                use std::os::unix::fs::MetadataExt;
                let seconds = metadata.ctime().unsigned_abs();
                let change_time = Duration::new(seconds, metadata.ctime_nsec() as u32);
                let file_id = Some((metadata.dev(), metadata.ino()));
            }
            _ => {
                let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
                let change_time = modified.duration_since(UNIX_EPOCH).unwrap_or_default();
                let file_id = None;
            }
        }
        Self { length: metadata.len(), change_time, file_id }
    }

    /// The device and inode numbers, on Unix.
    pub fn file_id(&self) -> Option<(u64, u64)> {
        self.file_id
    }

    /// A lower bound on the time since the last change, given the resolution of timestamps.
    ///
    /// While it is zero, another change can leave the fingerprint the same.
    pub fn min_age(&self) -> Duration {
        let has_whole_seconds = self.change_time.subsec_nanos() == 0;
        let resolution =
            if has_whole_seconds { Duration::from_secs(2) } else { Self::CLOCK_RESOLUTION };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        now.abs_diff(self.change_time).saturating_sub(resolution)
    }
}

/// Whether `first` and `second` are equal or lead to the same file. On Unix, hard links do too.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let get_identity = |path: &Path| {
        cfg_select! {
            unix => FileFingerprint::from_path(path)?.file_id,
            _ => path.canonicalize().ok(),
        }
    };
    first == second || get_identity(first).is_some_and(|id| get_identity(second) == Some(id))
}
