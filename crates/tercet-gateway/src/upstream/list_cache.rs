//! The on-disk cache of a server's lists. Its files may be deleted at any time.

use std::fs::{self, DirBuilder};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tercet::client::Client;
use tercet::fs::replace_private_file;
use tercet::protocol::{Capabilities, Resource};
use tercet::provider::{Catalog, DefinitionList, Keyed};
use tercet::{Provider, RawJson, RawObject};

use crate::encode_list;
use crate::saved_catalog::assign_origins;

const VERSION: u64 = 1;
const MAX_RESOURCE_LIST_BYTES: usize = 16 << 20;
const DAY: Duration = Duration::from_hours(24);
/// A cache file that has not been modified for this long is deleted.
const MAX_FILE_AGE: Duration = DAY.saturating_mul(30);

/// The cache of one server's lists between runs, in a file with owner-only permissions.
#[derive(Clone, Debug)]
pub struct Memory {
    directory: PathBuf,
    file: PathBuf,
}

/// A server's declarations, excluding its resources.
#[derive(Default)]
pub(super) struct ServerSnapshot {
    pub capabilities: Capabilities,
    pub extensions: RawObject,
    pub instructions: Option<String>,
    pub catalog: Catalog,
}

impl ServerSnapshot {
    pub(super) fn from_client(client: &Client, catalog: Catalog) -> Self {
        let (capabilities, extensions) = (client.capabilities(), client.extension_capabilities());
        Self { capabilities, extensions, instructions: client.instructions(), catalog }
    }
}

pub(super) struct CachedLists {
    pub snapshot: ServerSnapshot,
    pub resources: Option<DefinitionList<Resource>>,
    /// Whether startup may be deferred until first use. False for stale, partial or empty lists,
    /// which might never trigger a use and so never be refreshed.
    pub allows_lazy_start: bool,
}

impl Memory {
    /// Creates a cache in `directory`, keyed by the hash of the server's complete `config`.
    pub fn new(directory: impl Into<PathBuf>, config: &str) -> Self {
        let hash = hex::encode(Sha256::digest(config));
        let directory = directory.into();
        Self { file: directory.join(hash).with_extension("json"), directory }
    }

    /// Makes the next run start the server immediately, while it serves the cached lists.
    pub fn mark_stale(&self) {
        let file = fs::File::options().write(true).open(&self.file);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now() - 2 * DAY));
    }

    /// Returns `None` if the cache file is missing, corrupt or has another version.
    pub(super) fn load_lists(&self, server: &str) -> Option<CachedLists> {
        let object = RawJson::parse(fs::read_to_string(&self.file).ok()?).ok()?.into_object()?;
        object.get_decoded::<u64>("version").filter(|version| *version == VERSION)?;
        let tools = assign_origins(server, decode_list(&object)?);
        let catalog = Catalog::new(tools, decode_list(&object)?, decode_list(&object)?);
        let resources = decode_list::<Resource>(&object).map(DefinitionList::from_iter);
        let count = catalog.tools.len() + catalog.templates.len() + catalog.prompts.len();
        let allows_lazy_start = resources.as_ref().is_some_and(|list| count + list.len() > 0)
            && !is_older(&self.file, DAY);
        let snapshot = ServerSnapshot {
            capabilities: object.get_decoded("capabilities")?,
            extensions: object.get("extensions").and_then(RawJson::to_object).unwrap_or_default(),
            instructions: object.get_str("instructions").map(Into::into),
            catalog,
        };
        Some(CachedLists { snapshot, resources, allows_lazy_start })
    }

    pub(super) fn save_lists(&self, snapshot: &ServerSnapshot, resources: Option<&[Resource]>) {
        let Catalog { tools, templates, prompts, .. } = &snapshot.catalog;
        let lists = [encode_list(tools), encode_list(templates), encode_list(prompts)];
        let resources = resources.map(encode_list);
        let resources = resources.filter(|(_, list)| list.size_hint() <= MAX_RESOURCE_LIST_BYTES);
        let object = RawObject::from_iter(lists.into_iter().chain(resources))
            .with("version", VERSION)
            .with_some("capabilities", RawJson::encode(&snapshot.capabilities).ok())
            .with("extensions", snapshot.extensions.clone())
            .with_some("instructions", snapshot.instructions.clone());
        if let Err(error) = self.write_file(&RawJson::from(object).text()) {
            tracing::info!("cannot write the list cache in {}: {error}", self.directory.display());
        }
    }

    pub(super) fn delete_lists(&self) {
        let _ = fs::remove_file(&self.file);
    }

    fn write_file(&self, text: &str) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.directory)?;
        if !self.file.exists() {
            self.delete_expired_files()?;
        }
        replace_private_file(&self.file, text.as_bytes())
    }

    /// Deletes expired files named `HASH.json`. Each configuration edit orphans one such file.
    fn delete_expired_files(&self) -> io::Result<()> {
        let is_hash = |text: &str| text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit());
        for file in fs::read_dir(&self.directory)?.flatten().map(|entry| entry.path()) {
            let stem = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".json"));
            if stem.is_some_and(is_hash) && is_older(&file, MAX_FILE_AGE) {
                let _ = fs::remove_file(file);
            }
        }
        Ok(())
    }
}

fn decode_list<T: Keyed + TryFrom<RawJson>>(object: &RawObject) -> Option<Vec<T>> {
    object.get(T::LIST_KEY)?.to_array()?.into_iter().map(|item| item.try_into().ok()).collect()
}

fn is_older(file: &Path, age: Duration) -> bool {
    let modified = file.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}
