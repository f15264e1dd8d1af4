//! The local sockets through which `tercet status` reaches the processes of its user.
//!
//! Each process listens on a socket in a directory that only its user can enter. A socket that
//! refuses connections was left by a process that was killed, and is removed by whoever finds it.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Read, Write};
#[cfg(unix)]
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};
use std::{env, process, thread};

use tokio::runtime::Handle;
#[cfg(windows)]
use uds_windows::{UnixListener, UnixStream};

use super::viewer::Viewer;
use super::{Status, StatusBoard};

/// Overrides the directory of the sockets.
const DIRECTORY_VARIABLE: &str = "TERCET_STATUS_DIR";
const NAME_PREFIX: &str = "tercet-";
const EXTENSION: &str = "sock";
/// The byte with which a client requests the status. A connection without it only tests the socket.
const REQUEST: u8 = b'?';
const IO_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_STATUS_BYTES: u64 = 16 << 20;

/// The socket on which a process publishes its status. Dropping it removes the socket.
#[must_use]
pub struct StatusSocket {
    path: PathBuf,
    /// Tells the listener's thread to end at its next connection.
    is_closed: Arc<AtomicBool>,
}

impl StatusSocket {
    /// Binds a socket, and answers on it from a thread that computes on the current Tokio runtime.
    pub(crate) fn bind(board: Arc<StatusBoard>) -> io::Result<Self> {
        let directory = get_directory()?;
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&directory)?;

        // Processes in different containers can share the directory and an id.
        let nonce = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_micros();
        let unpublished = directory.join(format!("{NAME_PREFIX}{}-{nonce:x}", process::id()));
        let listener = with_short_path(&unpublished, |path| UnixListener::bind(path))?;
        #[cfg(unix)]
        fs::set_permissions(&unpublished, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        // The socket gets its name once it listens, so that nobody takes it for a stale one.
        let path = unpublished.with_extension(EXTENSION);
        fs::rename(&unpublished, &path)?;

        let socket = Self { path, is_closed: Arc::default() };
        let (is_closed, runtime) = (socket.is_closed.clone(), Handle::current());
        thread::Builder::new().name("status".into()).spawn(move || {
            list_sockets(&directory)
                .iter()
                .flatten()
                .for_each(|path| drop(connect_or_remove(path)));
            for connection in listener.incoming().take_while(|_| !is_closed.load(SeqCst)) {
                match connection {
                    Ok(stream) => drop(send_status(stream, board.clone(), &runtime)),
                    // The process may be out of file descriptors.
                    Err(_) => thread::sleep(IO_TIMEOUT),
                }
            }
        })?;
        Ok(socket)
    }
}

impl Drop for StatusSocket {
    fn drop(&mut self) {
        self.is_closed.store(true, SeqCst);
        // This wakes the thread.
        let _ = with_short_path(&self.path, |path| UnixStream::connect(path));
        let _ = fs::remove_file(&self.path);
    }
}

fn send_status(
    mut stream: UnixStream,
    board: Arc<StatusBoard>,
    runtime: &Handle,
) -> io::Result<()> {
    set_timeouts(&stream)?;
    stream.read_exact(&mut [0])?;
    let task = runtime.spawn(async move { board.build_status(&Viewer::default()).await });
    stream.write_all(&serde_json::to_vec(&runtime.block_on(task)?)?)
}

/// Gets the status of each process of this user that publishes one, oldest first. It blocks for a
/// few seconds at most. A process that does not answer has only a `pid` and an `error`.
///
/// # Errors
///
/// If the directory of the sockets exists and cannot be read, or there is no home directory.
pub fn list_processes() -> io::Result<Vec<Status>> {
    let paths = list_sockets(&get_directory()?)?;
    let mut statuses = thread::scope(|scope| {
        let queries = Vec::from_iter(paths.iter().map(|path| scope.spawn(|| query_socket(path))));
        Vec::from_iter(queries.into_iter().filter_map(|query| query.join().ok()?))
    });
    statuses.sort_by_key(|status| (status.started_at.clone(), status.pid));
    Ok(statuses)
}

/// Returns `None` if the process of the socket at `path` has ended.
fn query_socket(path: &Path) -> Option<Status> {
    let mut stream = connect_or_remove(path)?;
    let mut bytes = Vec::new();
    let result = set_timeouts(&stream)
        .and_then(|()| stream.write_all(&[REQUEST]))
        .and_then(|()| stream.take(MAX_STATUS_BYTES).read_to_end(&mut bytes));
    let error = match result.map_err(|error| error.kind()) {
        Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            format!("the process did not answer within {} s", IO_TIMEOUT.as_secs())
        }
        Ok(0) | Err(_) => return None,
        Ok(_) => match serde_json::from_slice(&bytes) {
            Ok(status) => return Some(status),
            Err(error) => format!("the status of the process cannot be read: {error}"),
        },
    };
    let name = path.file_name()?.to_str()?.strip_prefix(NAME_PREFIX)?;
    let pid = name.split('-').next()?.parse().ok();
    Some(Status { pid, error: Some(error), ..Status::default() })
}

fn connect_or_remove(path: &Path) -> Option<UnixStream> {
    let result = with_short_path(path, |path| UnixStream::connect(path));
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        let _ = fs::remove_file(path);
    }
    result.ok()
}

fn set_timeouts(stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(IO_TIMEOUT))?;
    stream.set_write_timeout(Some(IO_TIMEOUT))
}

fn list_sockets(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        result => result?.flatten(),
    };
    let entries =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(NAME_PREFIX));
    let paths = entries.map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension().is_some_and(|suffix| suffix == EXTENSION)).collect())
}

/// Returns the directory of the sockets. It depends only on the home directory, since hosts pass
/// few other variables to a server, and a shell must find the same directory.
fn get_directory() -> io::Result<PathBuf> {
    let configured = env::var_os(DIRECTORY_VARIABLE).filter(|value| !value.is_empty());
    let state_directory = cfg_select! {
        windows => dirs::data_local_dir(),
        _ => env::home_dir().map(|home| home.join(".local").join("state")),
    };
    let default = state_directory.map(|directory| directory.join("tercet").join("status"));
    let directory = configured.map(PathBuf::from).or(default);
    directory.ok_or_else(|| io::Error::other("there is no home directory"))
}

/// Calls `open` with `path`. A socket's address holds about 100 bytes, so on Linux a longer path is
/// given relative to a descriptor of its directory.
fn with_short_path<T>(path: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    #[cfg(target_os = "linux")]
    if path.as_os_str().len() > 100
        && let Some((directory, name)) = path.parent().zip(path.file_name())
    {
        let directory = fs::File::open(directory)?;
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&directory);
        return open(&Path::new("/proc/self/fd").join(descriptor.to_string()).join(name));
    }
    open(path)
}
