//! Accepted findings. A waiver expires when its definition changes.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tercet::{did_you_mean, invisible_chars};

use crate::finding::{Finding, ItemKind};
use crate::rule::{self, Rule};

const FORMAT_VERSION: u64 = 1;

/// The contents of a waiver file. Unknown members are preserved.
#[derive(Debug, Serialize, Deserialize)]
pub struct Waivers {
    version: u64,
    waivers: Vec<Waiver>,
    #[serde(flatten)]
    unknown_members: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Waiver {
    rule: String,
    kind: String,
    name: String,
    reason: String,
    /// The hash of the definition's canonical JSON.
    sha256: String,
    #[serde(flatten)]
    unknown_members: Map<String, Value>,
}

/// An invalid waiver file, or a rule that a waiver cannot name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WaiverError {
    /// The file is not JSON of the expected structure.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The file has this unsupported format version.
    #[error("it is of version {0}, and this Tercet reads version {FORMAT_VERSION}")]
    UnsupportedVersion(u64),
    /// No rule has this name.
    #[error("there is no rule `{0}`.{hint}", hint = did_you_mean(.0, rule::ALL.iter().map(|rule| rule.name)))]
    UnknownRule(String),
    /// The findings of this rule cannot be waived.
    #[error("`{}` cannot be waived. {}", .0.name, .0.fix)]
    UnwaivableRule(&'static Rule),
}

impl Rule {
    /// Looks up the rule `name` for a waiver.
    ///
    /// # Errors
    ///
    /// If there is no such rule, or if it cannot be waived.
    pub fn find_waivable(name: &str) -> Result<&'static Self, WaiverError> {
        let rule = Self::from_name(name)?;
        rule.can_be_waived().then_some(rule).ok_or(WaiverError::UnwaivableRule(rule))
    }
}

impl Default for Waivers {
    fn default() -> Self {
        Self { version: FORMAT_VERSION, waivers: Vec::new(), unknown_members: Map::new() }
    }
}

impl Waivers {
    /// Parses the format that [`to_json`](Self::to_json) writes.
    ///
    /// # Errors
    ///
    /// If `text` does not have that format, or has an unsupported version.
    pub fn parse(text: &str) -> Result<Self, WaiverError> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `version` and `waivers`")]
        struct Header {
            version: u64,
        }
        match serde_json::from_str::<Header>(text)?.version {
            FORMAT_VERSION => Ok(serde_json::from_str(text)?),
            version => Err(WaiverError::UnsupportedVersion(version)),
        }
    }

    /// Serializes the file. Waivers are sorted, so that diffs are minimal.
    pub fn to_json(&self) -> String {
        let text = serde_json::to_string_pretty(self).expect("every key is a string");
        // Invisible characters occur only in strings, where their escapes are equivalent.
        format!("{}\n", invisible_chars::escape_json(&text))
    }

    /// Returns a message for each waiver that can never match a finding.
    pub fn describe_invalid_waivers(&self) -> impl Iterator<Item = String> {
        (1..).zip(&self.waivers).filter_map(|(number, waiver): (usize, _)| {
            let error = waiver.find_error()?;
            Some(format!("waiver {number}, on `{}`, has no effect: {error}", waiver.name))
        })
    }

    /// Adds a waiver for each of `findings`, and removes their earlier waivers.
    pub fn add_findings<'a>(
        &mut self,
        findings: impl IntoIterator<Item = &'a Finding>,
        reason: &str,
    ) {
        let added = Vec::from_iter(findings.into_iter().map(|finding| Waiver {
            rule: finding.rule.name.into(),
            kind: finding.kind.as_str().into(),
            name: finding.name.clone(),
            reason: reason.into(),
            sha256: hash_subject(finding),
            unknown_members: Map::new(),
        }));
        let added_keys: HashSet<_> = added.iter().map(Waiver::key).collect();
        self.waivers.retain(|waiver| !added_keys.contains(&waiver.key()));
        self.waivers.extend(added);
        self.waivers
            .sort_by(|a, b| (&a.name, &a.rule, &a.sha256).cmp(&(&b.name, &b.rule, &b.sha256)));
        self.waivers.dedup_by(|a, b| a.key() == b.key() && a.sha256 == b.sha256);
    }

    /// Sets `waiver_reason` in each covered finding, or extends its message if its waiver expired.
    pub(crate) fn mark_findings(&self, findings: &mut [Finding]) {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for waiver in &self.waivers {
            by_key.entry(normalize_key(waiver.key())).or_default().push(waiver);
        }
        for finding in findings.iter_mut().filter(|finding| finding.rule.can_be_waived()) {
            let key = normalize_key((finding.rule.name, finding.kind.as_str(), &finding.name));
            let Some(waivers) = by_key.get(&key) else { continue };
            let hash = hash_subject(finding);
            if let Some(waiver) = waivers.iter().find(|waiver| waiver.sha256 == hash) {
                finding.waiver_reason = Some(waiver.reason.clone());
            } else if waivers.iter().any(|waiver| waiver.name == finding.name) {
                finding.message += ". Its waiver has expired, since it changed";
            }
        }
    }
}

/// A rule's name, a kind and an item's name.
type WaiverKey<'a> = (&'a str, &'a str, &'a str);

impl Waiver {
    /// Returns a message for the first member that is invalid.
    fn find_error(&self) -> Option<String> {
        if let Err(error) = Rule::find_waivable(&self.rule) {
            return Some(error.to_string());
        }
        if !ItemKind::NAMES.contains(&&*self.kind) {
            let mut hint = did_you_mean(&self.kind, ItemKind::NAMES);
            if hint.is_empty() {
                hint = format!(" The kinds are {}.", ItemKind::NAMES.join(", "));
            }
            return Some(format!("there is no kind `{}`.{hint}", self.kind));
        }
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        (self.sha256.len() != 64 || !self.sha256.bytes().all(is_digit))
            .then(|| "its `sha256` is not 64 hexadecimal digits in lower case.".into())
    }

    fn key(&self) -> WaiverKey<'_> {
        (&self.rule, &self.kind, &self.name)
    }
}

/// Removes a server's label, which can be any of several equivalent paths. The hash identifies it.
fn normalize_key((rule, kind, name): WaiverKey<'_>) -> WaiverKey<'_> {
    let is_label = kind == ItemKind::Server.as_str() || kind == ItemKind::Instructions.as_str();
    (rule, kind, if is_label { "" } else { name })
}

fn hash_subject(Finding { subject, .. }: &Finding) -> String {
    // JSON that cannot be decoded can be nested too deeply to canonicalize.
    let is_decodable = subject.decode::<Value>().is_ok();
    let subject = if is_decodable { subject.to_canonical() } else { subject.clone() };
    hex::encode(Sha256::digest(subject.text().as_bytes()))
}
