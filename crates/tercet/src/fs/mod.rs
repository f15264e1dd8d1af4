//! Atomic replacement of files, and detection of changes to them.

mod fingerprint;
mod replacement;

pub use fingerprint::{FileFingerprint, is_same_file};
pub use replacement::{
    Replacement, is_special_file, replace_file, replace_file_from, replace_private_file,
};
