//! Tests of the budget, through its public API.

mod apps;
mod call_tool;
mod extensions;
#[cfg(feature = "embeddings")]
mod mock_model;
mod ranking;
mod responses;
mod search_tools;
#[cfg(feature = "embeddings")]
mod semantic_search;
mod slim;
mod support;
mod tokens;
mod tool_list;

use proptest::test_runner::{Config, RngSeed};

fn build_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
