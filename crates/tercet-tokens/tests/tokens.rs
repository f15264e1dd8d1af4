//! Token counts, compared with those of tiktoken.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tercet_tokens::{count_text, fits_text, get_prefix};

fn count_with_tiktoken(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().count_ordinary(text)
}

fn generate_text() -> impl Strategy<Value = String> {
    let fragments = [
        " ",
        "  ",
        "\t",
        "\n",
        "\r\n",
        "\u{a0}",
        "\u{2028}",
        "\u{85}",
        "the",
        "The",
        "HTTP",
        "I'LL",
        "'s",
        "'",
        "12345",
        "٣",
        "/",
        "{\"",
        "\"}",
        "_",
        "é",
        "e\u{301}",
        "ǅ",
        "中文",
        "ſ",
        "🙂",
        "aaaa",
        "<|endoftext|>",
        "<|endofprompt|>",
    ];
    let fragment = prop_oneof![
        4 => prop::sample::select(fragments.to_vec()).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(fragment, 0..24).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn text_count_matches_tiktoken(text in generate_text()) {
        let count = count_with_tiktoken(&text);
        prop_assert_eq!(count_text(&text), count);
        prop_assert!(fits_text(&text, count) && (count == 0 || !fits_text(&text, count - 1)));
    }

    #[test]
    fn prefix_is_within_limit(text in generate_text(), limit in 0..40_usize) {
        let prefix = get_prefix(&text, limit);
        prop_assert!(text.starts_with(prefix) && count_with_tiktoken(prefix) <= limit);
        prop_assert_eq!(prefix == text, count_with_tiktoken(&text) <= limit);
    }
}

#[test]
fn prefix_of_one_long_piece_uses_half_of_limit() {
    for unit in ["a", " ", "中", "ab"] {
        let count = count_text(get_prefix(&unit.repeat(1_000_000), 100));
        assert!((50..=100).contains(&count), "{unit:?}: {count}");
    }
}

#[test]
fn long_run_count_matches_tiktoken() {
    for unit in ["a", "A", " ", "\n", "=", "中", "ab", "🙂", "7", " \n"] {
        let run = unit.repeat(3001) + "x";
        assert_eq!(count_text(&run), count_with_tiktoken(&run), "{unit:?}");
    }
}

/// Quadratic merging would take hours.
#[test]
fn million_letter_run_is_counted() {
    assert_eq!(count_text(&"a".repeat(1_000_000)), 125_000);
}
