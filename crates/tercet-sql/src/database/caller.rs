//! Binds a database to the caller of a request: the role of its scopes, and its name.

use std::sync::atomic::Ordering::SeqCst;

use tercet::prelude::Context;

use super::Database;
use crate::engine::Identity;
use crate::provider::get_base_uri;
use crate::{Result, SqlError};

/// Identifies a view of one database. Callers with equal keys see the same catalog and the same
/// sampled values, so they may share a cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ViewKey {
    role: Option<String>,
}

impl Database {
    /// Whether calls can run as a role, which the caller's permissions name.
    pub fn has_roles(&self) -> bool {
        self.engine.has_roles()
    }

    /// Sets whether every request of a client is rejected, on this database and on its clones.
    /// Use it while a replacement with further exclusions cannot be served yet.
    pub fn set_suspended(&self, is_suspended: bool) {
        self.is_suspended.store(is_suspended, SeqCst);
    }

    /// Returns the key of the caller's view. Fails if the database is suspended, or if the caller's
    /// scopes name different roles.
    pub(crate) fn get_view_key(&self, context: &Context) -> Result<ViewKey> {
        if self.is_suspended.load(SeqCst) {
            return Err(SqlError::unavailable("its new exclusions are not applied yet."));
        }
        let mut roles = context.permissions().list_roles(&get_base_uri(&self.name));
        if roles.len() > 1 {
            return Err(SqlError::rejected(format!(
                "the caller's scopes name {} different values of `database_role` for `{}`, and a \
                 call runs as one role. The operator must give the caller one of those scopes.",
                roles.len(),
                self.name
            )));
        }
        Ok(ViewKey { role: roles.pop().or_else(|| self.view_key.role.clone()) })
    }

    /// Returns a copy of this database whose calls have the role and the name of the caller.
    pub(super) fn bind_caller(&self, context: &Context) -> Result<Self> {
        let ViewKey { role } = self.get_view_key(context)?;
        self.bind_identity(Identity { role, caller: context.caller().name().map(String::from) })
    }

    /// Returns a copy of this database whose calls run as `role`, if there is one.
    pub(super) fn bind_role(&self, role: Option<&str>) -> Result<Self> {
        self.bind_identity(Identity { role: role.map(String::from), caller: None })
    }

    fn bind_identity(&self, identity: Identity) -> Result<Self> {
        let view_key = ViewKey { role: identity.role.clone() };
        let engine = self.engine.with_identity(identity);
        if view_key.role.is_some() && !(self.has_roles() && engine.is_some()) {
            let reason = format!("{} does not support `database_role`.", self.dialect());
            return Err(SqlError::rejected(reason));
        }
        Ok(Self { engine: engine.unwrap_or_else(|| self.engine.clone()), view_key, ..self.clone() })
    }
}
