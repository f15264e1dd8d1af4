//! Folds tables that differ only in which rows they hold.
//!
//! A family is a table with the chunks that inherit from it, or tables with the same columns whose
//! names differ only in digits or in their schema. Any other table is a family of one. The leader
//! is the member that represents its family.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::TableNames;
use crate::discovery::words::{SearchTerms, find_numbers, get_bare_name, split_name};
use crate::schema::Table;

/// Minimum number of similar tables that are folded.
const MIN_SHARD_COUNT: usize = 3;
/// Maximum number of ancestors of a chunk that are followed.
const MAX_INHERITANCE_DEPTH: usize = 16;

pub(crate) struct Families {
    /// The table ids of each family: its leader, and then the others in the catalog's order.
    members: Vec<Vec<usize>>,
    /// The family id of each table.
    family_ids: Vec<usize>,
}

impl Families {
    pub(super) fn new(tables: &[Table], names: &TableNames) -> Self {
        let find_parent = |&id: &usize| {
            let parent_id = names.get_id(tables[id].parent.as_ref()?)?;
            (tables[parent_id].columns.len() == tables[id].columns.len()).then_some(parent_id)
        };
        let mut leader_ids = Vec::from_iter((0..tables.len()).map(|id| {
            let ancestors = std::iter::successors(Some(id), find_parent);
            ancestors.take(MAX_INHERITANCE_DEPTH).last().unwrap_or(id)
        }));

        let mut shards = HashMap::<_, Vec<_>>::new();
        for (id, table) in tables.iter().enumerate().filter(|&(id, _)| leader_ids[id] == id) {
            shards.entry(hash_shape(table)).or_default().push(id);
        }
        let mut shard_leader_ids = Vec::from_iter(0..tables.len());
        for ids in shards.values().filter(|ids| ids.len() >= MIN_SHARD_COUNT) {
            // Among equals the last name wins, which is the latest period.
            let leader_id = ids.iter().copied().max_by_key(|&id| {
                let table = &tables[id];
                let is_dated = get_bare_name(table).contains(|c: char| c.is_ascii_digit());
                let row_count = table.row_estimate.unwrap_or(1);
                (!table.name.contains('.'), if is_dated { row_count.min(1) } else { row_count })
            });
            ids.iter().for_each(|&id| shard_leader_ids[id] = leader_id.unwrap_or(id));
        }
        leader_ids.iter_mut().for_each(|id| *id = shard_leader_ids[*id]);

        let (mut members, mut ids_by_leader) = (Vec::new(), HashMap::new());
        let family_ids = Vec::from_iter(leader_ids.iter().enumerate().map(|(id, &leader_id)| {
            let family_id = *ids_by_leader.entry(leader_id).or_insert_with(|| {
                members.push(vec![leader_id]);
                members.len() - 1
            });
            members[family_id].extend((id != leader_id).then_some(id));
            family_id
        }));
        Self { members, family_ids }
    }

    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn get_family_id(&self, table_id: usize) -> usize {
        self.family_ids[table_id]
    }

    pub(crate) fn get_leader(&self, family_id: usize) -> usize {
        self.members[family_id][0]
    }

    pub(crate) fn get_members(&self, family_id: usize) -> &[usize] {
        &self.members[family_id]
    }

    /// Returns the leaders in the order of their families.
    pub(super) fn iter_leaders<'a>(&self, tables: &'a [Table]) -> impl Iterator<Item = &'a Table> {
        self.members.iter().map(|ids| &tables[ids[0]])
    }

    /// Returns the sum of the known row estimates of a family's members.
    pub(crate) fn count_rows(&self, family_id: usize, tables: &[Table]) -> Option<u64> {
        let estimates = self.members[family_id].iter().filter_map(|&id| tables[id].row_estimate);
        estimates.reduce(u64::saturating_add)
    }

    /// Returns the members whose numbers and schemas match `terms` best. It is empty if the search
    /// does not distinguish between the members. Chunks are read through their parent, and omitted.
    pub(crate) fn match_members(
        &self,
        family_id: usize,
        tables: &[Table],
        terms: &SearchTerms,
    ) -> Vec<usize> {
        let count_matches = |table: &Table| {
            let mut numbers = find_numbers(&table.name);
            numbers.sort_unstable();
            numbers.dedup();
            numbers.retain(|number| terms.numbers.contains(number));
            let schema_words = table.schema.as_deref().map_or_default(split_name);
            // A year outweighs a month and a day, which may be any small number in a question.
            numbers.iter().map(|&number| if number > 31 { 3 } else { 1 }).sum::<usize>()
                + schema_words.iter().filter(|word| terms.words.contains(word)).count()
        };
        let members = &self.members[family_id];
        let ids = members.iter().copied().filter(|&id| tables[id].parent.is_none());
        let mut counts = Vec::from_iter(ids.map(|id| (id, count_matches(&tables[id]))));
        counts.sort_unstable();
        let max_count = counts.iter().map(|&(_, count)| count).max().unwrap_or_default();
        if counts.iter().all(|&(_, count)| count == max_count) {
            return Vec::new();
        }
        counts.into_iter().filter(|&(_, count)| count == max_count).map(|(id, _)| id).collect()
    }
}

/// Hashes what the shards of one table have in common. The order of columns is ignored.
fn hash_shape(table: &Table) -> u64 {
    let hash_without_digits = |text: &str, hasher: &mut DefaultHasher| {
        let parts = text.split(|c: char| c.is_ascii_digit());
        parts.filter(|part| !part.is_empty()).for_each(|part| part.hash(hasher));
    };
    let column_hashes = table.columns.iter().map(|column| {
        let mut hasher = DefaultHasher::new();
        (&column.identifier, &column.data_type).hash(&mut hasher);
        hash_without_digits(column.comment.as_deref().unwrap_or_default(), &mut hasher);
        hasher.finish()
    });
    let mut hasher = DefaultHasher::new();
    let columns_hash = column_hashes.fold(0, u64::wrapping_add);
    (columns_hash, table.kind, table.has_row_security, &table.extension).hash(&mut hasher);
    hash_without_digits(&get_bare_name(table), &mut hasher);
    hash_without_digits(table.comment.as_deref().unwrap_or_default(), &mut hasher);
    hasher.finish()
}
