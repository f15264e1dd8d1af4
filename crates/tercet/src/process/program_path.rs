//! Finds a program that is a batch file, as `npx` is on Windows.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// The extensions of Windows programs, in the order in which `cmd` tries them.
const EXTENSIONS: [&str; 3] = ["exe", "bat", "cmd"];

/// Returns the program to start for `command`. On Windows, the standard library looks only for
/// `NAME.exe` on the `PATH`, whereas hosts also find `NAME.cmd` and `NAME.bat`.
pub fn resolve_program(command: &OsStr) -> OsString {
    let search_path = env::var_os("PATH").filter(|_| cfg!(windows));
    let path = search_path.and_then(|search_path| find_program(command.as_ref(), &search_path));
    path.map_or_else(|| command.into(), Into::into)
}

fn find_program(name: &Path, search_path: &OsStr) -> Option<PathBuf> {
    let is_bare_name = name.components().count() == 1;
    env::split_paths(search_path)
        .filter(|directory| is_bare_name && directory.is_absolute())
        .flat_map(|directory| {
            EXTENSIONS.map(|extension| directory.join(name).with_added_extension(extension))
        })
        .find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use tercet_testing::TestDirectory;

    use super::*;

    #[test]
    fn first_directory_with_program_takes_precedence() {
        let root = TestDirectory::new();
        root.write("a/npx", "").write("a/npx.cmd", "").write("b/npx.exe", "");
        let search_path = env::join_paths([root.path("a"), root.path("b")]).unwrap();
        assert_eq!(find_program("npx".as_ref(), &search_path), Some(root.path("a/npx.cmd")));
        assert_eq!(find_program("./npx".as_ref(), &search_path), None);
    }
}
