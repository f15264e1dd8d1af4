//! Maps tokens to callers, and updates each caller's grants and limits when the policy changes.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU32;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tercet::provider::Caller;
use tercet::server::{ConcurrencyCounter, ConcurrencyPermit};
use tokio::sync::watch;

use crate::jwt::{self, Claims, KeyCache, KeySet};
use crate::rejection::Rejection;
use crate::{CallerLimits, Grant, GrantHandle, GrantSet, Policy, Secret};

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).unwrap();
/// Maximum number of cached JWTs. The cache is cleared when it is full.
const MAX_CACHED_JWTS: usize = 20_000;

#[derive(Default)]
pub(crate) struct Authenticator {
    pub(crate) policy: Policy,
    pub(crate) keys: Option<Arc<KeyCache>>,
    /// Static tokens by digest, so that lookup timing reveals nothing about a token.
    tokens: HashMap<Secret, Arc<Principal>>,
    /// JWTs by their digest, each with the key set that verified it.
    verified: HashMap<Secret, (Arc<Principal>, Weak<KeySet>)>,
    /// Retained across policy changes, since open subscriptions watch these channels.
    grant_sets: HashMap<PermissionKey, watch::Sender<Arc<GrantSet>>>,
    rate_limits: HashMap<String, Arc<RateLimitState>>,
    cursor_key: [u8; 32],
    /// Notified when a valid token may have become invalid.
    pub(crate) revocations: watch::Sender<()>,
}

/// The identity that one valid token authenticates.
pub(crate) struct Principal {
    pub(crate) caller: Caller,
    pub(crate) has_scope: bool,
    has_metrics: bool,
    /// Whether the token is static, and so may be shared by several users.
    pub(crate) has_static_token: bool,
    pub(crate) expiry: Option<SystemTime>,
    rate_limit: Arc<RateLimitState>,
}

/// The token name or the claimed scopes that determine a caller's grants.
#[derive(Clone, PartialEq, Eq, Hash)]
enum PermissionKey {
    Token(String),
    Claims(BTreeSet<String>),
}

/// One caller's rate limiter and open request count, shared by all of its tokens.
struct RateLimitState {
    limits: CallerLimits,
    limiter: DefaultDirectRateLimiter,
    in_flight: ConcurrencyCounter,
}

impl Authenticator {
    pub(crate) fn new(policy: Policy, cursor_key: [u8; 32]) -> Self {
        let mut authenticator = Self { cursor_key, ..Self::default() };
        authenticator.policy.is_open = true;
        authenticator.apply_policy(policy);
        authenticator
    }

    pub(crate) fn apply_policy(&mut self, policy: Policy) {
        self.policy = Policy { is_open: policy.is_open && self.policy.is_open, ..policy };
        self.keys = self.policy.oauth.as_ref().map(|oauth| {
            let reusable = self.keys.take().filter(|keys| keys.has_source(oauth));
            reusable.unwrap_or_else(|| Arc::new(KeyCache::spawn(oauth, self.revocations.clone())))
        });
        for (key, current) in &self.grant_sets {
            let grants = self.resolve_grants(key);
            if **current.borrow() != *grants {
                current.send_replace(grants);
            }
        }
        let tokens = self.policy.tokens.clone();
        let build_entry = |token: crate::Token| {
            let name = format!("token:{}", token.name);
            (token.secret, self.build_principal(name, PermissionKey::Token(token.name), None))
        };
        self.tokens = tokens.into_iter().map(build_entry).collect();
        self.clear_jwt_cache();
        self.revocations.send_replace(());
    }

    pub(crate) fn authenticate_token(&mut self, token: &str) -> Result<Arc<Principal>, Rejection> {
        let secret = Secret::from_plaintext(token);
        if let Some(principal) = self.tokens.get(&secret) {
            return Ok(principal.clone());
        }
        let oauth = self.policy.oauth.as_ref().ok_or(Rejection::UNKNOWN_TOKEN)?;
        let keys = self.keys.as_ref().and_then(|keys| keys.key_set());
        let key_set = keys.as_ref().map_or_else(Weak::new, Arc::downgrade);
        let cached = self.verified.get(&secret);
        if let Some((principal, _)) = cached.filter(|(_, cached_set)| cached_set.ptr_eq(&key_set)) {
            return Ok(principal.clone());
        }
        let Claims { subject, scopes, expiry } = jwt::verify_token(token, keys.as_deref(), oauth)?;
        if self.verified.len() >= MAX_CACHED_JWTS {
            self.clear_jwt_cache();
        }
        let (name, key) = (format!("oauth:{subject}"), PermissionKey::Claims(scopes));
        let principal = self.build_principal(name, key, Some(expiry));
        self.verified.insert(secret, (principal.clone(), key_set));
        Ok(principal)
    }

    fn build_principal(
        &mut self,
        name: String,
        key: PermissionKey,
        expiry: Option<SystemTime>,
    ) -> Arc<Principal> {
        let scopes = self.resolve_scopes(&key);
        let (has_scope, has_metrics) = (!scopes.is_empty(), scopes.iter().any(|(_, flag)| *flag));
        let has_static_token = matches!(key, PermissionKey::Token(_));
        let grants = self.resolve_grants(&key);
        let grants = self.grant_sets.entry(key).or_insert_with(|| watch::Sender::new(grants));
        let handle = GrantHandle::new(grants.subscribe(), self.cursor_key);

        let limits = self.policy.limits;
        let rate_limit = match self.rate_limits.get(&name) {
            Some(rate_limit) if rate_limit.limits == limits => rate_limit.clone(),
            previous => {
                let burst = limits.rate.saturating_mul(BURST_SECONDS);
                let limiter =
                    RateLimiter::direct(Quota::per_second(limits.rate).allow_burst(burst));
                let in_flight = previous.map_or_default(|previous| previous.in_flight.clone());
                Arc::new(RateLimitState { limits, limiter, in_flight })
            }
        };
        self.rate_limits.insert(name.clone(), rate_limit.clone());
        let caller = Caller::with_details(name, handle);
        Arc::new(Principal { caller, has_scope, has_metrics, has_static_token, expiry, rate_limit })
    }

    /// Returns the grant of each scope of `key`, and whether that scope permits `/metrics`.
    fn resolve_scopes(&self, key: &PermissionKey) -> Vec<(Grant, bool)> {
        let Policy { tokens, oauth, scopes, .. } = &self.policy;
        let names: BTreeSet<_> = match key {
            PermissionKey::Token(name) => tokens
                .iter()
                .filter(|token| token.name == *name)
                .flat_map(|token| &token.scopes)
                .collect(),
            PermissionKey::Claims(claimed) => (oauth.iter().flat_map(|oauth| &oauth.scopes))
                .filter(|scope| claimed.contains(*scope) && *scope != Policy::WILDCARD_SCOPE)
                .collect(),
        };
        let resolve_scope = |name: &String| match &**name {
            Policy::WILDCARD_SCOPE => Some((Grant::allow_all(), true)),
            _ => scopes.get(name).map(|scope| (scope.grant.clone(), scope.has_metrics)),
        };
        names.into_iter().filter_map(resolve_scope).collect()
    }

    /// Returns the grants of `key`. Equal sets are interned, so their callers share cached lists.
    fn resolve_grants(&self, key: &PermissionKey) -> Arc<GrantSet> {
        let grants: GrantSet =
            self.resolve_scopes(key).into_iter().map(|(grant, _)| grant).collect();
        let mut existing = self.grant_sets.values().map(|existing| existing.borrow().clone());
        existing.find(|existing| **existing == grants).unwrap_or_else(|| grants.into())
    }

    fn clear_jwt_cache(&mut self) {
        self.verified.clear();
        self.rate_limits
            .retain(|_, state| Arc::strong_count(state) > 1 || state.in_flight.count() > 0);
        self.grant_sets.retain(|_, grants| !grants.is_closed());
    }
}

impl Principal {
    /// Checks the token's expiry and scopes, and counts one request against the caller's limits.
    /// The request is open until the result is dropped.
    pub(crate) fn acquire_permit(
        &self,
        is_for_metrics: bool,
    ) -> Result<ConcurrencyPermit, Rejection> {
        if self.expiry.is_some_and(|expiry| expiry <= SystemTime::now()) {
            return Err(Rejection::Expired);
        }
        if !self.has_scope || is_for_metrics && !self.has_metrics {
            return Err(Rejection::NoScope);
        }
        let RateLimitState { limits, limiter, in_flight } = &*self.rate_limit;
        limiter.check().map_err(|denial| {
            Rejection::RateLimited(limits.rate, denial.wait_time_from(limiter.clock().now()))
        })?;
        in_flight.try_acquire(limits.max_open).ok_or(Rejection::TooManyOpen(limits.max_open))
    }
}
