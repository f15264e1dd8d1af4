//! Each source through its public API, on real files and repositories.

mod declared;
mod files;
mod skills;
