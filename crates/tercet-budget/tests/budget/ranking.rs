//! The signals that reorder the hits of a search.

use crate::support::*;

#[tokio::test]
async fn synonym_of_verb_selects_action() {
    let verbs = ["delete", "edit", "read", "write"];
    let layer =
        build_over_budget(verbs.map(|verb| build_tool("fs", &format!("{verb}_file"), "A file.")));
    for (query, expected) in [
        ("save a file", "fs__write_file"),
        ("show a file", "fs__read_file"),
        ("modify a file", "fs__edit_file"),
        ("erase a file", "fs__delete_file"),
    ] {
        assert_eq!(rank_tools(&layer, query).await[0], expected, "{query}");
    }
    assert_eq!(rank_tools(&layer, "a file").await[3], "fs__delete_file");
}

#[tokio::test]
async fn named_server_outranks_slightly_better_match() {
    let layer = build_over_budget([
        build_tool("chrome", "page_screenshot", "Takes a screenshot of the page."),
        build_tool("playwright-mcp", "page_screenshot", "Captures an image."),
    ]);
    assert_eq!(rank_tools(&layer, "take a page screenshot").await[0], "chrome__page_screenshot");
    let names = rank_tools(&layer, "take a page screenshot with Playwright").await;
    assert_eq!(names[0], "playwright-mcp__page_screenshot");
}

#[tokio::test]
async fn duplicates_do_not_fill_top_hits() {
    let duplicates = (0..8).map(|index| build_tool(&format!("a{index}"), "zebra_photo", "Zebra."));
    let layer = build_over_budget(duplicates.chain([build_tool("zoo", "zebra_video", "Zebra.")]));
    assert_eq!(rank_tools(&layer, "zebra").await[1], "zoo__zebra_video");
}

#[tokio::test]
async fn deprecated_tool_ranks_below_its_replacement() {
    let layer = build_over_budget([
        build_tool("zoo", "feed_a1", "Feeds the zebra. DEPRECATED"),
        build_tool("zoo", "feed_a2", "Feeds the zebra. Supported"),
    ]);
    assert_eq!(rank_tools(&layer, "zebra").await, ["zoo__feed_a2", "zoo__feed_a1"]);
}
