//! Shortens a table to its keys and the columns that match a search.

use std::collections::{HashMap, HashSet};

use tercet_search::text::{for_each_word, get_prefix, stem_word, to_single_line};

use super::output::Output;
use crate::discovery::index::SchemaIndex;
use crate::discovery::words::SearchTerms;
use crate::schema::{Column, KeyKind, Table, append_comment};

/// Maximum number of columns of a table that is shown whole if it fits.
const MAX_NARROW_COLUMNS: usize = 30;
/// Columns that neither match nor are keys are added to a wider table only up to this count.
const MIN_WIDE_COLUMNS: usize = 10;
/// The number of columns that a table has even if they exceed its allowance.
const MIN_COLUMNS: usize = 2;
const MAX_COLUMN_COMMENT_BYTES: usize = 200;
const MAX_TABLE_COMMENT_BYTES: usize = 500;

// The priorities of columns. A match by name has from 1 to about 3.
const VALUE_PRIORITY: f32 = 10.0;
const PRIMARY_KEY_PRIORITY: f32 = 5.0;
const USED_JOIN_PRIORITY: f32 = 2.5;
const MENTION_PRIORITY: f32 = 2.0;
const OTHER_JOIN_PRIORITY: f32 = 0.5;
const DEFAULT_PRIORITY: f32 = 0.2;

/// What makes a column relevant to one search.
pub(super) struct Relevance<'a> {
    pub(super) index: &'a SchemaIndex,
    /// The weight of each stem of the search, from 0 to 1 by its rarity.
    stem_weights: HashMap<&'a str, f32>,
    /// The first bytes of those stems, so that most other words need no stemming.
    stem_prefixes: HashSet<&'a str>,
    /// The families in the answer.
    pub(super) family_ids: HashSet<usize>,
    /// The table id and the position of each column that has a matching value.
    pub(super) value_columns: HashSet<(usize, usize)>,
    /// The words of the matching passages, in lower case.
    pub(super) mentioned_names: HashSet<String>,
}

impl<'a> Relevance<'a> {
    pub(super) fn new(index: &'a SchemaIndex, terms: &'a SearchTerms) -> Self {
        let weigh_stem = |stem: &'a String| {
            let family_count = index.ranker.keywords.get_postings(stem).len() as f32;
            (&**stem, 1.0 / (family_count + std::f32::consts::E - 1.0).ln().max(1.0))
        };
        Self {
            index,
            stem_weights: terms.stems.iter().map(weigh_stem).collect(),
            stem_prefixes: terms.stems.iter().map(|stem| get_prefix(stem, 2)).collect(),
            family_ids: HashSet::new(),
            value_columns: HashSet::new(),
            mentioned_names: HashSet::new(),
        }
    }

    /// Returns the summed weight of the words of `text` that match, relative to its length.
    fn score_text(&self, text: &str) -> f32 {
        let (mut sum, mut word_count) = (0.0, 0.0_f32);
        for_each_word(text, |word| {
            word_count += 1.0;
            if self.stem_prefixes.contains(get_prefix(word, 2)) {
                sum += self.stem_weights.get(&*stem_word(word)).copied().unwrap_or_default();
            }
        });
        sum / word_count.max(1.0).sqrt()
    }

    /// Returns the table `table_id` with the columns and comments that fit in about `allowance`
    /// tokens of `output`, the most relevant first.
    pub(super) fn abridge_table(
        &self,
        table_id: usize,
        allowance: usize,
        output: &Output,
    ) -> Table {
        let table = &self.index.tables[table_id];
        let max_comment_bytes = (2 * allowance).clamp(60, MAX_TABLE_COMMENT_BYTES);
        let mut abridged = Table {
            identifier: table.identifier.clone(),
            kind: table.kind,
            comment: table
                .comment
                .as_ref()
                .map(|text| self.extract_comment(text, max_comment_bytes)),
            ..Table::default()
        };
        let mut spent = output.measure_text(&abridged.to_string());
        let mut selected = vec![None::<Column>; table.columns.len()];
        let mut selected_count = 0;
        for Part { priority, column_index, is_comment } in self.list_parts(table_id) {
            let (column, slot) = (&table.columns[column_index], &mut selected[column_index]);
            let is_required =
                !is_comment && (selected_count < MIN_COLUMNS || priority >= PRIMARY_KEY_PRIORITY);
            if !is_required && spent + 2 > allowance {
                break;
            }
            if is_comment {
                let (Some(shown), Some(text)) = (slot, &column.comment) else { continue };
                let text = self.extract_comment(text, MAX_COLUMN_COMMENT_BYTES);
                let cost = output.measure_text(&text) + 2;
                if spent + cost <= allowance {
                    let join_comment = shown.comment.replace(text);
                    append_comment(&mut shown.comment, join_comment.as_deref());
                    spent += cost;
                }
                continue;
            }
            let is_wide = table.columns.len() > MAX_NARROW_COLUMNS;
            if is_wide && priority <= DEFAULT_PRIORITY && selected_count >= MIN_WIDE_COLUMNS {
                continue;
            }
            let shown = Column {
                identifier: column.identifier.clone(),
                data_type: shorten_type(&column.data_type),
                comment: describe_inferred_join(self.index, table_id, column),
                ..Column::default()
            };
            let keys =
                table.keys.iter().filter(|key| key.columns.last() == Some(&shown.identifier));
            let keys = String::from_iter(keys.map(|key| format!(" {}", key.kind)));
            let comment = shown.comment.as_deref().unwrap_or_default();
            let text = format!(" {} {}{keys} {comment}", shown.identifier, shown.data_type);
            let cost = output.measure_text(&text);
            if is_required || spent + cost <= allowance {
                *slot = Some(shown);
                selected_count += 1;
                spent += cost;
            }
        }
        abridged.columns = selected.into_iter().flatten().collect();
        let shown_names =
            HashSet::<_>::from_iter(abridged.columns.iter().map(|column| &column.identifier));
        let keys = table
            .keys
            .iter()
            .filter(|key| key.columns.iter().all(|name| shown_names.contains(name)));
        abridged.keys = keys.cloned().collect();
        let checks_cost = || output.measure_text(&table.checks.concat());
        if selected_count == table.columns.len() && spent + checks_cost() <= allowance {
            abridged.checks.clone_from(&table.checks);
        }
        abridged
    }

    /// Returns the columns of a table and their comments, in descending order of priority.
    fn list_parts(&self, table_id: usize) -> Vec<Part> {
        let table = &self.index.tables[table_id];
        let family_id = self.index.families.get_family_id(table_id);
        let leader = &self.index.tables[self.index.families.get_leader(family_id)];
        let mut key_priorities = HashMap::new();
        for join in &self.index.joins.targets[family_id] {
            let is_used = self.family_ids.contains(&join.target_family_id);
            let priority = if is_used { USED_JOIN_PRIORITY } else { OTHER_JOIN_PRIORITY };
            key_priorities.insert(&leader.columns[join.column_index].identifier, priority);
        }
        for &(referrer_id, _) in &self.index.joins.referrers[family_id] {
            if self.family_ids.contains(&referrer_id) {
                let joins = self.index.joins.targets[referrer_id].iter();
                let joins = joins.filter(|join| join.target_family_id == family_id);
                let columns = joins.filter_map(|join| join.inferred_column.as_ref());
                key_priorities.extend(columns.map(|column| (column, USED_JOIN_PRIORITY)));
            }
        }
        for key in table.keys.iter().filter(|key| matches!(key.kind, KeyKind::Primary)) {
            key_priorities.extend(key.columns.iter().map(|column| (column, PRIMARY_KEY_PRIORITY)));
        }

        let mut parts = Vec::new();
        for (column_index, column) in table.columns.iter().enumerate() {
            let name_score = self.score_text(&column.identifier);
            let comment_score = column.comment.as_ref().map_or(0.0, |text| self.score_text(text));
            let priorities = [
                (self.value_columns.contains(&(table_id, column_index)), VALUE_PRIORITY),
                (self.mentioned_names.contains(&column.name().to_lowercase()), MENTION_PRIORITY),
                (name_score > 0.0, 1.0 + 3.0 * name_score + comment_score),
                (comment_score > 0.0, 0.6 + 3.0 * comment_score),
            ];
            let priority =
                (priorities.into_iter().filter_map(|(applies, value)| applies.then_some(value)))
                    .chain(key_priorities.get(&column.identifier).copied())
                    .fold(DEFAULT_PRIORITY, f32::max);
            parts.push(Part { priority, column_index, is_comment: false });
            let priority = match (name_score > 0.0, comment_score > 0.0) {
                // Only the comment explains why this column matches.
                (false, true) => 0.55 + 2.0 * comment_score,
                (true, _) => DEFAULT_PRIORITY + name_score / 2.0,
                (false, false) => DEFAULT_PRIORITY / 2.0,
            };
            parts.push(Part { priority, column_index, is_comment: true });
        }
        parts.sort_by(|a, b| b.priority.total_cmp(&a.priority));
        parts
    }

    /// Shortens `comment` to `max_bytes`, starting near its first match if that would be lost.
    fn extract_comment(&self, comment: &str, max_bytes: usize) -> String {
        let prefix = to_single_line(comment, max_bytes);
        if comment.len() <= max_bytes || self.score_text(&prefix) > 0.0 {
            return prefix;
        }
        let words = Vec::from_iter(comment.split_whitespace());
        match words.iter().position(|word| self.score_text(word) > 0.0) {
            Some(index @ 4..) => {
                format!("…{}", to_single_line(&words[index - 3..].join(" "), max_bytes))
            }
            _ => prefix,
        }
    }
}

/// A column or its comment.
struct Part {
    priority: f32,
    column_index: usize,
    is_comment: bool,
}

/// Returns a comment for `column` of the table `table_id`, if its name implies a join.
pub(super) fn describe_inferred_join(
    index: &SchemaIndex,
    table_id: usize,
    column: &Column,
) -> Option<String> {
    let family_id = index.families.get_family_id(table_id);
    let leader = &index.tables[index.families.get_leader(family_id)];
    let mut joins = index.joins.targets[family_id].iter();
    let join =
        joins.find(|join| leader.columns[join.column_index].identifier == column.identifier)?;
    let target_column = join.inferred_column.as_ref()?;
    // With one schema for each tenant, the target is in the schema of the source.
    let target_ids = index.families.get_members(join.target_family_id);
    let mut targets = target_ids.iter().map(|&id| &index.tables[id]);
    let target = targets.find(|target| target.schema == index.tables[table_id].schema);
    let target = target.unwrap_or(&index.tables[target_ids[0]]);
    Some(format!("inferred join: {}.{target_column}", target.identifier))
}

/// Replaces the long names of PostgreSQL's types by their standard aliases.
fn shorten_type(data_type: &str) -> String {
    data_type.replace("character varying", "varchar").replace(" without time zone", "")
}
