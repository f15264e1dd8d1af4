//! Tests of each rule on violating and conforming definitions, and of the reports.

mod baseline;
mod capabilities;
mod design;
mod portability;
mod probes;
mod reports;
mod rule_docs;
mod specification;
mod support;
mod trust;
mod waivers;
