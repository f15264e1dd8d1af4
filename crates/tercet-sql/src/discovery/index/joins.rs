//! The joins between families: declared foreign keys, and those that column names imply.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tercet_search::text::stem_word;

use super::families::Families;
use crate::discovery::words::{get_bare_name, split_name};
use crate::schema::{Column, KeyKind, Table};

/// The last words of the names of columns that refer to a row.
const KEY_SUFFIXES: [&str; 11] =
    ["id", "key", "uuid", "guid", "sk", "fk", "ref", "code", "number", "num", "no"];
/// Maximum number of leading words of a table's name that identify its application or module.
const MAX_PREFIX_WORDS: usize = 2;
/// Maximum number of trailing words of a table's name that a column can refer to.
const MAX_ENTITY_WORDS: usize = 4;

/// A reference from a column of one family to another family.
pub(crate) struct Join {
    /// The position of the column in the leader of the referring family.
    pub(crate) column_index: usize,
    pub(crate) target_family_id: usize,
    /// The identifier of the referenced column, if the join is not declared.
    pub(crate) inferred_column: Option<String>,
}

/// The joins, indexed by family id.
pub(crate) struct JoinGraph {
    pub(crate) targets: Vec<Vec<Join>>,
    /// The families that refer to each family, and whether that join is inferred.
    pub(crate) referrers: Vec<Vec<(usize, bool)>>,
}

impl JoinGraph {
    pub(super) fn new(tables: &[Table], families: &Families) -> Self {
        let leaders = Vec::from_iter(families.iter_leaders(tables));
        let table_ids: HashMap<_, _> =
            tables.iter().map(|table| &table.identifier).zip(0..).collect();
        let inference = Inference::new(&leaders);
        let (mut targets, mut referrers) = (Vec::new(), vec![Vec::new(); leaders.len()]);
        for (family_id, table) in leaders.iter().enumerate() {
            let declared = HashMap::<_, _>::from_iter(table.keys.iter().flat_map(|key| {
                let target_id = match &key.kind {
                    KeyKind::Foreign { table, .. } => table_ids.get(table),
                    _ => None,
                };
                key.columns.iter().filter_map(move |column| Some((column, *target_id?)))
            }));
            let joins = table.columns.iter().enumerate().filter_map(|(column_index, column)| {
                let (target_family_id, inferred_column) = match declared.get(&column.identifier) {
                    Some(&table_id) => (families.get_family_id(table_id), None),
                    None => {
                        let (target_id, target_column) =
                            inference.find_target(family_id, column)?;
                        (target_id, Some(target_column.identifier.clone()))
                    }
                };
                Some(Join { column_index, target_family_id, inferred_column })
            });
            let joins = Vec::from_iter(joins.filter(|join| join.target_family_id != family_id));
            let mut distinct_ids = HashSet::new();
            for join in joins.iter().filter(|join| distinct_ids.insert(join.target_family_id)) {
                referrers[join.target_family_id].push((family_id, join.inferred_column.is_some()));
            }
            targets.push(joins);
        }
        Self { targets, referrers }
    }
}

/// A column name that may refer to a row, such as `billing_address_id`.
struct KeyName {
    /// The stems of the words before the suffix.
    entity: Vec<String>,
    suffix: &'static str,
}

impl KeyName {
    fn parse(name: &str) -> Option<Self> {
        let mut words = split_name(name);
        let last_word = words.pop()?;
        // Only the commonest suffixes are recognized without a separator, as in `custkey`.
        let suffix = (KEY_SUFFIXES.into_iter().find(|suffix| *suffix == last_word))
            .or_else(|| KEY_SUFFIXES[..2].iter().copied().find(|end| last_word.ends_with(end)))?;
        words
            .extend(last_word.strip_suffix(suffix).filter(|rest| !rest.is_empty()).map(Into::into));
        Some(Self { entity: words.iter().map(|word| stem_word(word)).collect(), suffix })
    }
}

type KeyColumn<'a> = (&'a Column, Rc<KeyName>);

/// Where a target is looked up: an optional schema, and the leading words of a table's name.
type Namespace<'a> = (Option<&'a str>, String);

struct Inference<'a> {
    tables: &'a [&'a Table],
    /// The namespaces of each table, the narrowest first.
    namespaces: Vec<Vec<usize>>,
    /// The table of each entity in each namespace.
    owners: HashMap<String, HashMap<usize, usize>>,
    /// The columns of each table whose names are those of keys.
    keys: Vec<Vec<KeyColumn<'a>>>,
    key_names: HashMap<&'a str, Option<Rc<KeyName>>>,
}

impl<'a> Inference<'a> {
    fn new(tables: &'a [&'a Table]) -> Self {
        let stem_name = |table: &&Table| {
            Vec::from_iter(split_name(&get_bare_name(table)).iter().map(|word| stem_word(word)))
        };
        let names = Vec::from_iter(tables.iter().map(stem_name));
        let mut namespace_ids = HashMap::<Namespace, usize>::new();
        let namespaces = Vec::from_iter(tables.iter().zip(&names).map(|(table, words)| {
            let lengths = (0..=words.len().min(MAX_PREFIX_WORDS)).rev();
            let keys = lengths.map(|length| (table.schema.as_deref(), words[..length].join(" ")));
            Vec::from_iter(keys.chain([(None, String::new())]).map(|key| {
                let next_id = namespace_ids.len();
                *namespace_ids.entry(key).or_insert(next_id)
            }))
        }));

        let mut key_names = HashMap::new();
        let keys = Vec::from_iter(tables.iter().map(|table| {
            Vec::from_iter(table.columns.iter().filter_map(|column| {
                let parse = || KeyName::parse(&column.name()).map(Rc::new);
                Some((column, key_names.entry(&*column.identifier).or_insert_with(parse).clone()?))
            }))
        }));

        // The shortest name owns an entity: `orders` before `archived_orders`.
        let mut ids =
            Vec::from_iter((0..tables.len()).filter(|&id| tables[id].extension.is_none()));
        ids.sort_by_key(|&id| (names[id].len(), tables[id].is_view()));
        let mut owners = HashMap::<_, HashMap<_, _>>::new();
        for id in ids {
            let words = &names[id];
            let starts = words.len().saturating_sub(MAX_ENTITY_WORDS)..words.len();
            let entities = starts.map(|start| words[start..].concat());
            for entity in entities.chain(find_abbreviations(tables[id], &keys[id], words)) {
                let owners = owners.entry(entity).or_default();
                for &namespace in &namespaces[id] {
                    owners.entry(namespace).or_insert(id);
                }
            }
        }
        Self { tables, namespaces, owners, keys, key_names }
    }

    /// Returns the table and the column that `column` of the table `source_id` refers to by name.
    fn find_target(&self, source_id: usize, column: &Column) -> Option<(usize, &'a Column)> {
        let key_name = self.key_names.get(&*column.identifier)?.as_ref()?;
        // `billing_address_id` refers to `billing_addresses`, or else to `addresses`.
        (0..key_name.entity.len()).find_map(|start| {
            let entity = &key_name.entity[start..];
            let owners = self.owners.get(&entity.concat())?;
            let mut ids = self.namespaces[source_id].iter().filter_map(|id| owners.get(id));
            ids.find_map(|&id| {
                let target =
                    find_key_column(self.tables[id], &self.keys[id], entity, key_name.suffix)?;
                have_comparable_types(column, target).then_some((id, target))
            })
        })
    }
}

/// Returns the primary key of `table`, if it is one column.
fn get_primary_key(table: &Table) -> Option<&Column> {
    let key = table.keys.iter().find(|key| matches!(key.kind, KeyKind::Primary))?;
    table.columns.iter().find(|column| key.columns == [column.identifier.as_str()])
}

/// Returns the entities in the `keys` of a table that abbreviate one of the `words` of its name:
/// `cust` for `customer.c_custkey`, and for a primary key also `dept` for `departments.dept_no`.
fn find_abbreviations(table: &Table, keys: &[KeyColumn], words: &[String]) -> Vec<String> {
    let primary_key = get_primary_key(table);
    let abbreviations = keys.iter().filter_map(|(column, key_name)| {
        let entity = key_name.entity.last().filter(|entity| entity.len() >= 3)?;
        let abbreviates = |word: &String| match primary_key {
            Some(key) => {
                let mut letters = word.chars();
                key.identifier == column.identifier
                    && word.chars().next() == entity.chars().next()
                    && entity.chars().all(|letter| letters.any(|other| other == letter))
            }
            None => word.len() > entity.len() && word.starts_with(entity),
        };
        words.iter().any(abbreviates).then(|| entity.clone())
    });
    abbreviations.collect()
}

/// Returns the column of `table` that a name of `entity` and `suffix` would refer to.
fn find_key_column<'a>(
    table: &'a Table,
    keys: &[KeyColumn<'a>],
    entity: &[String],
    suffix: &str,
) -> Option<&'a Column> {
    let candidates = keys.iter().filter(|(_, key_name)| key_name.suffix == suffix);
    // `address_id` is preferred to `id`, and that to `a_address_id`.
    let ranked = candidates.filter_map(|(column, key_name)| match &*key_name.entity {
        words if words == entity => Some((0, *column)),
        [] => Some((1, *column)),
        words => words.ends_with(entity).then_some((1 + words.len(), *column)),
    });
    let is_surrogate = !matches!(suffix, "code" | "number" | "num" | "no");
    let column = ranked.min_by_key(|&(rank, _)| rank).map(|(_, column)| column);
    column.or_else(|| get_primary_key(table).filter(|_| is_surrogate))
}

fn have_comparable_types(first: &Column, second: &Column) -> bool {
    let is_numeric = |column: &Column| {
        let name = column.data_type.to_lowercase();
        ["int", "num", "dec", "float", "double", "real"].iter().any(|part| name.contains(part))
    };
    first.data_type.is_empty()
        || second.data_type.is_empty()
        || is_numeric(first) == is_numeric(second)
}
