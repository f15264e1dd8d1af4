//! The documents of an index, and the statistics that both rankings use.

use std::collections::HashMap;

/// The searchable fields of one item in a [`SearchIndex`](crate::SearchIndex).
#[derive(Clone, Debug, Default)]
pub struct Document {
    /// The name of the item's group, such as a tool's server. It can be empty.
    pub group: String,
    /// The item's identifier. It is split into words.
    pub name: String,
    /// What the item is or does, in prose.
    pub description: String,
    /// Further text with a low weight, such as a tool's parameters. Only keywords match it.
    pub details: String,
    /// The name and description of the item's category. Only keywords match it.
    pub category: String,
    /// Queries that should find the item.
    pub examples: Vec<String>,
}

pub(crate) struct Corpus {
    pub(crate) documents: Vec<Document>,
    #[cfg(feature = "embeddings")]
    pub(crate) groups: Groups,
}

impl Corpus {
    pub(crate) fn new(documents: Vec<Document>) -> Self {
        Self {
            #[cfg(feature = "embeddings")]
            groups: Groups::new(documents.iter().map(|document| &*document.group)),
            documents,
        }
    }
}

/// The groups of a list of documents, numbered from 0.
pub(crate) struct Groups {
    /// The group of each document.
    pub(crate) ids: Vec<usize>,
    pub(crate) count: usize,
}

impl Groups {
    /// `names` has the group name of each document.
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut ids_by_name = HashMap::new();
        let ids = Vec::from_iter(names.map(|name| {
            let next_id = ids_by_name.len();
            *ids_by_name.entry(name).or_insert(next_id)
        }));
        Self { ids, count: ids_by_name.len() }
    }

    /// Returns the inverse document frequency of the term that has these `postings`.
    ///
    /// It is the sum of that among documents and that among groups: a term in every document of one
    /// large group is frequent by the first measure, but still identifies the group.
    pub(crate) fn compute_idf(&self, postings: &Postings) -> f32 {
        let idf = |count: usize, total: usize| ((total as f32 + 1.0) / (count as f32 + 0.5)).ln();
        let groups = postings.iter().map(|&(index, _)| self.ids[index as usize]);
        let mut groups = Vec::from_iter(groups);
        groups.sort_unstable();
        groups.dedup();
        idf(postings.len(), self.ids.len()) + idf(groups.len(), self.count)
    }
}

/// The indices of the documents that contain one term, each with the term's weight in it.
pub(crate) type Postings = Vec<(u32, f32)>;

/// Adds `weight` for the document at `index`. Documents must be added in order.
pub(crate) fn add_posting(postings: &mut Postings, index: usize, weight: f32) {
    match postings.last_mut() {
        Some((last_index, sum)) if *last_index as usize == index => *sum += weight,
        _ => postings.push((index as u32, weight)),
    }
}
