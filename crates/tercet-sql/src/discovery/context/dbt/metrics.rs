//! Writes each dbt metric as a passage, with its formula and its tables.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Manifest, TableIds};
use crate::discovery::context::mask::Mask;
use crate::discovery::context::notes::Passage;
use crate::schema::Table;
use crate::statement::to_text;

impl Manifest {
    pub(super) fn describe_metrics(
        &self,
        tables: &[Table],
        table_ids: &TableIds,
        mask: &Mask,
    ) -> Vec<Passage> {
        let describe_metric = |metric: &Value| {
            let (mut identifiers, mut formula) = (BTreeSet::new(), String::new());
            for id in self.collect_dependencies(metric) {
                if let Some(input) = self.metrics.get(id) {
                    // An input's formula is needed to compute this metric.
                    let input_formula = self.format_formula(input).unwrap_or_default();
                    formula += &format!("; {} = {input_formula}", to_text(&input["name"]));
                } else if !self.semantic_models.contains_key(id) {
                    identifiers.insert(&*tables[*table_ids.get(id)?].identifier);
                }
            }
            let name = metric["name"].as_str()?;
            let definition = format!(
                "{name} = {}{formula}, from {}.",
                self.format_formula(metric).unwrap_or_else(|| to_text(&metric["type"])),
                Vec::from_iter(identifiers).join(", ")
            );
            let heading = format!("Metric {}", get_text(&metric["label"]).unwrap_or(name));
            if [&heading, &definition].iter().any(|text| mask.matches_text(text, tables)) {
                return None;
            }
            let description = get_text(&metric["description"]).unwrap_or_default();
            let description = mask.filter_sentences(description, tables).unwrap_or_default();
            Some(Passage { heading, text: format!("{definition} {description}") })
        };
        self.metrics.values().filter_map(describe_metric).collect()
    }

    /// Returns the ids of the metrics, semantic models and models that `metric` uses at any depth.
    fn collect_dependencies<'a>(&'a self, metric: &'a Value) -> BTreeSet<&'a str> {
        let (mut ids, mut pending) = (BTreeSet::new(), vec![metric]);
        while let Some(node) = pending.pop() {
            for id in iter_items(&node["depends_on"]["nodes"]).filter_map(Value::as_str) {
                if ids.insert(id) {
                    pending.extend(self.metrics.get(id).or(self.semantic_models.get(id)));
                }
            }
        }
        ids
    }

    fn format_formula(&self, metric: &Value) -> Option<String> {
        let parameters = &metric["type_params"];
        let aggregation = &parameters["metric_aggregation_params"];
        let (measure, kind) = (&parameters["measure"], get_text(&metric["type"]));
        let mut formula = if let Some(name) = get_text(&measure["name"]) {
            let measure = self.find_member("measures", name)?;
            format!("{}({})", get_text(&measure["agg"])?, get_expression(measure))
        } else if let Some(function) = get_text(&aggregation["agg"]) {
            let argument = [&parameters["expr"], &aggregation["expr"], &metric["name"]];
            format!("{function}({})", argument.into_iter().find_map(get_text)?)
        } else if let Some(function) = get_text(&metric["calculation_method"]) {
            format!("{function}({})", to_text(&metric["expression"]))
        } else if kind == Some("ratio") {
            let [numerator, denominator] =
                ["numerator", "denominator"].map(|key| self.format_input(&parameters[key]));
            format!("{numerator} / {denominator}")
        } else {
            let mut formula = get_text(&parameters["expr"])?.to_owned();
            for input in iter_items(&parameters["metrics"]) {
                if let Some(alias) = get_text(&input["alias"]) {
                    formula += &format!("; {alias} = {}", self.format_input(input));
                }
            }
            formula
        };
        formula.extend([measure, metric].map(|node| self.format_filter(node)));
        if kind == Some("cumulative") {
            formula.insert_str(0, "cumulative ");
            let windows = [&parameters["cumulative_type_params"]["window"], &parameters["window"]];
            formula.extend(windows.into_iter().find_map(|window| format_window("over", window)));
        }
        Some(formula)
    }

    /// Formats a metric that is an operand of another.
    fn format_input(&self, input: &Value) -> String {
        let offset = format_window("offset by", &input["offset_window"]).unwrap_or_default();
        format!("{}{}{offset}", to_text(&input["name"]), self.format_filter(input))
    }

    /// Formats the filters of `node`, with each `{{ Dimension('entity__name') }}` as its SQL.
    fn format_filter(&self, node: &Value) -> String {
        let filters = iter_items(&node["filter"]["where_filters"]);
        let mut conditions = Vec::from_iter(filters.filter_map(|filter| {
            let mut parts = get_text(&filter["where_sql_template"])?.split("{{");
            let mut condition = parts.next()?.to_owned();
            for (call, rest) in parts.filter_map(|part| part.split_once("}}")) {
                let path = call.split(['\'', '"']).nth(1).unwrap_or(call);
                let name = path.rsplit("__").next()?;
                condition +=
                    &self.find_member("dimensions", name).map_or(name.into(), get_expression);
                condition += rest;
            }
            Some(condition)
        }));
        // The format before dbt 1.6.
        conditions.extend(iter_items(&node["filters"]).map(|filter| {
            ["field", "operator", "value"].map(|key| to_text(&filter[key])).join(" ")
        }));
        match &*conditions {
            [] => String::new(),
            [condition] => format!(" where {condition}"),
            _ => format!(" where ({})", conditions.join(") and (")),
        }
    }

    /// Returns the item called `name` in the list `list_key` of a semantic model.
    fn find_member(&self, list_key: &str, name: &str) -> Option<&Value> {
        let mut members =
            self.semantic_models.values().flat_map(|model| iter_items(&model[list_key]));
        members.find(|member| member["name"] == name)
    }
}

fn format_window(preposition: &str, window: &Value) -> Option<String> {
    Some(format!(" {preposition} {} {}", window["count"], get_text(&window["granularity"])?))
}

/// Returns the SQL of a measure or a dimension, which is its name by default.
fn get_expression(member: &Value) -> String {
    to_text(if member["expr"].is_null() { &member["name"] } else { &member["expr"] })
}

fn get_text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

fn iter_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
