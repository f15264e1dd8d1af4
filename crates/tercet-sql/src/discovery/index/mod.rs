//! One view of the catalog, combined with the owner's context and indexed for search.

pub(super) mod families;
pub(super) mod joins;
pub(super) mod passages;
pub(super) mod ranking;
pub(super) mod values;

use std::collections::HashMap;

use tercet_search::KeywordIndex;

use self::families::Families;
use self::joins::JoinGraph;
use self::passages::PassageIndex;
use self::ranking::Ranker;
use super::cache::ValueCache;
use super::context::OwnerContext;
use super::context::dbt::add_foreign_key;
use super::context::mask::Mask;
use super::words::get_bare_name;
use crate::schema::{Function, KeyKind, Table};

/// An immutable index of what one caller may see. A table's id is its position in `tables`.
pub(super) struct SchemaIndex {
    pub(super) tables: Vec<Table>,
    pub(super) table_names: TableNames,
    pub(super) families: Families,
    pub(super) joins: JoinGraph,
    pub(super) ranker: Ranker,
    pub(super) passages: PassageIndex,
    pub(super) functions: Vec<Function>,
    pub(super) function_keywords: KeywordIndex,
    pub(super) description: Option<String>,
    pub(super) warnings: Vec<String>,
    pub(super) value_cache: ValueCache,
    mask: Mask,
    has_manifest: bool,
}

impl SchemaIndex {
    pub(super) fn new(
        mut tables: Vec<Table>,
        mut functions: Vec<Function>,
        context: &OwnerContext,
        mask: Mask,
        value_cache: ValueCache,
    ) -> Self {
        let manifest = context.manifest.as_ref();
        let metrics = manifest.map_or_default(|dbt| dbt.annotate_tables(&mut tables, &mask));
        tables.iter_mut().for_each(|table| mask.filter_comments(table));
        let filter_text = |text: &Option<String>| mask.filter_sentences(text.as_ref()?, &tables);
        functions.retain(|function| !mask.matches_text(&function.signature, &tables));
        functions.iter_mut().for_each(|function| function.comment = filter_text(&function.comment));
        let notes = context.notes.as_ref();
        let notes = notes.map_or_default(|notes| notes.split_passages(&mask, &tables));

        let table_names = TableNames::new(&tables);
        let families = Families::new(&tables, &table_names);
        let function_fields = functions.iter().map(|Function { name, signature, comment }| {
            ("", [&**name, signature, comment.as_deref().unwrap_or_default()])
        });
        Self {
            joins: JoinGraph::new(&tables, &families),
            ranker: Ranker::new(&tables, &families),
            passages: PassageIndex::new(notes, metrics, &table_names),
            function_keywords: KeywordIndex::new([3.0, 0.3, 1.0], function_fields),
            description: filter_text(&context.description),
            warnings: context.warnings.clone(),
            value_cache,
            has_manifest: manifest.is_some(),
            tables,
            table_names,
            families,
            functions,
            mask,
        }
    }

    /// Applies the manifest and the mask to a `table` that was read after the index was built.
    pub(super) fn annotate_table(&self, table: &mut Table) {
        if self.has_manifest
            && let Some(id) = self.table_names.get_id(&table.name)
        {
            let indexed = &self.tables[id];
            table.comment.clone_from(&indexed.comment);
            let columns =
                indexed.columns.iter().map(|column| (&column.identifier, &column.comment));
            let comments = HashMap::<_, _>::from_iter(columns);
            for column in &mut table.columns {
                if let Some(comment) = comments.get(&column.identifier) {
                    column.comment.clone_from(comment);
                }
            }
            let keys =
                indexed.keys.iter().filter(|key| matches!(key.kind, KeyKind::Foreign { .. }));
            keys.for_each(|key| add_foreign_key(table, key.clone()));
        }
        self.mask.filter_comments(table);
    }

    /// Returns the ids of the families that belong to no extension, the most important first: those
    /// that have many rows, that many tables refer to, or that the owner has written about.
    pub(super) fn list_main_families(&self) -> Vec<usize> {
        let mut scores = Vec::from_iter((0..self.families.len()).map(|family_id| {
            let table = &self.tables[self.families.get_leader(family_id)];
            let row_count = self.families.count_rows(family_id, &self.tables).unwrap_or(10);
            let reference_count = self.joins.referrers[family_id].len();
            let score = (row_count as f32).ln_1p() / 2.0
                + 2.0 * (reference_count as f32).ln_1p()
                + (self.joins.targets[family_id].len() as f32).ln_1p()
                + f32::from(table.comment.is_some());
            (family_id, score)
        }));
        for table_id in self.passages.iter_mentioned_tables() {
            scores[self.families.get_family_id(table_id)].1 += 3.0;
        }
        scores.retain(|&(id, _)| self.tables[self.families.get_leader(id)].extension.is_none());
        tercet_search::select_top_scores(scores, usize::MAX).into_iter().map(|(id, _)| id).collect()
    }

    /// Returns the tables to sample for values, in order: the leaders of the main families, and
    /// then their other members except for chunks.
    pub(super) fn select_tables_to_sample(&self) -> Vec<Table> {
        let family_ids = self.list_main_families();
        let leaders = family_ids.iter().map(|&id| &self.tables[self.families.get_leader(id)]);
        let others = family_ids.iter().flat_map(|&id| &self.families.get_members(id)[1..]);
        let others = others.map(|&id| &self.tables[id]).filter(|table| table.parent.is_none());
        leaders.chain(others).cloned().collect()
    }
}

/// Finds tables by name.
pub(super) struct TableNames {
    exact_ids: HashMap<String, usize>,
    /// Keyed by each spelling in lower case without quotes: with the schema and without it.
    ids_by_spelling: HashMap<String, Vec<usize>>,
}

impl TableNames {
    fn new(tables: &[Table]) -> Self {
        let mut ids_by_spelling = HashMap::<_, Vec<_>>::new();
        for (id, table) in tables.iter().enumerate() {
            let bare_name = get_bare_name(table);
            let qualified_name =
                format!("{}.{bare_name}", table.schema.as_deref().unwrap_or("main"));
            for name in [&*bare_name, &qualified_name, &table.identifier] {
                let ids = ids_by_spelling.entry(normalize_name(name)).or_default();
                if ids.last() != Some(&id) {
                    ids.push(id);
                }
            }
        }
        let exact_ids = tables.iter().map(|table| table.name.clone()).zip(0..).collect();
        Self { exact_ids, ids_by_spelling }
    }

    /// Returns the id of the table whose [`Table::name`] is `name`.
    pub(super) fn get_id(&self, name: &str) -> Option<usize> {
        self.exact_ids.get(name).copied()
    }

    /// Returns the ids of the tables that `name` may refer to, ignoring case and quotes.
    pub(super) fn find_ids(&self, name: &str) -> &[usize] {
        self.ids_by_spelling.get(&normalize_name(name)).map_or_default(Vec::as_slice)
    }
}

fn normalize_name(name: &str) -> String {
    name.replace(['"', '`', '[', ']'], "").to_lowercase()
}
