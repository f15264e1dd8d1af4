//! Applies exclusions to an inventory. Whatever is derived from hidden data is hidden too: views,
//! generated columns, partitions and their parents, and routines.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tercet::matches_glob;

use super::PatternKind::{ExcludeColumns, ExcludeTables, IncludeTables};
use super::{
    ExclusionProblem, Exclusions, Inventory, ObjectKind, ObjectSource, Pattern, SchemaObject,
};
use crate::dialect::{AllowedRelations, Dialect};
use crate::schema::{KeyKind, Table, unquote_identifier};

/// The hidden objects and columns of one database, as one login or role sees it.
pub(crate) struct Visibility {
    dialect: &'static Dialect,
    exclusions: Arc<Exclusions>,
    pub(crate) inventory: Inventory,
    /// The state of each object of the inventory.
    states: Vec<State>,
    /// The indexes of the objects with each lowercase base name.
    by_base_name: HashMap<String, Vec<usize>>,
    /// The index of the relation with each name or identifier.
    relations: HashMap<String, usize>,
    /// The lowercase schemas of the objects.
    schemas: HashSet<String>,
}

#[derive(Clone, Default)]
struct State {
    /// The lowercase schema and base name.
    schema: String,
    name: String,
    level: Level,
    /// Why the object is hidden, unless a pattern hides it.
    reason: Option<String>,
    /// The lowercase names of the hidden columns, each with a reason unless a pattern hides it.
    hidden_columns: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    #[default]
    Visible,
    /// Absent from `include_tables`. An included view may still read it.
    NotIncluded,
    Excluded,
}

/// A hidden object or column that the inventory reports as readable.
pub(crate) struct Exposure<'a> {
    pub(crate) object: &'a SchemaObject,
    pub(crate) column: Option<&'a str>,
    pub(crate) problem: ExclusionProblem,
}

impl Visibility {
    /// Resolves `exclusions`. The operator vouches for the functions in `allowed`.
    pub(crate) fn new(
        dialect: &'static Dialect,
        exclusions: Arc<Exclusions>,
        allowed: &AllowedRelations,
        inventory: Inventory,
    ) -> Self {
        let (mut states, mut relations) = (Vec::new(), HashMap::new());
        let mut by_base_name = HashMap::<_, Vec<_>>::new();
        for (index, object) in inventory.objects.iter().enumerate() {
            let (schema, name) = (object.schema.to_lowercase(), object.base_name.to_lowercase());
            by_base_name.entry(name.clone()).or_default().push(index);
            states.push(State { schema, name, ..State::default() });
            if object.kind != ObjectKind::Routine {
                relations.insert(object.name.clone(), index);
                relations.entry(object.identifier.clone()).or_insert(index);
            }
        }
        let schemas = states.iter().map(|state| state.schema.clone()).collect();
        let mut this =
            Self { dialect, exclusions, inventory, states, by_base_name, relations, schemas };
        for index in 0..this.states.len() {
            this.states[index] = this.apply_patterns(index);
        }
        while this.propagate_states(allowed) {}
        this
    }

    fn find_objects(&self, schema: Option<&str>, name: &str) -> Vec<usize> {
        let schema = schema.map(str::to_lowercase);
        let indexes = self.by_base_name.get(&name.to_lowercase()).into_iter().flatten().copied();
        let is_match = |index: &usize| {
            schema.as_ref().is_none_or(|schema| is_schema(&self.states[*index].schema, schema))
        };
        indexes.filter(is_match).collect()
    }

    /// Returns `index` and the indexes of the tables whose rows include that object's.
    fn list_ancestors(&self, index: usize) -> Vec<usize> {
        let (mut ancestors, mut next) = (vec![index], 0);
        while let Some(&current) = ancestors.get(next) {
            for (schema, name) in &self.inventory.objects[current].parents {
                let mut parents = self.find_objects(Some(schema), name);
                parents.retain(|parent| !ancestors.contains(parent));
                ancestors.extend(parents);
            }
            next += 1;
        }
        ancestors
    }

    /// Returns the state that the patterns give an object, by its name or that of an ancestor.
    fn apply_patterns(&self, index: usize) -> State {
        let (object, mut state) = (&self.inventory.objects[index], self.states[index].clone());
        if object.kind == ObjectKind::Routine {
            return state;
        }
        let names = Vec::from_iter(self.list_ancestors(index).into_iter().map(|i| &self.states[i]));
        let is_match = |kind| {
            names
                .iter()
                .any(|table| self.exclusions.matches_table(kind, &table.schema, &table.name))
        };
        if is_match(ExcludeTables) {
            state.level = Level::Excluded;
        } else if self.exclusions.has_patterns(IncludeTables) && !is_match(IncludeTables) {
            state.level = Level::NotIncluded;
        }
        let patterns: Vec<_> = (names.iter())
            .flat_map(|table| self.exclusions.list_column_patterns(&table.schema, &table.name))
            .collect();
        let is_excluded = |name: &String| patterns.iter().any(|text| matches_glob(text, name));
        for column in object.columns.iter().filter(|_| !patterns.is_empty()) {
            let name = column.name.to_lowercase();
            let expression = column.expression.as_deref().unwrap_or_default();
            if is_excluded(&name) {
                state.hidden_columns.insert(name, None);
            } else if !self.inventory.is_complete
                && let Some(input) = self.dialect.list_names(expression).find(is_excluded)
            {
                state.hidden_columns.insert(name, Some(format!("is generated from `{input}`")));
            }
        }
        state
    }

    /// Hides what is directly derived from something hidden. Returns whether a state has changed.
    fn propagate_states(&mut self, allowed: &AllowedRelations) -> bool {
        let mut has_changed = false;
        for index in 0..self.states.len() {
            let object = &self.inventory.objects[index];
            if object.kind == ObjectKind::Routine && allowed.has_function(&object.base_name) {
                continue;
            }
            let derived = self.find_derived_level(index);
            let state = &mut self.states[index];
            if let Some((level, reason)) = derived.filter(|(level, _)| *level > state.level) {
                (state.level, state.reason, has_changed) = (level, Some(reason), true);
            }
            for column in &object.columns {
                let Some(expression) = &column.expression else { continue };
                let (name, hidden) = (column.name.to_lowercase(), &mut state.hidden_columns);
                let input = self.dialect.list_names(expression).find(|n| hidden.contains_key(n));
                if let Some(input) = input.filter(|_| !hidden.contains_key(&name)) {
                    hidden.insert(name, Some(format!("is generated from `{input}`")));
                    has_changed = true;
                }
            }
            has_changed |= self.propagate_to_parents(index);
        }
        has_changed
    }

    /// Hides in the parents of an object what is excluded in it, since they return its rows.
    fn propagate_to_parents(&mut self, index: usize) -> bool {
        let (object, mut has_changed) = (&self.inventory.objects[index], false);
        for (schema, name) in &object.parents {
            let (child, reason) =
                (self.states[index].clone(), format!("includes `{}`", object.name));
            for parent in self.find_objects(Some(schema), name) {
                let parent = &mut self.states[parent];
                if child.level == Level::Excluded && parent.level < Level::Excluded {
                    (parent.level, parent.reason) = (Level::Excluded, Some(reason.clone()));
                    has_changed = true;
                }
                for column in child.hidden_columns.keys() {
                    has_changed |= !parent.hidden_columns.contains_key(column);
                    parent.hidden_columns.entry(column.clone()).or_insert(Some(reason.clone()));
                }
            }
        }
        has_changed
    }

    /// Returns the level that an object has because of what it reads, and the reason.
    fn find_derived_level(&self, index: usize) -> Option<(Level, String)> {
        let object = &self.inventory.objects[index];
        let has_exclusions =
            [ExcludeTables, ExcludeColumns].iter().any(|&kind| self.exclusions.has_patterns(kind));
        let unknown_level = if has_exclusions { Level::Excluded } else { Level::NotIncluded };
        // A view reads with its owner's privileges, so including it is enough to publish its rows.
        let is_published = object.kind == ObjectKind::View && !self.inventory.is_enforced;
        let min_level = if is_published { Level::Excluded } else { Level::NotIncluded };

        let from_sources = object.sources.iter().map(|source| {
            let level = self.get_source_level(source, &self.states[index].schema, unknown_level);
            (level, Some(source))
        });
        let from_opacity = object.is_opaque.then_some((unknown_level, None));
        let (level, source) = from_sources.chain(from_opacity).max_by_key(|entry| entry.0)?;
        (level >= min_level && !self.exclusions.is_empty()).then(|| match source {
            Some(source) => (level, format!("may read excluded data of `{}`", source.name)),
            None => (level, "runs SQL that the login cannot inspect".into()),
        })
    }

    /// Returns the level of the data that is read from `source`, by an object in `default_schema`.
    fn get_source_level(
        &self,
        source: &ObjectSource,
        default_schema: &str,
        unknown: Level,
    ) -> Level {
        let objects = self.find_objects(source.schema.as_deref(), &source.name);
        let is_read = |column: &String| source.columns.as_ref().is_none_or(|c| c.contains(column));
        let get_level = |state: &State| match state.hidden_columns.keys().any(is_read) {
            true => Level::Excluded,
            // The restricted login will not see this object, and so cannot verify what it reads.
            false if state.level == Level::NotIncluded && !self.inventory.is_complete => unknown,
            false => state.level,
        };
        let level = objects.iter().map(|&index| get_level(&self.states[index])).max();
        if self.inventory.is_complete {
            return level.unwrap_or_default();
        }
        // What the login may not read is absent from the inventory, so the patterns decide.
        let schema = source.schema.as_deref().map_or(default_schema.into(), str::to_lowercase);
        let full_schema = self.schemas.iter().find(|known| is_schema(known, &schema));
        let (schema, name) = (full_schema.unwrap_or(&schema), source.name.to_lowercase());
        let matches_read_column = |pattern: &str| {
            source.columns.as_ref().is_none_or(|all| all.iter().any(|c| matches_glob(pattern, c)))
        };
        let is_object = source.is_certain || source.schema.is_some() && full_schema.is_some();
        match level {
            None if self.exclusions.matches_table(ExcludeTables, schema, &name) => Level::Excluded,
            None => {
                if is_object {
                    unknown
                } else {
                    Level::Visible
                }
            }
            Some(_)
                if self.exclusions.list_column_patterns(schema, &name).any(matches_read_column) =>
            {
                Level::Excluded
            }
            Some(level) => level,
        }
    }

    fn is_visible(&self, index: usize) -> bool {
        let (state, columns) = (&self.states[index], &self.inventory.objects[index].columns);
        let is_hidden = |name: &str| state.hidden_columns.contains_key(&name.to_lowercase());
        state.level == Level::Visible
            && (state.hidden_columns.is_empty() || !columns.iter().all(|c| is_hidden(&c.name)))
    }

    /// Returns the state of the relation with this name or identifier, unless it is hidden. A
    /// relation that is newer than the inventory is hidden.
    fn get_visible_state(&self, name: &str) -> Option<&State> {
        let index = self.relations.get(name).copied().filter(|&index| self.is_visible(index))?;
        Some(&self.states[index])
    }

    pub(crate) fn has_column_patterns(&self) -> bool {
        self.exclusions.has_patterns(ExcludeColumns)
    }

    pub(crate) fn has_table(&self, name: &str) -> bool {
        self.get_visible_state(name).is_some()
    }

    /// Whether an object has the unqualified, lowercase `name`.
    pub(crate) fn has_object(&self, name: &str) -> bool {
        self.by_base_name.contains_key(name)
    }

    /// Whether an object with the unqualified `name` is hidden.
    pub(crate) fn is_hidden_name(&self, name: &str) -> bool {
        self.find_objects(None, name).into_iter().any(|index| !self.is_visible(index))
    }

    /// Returns the lowercase hidden columns of the relations with the unqualified `name`.
    pub(crate) fn list_hidden_columns(&self, name: &str) -> impl Iterator<Item = &String> {
        let indexes = self.find_objects(None, name).into_iter();
        indexes.flat_map(|index| self.states[index].hidden_columns.keys())
    }

    /// Whether `column` of the table `name` in `schema` is hidden. The patterns alone decide for a
    /// table that is newer than the inventory.
    pub(crate) fn is_hidden_column(&self, schema: &str, name: &str, column: &str) -> bool {
        let (name, column, patterns) =
            (name.to_lowercase(), column.to_lowercase(), &self.exclusions);
        let is_excluded = || {
            patterns.matches_table(ExcludeTables, schema, &name)
                || patterns.has_patterns(IncludeTables)
                    && !patterns.matches_table(IncludeTables, schema, &name)
        };
        self.is_hidden_name(&name)
            || self.list_hidden_columns(&name).any(|hidden| *hidden == column)
            || patterns.list_column_patterns(schema, &name).any(|text| matches_glob(text, &column))
            || !self.has_object(&name) && is_excluded()
    }

    /// Removes each hidden name from `table`. Returns false if the table itself is hidden.
    pub(crate) fn filter_table(&self, table: &mut Table) -> bool {
        let Some(state) = self.get_visible_state(&table.name) else { return false };
        let patterns =
            Vec::from_iter(self.exclusions.list_column_patterns(&state.schema, &state.name));
        table.remove_columns(self.dialect, |name| {
            let name = name.to_lowercase();
            state.hidden_columns.contains_key(&name)
                || patterns.iter().any(|pattern| matches_glob(pattern, &name))
        });
        table.keys.retain(|key| {
            let KeyKind::Foreign { table, columns } = &key.kind else { return true };
            self.get_visible_state(table).is_some_and(|target| {
                let mut names = columns.iter().map(|name| unquote_identifier(name).to_lowercase());
                names.all(|name| !target.hidden_columns.contains_key(&name))
            })
        });
        table.parent.take_if(|parent| !self.has_table(parent));
        table.definition.take_if(|sql| self.names_hidden_object(sql));
        true
    }

    pub(crate) fn names_hidden_object(&self, sql: &str) -> bool {
        self.dialect.list_names(sql).any(|name| self.is_hidden_name(&name))
    }

    /// Returns each object with `None` if it is hidden, and otherwise with its hidden columns.
    pub(crate) fn list_objects(&self) -> impl Iterator<Item = (&SchemaObject, Option<Vec<&str>>)> {
        self.inventory.objects.iter().enumerate().map(|(index, object)| {
            let hidden = &self.states[index].hidden_columns;
            let names = object.columns.iter().map(|column| &*column.name);
            let names = names.filter(|name| hidden.contains_key(&name.to_lowercase()));
            (object, self.is_visible(index).then(|| names.collect()))
        })
    }

    /// Whether the privileges on an object are irrelevant: it is an extension's public reference
    /// data or report, and no pattern excludes it.
    pub(crate) fn is_exempt(&self, object: &SchemaObject) -> bool {
        let state = self.relations.get(&object.name).map(|&index| &self.states[index]);
        object.is_extension
            && object.is_public
            && object.kind != ObjectKind::Routine
            && state.is_some_and(|s| s.level == Level::NotIncluded && s.hidden_columns.is_empty())
    }

    /// Returns the hidden objects and columns on which the login has privileges.
    pub(crate) fn list_exposures(&self) -> Vec<Exposure<'_>> {
        let mut exposures = Vec::new();
        let objects = self.inventory.objects.iter().zip(&self.states);
        for (object, state) in objects.filter(|(object, _)| object.is_readable) {
            let mut add_exposure = |name: String, column, reason: &Option<String>| {
                let problem = match reason.clone() {
                    Some(reason) => ExclusionProblem::Exposed { name, reason },
                    None => ExclusionProblem::Readable(name),
                };
                exposures.push(Exposure { object, column, problem });
            };
            if state.level != Level::Visible && !self.is_exempt(object) {
                add_exposure(object.name.clone(), None, &state.reason);
                continue;
            }
            for column in object.columns.iter().filter(|column| column.is_readable) {
                if let Some(reason) = state.hidden_columns.get(&column.name.to_lowercase()) {
                    let name = format!("{}.{}", object.name, column.name);
                    add_exposure(name, Some(&*column.name), reason);
                }
            }
        }
        exposures
    }

    /// Returns the relations that the table part of `pattern` matches.
    pub(crate) fn find_tables(&self, pattern: &Pattern) -> impl Iterator<Item = &SchemaObject> {
        let objects = self.inventory.objects.iter().zip(&self.states);
        let matches =
            objects.filter(|(_, state)| pattern.matches_table(&state.schema, &state.name));
        matches.map(|(object, _)| object).filter(|object| object.kind != ObjectKind::Routine)
    }

    pub(crate) fn has_match(&self, pattern: &Pattern) -> bool {
        self.find_tables(pattern).any(|table| {
            let mut names = table.columns.iter().map(|column| column.name.to_lowercase());
            // A table without known columns, such as that of a damaged file, cannot be queried.
            pattern.column.is_empty()
                || table.columns.is_empty()
                || names.any(|name| matches_glob(&pattern.column, &name))
        })
    }

    /// Returns a sentence with the names that are similar to the unmatched `pattern`, or nothing.
    pub(crate) fn suggest_names(&self, pattern: &Pattern) -> String {
        let columns = self.find_tables(pattern).flat_map(|table| &table.columns);
        let columns = BTreeSet::from_iter(columns.map(|column| &column.name));
        if !columns.is_empty() {
            return tercet::did_you_mean(pattern.column.trim_matches('*'), columns);
        }
        let tables = self.inventory.objects.iter().filter(|o| o.kind != ObjectKind::Routine);
        tercet::did_you_mean(pattern.table.trim_matches('*'), tables.map(|table| &table.name))
    }
}

/// Whether `name` denotes `schema`, which may start with a catalog.
fn is_schema(schema: &str, name: &str) -> bool {
    schema.strip_suffix(name).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}
