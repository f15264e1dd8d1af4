//! The client of a request: its authenticated name, its connection and its permissions.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use super::Provider;

/// The authenticated identity of a client.
///
/// Over HTTP, a middleware that has checked a request puts one in the request's extensions.
/// Two callers are equal if their names are.
#[derive(Clone, Debug, Default)]
pub struct Caller(Option<Arc<Identity>>);

#[derive(Debug)]
struct Identity {
    name: Arc<str>,
    details: Box<dyn Any + Send + Sync>,
}

impl Caller {
    /// An unauthenticated caller, as on stdio.
    pub const ANONYMOUS: Self = Self(None);

    /// Creates a caller whose stable identifier is `name`.
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Self::with_details(name, ())
    }

    /// Creates a named caller with `details` from authentication, such as its permissions.
    pub fn with_details(name: impl Into<Arc<str>>, details: impl Any + Send + Sync) -> Self {
        Self(Some(Arc::new(Identity { name: name.into(), details: Box::new(details) })))
    }

    /// The identifier, unless the caller is anonymous.
    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|identity| &*identity.name)
    }

    /// The details, if they are a `T`.
    pub fn details<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.details.downcast_ref()
    }
}

impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Caller {}

impl Hash for Caller {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// Identifies the connection on which a request arrived.
#[derive(Clone, Default)]
#[cfg_attr(not(feature = "client"), allow(dead_code))]
pub(crate) enum ConnectionId {
    /// The request originated in this process.
    #[default]
    Local,
    /// A stream or an HTTP session. The `Weak` prevents reuse of its address by a later session.
    Session(Weak<dyn Any + Send + Sync>),
    /// An HTTP request without a session.
    Stateless,
}

/// The client that sent a request.
#[cfg(feature = "client")]
#[derive(Clone, Default)]
pub(crate) struct Requester(pub Caller, pub ConnectionId);

#[cfg(feature = "client")]
impl Requester {
    /// Whether `self` and `other` are known to be the same client.
    pub(crate) fn is_same_client(&self, other: &Self) -> bool {
        self.0 == other.0
            && match (&self.1, &other.1) {
                (ConnectionId::Local, ConnectionId::Local) => true,
                (ConnectionId::Session(session), ConnectionId::Session(other)) => {
                    session.ptr_eq(other)
                }
                (ConnectionId::Stateless, ConnectionId::Stateless) => self.0.name().is_some(),
                _ => false,
            }
    }
}

/// The access permissions of one request's caller.
///
/// An access layer sees only the name or URI in a request. A source calls these methods for
/// indirect access to its data, such as a link's target or the database of a query.
pub trait Permissions: Send + Sync {
    /// Whether the resource at `uri` may be read.
    fn may_read(&self, uri: &str) -> bool;

    /// Whether every resource may be read.
    fn may_read_all(&self) -> bool {
        false
    }

    /// Whether some resource whose URI starts with `base_uri` may be read. `base_uri` ends in `/`.
    /// A source lists a directory only if this is true for its URI.
    fn may_read_below(&self, base_uri: &str) -> bool {
        self.may_read(base_uri)
    }

    /// Whether an exception rule hides `uri`, as opposed to no rule permitting it.
    fn is_excepted(&self, uri: &str) -> bool;

    /// Whether [`is_excepted`](Self::is_excepted) can be true of any URI.
    fn has_exceptions(&self) -> bool {
        true
    }

    /// Whether the tool that is being called or listed may access all data below `base_uri`, which
    /// ends in `/`.
    fn may_access(&self, base_uri: &str) -> bool;

    /// Returns the distinct roles that the caller's scopes name for the data below `base_uri`,
    /// which ends in `/`. If there is none, a source uses its own login. If there are several, it
    /// must reject the request.
    fn list_roles(&self, _base_uri: &str) -> Vec<String> {
        Vec::new()
    }

    /// Wraps `provider` so that it serves only what the caller may access. A tool that reads
    /// another provider's resources calls this, because those reads bypass the access layer.
    fn restrict_provider(&self, provider: Arc<dyn Provider>) -> Arc<dyn Provider> {
        provider
    }
}

/// The permissions of a caller to which no access rule applies.
pub(super) struct Unrestricted;

impl Permissions for Unrestricted {
    fn may_read(&self, _: &str) -> bool {
        true
    }

    fn may_read_all(&self) -> bool {
        true
    }

    fn is_excepted(&self, _: &str) -> bool {
        false
    }

    fn has_exceptions(&self) -> bool {
        false
    }

    fn may_access(&self, _: &str) -> bool {
        true
    }
}

/// An event that a source reports to the audit log of a request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum AuditEvent<'a> {
    /// The request is for the data set `name`. `kind` is its key in the log, such as `database`.
    Target {
        /// The type of the data set.
        kind: &'static str,
        /// The data set's name.
        name: &'a str,
    },
    /// The request has an alias of the tool `name`, and is recorded as a call of that tool.
    ResolvedTool {
        /// The tool's listed name.
        name: &'a str,
    },
    /// The source rejected the request because of the caller's [`Permissions`].
    Denied,
}
