//! The cost and the findings of a check, and their JSON and HTML formats.

use std::collections::BTreeMap;
use std::thread;

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};
use tercet::{RawJson, invisible_chars};

use crate::capabilities::{self, ServerCapabilities};
use crate::cost::Cost;
use crate::finding::{Finding, format_count, truncate_quote};
use crate::probe::ProbeResults;
use crate::rule::{self, Rule, Severity};
use crate::rules;
use crate::server::Server;
use crate::waivers::Waivers;

/// The result of a check.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// The token cost of the tools.
    pub cost: Cost,
    /// What each server that has tools can do.
    pub capabilities: Vec<ServerCapabilities>,
    /// The coverage of the probes, if any were run.
    pub probe_results: Option<ProbeResults>,
    findings: Vec<Finding>,
    waived: Vec<Finding>,
    ignored_count: usize,
}

impl Report {
    /// Counts the tokens of `servers`, and applies every static rule to their definitions.
    pub fn new(servers: &[Server]) -> Self {
        let (cost, capabilities, findings) = thread::scope(|scope| {
            let cost = scope.spawn(|| Cost::from_servers(servers));
            let trust_findings = scope.spawn(|| rules::trust::check_servers(servers));
            let capabilities = scope.spawn(|| capabilities::check_servers(servers));
            let other_findings = rules::check_servers(servers);
            let message = "a worker thread panicked";
            let (capabilities, mut findings) = capabilities.join().expect(message);
            findings
                .extend(trust_findings.join().expect(message).into_iter().chain(other_findings));
            (cost.join().expect(message), capabilities, findings)
        });
        let mut report = Self {
            cost,
            capabilities,
            probe_results: None,
            findings: Vec::new(),
            waived: Vec::new(),
            ignored_count: 0,
        };
        report.add_findings(findings);
        report
    }

    /// Adds `findings`, in sorted order.
    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
        let get_index = |name| rule::ALL.iter().position(|rule| rule.name == name);
        self.findings.sort_by_cached_key(|item| (item.rule.severity, get_index(item.rule.name)));
    }

    /// Adds the findings and the coverage of `results`.
    pub fn add_probes(&mut self, mut results: ProbeResults) {
        self.add_findings(std::mem::take(&mut results.findings));
        self.probe_results = Some(results);
    }

    /// Adds an error if the tools cost more than `max_tokens`.
    pub fn check_token_limit(&mut self, max_tokens: usize) {
        let total = self.cost.total;
        if total > max_tokens {
            let [total, excess, limit] = [total, total - max_tokens, max_tokens].map(format_count);
            let message = format!("The tools cost {total} tokens, {excess} more than {limit}");
            self.add_findings([Finding::for_all_sources(&rule::OVER_MAX_TOKENS, message)]);
        }
    }

    /// Moves the findings that `waivers` cover to [`waived`](Self::waived).
    pub fn apply_waivers(&mut self, waivers: &Waivers) {
        waivers.mark_findings(&mut self.findings);
        self.waived.extend(self.findings.extract_if(.., |finding| finding.waiver_reason.is_some()));
    }

    /// Drops the findings of `rules`, waived or not.
    pub fn ignore_rules(&mut self, rules: &[&Rule]) {
        for findings in [&mut self.findings, &mut self.waived] {
            self.ignored_count +=
                findings.extract_if(.., |item| rules.contains(&item.rule)).count();
        }
    }

    /// The number of findings that [`ignore_rules`](Self::ignore_rules) dropped.
    pub fn ignored_count(&self) -> usize {
        self.ignored_count
    }

    /// The findings that are not waived, sorted by severity and then by rule.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The findings that are waived.
    pub fn waived(&self) -> &[Finding] {
        &self.waived
    }

    /// Iterates over [`findings`](Self::findings), with one slice per rule.
    pub fn iter_rule_groups(&self) -> impl Iterator<Item = &[Finding]> {
        self.findings.chunk_by(|a, b| a.rule.name == b.rule.name)
    }

    /// Counts the [`findings`](Self::findings) that have `severity`.
    pub fn count_findings(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.rule.severity == severity).count()
    }

    /// Formats the report as JSON. Later versions can add members, but never rename one.
    ///
    /// `{"tokens":{"total":N,"tools":{NAME:N},…},"findings":[{"rule","severity","name","message",…}],…}`
    pub fn to_json(&self) -> RawJson {
        let mut tool_totals = BTreeMap::<_, usize>::new();
        for tool in self.cost.tools() {
            *tool_totals.entry(&tool.name).or_default() += tool.total;
        }
        let parts =
            [json!({"encoding": "o200k_base"}), json!(self.cost), json!({"tools": tool_totals})];
        let tokens = parts.iter().filter_map(Value::as_object).flatten();
        let document = json!({
            "tokens": Value::from_iter(tokens.map(|(key, value)| (key, value.clone()))),
            "findings": Value::from_iter(self.findings.iter().map(serialize_finding)),
            "waived": Value::from_iter(self.waived.iter().map(serialize_finding)),
            "ignored": self.ignored_count,
            "capabilities": self.capabilities,
            "probed": self.probe_results,
        });
        remove_null_members(document).into()
    }

    /// Formats the report as a page with a chart of the cost. It has no script and loads nothing.
    pub fn to_html(&self) -> String {
        let build_rows = |findings: &[Finding]| {
            Value::from_iter(findings.iter().map(|finding| {
                let mut row = serialize_finding(finding);
                row["location"] = finding.format_location().into();
                row
            }))
        };
        let groups = self.iter_rule_groups().map(|group| {
            let parts = Value::from_iter(group.chunk_by(|a, b| a.fix == b.fix).map(build_rows));
            json!({"rule": group[0].rule, "count": group.len(), "parts": parts})
        });
        let capabilities = self.capabilities.iter().map(|summary| {
            let entries = summary.tools.iter();
            let entries = entries.map(|(capability, tools)| {
                json!({"key": capability, "label": capability.as_str(), "tools": tools})
            });
            json!({"server": summary.server, "entries": Value::from_iter(entries)})
        });
        let values = json!({
            "cost": self.cost,
            "share": format!("{:.1}", self.cost.context_percentage()),
            "tool_count": self.cost.tools().count(),
            "max_tool_tokens": self.cost.tools().map(|tool| tool.total).max().unwrap_or(0),
            "counts": Severity::ALL.map(|severity| self.count_findings(severity)),
            "groups": Value::from_iter(groups),
            "waived": build_rows(&self.waived),
            "ignored": self.ignored_count,
            "capabilities": Value::from_iter(capabilities),
            "probed": self.probe_results,
        });
        let mut templates = Environment::new();
        templates.add_filter("format_count", format_count);
        templates.add_filter("reveal", |text: &str| {
            invisible_chars::escape_unicode(&truncate_quote(text)).into_owned()
        });
        templates.add_filter("percent_of", |part: usize, total: usize| {
            format!("{:.2}%", 100.0 * part as f64 / total.max(1) as f64)
        });
        // The extension `.html` enables the escaping of every value.
        let page =
            templates.render_named_str("report.html", include_str!("report.html"), Serde(values));
        page.expect("the template is valid")
    }
}

fn serialize_finding(finding: &Finding) -> Value {
    remove_null_members(json!({
        "rule": finding.rule.name,
        "severity": finding.rule.severity,
        "name": finding.name,
        "message": finding.message,
        "fix": finding.fix,
        "group": finding.rule.group,
        "server": finding.server,
        "kind": finding.kind,
        "path": finding.path,
        "reason": finding.waiver_reason,
    }))
}

fn remove_null_members(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
