//! Stores logins in memory, or in a directory with one file for each origin.
//!
//! A file is only ever replaced atomically, so readers need no lock. Writers hold a lock on a
//! second file from their read to their write, which may span a token refresh.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fmt};

use http::HeaderValue;
use oauth2::{AccessToken, RefreshToken};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep};
use url::{Origin, Url, form_urlencoded};

use super::challenge::Scopes;
use super::error::{Error, Result};
use super::http_client::REQUEST_TIMEOUT;
use super::issuer::is_same_issuer;
use super::options::Exceptions;
use super::registration::Client;

const DIRECTORY_VARIABLE: &str = "TERCET_LOGIN_DIR";
const FORMAT_VERSION: u64 = 1;
/// Long enough for the lock holder's refresh to time out.
const LOCK_TIMEOUT: Duration = REQUEST_TIMEOUT.saturating_mul(2);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The storage of logins. Clones share their contents.
#[derive(Clone)]
pub struct Store(Backend);

#[derive(Clone)]
enum Backend {
    Directory(PathBuf),
    Memory(Arc<parking_lot::Mutex<HashMap<Origin, Arc<Mutex<Logins>>>>>),
    /// The user has no home directory, which is an error only once a login has to be saved.
    Unavailable,
}

impl Store {
    /// The user's logins, which the `tercet` program uses too: the directory `TERCET_LOGIN_DIR`,
    /// or else `tercet/logins` in the platform's directory for local application data.
    pub fn user() -> Self {
        let configured = env::var_os(DIRECTORY_VARIABLE).filter(|path| !path.is_empty());
        let default = || Some(dirs::data_local_dir()?.join("tercet").join("logins"));
        let directory = configured.map(PathBuf::from).or_else(default);
        directory.map_or(Self(Backend::Unavailable), Self::folder)
    }

    /// Creates a store in `directory`, which is created when the first login is saved.
    pub fn folder(directory: impl Into<PathBuf>) -> Self {
        Self(Backend::Directory(directory.into()))
    }

    /// Creates an in-memory store, whose logins end with the process.
    pub fn memory() -> Self {
        Self(Backend::Memory(Arc::default()))
    }

    /// Returns the login whose token is sent to `server`.
    pub(super) async fn read_login(&self, server: &Url) -> Result<Option<Login>> {
        let mut logins = match &self.0 {
            Backend::Directory(path) => run_blocking(&get_path(path, server), read_file).await?,
            Backend::Memory(_) => self.lock_logins(server).await?.logins,
            Backend::Unavailable => return Ok(None),
        };
        Ok(logins.find_mut(server).cloned())
    }

    /// Locks the logins for the origin of `server`, against other processes too, and reads them.
    pub(super) async fn lock_logins(&self, server: &Url) -> Result<LockedLogins> {
        match &self.0 {
            Backend::Directory(directory) => {
                let path = get_path(directory, server);
                let file = run_blocking(&path, open_lock_file).await?;
                lock_file(&file).await.map_err(|error| build_error(&path, &error))?;
                let logins = run_blocking(&path, read_file).await?;
                Ok(LockedLogins { logins, guard: Guard::File { path, lock: Arc::new(file) } })
            }
            Backend::Memory(origins) => {
                let shared = origins.lock().entry(server.origin()).or_default().clone();
                let guard = shared.lock_owned().await;
                Ok(LockedLogins { logins: guard.clone(), guard: Guard::Memory(guard) })
            }
            Backend::Unavailable => Err(Error::Store {
                path: "the home directory".into(),
                reason: format!("there is none; set {DIRECTORY_VARIABLE}"),
            }),
        }
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::user()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Backend::Directory(directory) => write!(f, "Store::folder({directory:?})"),
            Backend::Memory(_) => f.write_str("Store::memory()"),
            Backend::Unavailable => f.write_str("Store::user()"),
        }
    }
}

/// Logins that no other task or process can change until this value is dropped.
pub(super) struct LockedLogins {
    pub(super) logins: Logins,
    guard: Guard,
}

enum Guard {
    File { path: PathBuf, lock: Arc<File> },
    Memory(OwnedMutexGuard<Logins>),
}

impl LockedLogins {
    pub(super) async fn save(&mut self) -> Result<()> {
        let logins = self.logins.clone();
        match &mut self.guard {
            Guard::File { path, lock } => {
                // The write continues if this future is dropped, so it owns the lock too.
                let lock = Arc::clone(lock);
                run_blocking(path, move |path| write_file(path, logins, &lock)).await?;
            }
            Guard::Memory(shared) => **shared = logins,
        }
        Ok(())
    }
}

/// The stored format, with the types that it contains.
#[derive(Serialize, Deserialize)]
struct FileContents<L> {
    version: u64,
    logins: L,
}

/// The logins to the servers of one origin, one for each issuer and resource.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Logins(pub(super) Vec<Login>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Login {
    pub(super) issuer: String,
    pub(super) resource: String,
    /// The URLs that the user logged in to. No other is sent the token.
    pub(super) servers: Vec<Url>,
    pub(super) resource_metadata: Option<Url>,
    pub(super) token_endpoint: Url,
    pub(super) client: Client,
    pub(super) requested_scopes: Scopes,
    /// Scopes that the server required while no interaction was possible, for the next login.
    pub(super) missing_scopes: Scopes,
    #[serde(default, skip_serializing_if = "Exceptions::is_empty")]
    pub(super) exceptions: Exceptions,
    /// `None` once the authorization server has ended the login.
    pub(super) tokens: Option<Tokens>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub(super) access_token: AccessToken,
    pub(super) refresh_token: Option<RefreshToken>,
    /// In seconds since the Unix epoch.
    pub(super) refresh_at: Option<u64>,
}

impl Logins {
    pub(super) fn find_mut(&mut self, server: &Url) -> Option<&mut Login> {
        self.0.iter_mut().find(|login| login.servers.contains(server))
    }

    /// Makes `new` the login of `server`, and of the servers that share its issuer and resource.
    pub(super) fn insert(&mut self, server: &Url, mut new: Login) {
        for old in &mut self.0 {
            old.servers.retain(|url| url != server);
            if old.is_for(&new.issuer, &new.resource) {
                new.servers.append(&mut old.servers);
            }
        }
        self.0.retain(|old| !old.servers.is_empty());
        new.servers.push(server.clone());
        self.0.push(new);
    }
}

impl Login {
    pub(super) fn is_for(&self, issuer: &str, resource: &str) -> bool {
        is_same_issuer(&self.issuer, issuer) && self.resource == resource
    }

    pub(super) fn header(&self) -> Option<HeaderValue> {
        let token = self.tokens.as_ref()?.access_token.secret();
        let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
        header.set_sensitive(true);
        Some(header)
    }

    pub(super) fn refresh_at(&self) -> Option<u64> {
        self.tokens.as_ref()?.refresh_at
    }
}

pub(super) fn is_due(time: Option<u64>) -> bool {
    time.is_some_and(|time| time <= get_unix_time())
}

pub(super) fn get_unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn get_path(directory: &Path, server: &Url) -> PathBuf {
    let host = server.host_str().unwrap_or_default();
    let port = server.port_or_known_default().unwrap_or_default();
    let name = format!("{}_{host}_{port}.json", server.scheme());
    directory.join(String::from_iter(form_urlencoded::byte_serialize(name.as_bytes())))
}

fn read_file(path: &Path) -> io::Result<Logins> {
    let bytes = match fs::read(path) {
        // A directory that is missing or inaccessible must not stop requests that need no login.
        Err(error) if error.kind() == ErrorKind::NotFound || !path.exists() => {
            return Ok(Logins::default());
        }
        result => result?,
    };
    // The parser's own message could quote a token.
    let redact_error = |error: serde_json::Error| {
        let (line, column) = (error.line(), error.column());
        io::Error::other(format!(
            "the file is damaged at line {line}, column {column}; repair it, or delete it and log in again"
        ))
    };
    let FileContents::<Option<IgnoredAny>> { version, .. } =
        serde_json::from_slice(&bytes).map_err(redact_error)?;
    if version != FORMAT_VERSION {
        let reason =
            format!("the file has format {version}, and this Tercet reads {FORMAT_VERSION}");
        return Err(io::Error::other(reason));
    }
    Ok(serde_json::from_slice::<FileContents<Logins>>(&bytes).map_err(redact_error)?.logins)
}

fn write_file(path: &Path, logins: Logins, _lock: &File) -> io::Result<()> {
    if logins.0.is_empty() {
        return if path.exists() { fs::remove_file(path) } else { Ok(()) };
    }
    let contents = FileContents { version: FORMAT_VERSION, logins };
    crate::fs::replace_private_file(path, &serde_json::to_vec_pretty(&contents)?)
}

/// Opens the lock file for `path`. It and its directory are created for their owner only.
fn open_lock_file(path: &Path) -> io::Result<File> {
    let (mut directory, mut file) = (fs::DirBuilder::new(), File::options());
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        directory.mode(0o700);
        file.mode(0o600);
    }
    directory.recursive(true).create(path.parent().unwrap_or(path))?;
    file.create(true).truncate(false).write(true).open(path.with_extension("lock"))
}

async fn lock_file(file: &File) -> io::Result<()> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while Instant::now() < deadline {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => sleep(LOCK_POLL_INTERVAL).await,
            result => return Ok(result?),
        }
    }
    Err(io::Error::other("another process keeps the file locked"))
}

/// Runs `operation` on `path` on a blocking thread.
async fn run_blocking<T: Send + 'static>(
    path: &Path,
    operation: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let owned_path = path.to_owned();
    let result = tokio::task::spawn_blocking(move || operation(&owned_path)).await;
    result.map_err(io::Error::from).flatten().map_err(|error| build_error(path, &error))
}

fn build_error(path: &Path, error: &io::Error) -> Error {
    Error::Store { path: path.to_owned(), reason: error.to_string() }
}
