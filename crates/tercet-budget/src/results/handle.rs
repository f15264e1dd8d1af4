//! The identifier of a stored result, and its URI.

use std::fmt::{self, Display};

use tercet::protocol::Tool;

const URI_PREFIX: &str = "result://";
/// The path of a result's second document.
pub(super) const SECOND_DOCUMENT_PATH: &str = "/2";

/// Identifies a stored result. It also has what an error needs once the result is gone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Handle {
    pub(super) safety: RepeatSafety,
    /// Identifies the store that created the handle.
    pub(super) store_id: [u8; 3],
    secret: [u8; 16],
}

/// Whether the call that gave a result can be repeated without an effect.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum RepeatSafety {
    ReadOnly,
    /// The tool is read-only according to a server whose annotations are not trusted.
    ReportedReadOnly,
    MayWrite,
}

impl RepeatSafety {
    const ALL: [Self; 3] = [Self::ReadOnly, Self::ReportedReadOnly, Self::MayWrite];

    pub(super) fn from_tool(tool: Option<&Tool>) -> Self {
        match tool {
            Some(tool) if tool.is_known_read_only() => Self::ReadOnly,
            Some(tool) if tool.is_read_only() => Self::ReportedReadOnly,
            _ => Self::MayWrite,
        }
    }

    pub(super) fn describe_safety(self) -> &'static str {
        match self {
            Self::ReadOnly => "The tool is read-only, so it is safe to repeat the call.",
            Self::ReportedReadOnly => {
                "Its server declares the tool read-only, so it should be safe to repeat the call."
            }
            Self::MayWrite => {
                "The call did run and may have changed something, so it is not safe to repeat it \
                 only for its result."
            }
        }
    }
}

impl Handle {
    pub(super) fn new(store_id: [u8; 3], safety: RepeatSafety) -> Self {
        Self { safety, store_id, secret: get_random_bytes() }
    }

    /// Parses `uri` into a handle and the index of a document.
    pub(super) fn from_uri(uri: &str) -> Option<(Self, usize)> {
        let id = uri.strip_prefix(URI_PREFIX)?.trim_suffix('/');
        let (id, index) = id.strip_suffix(SECOND_DOCUMENT_PATH).map_or((id, 0), |id| (id, 1));
        let [safety, a, b, c, secret @ ..] = <[u8; 20] as hex::FromHex>::from_hex(id).ok()?;
        let safety = *RepeatSafety::ALL.get(usize::from(safety))?;
        Some((Self { safety, store_id: [a, b, c], secret }, index))
    }
}

/// Writes the URI. Its host is lower-case hexadecimal, which no client's normalisation changes.
impl Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = [&[self.safety as u8][..], &self.store_id, &self.secret].concat();
        write!(f, "{URI_PREFIX}{}", hex::encode(bytes))
    }
}

pub(super) fn get_random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    bytes
}
