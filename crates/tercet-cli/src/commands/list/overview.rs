//! Formats the three primitives and the skills, with one definition per line.

use std::borrow::Cow;

use console::truncate_str;
use tercet::protocol::Resource;
use tercet::protocol::skills::Skill;
use tercet::provider::Catalog;

use crate::terminal::{
    self, FAINT, HEADING, NAME, escape, format_paragraph, measure_width, paint_stdout,
};

/// Maximum number of resources listed at a terminal, whose scrollback is limited.
const MAX_TERMINAL_RESOURCES: usize = 40;
/// Maximum width of the name column. A longer name misaligns only its row.
const MAX_NAME_WIDTH: usize = 48;
const MAX_INSTRUCTION_LINES: usize = 8;
const MAX_SUMMARY_WIDTH: usize = 200;

/// A name and a description.
type Entry<'a> = (&'a str, Option<Cow<'a, str>>);

pub(super) fn render_overview(
    catalog: &Catalog,
    resources: &[Resource],
    skills: &[Skill],
    instructions: Option<&str>,
) -> String {
    let width = terminal::get_width();
    let limit = width.map_or(usize::MAX, |_| MAX_TERMINAL_RESOURCES);

    let list_tools = |is_visible| {
        let tools = catalog.tools.iter().filter(|tool| tool.is_visible_to_model() == is_visible);
        Vec::from_iter(tools.map(|tool| (tool.name(), tool.description().or(tool.title()))))
    };
    let skills = skills.iter().map(|skill| (skill.uri(), Some(skill.description().into())));
    let prompts = catalog.prompts.iter();
    let prompts = prompts.map(|prompt| (prompt.name(), prompt.description().or(prompt.title())));
    let templates = catalog.templates.iter().map(|template| {
        let summary = template.description().or(template.title());
        (template.uri_template(), summary.or(Some(template.name().into())))
    });
    let listed = resources.iter().take(limit).map(|resource| {
        let name = (!resource.uri().ends_with(resource.name())).then(|| resource.name().into());
        let summary = resource.description().or(resource.title()).or(name);
        (resource.uri(), summary.or(resource.mime_type()))
    });
    let omitted_count = resources.len() - listed.len();
    let resources = templates.chain(listed).collect();

    let sections = [
        render_section("Tools", "the model calls these", list_tools(true), 0),
        render_section("Resources", "the application attaches these", resources, omitted_count),
        render_section("Prompts", "the user picks these", prompts.collect(), 0),
    ];
    let mut out = sections.join("\n");
    for (title, role, entries) in [
        ("Skills", "the application loads these for the model", skills.collect()),
        ("App-only tools", "views call these", list_tools(false)),
    ] {
        if !entries.is_empty() {
            out += &format!("\n{}", render_section(title, role, entries, 0));
        }
    }
    if let Some(text) = instructions.filter(|text| !text.trim().is_empty()) {
        out += &render_instructions(text, width.map_or(usize::MAX, |_| MAX_INSTRUCTION_LINES));
    }
    if width.is_some() {
        out += &format!("\n{}\n", paint_stdout(&FAINT, "For one in detail, add --show NAME."));
    }
    out
}

fn render_section(title: &str, role: &str, entries: Vec<Entry>, omitted_count: usize) -> String {
    let count = indicatif::HumanCount((entries.len() + omitted_count) as u64);
    let details = paint_stdout(&FAINT, format!("{count} · {role}"));
    let mut out = format!("{} {details}\n", paint_stdout(&HEADING, title));

    let columns = terminal::get_width();
    let max_width = columns.map_or(MAX_NAME_WIDTH, |columns| MAX_NAME_WIDTH.min(columns / 2));
    let widths = entries.iter().map(|(name, _)| measure_width(name));
    let name_width = widths.filter(|width| *width <= max_width).max().unwrap_or(0);
    for (name, description) in &entries {
        let used_width = measure_width(name).max(name_width) + 4;
        let available_width =
            columns.map_or(MAX_SUMMARY_WIDTH, |columns| columns.saturating_sub(used_width));
        let summary = get_first_sentence(description.as_deref().unwrap_or_default());
        let summary = escape::escape_line(&summary);
        let summary = (available_width > 1).then(|| truncate_str(&summary, available_width, "…"));
        let summary = summary.unwrap_or_default();
        let padding = " ".repeat(name_width.saturating_sub(measure_width(name)));
        out += format!("  {}{padding}  {summary}", paint_stdout(&NAME, name)).trim_end();
        out.push('\n');
    }
    out + &render_omission(omitted_count)
}

fn render_instructions(text: &str, max_lines: usize) -> String {
    let (heading, role) =
        (paint_stdout(&HEADING, "Instructions"), paint_stdout(&FAINT, "· the model reads these"));
    let text = format_paragraph(text, 2);
    let mut lines = text.split_inclusive('\n');
    let head: String = lines.by_ref().take(max_lines).collect();
    format!("\n{heading} {role}\n{head}{}", render_omission(lines.count()))
}

fn render_omission(count: usize) -> String {
    let note =
        format!("… {} omitted; pipe or add --json for all", terminal::format_count(count, "line"));
    if count == 0 { String::new() } else { format!("  {}\n", paint_stdout(&FAINT, note)) }
}

/// Returns the first sentence of `description`. It ends at a period before an uppercase letter.
fn get_first_sentence(description: &str) -> String {
    let paragraph = description.trim().lines().take_while(|line| !line.trim().is_empty());
    let mut words = paragraph.flat_map(str::split_whitespace).peekable();
    let mut sentence = Vec::new();
    while let Some(word) = words.next() {
        sentence.push(word);
        let next_is_capital = words.peek().is_some_and(|next| next.starts_with(char::is_uppercase));
        if word.ends_with('.') && word.matches('.').count() == 1 && next_is_capital {
            break;
        }
    }
    sentence.join(" ")
}
