//! Splits a Markdown file into passages.

use tercet_search::text::to_single_line;

use super::mask::{Mask, split_sentences};
use crate::schema::Table;

/// Maximum size in bytes of a section that is one passage, and the size at which a paragraph is
/// divided.
const PASSAGE_BYTES: usize = 600;
const MAX_HEADING_BYTES: usize = 120;

/// A Markdown file.
pub(crate) struct Notes(Vec<Section>);

/// The text between two headings.
#[derive(Default)]
struct Section {
    /// The level and the text of its heading and of each enclosing one, outermost first.
    headings: Vec<(usize, String)>,
    blocks: Vec<Block>,
}

enum Block {
    /// A paragraph, a list item or a row of a table, on one line.
    Text(String),
    /// The lines of a fenced code block.
    Code(String),
}

/// A part of the notes that can be read by itself.
pub(crate) struct Passage {
    /// The heading of its section, which can be empty.
    pub(crate) heading: String,
    pub(crate) text: String,
}

impl Notes {
    pub(super) fn parse(markdown: &str) -> Self {
        let (mut sections, mut section) = (Vec::new(), Section::default());
        let mut lines = markdown.lines().flat_map(|line| line.split('\r'));
        let mut is_paragraph_open = false;
        while let Some(line) = lines.next() {
            let line = line.trim();
            let level = line.len() - line.trim_start_matches('#').len();
            let has_text = line.contains(char::is_alphanumeric);
            let was_paragraph_open = std::mem::take(&mut is_paragraph_open);
            if let Some(fence) = ["```", "~~~"].into_iter().find(|fence| line.starts_with(fence)) {
                let code = lines.by_ref().take_while(|line| !line.trim().starts_with(fence));
                section.blocks.push(Block::Code(Vec::from_iter(code).join("\n")));
            } else if (1..=6).contains(&level) && line[level..].starts_with(' ') {
                let mut headings = section.headings.clone();
                headings.retain(|(outer_level, _)| *outer_level < level);
                headings.push((level, to_single_line(&line[level..], MAX_HEADING_BYTES)));
                let next_section = Section { headings, blocks: Vec::new() };
                sections.push(std::mem::replace(&mut section, next_section));
            } else if has_text {
                match section.blocks.last_mut() {
                    Some(Block::Text(text)) if was_paragraph_open && !starts_item(line) => {
                        text.extend([" ", line]);
                    }
                    _ => section.blocks.push(Block::Text(line.to_owned())),
                }
                is_paragraph_open = true;
            }
        }
        sections.push(section);
        Self(sections)
    }

    /// Returns the passages, without the sentences, code blocks and sections that `mask` matches.
    pub(crate) fn split_passages(&self, mask: &Mask, visible_tables: &[Table]) -> Vec<Passage> {
        let is_masked = |text: &str| mask.matches_text(text, visible_tables);
        let mut passages = Vec::new();
        for Section { headings, blocks } in &self.0 {
            if headings.iter().any(|(_, heading)| is_masked(heading)) {
                continue;
            }
            let mut texts = Vec::<String>::new();
            for block in blocks {
                match (block, texts.last_mut()) {
                    (Block::Code(code), _) if is_masked(code) => {}
                    (Block::Code(code), Some(introduction)) => introduction.extend(["\n", code]),
                    (Block::Code(code), None) => texts.push(code.clone()),
                    (Block::Text(row), _) if row.starts_with('|') && is_masked(row) => {}
                    (Block::Text(text), _) => {
                        let text = mask.filter_sentences(text, visible_tables);
                        texts.extend(split_paragraph(&text.unwrap_or_default()));
                    }
                }
            }
            if (1..=PASSAGE_BYTES).contains(&texts.iter().map(String::len).sum()) {
                texts = vec![texts.join("\n")];
            }
            let heading = headings.last().map_or("", |(_, heading)| heading);
            let to_passage = |text| Passage { heading: heading.to_owned(), text };
            passages.extend(texts.into_iter().map(to_passage));
        }
        passages
    }
}

/// Whether `line` starts a list item, a row of a table or a definition in bold.
fn starts_item(line: &str) -> bool {
    let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
    ["- ", "* ", "+ ", "|", "**"].iter().any(|marker| line.starts_with(marker))
        || after_number.len() < line.len() && after_number.starts_with(". ")
}

/// Divides a long paragraph between sentences, and a long sentence between words.
fn split_paragraph(text: &str) -> Vec<String> {
    let mut parts = Vec::<String>::new();
    for sentence in split_sentences(text) {
        for (index, word) in sentence.split_inclusive(' ').enumerate() {
            let max_bytes = if index == 0 { PASSAGE_BYTES } else { 2 * PASSAGE_BYTES };
            match parts.last_mut() {
                Some(part) if part.len() < max_bytes => part.push_str(word),
                _ => parts.push(word.to_owned()),
            }
        }
    }
    parts
}
