//! Encrypts `requestState`, which the client stores, and accepts each state once per process.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::dispatch::get_extension_params;
use crate::cipher::TokenCipher;
use crate::get_random_bytes;
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::Request;
use crate::protocol::{InputRequest, RpcError, RpcResult, method};
use crate::provider::Caller;

/// Limits the set of states consumed in the last 15 minutes to about 30 MB.
const MAX_STATE_COUNT: usize = 1_000_000;

/// Converts between a provider's state and `requestState`. The plaintext is the expiry time, a byte
/// that says whether there is a state, and the state.
pub(super) struct StateCipher {
    cipher: TokenCipher,
    consumed: Mutex<ConsumedStates>,
}

/// Why a `requestState` is rejected.
#[derive(Debug, PartialEq, thiserror::Error)]
enum StateError {
    #[error("was not issued for this request. Start the request again without it.")]
    Invalid,
    #[error("has expired. Start the request again without it.")]
    Expired,
    #[error(
        "was already used, so this request was not run. The request that used it may have taken \
         effect: check that before you start again without it."
    )]
    Consumed,
}

impl StateCipher {
    pub(super) fn new(key: [u8; 32]) -> Self {
        Self { cipher: TokenCipher::new(key), consumed: Mutex::default() }
    }

    /// Encrypts `state` into a token that is valid only with the same [`binding`](build_binding).
    pub(super) fn encrypt_state(&self, state: Option<&str>, binding: &[u8]) -> String {
        let expiry = (get_unix_time() + InputRequest::RESPONSE_TIMEOUT).as_secs().to_be_bytes();
        let plaintext =
            [&expiry[..], &[state.is_some().into()], state.unwrap_or("").as_bytes()].concat();
        self.cipher.encrypt_token(get_random_bytes(), &plaintext, binding)
    }

    /// Decrypts `token` and consumes it, so that a second request with it is rejected.
    pub(super) fn consume_state(&self, token: &str, binding: &[u8]) -> RpcResult<Option<String>> {
        let decrypt = || {
            let (nonce, plaintext) = self.cipher.decrypt_token(token, binding)?;
            let (expiry, [has_state, state @ ..]) = plaintext.split_first_chunk()? else {
                return None;
            };
            let (expiry, nonce_prefix) = (u64::from_be_bytes(*expiry), *nonce.first_chunk()?);
            let id = StateId { expiry, nonce_prefix };
            Some((id, (*has_state == 1).then_some(String::from_utf8(state.into()).ok()?)))
        };
        let result = decrypt().ok_or(StateError::Invalid).and_then(|(id, state)| {
            self.consumed.lock().record_use(id, get_unix_time().as_secs()).map(|()| state)
        });
        result.map_err(|error| RpcError::invalid_params(format!("`requestState` {error}")))
    }
}

/// Binds a state to one caller, method, target and set of arguments.
pub(super) fn build_binding(caller: &Caller, request: &Request) -> Vec<u8> {
    let get_param = |key| request.params.get_non_null(key).map(RawJson::to_canonical);
    let arguments = match method::is_core(&request.method) {
        true => get_param("arguments").unwrap_or(RawJson::EMPTY_OBJECT),
        false => RawJson::from(get_extension_params(request)).to_canonical(),
    };
    let binding = RawObject::new()
        .with_some("caller", caller.name())
        .with("method", &*request.method)
        .with_some("name", get_param("name"))
        .with_some("uri", get_param("uri"))
        .with("arguments", arguments);
    RawJson::from(binding).to_string().into()
}

/// Returns the wall-clock time, which replicas share. It follows tokio's clock if a test advances
/// that, as every other timeout does; otherwise the difference saturates to zero.
fn get_unix_time() -> Duration {
    let advanced = Instant::now().into_std().saturating_duration_since(std::time::Instant::now());
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default() + advanced
}

/// Identifies an encrypted state. The order is that of expiry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StateId {
    /// Seconds since the Unix epoch.
    expiry: u64,
    nonce_prefix: [u8; 8],
}

/// The states that have been presented and have not expired.
#[derive(Default)]
struct ConsumedStates {
    ids: BTreeSet<StateId>,
    /// The latest id that was evicted. It and all before it count as expired, so neither eviction
    /// nor a clock that is set back makes a state valid again.
    last_evicted: Option<StateId>,
}

impl ConsumedStates {
    /// Records the first use of `id`. `now` is in seconds since the Unix epoch.
    fn record_use(&mut self, id: StateId, now: u64) -> Result<(), StateError> {
        while let Some(oldest) = self.ids.first()
            && (oldest.expiry < now || self.ids.len() >= MAX_STATE_COUNT)
        {
            self.last_evicted = self.ids.pop_first();
        }
        if id.expiry < now || Some(id) <= self.last_evicted {
            return Err(StateError::Expired);
        }
        self.ids.insert(id).ok_or(StateError::Consumed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicted_state_stays_rejected_when_the_clock_is_set_back() {
        let create_id = |expiry| StateId { expiry, nonce_prefix: [0; 8] };
        let mut states = ConsumedStates::default();
        assert_eq!(states.record_use(create_id(100), 50), Ok(()));
        assert_eq!(states.record_use(create_id(100), 60), Err(StateError::Consumed));
        assert_eq!(states.record_use(create_id(300), 200), Ok(()));
        assert_eq!(states.ids.len(), 1);
        assert_eq!(states.record_use(create_id(100), 60), Err(StateError::Expired));
    }
}
