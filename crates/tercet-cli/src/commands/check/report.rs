//! Formats a report for a terminal. Errors come last, so that they stay on the screen.

use std::path::Path;

use console::{Alignment, Style, measure_text_width, pad_str};
use indicatif::HumanCount;
use tercet::invisible_chars;
use tercet_check::{
    Capability, Cost, Finding, ProbeResults, Report, ServerCapabilities, ServerCost, Severity, rule,
};

use crate::terminal::{
    self, ERROR_STYLE, FAINT, HEADING, NAME, PLAIN, WARNING_STYLE, escape, format_count,
    format_paragraph, paint_stdout,
};

const DESCRIPTION: Style = Style::new().blue();
const SCHEMA: Style = Style::new().cyan();

const MAX_SERVERS: usize = 15;
/// Maximum number of tool rows, divided equally among the servers.
const MAX_TOOLS: usize = 24;
/// Maximum number of tools that are named for one capability of a server.
const MAX_CAPABILITY_TOOLS: usize = 2;
const MAX_WARNINGS: usize = 5;
const MAX_NOTES: usize = 3;
const MAX_NAME_WIDTH: usize = 44;
const MAX_BAR_WIDTH: usize = 30;
/// Total width of the three numeric columns, including their padding.
const NUMBERS_WIDTH: usize = 30;

pub(super) fn render_report(report: &Report, waivers: &Path, shows_all: bool) -> String {
    let limit = |max_count| if shows_all { usize::MAX } else { max_count };
    let mut parts = Vec::new();
    parts.extend((!report.cost.servers.is_empty()).then(|| render_cost(&report.cost, &limit)));
    let capabilities = &report.capabilities;
    parts.extend((!capabilities.is_empty()).then(|| render_capabilities(capabilities, &limit)));
    parts.extend(
        report.probe_results.as_ref().map(|probed| render_probes(probed, limit(MAX_WARNINGS))),
    );

    let mut groups: Vec<_> = report.iter_rule_groups().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group[0].rule.severity));
    parts.extend(groups.into_iter().map(|group| render_findings(group, &limit)));
    if !report.waived().is_empty() {
        parts.push(render_waived(report.waived(), waivers, shows_all));
    }

    let counts = Severity::ALL.map(|severity| match report.count_findings(severity) {
        0 => format_count(0, severity.as_str()),
        count => paint_stdout(get_style(severity), format_count(count, severity.as_str())),
    });
    let ignored = match report.ignored_count() {
        0 => String::new(),
        count => format!(", {} ignored", format_number(count)),
    };
    parts.push(format!("{}{ignored}\n", counts.join(", ")));
    parts.join("\n")
}

fn get_style(severity: Severity) -> &'static Style {
    match severity {
        Severity::Error => &ERROR_STYLE,
        Severity::Warning => &WARNING_STYLE,
        Severity::Note => &PLAIN,
    }
}

fn format_number(number: usize) -> String {
    HumanCount(number as u64).to_string()
}

fn render_omission(count: usize, indent: usize) -> String {
    let note = paint_stdout(&FAINT, format!("… and {} more (--all)", format_number(count)));
    if count == 0 { String::new() } else { format!("{:indent$}{note}\n", "") }
}

fn render_cost(cost: &Cost, limit: &dyn Fn(usize) -> usize) -> String {
    let (tokens, tools) =
        (format_count(cost.total, "token"), format_count(cost.tools().count(), "tool"));
    let mut out =
        format!("{} {tokens} in {tools}, on every model call\n", paint_stdout(&HEADING, "Cost"));
    let (share, window) = (cost.context_percentage(), format_number(cost.context_window));
    let mut lines = vec![format!(
        "{share:.1}% of a {window}-token window, by o200k; other models count differently."
    )];
    if cost.slimmed < cost.total {
        let saving = format_number(cost.total - cost.slimmed);
        lines.push(format!("Slimming schemas would save {saving}."));
    }
    lines.push(match cost.budget {
        Some(budget) => format!(
            "Under the budget a model would get {} of {}, which saves {}.",
            format_count(budget.tools, "tool"),
            format_count(budget.total, "token"),
            format_number(cost.total.saturating_sub(budget.total))
        ),
        None => "The budget would list them all.".into(),
    });
    out.extend(lines.iter().filter(|_| cost.total > 0).map(|line| format_paragraph(line, 2)));

    let servers = &cost.servers[..cost.servers.len().min(limit(MAX_SERVERS))];
    let max_tools = limit(MAX_TOOLS / servers.len().max(1));
    let tools = || servers.iter().flat_map(|server| server.tools.iter().take(max_tools));
    let widths = (servers.iter().map(|server| measure_width(&server.name)))
        .chain(tools().map(|tool| measure_width(&tool.name) + 2));
    let available_width =
        terminal::get_width().map_or(usize::MAX, |width| width.saturating_sub(NUMBERS_WIDTH + 4));
    let name_width =
        widths.max().unwrap_or(0).min(MAX_NAME_WIDTH).min(available_width / 3 * 2).max(8);
    // With one server, bars are scaled to its largest tool instead of its total.
    let max_tokens =
        if let [server] = servers { server.tools.first().map(|tool| tool.total) } else { None };
    let chart = Chart {
        name_width,
        bar_width: available_width.saturating_sub(name_width).min(MAX_BAR_WIDTH),
        max_tokens: max_tokens.or(servers.first().map(|server| server.total)).unwrap_or(0),
    };

    if cost.total > 0 {
        let legend = format!(
            "{} description {} schema",
            paint_stdout(&DESCRIPTION, "█"),
            paint_stdout(&SCHEMA, "▒")
        );
        out += &format!("\n  {:name_width$}  tokens {legend}\n", "");
    }
    for server in servers {
        out += &chart.render_server(server, max_tools);
    }
    out + &render_omission(cost.servers.len() - servers.len(), 2)
}

fn escape_name(name: &str) -> String {
    escape::escape_line(&invisible_chars::escape_unicode(name)).into_owned()
}

fn measure_width(name: &str) -> usize {
    measure_text_width(&escape_name(name))
}

/// The column widths of the cost chart, and the token count of a full bar.
struct Chart {
    name_width: usize,
    bar_width: usize,
    max_tokens: usize,
}

impl Chart {
    fn render_server(&self, server: &ServerCost, max_tools: usize) -> String {
        let mut out = self.render_row(&HEADING, &server.name, server.description, server.schema);
        for tool in server.tools.iter().take(max_tools) {
            out +=
                &self.render_row(&NAME, &format!("  {}", tool.name), tool.description, tool.schema);
        }
        out += &render_omission(server.tools.len().saturating_sub(max_tools), 4);

        let mut add_note = |text: String| out += &format!("    {}\n", paint_stdout(&FAINT, text));
        if server.instructions > 0 {
            let tokens = format_count(server.instructions, "token");
            add_note(format!("Instructions: {tokens}, which some hosts add to every call"));
        }
        let counts = [server.resources, server.templates, server.prompts];
        let on_demand = counts.into_iter().zip(["resource", "template", "prompt"]);
        let on_demand = on_demand.filter(|(count, _)| *count > 0);
        let on_demand = Vec::from_iter(on_demand.map(|(count, noun)| format_count(count, noun)));
        if !on_demand.is_empty() {
            add_note(format!("Paid on use: {}", on_demand.join(", ")));
        }
        out
    }

    fn render_row(&self, style: &Style, name: &str, description: usize, schema: usize) -> String {
        let total = description + schema;
        let cells =
            |tokens: usize| (2 * tokens * self.bar_width / self.max_tokens.max(1)).div_ceil(2);
        let length = if total > self.max_tokens {
            0
        } else {
            cells(total).max(total.min(self.bar_width).min(1))
        };
        let filled = cells(description).min(length);
        let bar = paint_stdout(&DESCRIPTION, "█".repeat(filled))
            + &paint_stdout(&SCHEMA, "▒".repeat(length - filled));
        let name = escape_name(name);
        let name = paint_stdout(style, pad_str(&name, self.name_width, Alignment::Left, Some("…")));
        let [total, description, schema] = [total, description, schema].map(format_number);
        let parts = paint_stdout(&FAINT, format!("{description:>13} {schema:>8}"));
        format!("  {name} {total:>7} {parts}  {bar}").trim_end().to_owned() + "\n"
    }
}

fn render_capabilities(servers: &[ServerCapabilities], limit: &dyn Fn(usize) -> usize) -> String {
    let heading = paint_stdout(&HEADING, "Capabilities");
    let mut out = format!("{heading} inferred from each tool's definition\n");
    for ServerCapabilities { server, tools, .. } in servers.iter().take(limit(MAX_SERVERS)) {
        let suffix = if tools.is_empty() { ": nothing detected" } else { "" };
        out += &format!("  {}{suffix}\n", paint_stdout(&HEADING, escape_name(server)));
        let prefix = format!("{server}__");
        for (capability, names) in tools {
            let listed = names.iter().take(limit(MAX_CAPABILITY_TOOLS));
            let listed = Vec::from_iter(listed.map(|name| escape_name(name.trim_prefix(&prefix))));
            let mut line = format!("{}: {}", capability.as_str(), listed.join(", "));
            if names.len() > listed.len() {
                line += &format!(" and {} more", format_number(names.len() - listed.len()));
            }
            let line = format_paragraph(&line, 4);
            out += &match capability {
                Capability::RunsCode | Capability::ReadsEnvironment => {
                    paint_stdout(&WARNING_STYLE, line.trim_end()) + "\n"
                }
                _ => line,
            };
        }
    }
    out + &render_omission(servers.len().saturating_sub(limit(MAX_SERVERS)), 2)
}

fn render_probes(probed: &ProbeResults, max_count: usize) -> String {
    let tools = format_count(probed.tools, "read-only tool");
    let resources = format_count(probed.resources, "missing resource");
    let prompts = format_count(probed.prompts, "prompt");
    let mut out =
        format!("{} {tools}, {resources} and {prompts}\n", paint_stdout(&HEADING, "Probed"));
    let skipped = probed.skipped.iter().take(max_count);
    out.extend(skipped.map(|line| format_paragraph(&format!("Skipped {}", escape_name(line)), 2)));
    out + &render_omission(probed.skipped.len().saturating_sub(max_count), 2)
}

/// Renders the findings of one rule, with each fix after the findings that share it. `limit`
/// does not apply to errors.
fn render_findings(group: &[Finding], limit: &dyn Fn(usize) -> usize) -> String {
    let rule = group[0].rule;
    let max_count = match rule.severity {
        Severity::Error => usize::MAX,
        Severity::Warning => limit(MAX_WARNINGS),
        Severity::Note => limit(MAX_NOTES),
    };
    let (severity, name) =
        (paint_stdout(get_style(rule.severity), rule.severity.as_str()), rule.name);
    let count = paint_stdout(&FAINT, format!("({})", format_number(group.len())));
    let mut out = format!("{severity} {} {count}\n", paint_stdout(&HEADING, name));
    out += &format_paragraph(&format!("{}.", rule.summary), 2);
    let shown = &group[..group.len().min(max_count)];
    for (index, finding) in shown.iter().enumerate() {
        let location = paint_stdout(&NAME, finding.format_location());
        // This message ends in the indented lines of the server's output.
        let message = match rule.name == rule::UNREACHABLE.name {
            true => escape::escape_text(&finding.message),
            false => escape::escape_line(&finding.message),
        };
        out += &match finding.path.as_deref().filter(|_| rule.severity == Severity::Error) {
            Some(path) => {
                let path = paint_stdout(&FAINT, escape_name(path));
                format!("  • {location} {path}\n{}", format_paragraph(&message, 4))
            }
            None => {
                // The location is wrapped with the message first, and styled afterwards.
                let plain = escape::escape_line(&finding.format_location()).into_owned();
                let lines = format_paragraph(&format!("{plain}: {message}"), 4);
                format!("  • {}", lines.trim_start().replacen(&plain, &location, 1))
            }
        };
        let next = shown.get(index + 1);
        if next.is_none() {
            out += &render_omission(group.len() - shown.len(), 4);
        }
        if next.is_none_or(|next| next.fix != finding.fix) {
            out += &format_paragraph(&format!("Fix: {}", escape::escape_line(&finding.fix)), 2);
        }
    }
    out
}

/// Renders waived findings. Errors are always listed, since the server may have supplied `file`.
fn render_waived(findings: &[Finding], file: &Path, shows_all: bool) -> String {
    let (count, file) =
        (format_count(findings.len(), "finding"), escape_name(&file.to_string_lossy()));
    let mut out = format!("{} {count}, by {file}\n", paint_stdout(&HEADING, "Waived"));
    let is_shown = |finding: &&Finding| shows_all || finding.rule.severity == Severity::Error;
    for finding in findings.iter().filter(is_shown) {
        let reason = escape_name(finding.waiver_reason.as_deref().unwrap_or_default());
        let location = escape_name(&finding.format_location());
        out += &format_paragraph(&format!("{} on {location}: {reason}", finding.rule.name), 2);
    }
    out
}
